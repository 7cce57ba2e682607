"""Checks who signed a request, and signs the response.

A signature covers the path and the `x-ots-*` headers. Those hold the date, which bounds a replay, and the body's MD5.
"""

import base64
import hashlib
import hmac
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from polydex.api.access import Key
from polydex.api.gateway import Gateway
from polydex.api.tablestore.errors import OtsError, invalid

API_VERSION = "2015-12-31"

_CLOCK_SKEW = timedelta(minutes=15)
# The Go SDK fills the fraction with digits that mean nothing.
_DATE = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2})(?:\.[0-9]{1,9})?Z")
_V2, _V4 = "x-ots-signature", "x-ots-signaturev4"


@dataclass(frozen=True)
class Signer:
    """The key that signed a request. The client checks the response with the same one."""

    key_id: str
    key: bytes = field(repr=False)

    def authorization(self, path: str, headers: Mapping[str, str]) -> str:
        return f"OTS {self.key_id}:{_sign(self.key, _canonical(headers) + path, 'sha1')}"


def authenticate(path: str, headers: Mapping[str, str], gateway: Gateway) -> tuple[Key, Signer]:
    key_id = _header(headers, "x-ots-accesskeyid")
    found = gateway.key(key_id)
    key = found.secret.encode() if found else b""
    text = f"{path}\nPOST\n\n{_canonical(headers)}"
    if _V4 in headers:
        key = _derive(key, _header(headers, "x-ots-signdate"), _header(headers, "x-ots-signregion"))
        signed = _same(headers[_V4], _sign(key, text + "ots", "sha256"))
    else:
        signed = _same(_header(headers, _V2), _sign(key, text, "sha1"))
    if found is None:
        raise _refused("The AccessKeyID does not exist.")
    if not signed:
        raise _refused("Signature mismatch.")
    return found, Signer(key_id, key)


def check_headers(headers: Mapping[str, str]) -> None:
    _header(headers, "x-ots-instancename")
    _header(headers, "x-ots-contentmd5")
    if (version := _header(headers, "x-ots-apiversion")) != API_VERSION:
        raise invalid(f"Unsupported API version: {version}. Polydex speaks {API_VERSION}.")
    date = _header(headers, "x-ots-date")
    parts = _DATE.fullmatch(date)
    try:
        sent = datetime.fromisoformat(parts[1] if parts else "").replace(tzinfo=UTC)
    except ValueError:
        raise invalid(f"Invalid date format: {date}.") from None
    if abs(datetime.now(UTC) - sent) > _CLOCK_SKEW:
        raise _refused(f"Mismatch between system time and x-ots-date: {date}.")


def check_body(headers: Mapping[str, str], body: bytes) -> None:
    if not _same(headers["x-ots-contentmd5"], content_md5(body)):
        raise _refused("Mismatch between MD5 value of request body and x-ots-contentmd5 in header.")


def content_md5(body: bytes) -> str:
    return base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()


def _header(headers: Mapping[str, str], name: str) -> str:
    if name not in headers:
        raise invalid(f"Missing header: {name}.")
    return headers[name]


def _canonical(headers: Mapping[str, str]) -> str:
    signed = sorted(name for name in headers if name.startswith("x-ots-") and name not in (_V2, _V4))
    return "".join(f"{name}:{headers[name].strip()}\n" for name in signed)


def _derive(secret: bytes, date: str, region: str) -> bytes:
    key = b"aliyun_v4" + secret
    for part in (date, region, "ots", "aliyun_v4_request"):
        key = hmac.digest(key, part.encode(), "sha256")
    return base64.b64encode(key)


def _sign(key: bytes, text: str, digest: str) -> str:
    return base64.b64encode(hmac.digest(key, text.encode(), digest)).decode()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


def _refused(message: str) -> OtsError:
    return OtsError("OTSAuthFailed", message)

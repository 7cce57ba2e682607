"""Takes a signed `POST /{Operation}` from the socket to its handler, and signs the answer."""

import logging
import re
import uuid
import zlib
from collections.abc import Mapping
from datetime import UTC, datetime

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from polydex.api.access import web_page_refusal
from polydex.api.gateway import Gateway
from polydex.api.tablestore import signing
from polydex.api.tablestore.errors import OtsError, internal, invalid, translate, unsupported
from polydex.api.tablestore.messages.common import Error
from polydex.api.tablestore.protobuf import encode
from polydex.api.tablestore.served import OPERATIONS
from polydex.model.errors import Forbidden, PolydexError, StorageError

_log = logging.getLogger(__name__)

BODY_BYTES = 5 * 2**20

_SIZE = re.compile(r"[0-9]{1,18}")


def is_tablestore_request(scope: Scope) -> bool:
    """Judged by the headers, because the paths of Tunnel and the like follow no pattern."""
    return scope["type"] == "http" and any(name.startswith(b"x-ots-") for name, _ in scope["headers"])


class Tablestore:
    """ASGI middleware that answers this protocol's requests, and passes on all others."""

    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app = app
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = await self._respond(Request(scope, receive)) if is_tablestore_request(scope) else self._app
        await app(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        path, headers = request.scope["raw_path"].decode("latin-1"), dict(request.headers)
        name, signer = path[1:], None
        visit = self._gateway.visit(request.scope, "tablestore", name if name in OPERATIONS else None)
        try:
            if self._gateway.keys is None and (refusal := web_page_refusal(request.scope)):
                raise OtsError("OTSAuthFailed", refusal.message)
            if request.method != "POST":
                raise OtsError("OTSMethodNotAllowed", "Only POST method for requests is supported.")
            # Before the body is read, so that a stranger cannot make the server hold one.
            key, signer = signing.authenticate(path, headers, self._gateway)
            signing.check_headers(headers)
            visit.admit(key)
            status, body = 200, await visit.run(self._answer, name, headers, await _read_body(request))
        except (OtsError, Forbidden) as failure:
            error = _translate(failure)
            status, body = error.status, _error_body(error, headers)
        return _response(path, status, body, signer)

    def _answer(self, name: str, headers: Mapping[str, str], body: bytes) -> bytes:
        signing.check_body(headers, body)
        if name not in OPERATIONS:
            raise unsupported(f"Unsupported operation: {name}.")
        try:
            return OPERATIONS[name].answer(self._gateway.db, _inflate(headers, body))
        except (OtsError, PolydexError) as error:
            if isinstance(error, StorageError):
                _log.error("%s failed: %s", name, error)
            raise _translate(error) from None
        except BaseException:  # A panic in a Rust library is not an `Exception`.
            _log.exception("%s failed", name)
            raise internal() from None


def _translate(error: OtsError | PolydexError) -> OtsError:
    return OtsError("OTSAuthFailed", error.message) if error.code == "read_only_key" else translate(error)


async def _read_body(request: Request) -> bytes:
    chunks, size = [], 0
    try:
        # An oversized body is read to its end: a client that is still sending would miss the refusal, and retry.
        async for chunk in request.stream():
            size += len(chunk)
            if size <= BODY_BYTES:
                chunks.append(chunk)
    except ClientDisconnect:
        raise invalid("The connection closed before the body ended.") from None
    _check_size(size)
    return b"".join(chunks)


def _check_size(size: int) -> None:
    if size > BODY_BYTES:
        raise OtsError("OTSRequestBodyTooLarge", "The size of POST data is too large.")


def _inflate(headers: Mapping[str, str], body: bytes) -> bytes:
    kind, size = headers.get("x-ots-request-compress-type"), headers.get("x-ots-request-compress-size", "")
    if not kind:
        return body
    if kind != "deflate":
        raise invalid(f"Unsupported compress type: {kind}.")
    if not _SIZE.fullmatch(size):
        raise invalid("A compressed request needs its raw length in x-ots-request-compress-size.")
    _check_size(int(size))
    inflater = zlib.decompressobj()
    try:
        raw = inflater.decompress(body, int(size) + 1)
    except zlib.error:
        raise invalid("Cannot decompress the request data.") from None
    if len(raw) != int(size) or not inflater.eof or inflater.unused_data:
        raise invalid("The decompressed request data does not match x-ots-request-compress-size.")
    return raw


def _error_body(error: OtsError, headers: Mapping[str, str]) -> bytes:
    # Knowledge-base and memory calls speak JSON, and their client can read no other refusal.
    write = msgspec.json.encode if headers.get("content-type") == "application/json" else encode
    return write(Error(error.code, error.message))


def _response(path: str, status: int, body: bytes, signer: signing.Signer | None) -> Response:
    headers = {
        "x-ots-contentmd5": signing.content_md5(body),
        "x-ots-contenttype": "protocol buffer",
        "x-ots-date": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "x-ots-requestid": str(uuid.uuid4()),
    }
    if signer:
        headers["authorization"] = signer.authorization(path, headers)
    return Response(body, status, headers)

"""Who may reach the server.

With keys, a request needs the secret, or a signature made with the pair. Without keys, it must come from a program on
this machine: the server binds loopback only, and refuses what a browser sends on behalf of a web page (another
`Origin`, or a rebound `Host`).
"""

import hashlib
import hmac
import os
import re
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from polydex.api.console.pages import is_console_request
from polydex.api.conventions import KEY_ID_VARIABLE, SECRET_VARIABLE, check_secret, is_loopback
from polydex.api.responses import error_response
from polydex.model.errors import Forbidden, InvalidRequest, Unauthorized, shown

# These, like the console's files, reveal nothing that is stored.
OPEN_PATHS = frozenset({"/health", "/openapi.json", "/docs"})
# What signs requests and responses while no keys are set.
DEFAULT_SECRET = "polydex"

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::[0-9]+)?")
_SET_KEYS = f"set {KEY_ID_VARIABLE} and {SECRET_VARIABLE}"


@dataclass(frozen=True)
class Keys:
    id: str
    secret: str = field(repr=False)

    @classmethod
    def from_environment(cls) -> "Keys | None":
        key_id, secret = os.environ.get(KEY_ID_VARIABLE), os.environ.get(SECRET_VARIABLE)
        if key_id and secret:
            return cls(key_id, check_secret(secret))
        if key_id or secret:
            given, missing = (KEY_ID_VARIABLE, SECRET_VARIABLE) if key_id else (SECRET_VARIABLE, KEY_ID_VARIABLE)
            raise InvalidRequest("invalid_setting", f"{given} is set but {missing} is not; set both or neither")
        return None

    def accepts(self, token: str) -> bool:
        # Comparing digests hides the secret's length too.
        return hmac.compare_digest(_digest(token), _digest(self.secret))


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def check_bind(host: str, keys: Keys | None) -> None:
    if keys is None and not is_loopback(host):
        raise Forbidden("keys_required", f"without keys the server binds loopback only, not {shown(host)}; {_SET_KEYS}")


class Access:
    """ASGI middleware that guards the native API. It answers a refused request itself, before its body is read."""

    def __init__(self, app: ASGIApp, keys: Keys | None) -> None:
        self._app = app
        self._keys = keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        if self._keys is None:
            error = web_page_refusal(scope)
            return None if error is None else error_response(error)
        if scope["path"] in OPEN_PATHS or is_console_request(scope):
            return None
        return _refuse_strangers(Headers(scope=scope), self._keys)


def web_page_refusal(scope: Scope) -> Forbidden | None:
    """The check that every protocol makes while no keys are set."""
    headers, scheme = Headers(scope=scope), scope["scheme"]
    host = headers.get("host", "")
    parts = _HOST.fullmatch(host)
    if parts is None or not is_loopback(parts[1] or parts[2]):
        message = f"without keys the server answers only to a loopback name, not to Host {shown(host)}; {_SET_KEYS}"
        return Forbidden("forbidden_host", message)
    origin = headers.get("origin")
    if origin is not None and origin.lower() != f"{scheme}://{host.lower()}":
        message = f"without keys the server refuses requests from other sites, such as Origin {shown(origin)}"
        return Forbidden("forbidden_origin", message)
    return None


def _refuse_strangers(headers: Headers, keys: Keys) -> Response | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        message = f"this server needs its secret access key ({SECRET_VARIABLE}) as 'Authorization: Bearer <secret>'"
    elif not keys.accepts(token.strip()):
        message = "the secret access key is wrong"
    else:
        return None
    return error_response(Unauthorized("unauthorized", message), {"WWW-Authenticate": "Bearer"})

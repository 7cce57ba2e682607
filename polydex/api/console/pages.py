"""Serves the console's files. Paths are looked up in a fixed table, so no request can name another file."""

import functools
import hashlib
from importlib import resources
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

# Not `mimetypes`, which follows the machine's own settings.
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser itself then refuses to parse any string as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)

_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # Revalidated on every load, so that modules of two versions never meet.
    "Cache-Control": "no-cache",
}


class _File(NamedTuple):
    content: bytes
    media_type: str
    etag: str


@functools.cache
def _files() -> dict[str, _File]:
    files = {}
    for entry in (resources.files(__package__) / "static").iterdir():
        if media_type := _MEDIA_TYPES.get(entry.name.rpartition(".")[2]):
            content = entry.read_bytes()
            path = "/" if entry.name == "index.html" else f"/console/{entry.name}"
            files[path] = _File(content, media_type, f'"{hashlib.sha256(content).hexdigest()[:20]}"')
    return files


def is_console_request(scope: Scope) -> bool:
    """Only reads count, so that other protocols can take `POST /`."""
    return scope.get("method") in ("GET", "HEAD") and scope["path"] in _files()


class Console:
    """ASGI middleware that answers requests for the console's files, and passes on all others."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (_response(scope) if is_console_request(scope) else self._app)(scope, receive, send)


def _response(scope: Scope) -> Response:
    file = _files()[scope["path"]]
    headers = _HEADERS | {"ETag": file.etag}
    if Headers(scope=scope).get("if-none-match") == file.etag:
        return Response(status_code=304, headers=headers)
    return Response(file.content, headers=headers, media_type=file.media_type)

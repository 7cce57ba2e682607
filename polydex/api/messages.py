"""A request and an answer, as the protocols see them."""

from typing import TYPE_CHECKING

import msgspec
from starlette.types import Receive, Scope, Send

if TYPE_CHECKING:
    from polydex.api.gateway import Visit


class Refusal(Exception):
    """An error in a protocol's own words."""


class Disconnected(Exception):
    pass


class Request:
    __slots__ = ("headers", "method", "path", "receive", "scope", "visit")

    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.scope = scope
        self.receive = receive
        self.method: str = scope["method"]
        self.path: str = scope["raw_path"].decode("latin-1")
        """As it was sent, so that an encoded slash stays inside its name or key."""
        self.headers: dict[bytes, bytes] = dict(reversed(scope["headers"]))
        """The first of each name."""
        self.visit: Visit | None = None

    def header(self, name: bytes, default: str = "") -> str:
        value = self.headers.get(name)
        return default if value is None else value.decode("latin-1")

    async def body(self, most: int, *, to_the_end: bool) -> bytes | None:
        """None if it has over `most` bytes.

        A client that is still sending may miss a refusal and retry, unless the body is read `to_the_end`.
        """
        chunks, size = [], 0
        while True:
            message = await self.receive()
            if message["type"] != "http.request":
                raise Disconnected
            size += len(chunk := message.get("body", b""))
            if size <= most:
                chunks.append(chunk)
            if not message.get("more_body") or (size > most and not to_the_end):
                return b"".join(chunks) if size <= most else None


class Answer(msgspec.Struct, gc=False):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes

    async def send(self, send: Send) -> None:
        headers = [*self.headers, (b"content-length", b"%d" % len(self.body))] if self.status != 304 else self.headers
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        await send({"type": "http.response.body", "body": self.body})


def encode_headers(headers: dict[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode(), value.encode("latin-1")) for name, value in headers.items()]

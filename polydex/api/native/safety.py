"""Verifying, and backups. A backup passes through the connection, so a caller names no path on the server."""

import asyncio
import threading
from collections.abc import AsyncIterator, Generator

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from polydex.api.conventions import API_HEADER, API_VERSION
from polydex.api.gateway import Visit
from polydex.api.native.call import Call
from polydex.api.responses import UnsupportedEncoding, json_response
from polydex.database import Database
from polydex.model.errors import Unavailable
from polydex.model.requests import Json
from polydex.model.specs import parse
from polydex.model.verification import VerifyRequest

_STALL_SECONDS = 120


def verify(call: Call) -> Json:
    """Check that each index holds exactly what its table implies.

    It reads every row once for the table and once for each index, while writes go on. What it finds is in the
    answer, whose status is 200 all the same.
    """
    request = parse(call.body, VerifyRequest)
    return call.db.verify(request.table, repair=request.repair)


async def backup(visit: Visit, db: Database, request: Request) -> Response:
    """Download a backup of the whole database, as it is at one commit.

    If it fails part-way, the connection is cut.
    """
    Call(db, request, b"", takes_body=False, parameters=())  # Refuses query parameters.
    chunks = db.read_backup()
    first = await visit.run(chunks.__next__)  # Until this has come, a failure can still get the error form.
    return _Download(visit, first, chunks)


class _Download(StreamingResponse):
    """A backup pins old data, so it ends with its connection, and when its reader stalls."""

    def __init__(self, visit: Visit, first: bytes, rest: Generator[bytes, None, None]) -> None:
        self._lock = threading.Lock()  # A generator cannot be closed while another thread runs it.
        self._visit, self._rest = visit, rest
        super().__init__(self._chunks(first), headers={API_HEADER: API_VERSION}, media_type="application/octet-stream")

    async def _chunks(self, chunk: bytes) -> AsyncIterator[bytes]:
        while chunk:
            yield chunk
            chunk = await self._visit.run(self._next)

    def _next(self) -> bytes:
        with self._lock:
            return next(self._rest, b"")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, lambda message: asyncio.wait_for(send(message), _STALL_SECONDS))
        finally:
            with self._lock:
                self._rest.close()


async def restore(visit: Visit, db: Database, request: Request) -> Response:
    """Upload a backup into a database that has never been written to.

    Nothing shows unless the whole backup passes its checksums. Search indexes are then built in the background.
    """
    Call(db, request, b"", takes_body=False, parameters=())
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise UnsupportedEncoding("unsupported_encoding", "a backup is compressed already; send it as it is")
    loop, body = asyncio.get_running_loop(), request.stream()

    async def receive() -> bytes:
        return await anext(body, b"")

    def next_chunk() -> bytes:
        coming = asyncio.run_coroutine_threadsafe(receive(), loop)
        try:
            return coming.result(_STALL_SECONDS)
        except TimeoutError:
            coming.cancel()
            raise Unavailable("timeout", f"no more of the backup came for {_STALL_SECONDS} s") from None

    return json_response(await visit.run(db.load_backup, iter(next_chunk, b"")))

"""Sends a backup as it is read."""

import asyncio
import threading
from collections.abc import AsyncIterator

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from polydex.api.conventions import API_HEADER, API_VERSION
from polydex.api.gateway import Visit
from polydex.api.native.safety import Chunks


class Download(StreamingResponse):
    """A backup pins old data, so it ends with its connection, and when its reader stalls."""

    def __init__(self, visit: Visit, chunks: Chunks) -> None:
        self._lock = threading.Lock()  # A generator cannot be closed while another thread runs it.
        self._visit, (first, self._rest, self._stall_seconds) = visit, chunks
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
            await super().__call__(scope, receive, lambda message: asyncio.wait_for(send(message), self._stall_seconds))
        finally:
            with self._lock:
                self._rest.close()

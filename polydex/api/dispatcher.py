"""The ASGI application: hands each request to its protocol, counts it, times it, and logs it if it is slow."""

import json
import logging
import time
from collections.abc import Sequence

from starlette.types import Receive, Scope, Send

from polydex.api.dynamodb import app as dynamodb
from polydex.api.gateway import UNKNOWN, Gateway, Visit
from polydex.api.messages import Request
from polydex.api.native.app import NativeApi
from polydex.api.tablestore import app as tablestore
from polydex.model import limits
from polydex.model.pacing import right_of_way

_slow_log = logging.getLogger("polydex.slow")


class Dispatcher:
    def __init__(self, gateway: Gateway) -> None:
        self._native = NativeApi(gateway)
        self._gateway = gateway
        self._slow_seconds = gateway.db.settings.slow_query_ms / 1000

    @property
    def routes(self) -> Sequence[object]:
        """Those of the native API."""
        return self._native.framework().routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        started, status, request = time.perf_counter(), 500, Request(scope, receive)
        # Until it turns out to be more than a point read.
        right_of_way.take(id(request))
        try:
            if b"x-amz-target" in request.headers:
                answer = await dynamodb.respond(self._gateway, request)
            # Judged by the headers, because the paths of Tunnel and the like follow no pattern.
            elif b" x-ots-" in b" ".join((b"", *request.headers)):
                answer = await tablestore.respond(self._gateway, request)
            else:
                status = await self._native.serve(request, send)
                return
            status = answer.status
            await answer.send(send)
        finally:
            right_of_way.give(id(request))
            seconds, visit = time.perf_counter() - started, request.visit
            protocol, operation = (visit.protocol, visit.operation) if visit else ("native", UNKNOWN)
            self._gateway.tally.count(protocol, operation, status, seconds)
            if visit and 0 < self._slow_seconds <= seconds:
                _log_slow(visit, status, seconds)


def _log_slow(visit: Visit, status: int, seconds: float) -> None:
    entry = {"ms": round(seconds * 1000), "protocol": visit.protocol, "operation": visit.operation, "status": status}
    if isinstance(visit.table, str):
        entry["table"] = visit.table[: limits.NAME_BYTES]
    _slow_log.warning("slow request %s", json.dumps(entry | visit.trace.describe()))

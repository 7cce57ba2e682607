"""Watches every request from outside its protocol: counts it, times it, and logs it if it is slow."""

import json
import logging
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from polydex.api.gateway import UNKNOWN, Gateway, Visit
from polydex.model import limits
from polydex.model.pacing import right_of_way

_slow_log = logging.getLogger("polydex.slow")


class Monitor:
    """ASGI middleware, the outermost."""

    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app = app
        self._metrics = gateway.metrics
        self._slow_seconds = gateway.db.settings.slow_query_ms / 1000

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def watch(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        # Until it turns out to be more than a point read.
        right_of_way.take(id(scope))
        try:
            await self._app(scope, receive, watch)
        finally:
            right_of_way.give(id(scope))
            seconds = time.perf_counter() - started
            visit: Visit | None = scope.pop("visit", None)
            protocol, operation = (visit.protocol, visit.operation) if visit else ("native", UNKNOWN)
            self._metrics.count(protocol, operation, status, seconds)
            if visit and 0 < self._slow_seconds <= seconds:
                _log_slow(visit, status, seconds)


def _log_slow(visit: Visit, status: int, seconds: float) -> None:
    entry = {"ms": round(seconds * 1000), "protocol": visit.protocol, "operation": visit.operation, "status": status}
    if isinstance(visit.table, str):
        entry["table"] = visit.table[: limits.NAME_BYTES]
    _slow_log.warning("slow request %s", json.dumps(entry | visit.trace.describe()))

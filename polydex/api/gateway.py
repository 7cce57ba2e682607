"""What every protocol does between its own parsing and the engine: rights, a worker thread, the time limit, counting.

visit = gateway.visit(scope, "tablestore", name if name in OPERATIONS else None)
key = gateway.key(key_id)                   # The protocol checks its signature with `key.secret`.
visit.admit(key)                            # Before the body is read.
answer = await visit.run(work, body)
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar, TypeVarTuple

from starlette.types import Scope

from polydex.api.access import DEFAULT_SECRET, Key, Keys
from polydex.api.metrics import Metrics
from polydex.api.operations import Kind, kind_of
from polydex.database import Database
from polydex.model import limits, pacing
from polydex.model.errors import Forbidden
from polydex.query.trace import Trace, tracing

R = TypeVar("R")
Args = TypeVarTuple("Args")

UNKNOWN = "unknown"

_current: ContextVar["Visit"] = ContextVar("visit")


class Gateway:
    def __init__(self, db: Database, keys: Keys | None) -> None:
        self.db = db
        self.keys = keys
        self.metrics = Metrics(db)
        # Apart, so that no kind of request can take the threads of another.
        self.pools = {kind: ThreadPoolExecutor(limits.THREADS, f"polydex-{kind.value}") for kind in Kind}

    def key(self, key_id: str) -> Key | None:
        """Without keys, any id has the default secret and every right."""
        return self.keys.by_id(key_id) if self.keys else Key(key_id, DEFAULT_SECRET)

    def visit(self, scope: Scope, protocol: str, operation: str | None) -> "Visit":
        """`operation` becomes a label of metrics, so it is None unless it is one that the protocol serves."""
        visit = scope["visit"] = Visit(self, protocol, operation or UNKNOWN)
        if visit.kind is Kind.POINT:
            pacing.right_of_way.expect_more()
        else:
            pacing.right_of_way.give(id(scope))
        return visit


class Visit:
    """One request."""

    def __init__(self, gateway: Gateway, protocol: str, operation: str) -> None:
        self._gateway = gateway
        self.protocol = protocol
        self.operation = operation
        self.kind = kind_of(protocol, operation)
        self.read_only = True
        self.table: str | None = None
        """For the slow-query log, as is `trace`."""
        self.trace = Trace()

    def admit(self, key: Key) -> None:
        """Raises `Forbidden` if this key may not call the operation. An unknown one is left to the protocol."""
        self.read_only = key.read_only
        if self.kind is Kind.CHANGE and self.operation != UNKNOWN:
            self.require_full_key(self.operation)

    def require_full_key(self, what: str) -> None:
        if self.read_only:
            raise Forbidden("read_only_key", f"this access key is read-only, and {what} needs the full key")

    async def run(self, work: Callable[[*Args], R], *args: *Args) -> R:
        """Runs in a worker thread, as the engine blocks, and so does parsing or encoding a large body."""
        pool = self._gateway.pools[self.kind]
        return await asyncio.get_running_loop().run_in_executor(pool, self._work, time.monotonic(), work, args)

    def _work(self, arrived: float, work: Callable[[*Args], R], args: tuple[*Args]) -> R:
        answering = _current.set(self)
        pacing.begin_request(point_read=self.kind is Kind.POINT)
        try:
            if self.kind is not Kind.QUERY:
                return work(*args)
            with pacing.time_limit(self._gateway.db.settings.query_seconds, arrived), tracing(self.trace):
                return work(*args)
        finally:
            _current.reset(answering)


def current() -> Visit:
    """The request that this worker thread is answering."""
    return _current.get()


def note_table(request: object) -> None:
    """Names a decoded request's `table_name`, if it has one, in the slow-query log."""
    if visit := _current.get(None):
        visit.table = getattr(request, "table_name", None)

"""Keeps long work within its time limit. A loop that can run long calls `checkpoint` between its steps."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from polydex.model.errors import InvalidRequest


class _Work(threading.local):
    deadline = math.inf
    seconds = math.inf


_work = _Work()


@contextmanager
def time_limit(seconds: float, since: float | None = None) -> Iterator[None]:
    """Limits what this thread does inside. `since` is by `time.monotonic`. An outer limit that ends sooner stays."""
    outer = _work.deadline, _work.seconds
    _work.deadline, _work.seconds = min(outer, ((since or time.monotonic()) + seconds, seconds))
    try:
        yield
    finally:
        _work.deadline, _work.seconds = outer


def checkpoint() -> None:
    """Raises `limit_exceeded` once this thread's time is up."""
    if time.monotonic() > _work.deadline:
        message = f"over the limit of {_work.seconds:g} seconds for a query; add an index or a narrower condition"
        raise InvalidRequest("limit_exceeded", message)


def step(rows: int) -> int:
    """How many of these rows to take before the next checkpoint."""
    return rows

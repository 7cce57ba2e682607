"""Keeps long work within its time limit, and out of the way of short requests.

All threads share one interpreter lock, which has no priorities. So a loop that can run long calls `checkpoint` between
its steps, and sleeps there while a short request has the right of way.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from polydex.model.errors import InvalidRequest

# A request that takes longer is not short, or is waiting for the disk or its client.
_RIGHT_OF_WAY_SECONDS = 0.002
# Work goes on for this part of each pause before the next, so that no flood of requests can stop it.
_SHARE = 0.5
_WARY_SECONDS = 5.0
_WARY_ROWS = 64


class _Work(threading.local):
    deadline = math.inf
    seconds = math.inf
    undisturbed_until = 0.0


_work = _Work()


class RightOfWay:
    """Held by short requests. One thread, the event loop's, takes and gives it."""

    def __init__(self) -> None:
        self.until = 0.0
        self.wary_until = 0.0
        self.free = threading.Event()
        self._holders: set[object] = set()

    def take(self, holder: object) -> None:
        self._holders.add(holder)
        self.until = time.monotonic() + _RIGHT_OF_WAY_SECONDS
        self.free.clear()

    def give(self, holder: object) -> None:
        self._holders.discard(holder)
        if not self._holders:
            self.until = 0.0
            self.free.set()

    def expect_more(self) -> None:
        """Has scans take short steps for a while."""
        self.wary_until = time.monotonic() + _WARY_SECONDS


right_of_way = RightOfWay()


def begin_request() -> None:
    """This thread starts on a request, which does not give way until it has proved to be long."""
    _work.undisturbed_until = time.monotonic() + _RIGHT_OF_WAY_SECONDS


@contextmanager
def time_limit(seconds: float, since: float | None = None) -> Iterator[None]:
    """Limits what this thread does inside. `since` is by `time.monotonic`. An outer limit that ends sooner stays."""
    outer = _work.deadline, _work.seconds
    _work.deadline, _work.seconds = min(outer, ((since or time.monotonic()) + seconds, seconds))
    try:
        yield
    finally:
        _work.deadline, _work.seconds = outer


def seconds_left() -> float:
    return max(0.0, _work.deadline - time.monotonic())


def checkpoint() -> None:
    """Lets short requests pass. Raises `limit_exceeded` once this thread's time is up."""
    now = time.monotonic()
    if now > _work.deadline:
        message = f"over the limit of {_work.seconds:g} seconds for a query; add an index or a narrower condition"
        raise InvalidRequest("limit_exceeded", message)
    if now < right_of_way.until and now >= _work.undisturbed_until:
        right_of_way.free.wait(right_of_way.until - now)
        resumed = time.monotonic()
        _work.undisturbed_until = resumed + _SHARE * min(resumed - now, _RIGHT_OF_WAY_SECONDS)


def step(rows: int) -> int:
    """How many of these rows to take before the next checkpoint."""
    if rows > _WARY_ROWS and time.monotonic() < right_of_way.wary_until:
        return _WARY_ROWS
    return rows

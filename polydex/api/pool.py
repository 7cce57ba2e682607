"""Worker threads for an event loop, at a fraction of the cost of `run_in_executor`."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, TypeVarTuple

R = TypeVar("R")
Args = TypeVarTuple("Args")

_IDLE_SECONDS = 60


class Pool:
    """Threads start when all are busy, up to `most`, and end when they have long been idle."""

    def __init__(self, name: str, most: int) -> None:
        self._name = name
        self._most = most
        self._lock = threading.Lock()
        self._threads = 0
        self._idle: list[threading.Lock] = []
        self._jobs: deque[tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]] = deque()
        self._results: deque[tuple[asyncio.Future[Any], Any, BaseException | None]] = deque()
        self._is_announced = False

    def run(self, work: Callable[[*Args], R], *args: *Args) -> asyncio.Future[R]:
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        with self._lock:
            if self._idle:
                self._idle.pop().release()
            elif self._threads < self._most:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
                self._threads += 1
            self._jobs.append((future, work, args))
        return future

    def _serve(self) -> None:
        gate = threading.Lock()
        gate.acquire()
        while self._work(gate) or self._rest(gate):
            pass

    def _work(self, gate: "threading.Lock") -> bool:
        with self._lock:
            if not self._jobs:
                self._idle.append(gate)
                return False
            future, work, args = self._jobs.popleft()
        if future.cancelled():
            return True
        try:
            self._results.append((future, work(*args), None))
        except BaseException as error:
            self._results.append((future, None, error))
        if not self._is_announced:  # One wake-up of the loop delivers all that is ready by then.
            self._is_announced = True
            with suppress(RuntimeError):  # The loop has closed.
                future.get_loop().call_soon_threadsafe(self._deliver)
        return True

    def _rest(self, gate: "threading.Lock") -> bool:
        """Tells whether the thread is still wanted."""
        if gate.acquire(timeout=_IDLE_SECONDS):
            return True
        with self._lock:
            if gate.acquire(blocking=False):
                return True
            self._idle.remove(gate)
            self._threads -= 1
            return False

    def _deliver(self) -> None:
        self._is_announced = False
        while self._results:
            future, result, error = self._results.popleft()
            if future.cancelled():
                continue
            if error is None:
                future.set_result(result)
            else:
                future.set_exception(error)

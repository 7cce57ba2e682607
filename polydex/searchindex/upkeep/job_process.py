"""A child process for large jobs, whose Python would otherwise take the GIL from requests. This is also its script."""

import gc
import os
import pickle
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from polydex.runtime.processes import ChildProcess
from polydex.searchindex.text.writer_process import Channel, ProcessLost

T = TypeVar("T")

_IDLE_SECONDS = 3.0
_POLL_SECONDS = 0.05
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # Otherwise glibc maps each large array anew, and each of its pages costs a fault.
    "MALLOC_MMAP_THRESHOLD_": str(2**23),
    "MALLOC_TRIM_THRESHOLD_": str(2**24),
}


class JobProcess:
    """Runs one job at a time, for any thread. It starts with the first, and ends in `end_if_idle`."""

    def __init__(self, niceness: int) -> None:
        self._niceness = niceness
        self._turn = threading.Lock()
        self._child: ChildProcess | None = None
        self._used_at = 0.0

    @property
    def is_running(self) -> bool:
        return self._child is not None

    @property
    def is_busy(self) -> bool:
        return self._turn.locked()

    def run(self, is_cancelled: Callable[[], bool], job: Callable[..., T], *arguments: Any) -> T:
        """Gives what the job returns or raises. Raises `ProcessLost` if the process ends, or the job is cancelled."""
        while not self._turn.acquire(timeout=_POLL_SECONDS):
            _raise_if(is_cancelled)
        try:
            child = self._child = self._child or ChildProcess(
                Path(__file__), _ENVIRONMENT | dict(os.environ), [self._niceness]
            )
            channel = Channel(child.process, child.sockets[0])
            channel.send(pickle.dumps((job, arguments)))
            while not channel.has_answer(_POLL_SECONDS):
                _raise_if(is_cancelled)
            result, error = channel.answer()
        except BaseException:
            self._end()
            raise
        finally:
            self._used_at = time.monotonic()
            self._turn.release()
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def end_if_idle(self, seconds: float = _IDLE_SECONDS) -> None:
        """Its memory goes with it."""
        if self._turn.acquire(blocking=False):
            try:
                if time.monotonic() - self._used_at >= seconds:
                    self._end()
            finally:
                self._turn.release()

    def _end(self) -> None:
        if child := self._child:
            self._child = None
            child.kill()
            child.sockets[0].close()


def _raise_if(is_cancelled: Callable[[], bool]) -> None:
    if is_cancelled():
        raise ProcessLost("storage_failed", "it was closed")


def _end_with_parent() -> None:
    os.read(0, 1)  # The parent holds the other end, and never writes.
    os._exit(0)


def _serve(descriptor: int, niceness: int) -> None:
    os.nice(niceness)
    gc.disable()  # Jobs make many objects, and no cycles.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    parent_ended = suppress(EOFError, OSError, pickle.UnpicklingError)
    with socket.socket(fileno=descriptor) as connection, connection.makefile("rb") as jobs, parent_ended:
        while True:
            job, arguments = pickle.load(jobs)
            try:
                answer: tuple[Any, Exception | None] = job(*arguments), None
            except Exception as error:
                answer = None, error
            connection.sendall(pickle.dumps(answer))
            del job, arguments, answer
            gc.collect(0)


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))

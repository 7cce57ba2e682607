"""Starts, talks to and ends the child process in which text is indexed (`indexer.py`)."""

import fcntl
import os
import pickle
import selectors
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from polydex.model.errors import StorageError
from polydex.runtime import forks
from polydex.runtime.processes import ChildProcess

_SCRIPT = Path(__file__).with_name("indexer.py")
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # An embedding program may have made that signal fatal.
# glibc gives threads arenas of their own, and each keeps what the largest writer used. That doubles the memory.
_ENVIRONMENT = {"MALLOC_ARENA_MAX": "2"}


class ProcessLost(StorageError):
    """The process has ended, and what it had not committed is gone. That need not be the fault of any index."""


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def wait_for_last_process(folder: Path) -> None:
    """The indexer of a killed server ends a moment after it, and can change the indexes' files until then."""
    with suppress(FileNotFoundError), _locked(folder) as lock:
        fcntl.flock(lock, fcntl.LOCK_UN)  # Closing would leave it with a fork that was made meanwhile.


def encode(command: str, *arguments: Any) -> bytes:
    return pickle.dumps((command, arguments))


class Channel:
    """The socket to one thread of the process. One thread at a time may use it."""

    def __init__(self, child: "subprocess.Popen[bytes]", connection: socket.socket) -> None:
        self.connection = connection
        self._child = child

    def send(self, command: bytes) -> None:
        """Does not wait for the command to run, so a failure shows only in a later `answer`."""
        try:
            self.connection.sendall(command, _NO_SIGPIPE)
        except ConnectionError:
            raise self._lost() from None

    def has_answer(self, seconds: float) -> bool:
        """Waits up to so long for `answer` to have something to read."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.connection, selectors.EVENT_READ)
            return bool(selector.select(seconds))

    def answer(self) -> Any:
        """Waits for the answer to a command that has one. For the indexer, those are `commit` and `close`."""
        try:
            with self.connection.makefile("rb") as answers:
                answer = pickle.load(answers)
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            raise self._lost() from None
        if isinstance(answer, str):
            raise StorageError("storage_failed", answer)
        return answer

    def _lost(self) -> ProcessLost:
        message = "its writer's process ended, perhaps for lack of memory"
        with suppress(subprocess.TimeoutExpired):
            if (status := self._child.wait(1)) > 0:
                message = f"its writer's process ({sys.executable}) ended with status {status}; see standard error"
        return ProcessLost("storage_failed", message)


class Process(ChildProcess):
    def __init__(self, folder: Path, channels: int) -> None:
        # It inherits the folder's lock, and so has it for as long as it lives.
        with forks.no_fork, _locked(folder) as lock:
            super().__init__(_SCRIPT, _ENVIRONMENT | dict(os.environ), sockets=channels, inherited=[lock])
        self.channels = [Channel(self.process, connection) for connection in self.sockets]

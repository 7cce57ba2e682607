"""Starts, feeds and ends the process in which one search index is written (`indexer.py`)."""

import fcntl
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tantivy

from polydex.model.errors import StorageError
from polydex.searchindex.columns import TOKENIZER
from polydex.searchindex.layout import KEY

_HEAP_BYTES, _LEAST_HEAP_BYTES = 96_000_000, 16_000_000
_ARGUMENTS = ["-P", str(Path(__file__).with_name("indexer.py")), str(Path(tantivy.__file__).parents[1])]
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # An embedding program may have made that signal fatal.

# A fork of an embedding program would keep a starting child's pipes and lock, and the index would wait for its end.
_no_fork = threading.RLock()
os.register_at_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_no_fork.release)


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def wait_for_last_process(folder: Path) -> None:
    """That of a server which was killed ends a moment later. Until then it can change the index's files."""
    with suppress(FileNotFoundError), _locked(folder) as lock:
        fcntl.flock(lock, fcntl.LOCK_UN)  # Closing would leave it with a fork that was made meanwhile.


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """A child has them blocked from its start. They are for the parent, which may still have a commit to make."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _Process:
    def __init__(self, folder: Path) -> None:
        # It inherits the folder's lock, and so has it for as long as it lives.
        with _no_fork, _locked(folder) as lock, _signals_blocked():
            ours, theirs = socket.socketpair()
            with ours, theirs:
                ours.setblocking(True)
                theirs.setblocking(True)
                command = [sys.executable, *_ARGUMENTS, str(theirs.fileno())]
                self.child = subprocess.Popen(
                    command, pass_fds=[theirs.fileno(), lock], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
                )
                self.orders, self.answers = ours.dup(), ours.makefile("rb")
                self.orders.setblocking(True)

    def why_it_ended(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            if (status := self.child.wait(1)) > 0:
                return f"its writer's process ({sys.executable}) ended with status {status}; see standard error"
        return "its writer's process ended, perhaps for lack of memory"

    def end(self) -> None:
        with self.child, self.orders, self.answers:
            self.child.kill()


class Writer:
    """For one thread. The process runs while any shard is open, and its memory goes with it."""

    def __init__(self, folder: Path, shards: int) -> None:
        self._folder = folder
        self._heap = max(_LEAST_HEAP_BYTES, _HEAP_BYTES // shards)
        self._process: _Process | None = None
        self.open_shards: set[Path] = set()

    def send(self, shard: Path, order: str, *arguments: Any) -> None:
        """It does not wait, so a failure may show only in a later call. After one, call `end`."""
        self._process = self._process or _Process(self._folder)
        if shard not in self.open_shards:
            self.open_shards.add(shard)
            self.send(shard, "open", self._heap, KEY, TOKENIZER)
        try:
            self._process.orders.sendall(pickle.dumps((str(shard), order, arguments)), _NO_SIGPIPE)
        except ConnectionError:
            self._answer()
            raise

    def commit(self, shard: Path) -> int:
        self.send(shard, "commit")
        return self._answer()

    def close(self, shard: Path) -> None:
        """Waits for the shard's merges."""
        if shard in self.open_shards:
            self.send(shard, "close")
            self._answer()
            self.open_shards.remove(shard)
        if not self.open_shards:
            self.end()

    def end(self) -> None:
        """Drops what is not committed, as a crash would."""
        process, self._process, self.open_shards = self._process, None, set()
        if process:
            process.end()

    def _answer(self) -> int:
        assert self._process
        try:
            answer: int | str = pickle.load(self._process.answers)
        except (EOFError, ConnectionError):
            answer = self._process.why_it_ended()
        if isinstance(answer, str):
            raise StorageError("storage_failed", answer)
        return answer

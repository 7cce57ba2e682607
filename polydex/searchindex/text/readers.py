"""Bounds the number of tantivy indexes that are open for reading, as each has a thread and maps its files."""

import threading
import time
from typing import Protocol

_FEW, _MOST = 32, 256


class OpenIndex(Protocol):
    wanted_until: float
    """Until this time, by `time.monotonic`, it is likely to be used again."""

    def close_reader(self) -> bool:
        """Closes the index's reader, or returns False if it is in use. It must not wait."""


class OpenReaders:
    """The indexes whose readers are open. Any thread may use it. Opening one again takes about a millisecond."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._indexes: set[OpenIndex] = set()

    def add(self, index: OpenIndex) -> None:
        with self._lock:
            self._indexes.add(index)

    def remove(self, index: OpenIndex) -> None:
        with self._lock:
            self._indexes.discard(index)

    def trim(self) -> None:
        """Closes the least recently wanted: those no longer wanted down to `_FEW`, and the others down to `_MOST`."""
        with self._lock:
            indexes, now = list(self._indexes), time.monotonic()
        if (total := len(indexes)) > _FEW:
            for index in sorted(indexes, key=lambda index: index.wanted_until)[:-1]:
                if total <= (_FEW if index.wanted_until < now else _MOST):
                    break
                total -= index.close_reader()

"""What rows were before their last few changes, in memory.

An index is a moment behind its table. With these, a query reads the rows as they were at the index's position, so
that its count, its aggregates and its rows all belong to one state of the table.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from polydex.store.records import Change

_MOST_BYTES = 16 * 2**20
_BYTES_PER_CHANGE = 150


class _Commit(NamedTuple):
    seq: int
    before: Sequence[Change]
    size: int


class History:
    """For one table. The store's lock guards it."""

    def __init__(self, seq: int) -> None:
        self._commits: deque[_Commit] = deque()
        self._size = 0
        self._complete_after = seq

    def add(self, seq: int, before: Sequence[Change]) -> None:
        size = sum([_BYTES_PER_CHANGE + len(record or b"") for _, record in before])
        self._commits.append(_Commit(seq, before, size))
        self._size += size
        while self._size > _MOST_BYTES:
            self._drop_oldest()

    def forget(self, upto: int) -> None:
        while self._commits and self._commits[0].seq <= upto:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        self._complete_after, _, size = self._commits.popleft()
        self._size -= size

    def between(self, after: int, upto: int) -> list[Sequence[Change]] | None:
        """The records that the commits in (after, upto] replaced, newest first; None if some are forgotten."""
        if after < self._complete_after:
            return None
        found = []
        for seq, before, _ in reversed(self._commits):
            if seq <= after:
                break
            if seq <= upto:
                found.append(before)
        return found

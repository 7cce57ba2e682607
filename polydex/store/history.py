"""The records that recent commits replaced, in memory.

An index is a moment behind its table. With these records a query reads the rows as they were at the index's position,
so that its count, its aggregates and its rows all belong to one state of the table.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

Replaced: TypeAlias = Sequence[tuple[bytes, bytes | None]]
"""The keys that a commit changed, each with the record that it had before."""

_MOST_BYTES, _MAX_TOTAL_BYTES = 16 * 2**20, 32 * 2**20
_BYTES_PER_CHANGE = 150


class _Commit(NamedTuple):
    seq: int
    before: Replaced
    size: int


class History:
    """The replaced records of one table's commits after `_complete_after`. The store's lock guards it."""

    def __init__(self, seq: int) -> None:
        self._commits: deque[_Commit] = deque()
        self.size = 0
        self._complete_after = seq

    def add(self, seq: int, before: Replaced) -> int:
        """Adds the records that a commit replaced, and returns their size."""
        size = sum([_BYTES_PER_CHANGE + len(key) + len(record or b"") for key, record in before])
        self._commits.append(_Commit(seq, before, size))
        self.size += size
        self.shrink(_MOST_BYTES)
        return size

    def shrink(self, max_bytes: int) -> None:
        while self.size > max_bytes:
            self._drop_oldest()

    def forget(self, upto: int) -> None:
        while self._commits and self._commits[0].seq <= upto:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        self._complete_after, _, size = self._commits.popleft()
        self.size -= size

    def between(self, after: int, upto: int) -> list[Replaced] | None:
        """The records that the commits in (after, upto] replaced, newest first; None if some are forgotten."""
        if after < self._complete_after:
            return None
        replaced = []
        for seq, before, _ in reversed(self._commits):
            if seq <= after:
                break
            if seq <= upto:
                replaced.append(before)
        return replaced


class Histories(dict[int, History]):
    """By table id, within one limit for all tables. The store's lock guards it."""

    _size_bound = 0
    """An upper bound on their total size: the last count, and all that was added since."""

    def add(self, table_id: int, after: int, seq: int, before: Replaced) -> None:
        """`after` is the table's commit before `seq`."""
        if (history := self.get(table_id)) is None:
            history = self[table_id] = History(after)
        self._size_bound += history.add(seq, before)
        if self._size_bound > _MAX_TOTAL_BYTES:
            self._share(_MAX_TOTAL_BYTES * 7 // 8)  # Below the limit, so that the next commits need no count.

    def _share(self, total: int) -> None:
        """Each table gets an equal share, and what the small ones leave goes to the others."""
        self._size_bound = 0
        for done, history in enumerate(sorted(self.values(), key=lambda history: history.size)):
            history.shrink((total - self._size_bound) // (len(self) - done))
            self._size_bound += history.size

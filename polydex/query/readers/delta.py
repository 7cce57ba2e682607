"""Delta merge: the rows that an index cannot answer for are read from the table, and merged with its result.

There are two kinds. *Skipped* rows have a value that the index could not take. *Changed* rows were written after the
position of a search index that is a little behind; reading them saves a strong read the wait for the follower.
"""

import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

from polydex.model.aggregates.tree import Aggregates
from polydex.model.conditions.evaluation import predicate
from polydex.model.conditions.ordering import Cursor
from polydex.model.conditions.tree import EVERYTHING, Condition, all_of
from polydex.model.types.keys import slot
from polydex.query.binding import BoundQuery
from polydex.query.hits import Hit, size_of
from polydex.query.partial_result import PartialResult
from polydex.query.planning.costs import KEPT_DELTA_BYTES
from polydex.query.planning.plans import Plan, ReadState
from polydex.query.readers.reader import Reader, filter_of, passing
from polydex.store import records
from polydex.store.view import View

_FIRST_AT_ONCE, _MOST_AT_ONCE = 4, 256
_CHUNK_BYTES = 2**20


def can_merge_changes(query: BoundQuery) -> bool:
    """Whether the query may read changed rows from the table, in place of waiting for the index.

    The index has no scores for those rows, and a knn takes long enough that the wait adds little.
    """
    return not (query.nearest or query.needs_search or query.request.skipped)


def changed_keys(plan: Plan, view: View, read_state: ReadState) -> Collection[bytes] | None:
    """The keys of the rows that changed after the plan's index saw them, or None if the query has to wait for it."""
    if not plan.index or not read_state.can_merge_changes(plan.index):
        return None
    changed = view.replaced_since(read_state.position(plan.index))
    return changed.keys() if changed is not None and len(changed) <= view.chunk_rows else None


class Delta:
    """The skipped and changed rows that meet the `where` of a reader's query: a second source beside the index.

    A query makes several passes over them: for its hits, its count and its aggregates. If the first pass finds them
    small enough, they are kept. Otherwise each pass reads them again, in chunks.
    """

    def __init__(self, reader: Reader, skipped: Callable[[], Iterable[bytes]], changed: Collection[bytes] = ()) -> None:
        """`skipped` is called for each pass that reads the rows, and gives their keys. It must not hold the reader."""
        self._reader: Reader = weakref.proxy(reader)
        self._skipped = skipped
        self._changed = changed
        self._matches = predicate(reader.query.where)
        self._kept: list[Hit] | None = None
        self.examined = len(changed)

    def hits(self, extra: Condition = EVERYTHING) -> Iterator[list[Hit]]:
        """The rows that also meet `extra`, in chunks that are never empty."""
        test, kept = filter_of(extra), self._kept
        if kept is None:
            chunks = self._read()
        else:
            chunks = (kept[start : start + _MOST_AT_ONCE] for start in range(0, len(kept), _MOST_AT_ONCE))
        return filter(None, (passing(chunk, test) for chunk in chunks))

    def all_if_few(self) -> list[Hit] | None:
        """All the rows at once, or None if they would take too much memory."""
        all_hits: list[Hit] = []
        size = 0
        for hits in self.hits():
            all_hits += hits
            if (size := size + size_of(hits)) > KEPT_DELTA_BYTES:
                return None
        return all_hits

    def top(self, extra: Condition, after: Cursor | None, count: int) -> PartialResult:
        """As `Reader.top`, for these rows. The reader merges it with the index's result."""
        top = self._reader.collector(after, count)
        for hits in self.hits(all_of([self._reader.query.post_filter, extra])):
            top.add(hits, self._reader.trim)
        return PartialResult(top)

    def summary(self, aggs: Aggregates) -> PartialResult:
        """As `Reader.summary`, for these rows."""
        return self._reader.summarize(self.hits(), aggs)

    def _read(self) -> Iterator[list[Hit]]:
        """One pass over the table's rows: the changed ones, and then the skipped ones that have not changed."""
        reader, skipped = self._reader, iter(self._skipped())
        kept = self._read_changed()
        yield kept.copy()
        examined, kept_bytes, reusable, at_once = len(self._changed), 0, True, _FIRST_AT_ONCE
        while chunk := list(islice(skipped, min(at_once, _MOST_AT_ONCE, reader.view.chunk_rows))):
            fetched = reader.fetch([key for key in chunk if key not in self._changed], self._matches)
            rows = passing(fetched.unchanged, self._matches) + fetched.changed
            examined += len(chunk)
            self.examined = max(self.examined, examined)
            # Some rows are skipped for being large, so a chunk is sized by the last one, not by the average row.
            size = size_of(fetched.unchanged)
            at_once = max(1, min(4 * len(chunk), _CHUNK_BYTES * len(chunk) // size))
            kept_bytes += size if len(rows) == len(chunk) else size_of(rows)
            # A pass for the page may have read rows newer than the index. A count must not reuse those.
            reusable = reusable and kept_bytes <= KEPT_DELTA_BYTES and not (fetched.stale and reader.is_behind)
            kept = kept + rows if reusable else []
            yield rows
        self._kept = kept if reusable else None

    def _read_changed(self) -> list[Hit]:
        reader, slots = self._reader, self._reader.query.slots
        keys = [key for key in self._changed if slots is None or slot(key) in slots]
        stored = {key: record for key, record in zip(keys, reader.view.records(keys), strict=True) if record}
        reader.fetched += len(stored)
        pairs = zip(stored, records.decode_all(list(stored.values())), strict=True)
        return [(key, row) for key, row in pairs if self._matches(row) and reader.is_alive(row, stored[key])]

"""Statistics for the planner: a random sample of each table's rows, drawn again once a fifth of them may have changed.

Reading the sample costs a few microseconds for each change since the last one, and writes do no work for it.
"""

import random
import threading
from collections import Counter, OrderedDict
from functools import lru_cache, partial
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np

from polydex.model.schema.fields import Field
from polydex.model.schema.specs import TableSpec
from polydex.model.text.analyzers import Analyzer
from polydex.model.types.keys import successor
from polydex.model.types.values import KIND_OF, Row, order_key
from polydex.store import keyspace, records
from polydex.store.view import View

_ROWS = 4096
_BYTES = 2 * 2**20
_TABLES = 32
_CACHED_FIELDS = 256  # A wide table can be asked about any number of columns.
_LONG_GAP = 1000  # RocksDB steps over each deleted key, so such a gap is crossed only once.
FEW = 5
"""Counts below this say little about one value, so they are smoothed."""


def _scalars(field: Field, rows: list[Row]) -> list[list[Any]]:
    if (column := field.column) is not None:
        return [[] if (value := row.get(column)) is None else [value] for row in rows]
    return [field.scalars(row) for row in rows]


class Distribution:
    """One field's values in a sample of `size` rows.

    `sorted` and `counts` hold the values as `key` gives them, so that values of different kinds compare. `present` is
    the share of the rows that have a value, and `characters` the length of their text on average. `distinct` estimates
    the different values in the whole table. `smoothed[c]` is the count to assume for a value that was seen `c` times.
    """

    def __init__(self, rows: list[Row], share: float, complete: bool, field: Field) -> None:
        by_row = _scalars(field, rows)
        self.size = size = max(1, len(by_row))
        values = list(chain.from_iterable(by_row))
        self.key = (lambda value: value) if field.type else order_key
        self.sorted: list[Any] = sorted(values if field.type else map(order_key, values))
        self.counts = Counter(self.sorted)
        self.present = sum(map(bool, by_row)) / size
        self.characters = sum([len(value) for value in values if type(value) is str]) / size
        seen, times = len(self.counts), Counter(self.counts.values())
        # Haas and Stokes' estimate of the distinct values, from how many were seen just once.
        unique = times[1] / max(1, len(self.sorted)) * (1 - share)
        self.distinct = max(1.0, seen / max(1 - unique, share, 1e-9))
        # Good-Turing: a value seen c times is worth what those seen c + 1 times hold, spread over those seen c times.
        times[0] = round(self.distinct - seen)
        self.smoothed = [
            (count + 1) * times[count + 1] / times[count] if times[count] >= 20 and not complete else count
            for count in range(FEW)
        ]
        self.even = times[FEW - 1] >= 20 and self.smoothed[0] * 2 > self.smoothed[FEW - 1]
        """Whether rare values are all about as rare, so that there is no need to look one up."""


class WordCounts:
    """In how many of a sample's first `size` rows each token is."""

    def __init__(self, rows: list[Row], field: Field, analyzer: Analyzer) -> None:
        texts = ([value for value in field.values(row) if type(value) is str] for row in rows[:1024])
        by_row = [{word for text in row for word in analyzer.words(text[:2000])} for row in texts]
        self.size = max(1, len(by_row))
        self.counts = Counter(word for words in by_row for word in words)


class Sample:
    """Some of a table's rows, in random order, taken when the table had had `changes` changes.

    What is derived from the rows is cached. Threads share it without a lock, and at worst work something out twice.
    """

    def __init__(self, rows: list[Row], table_rows: int, changes: int, spec: TableSpec | None = None) -> None:
        self.spec = spec
        self.rows = rows
        self.table_rows = table_rows
        self.changes = changes
        self.share = len(rows) / max(1, table_rows)
        self.complete = len(rows) >= table_rows
        """Whether it has every row, so that its counts are exact."""
        self.distribution = lru_cache(_CACHED_FIELDS)(partial(Distribution, rows, self.share, self.complete))
        self.clustering = lru_cache(_CACHED_FIELDS)(partial(_clustering, rows))
        self.words = lru_cache(_CACHED_FIELDS)(partial(WordCounts, rows))
        self.points = lru_cache(_CACHED_FIELDS)(partial(_points, rows))


def _clustering(rows: list[Row], field: Field, along: Field) -> float:
    """From 0 to 1: how much more often than by chance neighbours in the order of a key column share a value."""
    rows = [row for row in rows if type(row.get(along.name)) in KIND_OF]
    rows.sort(key=lambda row: order_key(row[along.name]))
    values = list(map(tuple, _scalars(field, rows)))
    pairs = max(1, len(values) - 1)
    by_chance = sum(count * (count - 1) for count in Counter(values).values()) / (pairs * (pairs + 1))
    alike = sum(before == after for before, after in pairwise(values)) / pairs
    return max(0.0, alike - by_chance) / max(1e-9, 1 - by_chance)


def _points(rows: list[Row], field: Field) -> np.ndarray:
    """An array with a row of latitudes and a row of longitudes."""
    points = np.array([point for row in rows for point in field.values(row)], np.float64)
    return points.reshape(-1, 2).T.copy()


def draw(view: View, size: int = _ROWS, most_bytes: int = _BYTES) -> Sample:
    """Samples up to `size` rows at random row ids. The seed is fixed, so the same table gives the same plans."""
    stats, generator = view.state.stats, random.Random(0)
    size = max(16, min(size, most_bytes * stats.rows // max(1, stats.bytes)))
    if stats.rows <= 2 * size:
        sampled = [record for chunk in view.scan_rows() for _, record in chunk]
        sampled = generator.sample(sampled, min(size, len(sampled)))
    else:
        prefix = keyspace.row_ids(view.state.table.id)
        first = int.from_bytes(next(view.scan(prefix, successor(prefix), first=1))[0][0][len(prefix) :])
        ids = range(first, stats.last_row_id + 1)
        keys: dict[bytes, None] = {}
        drawn = iter(generator.sample(ids, min(len(ids), 4 * size)))
        gaps: list[range] = []
        while chunk := sorted(islice(drawn, view.context.step(size - len(keys)))):
            for row_id, key in zip(chunk, view.keys_of(chunk), strict=True):
                if key is not None:
                    keys[key] = None
                elif not any(row_id in gap for gap in gaps):
                    # The ids of deleted rows are gaps, so this takes the next one that is in use.
                    at, following = next(view.scan(prefix + row_id.to_bytes(8), successor(prefix), first=1), ([], []))
                    keys |= dict.fromkeys(following)
                    if (end := int.from_bytes(at[0][len(prefix) :]) if at else ids.stop) - row_id > _LONG_GAP:
                        gaps.append(range(row_id, end))
        sampled = [record for record in view.records(keys) if record]
        generator.shuffle(sampled)
    return Sample(records.decode_all(sampled), stats.rows, stats.changes, view.state.table.spec)


class Statistics:
    """The samples of the tables that were sampled last. Any thread may use it; only one draws at a time."""

    def __init__(self) -> None:
        self._samples: OrderedDict[int, Sample] = OrderedDict()
        self._drawing = threading.Lock()

    def sample(self, view: View) -> Sample:
        table_id, spec = view.state.table.id, view.state.table.spec
        cached = self._samples.get(table_id)
        if cached and cached.spec is not spec:
            cached = None  # Its rows may not fit the columns that were declared since.
        if cached and view.state.stats.changes - cached.changes <= cached.table_rows // 5:
            return cached
        view.context.before_blocking()
        if not self._drawing.acquire(blocking=cached is None):
            assert cached
            return cached  # Another query is drawing one, and this one need not wait for it.
        try:
            if (newest := self._samples.get(table_id)) is None or newest is cached or newest.spec is not spec:
                with view.context.outside_budget():
                    self._samples[table_id] = newest = draw(view)
                self._samples.move_to_end(table_id)
                if len(self._samples) > _TABLES:
                    self._samples.popitem(last=False)
            return newest
        finally:
            self._drawing.release()

"""What every path's reader has in common: rows in order, and checking those that changed after an index saw them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, starmap
from operator import itemgetter
from typing import NamedTuple, TypeAlias, cast

from polydex.model import pacing
from polydex.model.caching import cached_property
from polydex.model.conditions import Condition
from polydex.model.evaluation import Predicate
from polydex.model.expiry import cutoff_of
from polydex.model.ordering import Cursor, Ordering, Place
from polydex.model.requests import Json
from polydex.model.values import Row
from polydex.query import listed
from polydex.query.binding import Query
from polydex.query.plans import OutOfStep, OverBudget, Plan, Situation
from polydex.searchindex.names import RowName
from polydex.store import records
from polydex.store.view import View

Hit: TypeAlias = tuple[bytes, Row]
"""A row with its encoded key."""


class Best:
    """The first `count` rows after a place, of all that it is given, in bounded memory."""

    def __init__(self, ordering: Ordering, count: int, after: Place | None = None) -> None:
        self._place = ordering.place
        self._count = count
        self._after = after
        self._worst: Place | None = None
        self._kept: list[tuple[Place, Hit]] = []

    def add(self, hits: Iterable[Hit]) -> None:
        place, after, worst = self._place, self._after, self._worst
        placed = [(place(*hit), hit) for hit in hits]
        if after is not None or worst is not None:
            placed = [it for it in placed if (after is None or it[0] > after) and (worst is None or it[0] < worst)]
        self._kept += placed
        if len(self._kept) > 2 * self._count:
            self.last()

    def last(self) -> Place | None:
        """The place of the `count`th row, once there are so many."""
        if len(self._kept) >= self._count > 0:
            self._cut()
            self._worst = self._kept[-1][0]
        return self._worst

    def hits(self) -> list[Hit]:
        self._cut()
        return [hit for _, hit in self._kept]

    def _cut(self) -> None:
        self._kept.sort(key=itemgetter(0))
        del self._kept[self._count :]


class Summary(NamedTuple):
    total: int | None
    aggs: Json


class Fetched(NamedTuple):
    unchanged: list[Hit]
    changed: list[Hit]
    """Rows written after the index's position that still match."""
    stale: int
    """How many rows changed or went, matching or not."""


class Reader(ABC):
    """Runs one plan on one view."""

    def __init__(self, query: Query, plan: Plan, view: View, situation: Situation) -> None:
        self.query = query
        self.plan = plan
        self.view = view
        self.schema = view.state.table.schema
        self.position = plan.position(situation)
        self._deadline = situation.deadline
        self.now = situation.now
        self.cutoff = cutoff_of(self.schema.expiry, situation.now)
        self.exact = query.request.consistency == "strong"
        """Whether rows are read as they were at the index's position. Otherwise newer ones are checked again."""
        self.summing = False
        """Set while making a summary, which is exact or not made at all."""
        self.examined = 0
        self.fetched = 0

    @abstractmethod
    def top(self, extra: Condition, after: Cursor | None, count: int) -> list[Hit]:
        """The first `count` matches after the cursor that also meet `extra`, in the plan's order."""

    @abstractmethod
    def summary(self) -> Summary:
        """Called after `top`, whose work it may share."""

    def details(self) -> Json:
        return {"access": self.plan.access(), "examined": self.examined}

    def spend(self, examined: int) -> None:
        pacing.checkpoint()
        self.examined += examined
        if self.examined > self.plan.budget or time.monotonic() > self._deadline:
            raise OverBudget

    def is_alive(self, row: Row, record: bytes) -> bool:
        return self.cutoff is None or self.schema.stamp(row, records.header(record)[2]) > self.cutoff

    def place_of(self, cursor: Cursor | None, ordering: Ordering) -> Place | None:
        return cursor and ordering.place_of(cursor.values, self.schema.key.encode(cursor.key))

    @property
    def is_behind(self) -> bool:
        return self.position < self.view.state.stats.seq

    @cached_property
    def replaced(self) -> dict[bytes, bytes | None] | None:
        return self.view.replaced_since(self.position) if self.is_behind else {}

    def _earlier(self) -> dict[bytes, bytes | None]:
        """The records to take in place of the table's."""
        if not self.is_behind or not (self.exact or self.summing):
            return {}
        if self.replaced is None and self.summing:
            raise OutOfStep
        return self.replaced or {}

    @cached_property
    def _earlier_keys(self) -> dict[int, bytes]:
        return {records.header(record)[0]: key for key, record in (self.replaced or {}).items() if record}

    def keys_of(self, names: Sequence[RowName]) -> Sequence[bytes | None]:
        row_ids = [name for name in names if type(name) is int]
        if not row_ids:
            return cast("Sequence[bytes]", names)
        keys = self.view.keys_of(row_ids)
        if None in keys and self._earlier():
            keys = [key or self._earlier_keys.get(row_id) for key, row_id in zip(keys, row_ids, strict=True)]
        looked_up = iter(keys)
        return [name if isinstance(name, bytes) else next(looked_up) for name in names]

    def fetch(self, keys: Sequence[bytes | None], still_matches: Predicate, for_page: bool = False) -> Fetched:
        """Reads the rows that an index named. Those `for_page` will only be put in the plan's order and returned."""
        decode = listed.decoder(self.query, self.plan.ordering, self.schema) if for_page else records.decode_all
        self.spend(0)
        present = [key for key in keys if key is not None]
        found = self.view.records(present)
        self.fetched += len(present)
        if not self.is_behind and None not in found and len(present) == len(keys):
            return Fetched(list(zip(present, decode(found), strict=True)), [], 0)  # type: ignore[arg-type]
        if earlier := self._earlier():
            found = [earlier.get(key, record) for key, record in zip(present, found, strict=True)]
        same_keys, same, changed = [], [], []
        for key, record in zip(present, found, strict=True):
            if record is None:
                continue
            if records.header(record)[1] <= self.position:
                same_keys.append(key)
                same.append(record)
            elif self.is_alive(row := records.decode(record), record) and still_matches(row):
                changed.append((key, row))
        return Fetched(list(zip(same_keys, decode(same), strict=True)), changed, len(keys) - len(same))

    def as_indexed(self, row_ids: Iterable[int]) -> Iterator[tuple[int, bytes, Row]]:
        """Rows as they were at the index's position, whatever the query's consistency."""
        remaining = iter(row_ids)
        while chunk := list(islice(remaining, self.view.chunk_rows)):
            summing, self.summing = self.summing, True
            keys = self.keys_of(chunk)
            rows = dict(self.fetch(keys, lambda _: False).unchanged)
            self.summing = summing
            yield from ((row_id, key, rows[key]) for row_id, key in zip(chunk, keys, strict=True) if key in rows)

    def merge(self, hits: list[Hit], ordering: Ordering, after: Cursor | None, count: int) -> list[Hit]:
        place, start = ordering.place, self.place_of(after, ordering)
        placed = sorted(zip(starmap(place, hits), hits, strict=True), key=itemgetter(0))
        return [hit for at, hit in placed if start is None or at > start][:count]


def project(row: Row, columns: Sequence[str] | None, key: Sequence[str]) -> Row:
    return row if columns is None else {name: row[name] for name in (*key, *columns) if name in row}

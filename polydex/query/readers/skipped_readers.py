"""Reads the rows that an index skipped: to merge them with a secondary index's own, or for a query with `skipped`."""

import weakref
from collections.abc import Iterator
from functools import partial

from polydex.model.caching import cached_property
from polydex.model.conditions.ordering import Cursor
from polydex.model.conditions.tree import EVERYTHING, Condition
from polydex.model.requests import Json
from polydex.model.types.keys import slot
from polydex.query.hits import Hit
from polydex.query.partial_result import PartialResult
from polydex.query.planning.keyscan import key_ranges
from polydex.query.planning.plans import Plan, with_table_rows
from polydex.query.readers.all_matches_reader import AllMatchesReader
from polydex.query.readers.delta import Delta
from polydex.query.readers.key_reader import KeyReader
from polydex.query.readers.reader import Reader
from polydex.searchindex import SearchRequest
from polydex.store import keyspace


def skipped_keys(reader: Reader, plan: Plan) -> Iterator[bytes]:
    """The keys of the live rows that the plan's secondary index skipped, within the key ranges that `where` allows.

    The index keeps a marker for each such row. The marker's key ends with the row's, and its value is the row's TTL
    timestamp.
    """
    prefix, slots = keyspace.skipped(plan.path_id), reader.query.slots
    for start, end in key_ranges(prefix, reader.schema.key_fields, reader.query.where).spans if plan.skipped else ():
        for markers, stamps in reader.view.scan(start, end):
            reader.spend(len(markers))
            for marker, stamp in zip(markers, stamps, strict=True):
                alive = reader.cutoff is None or int.from_bytes(stamp, signed=True) > reader.cutoff
                if alive and (slots is None or slot(marker[len(prefix) :]) in slots):
                    yield marker[len(prefix) :]


class MergingKeyReader(KeyReader):
    """Reads a secondary index that has no entries for some rows, because their values do not fit its `key_types`."""

    @cached_property
    def _delta(self) -> Delta:
        return Delta(self, partial(skipped_keys, weakref.proxy(self), self.plan))

    def top(self, extra: Condition, after: Cursor | None, count: int) -> PartialResult:
        return super().top(extra, after, count).merge(self._delta.top(extra, after, count))

    def summary(self) -> PartialResult:
        indexed = super().summary()
        return indexed.merge(self._delta.summary(self.query.aggs)) if self.query.summarizes else indexed

    def details(self) -> Json:
        return super().details() | {"access": with_table_rows(self.plan.access(), self._delta.examined)}


class SkippedReader(AllMatchesReader):
    """Answers a query with `skipped`. The index only names the rows, so the query may use any column."""

    @cached_property
    def _delta(self) -> Delta:
        return Delta(self, partial(SkippedReader._keys, weakref.proxy(self)))

    def _keys(self) -> Iterator[bytes]:
        table, index = self.view.state.table, self.plan.index
        assert index
        if index.has_key_ranges:
            yield from skipped_keys(self, self.plan)
            return
        request = SearchRequest(EVERYTHING, self.now, slots=self.query.slots, only_skipped=True)
        search = self.read_state.snapshots[index.id].search(table, request, self.view.context)
        for keys in search.keys(self.view.chunk_rows):
            self.spend(len(keys))
            yield from keys

    def matches(self, decode: bool = True) -> Iterator[list[Hit]]:
        return self._delta.hits()

    def details(self) -> Json:
        return {"access": "skipped rows", "examined": self._delta.examined}

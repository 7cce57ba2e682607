"""A strong read of a search index that is a few changes behind, without waiting for its commit.

The index answers for the rows that have not changed since its position, and those that have are read from the table.
Scores and aggregates cannot be put together from such parts, so queries that need them wait.
"""

from collections.abc import Collection
from dataclasses import replace

from polydex.model.conditions import Chosen, Condition, Not, all_of
from polydex.model.evaluation import predicate
from polydex.model.ordering import Cursor
from polydex.model.requests import Json
from polydex.query.binding import Query
from polydex.query.hits import Hit, Reader, Summary
from polydex.query.plans import Plan, Situation
from polydex.query.search_reader import SearchReader
from polydex.query.stream_reader import filter_of
from polydex.searchindex.layout import slot
from polydex.store import records
from polydex.store.view import View


def suits(query: Query) -> bool:
    return not (query.aggs or query.nearest or query.needs_search)


def changed_keys(plan: Plan, view: View, situation: Situation) -> Collection[bytes] | None:
    """The rows that changed after the plan's index saw them; None if the query has to wait for it."""
    if not plan.index or not situation.can_bridge(plan.index):
        return None
    changed = view.replaced_since(situation.position(plan.index))
    return changed.keys() if changed is not None and len(changed) <= view.chunk_rows else None


class BridgedReader(Reader):
    def __init__(self, query: Query, plan: Plan, view: View, situation: Situation) -> None:
        super().__init__(query, plan, view, situation)
        assert plan.bridged is not None
        self.position = view.state.stats.seq
        shards, where = situation.snapshots[plan.path_id].shards, query.where
        if outdated := {key: 0.0 for shard in shards for key in shard.holding(plan.bridged)}:
            where = all_of([where, Not(Chosen(self.schema.key_fields[0], self.schema.key.encode, outdated))])
        self._index = SearchReader(replace(query, where=where), plan, view, situation)
        self._index.position = self.position  # No row that it can name has changed in between.
        self._changed = self._matching([key for key in plan.bridged if query.slots is None or slot(key) in query.slots])

    def _matching(self, keys: list[bytes]) -> list[Hit]:
        found = {key: record for key, record in zip(keys, self.view.records(keys), strict=True) if record}
        holds, rows = predicate(self.query.where), records.decode_all(list(found.values()))
        return [
            (key, row) for key, row in zip(found, rows, strict=True) if holds(row) and self.is_alive(row, found[key])
        ]

    def top(self, extra: Condition, after: Cursor | None, count: int) -> list[Hit]:
        hits, wanted = self._index.top(extra, after, count), filter_of(extra)
        changed = [hit for hit in self._changed if wanted is None or wanted(hit[1])]
        return self.merge(hits + changed, self.plan.ordering, after, count) if changed else hits

    def summary(self) -> Summary:
        total = self._index.summary().total
        return Summary(None if total is None else total + len(self._changed), {})

    def details(self) -> Json:
        details = self._index.details()
        self.fetched = self._index.fetched + len(self._changed)
        return details | {"examined": details["examined"] + len(self._changed)}

"""Reads a search index, and fetches the rows that it names from the table."""

from collections.abc import Iterator, Sequence

from polydex.model.aggregates import Aggregates
from polydex.model.conditions import Condition, Nested, conjuncts
from polydex.model.evaluation import Predicate, predicate
from polydex.model.expiry import cutoff_of
from polydex.model.ordering import SCORE, Cursor, Ordering
from polydex.model.requests import Json
from polydex.model.values import Row
from polydex.query.aggregate_scores import needs_scores, scored_by, with_scores
from polydex.query.binding import Query
from polydex.query.hits import Best, Fetched, Hit, Reader, Summary
from polydex.query.pins import Ranking
from polydex.query.plans import Plan, Situation
from polydex.query.search_aggregates import SearchAggregator
from polydex.searchindex.layout import layout_for
from polydex.searchindex.names import RowName
from polydex.searchindex.search import Search, Visibility, Work
from polydex.searchindex.top import After
from polydex.store import records
from polydex.store.view import View


class SearchReader(Reader):
    def __init__(self, query: Query, plan: Plan, view: View, situation: Situation) -> None:
        super().__init__(query, plan, view, situation)
        assert plan.index
        layout = layout_for(view.state.table, plan.index, query.tenant)
        self.snapshot = situation.snapshots[plan.path_id]
        shards = query.routing.shards if query.routing else None
        visible = Visibility(self.cutoff, cutoff_of(layout.expiry, situation.now), query.slots, shards)
        self._work = work = Work()
        scoring = plan.ordering.by_score or needs_scores(query.aggs)
        self.matching = Search(layout, self.snapshot, query.where, visible, work, scoring, self.as_indexed)
        self._listed = self.matching.narrow(query.post_filter) if conjuncts(query.post_filter) else self.matching

    def details(self) -> Json:
        methods = ", ".join(sorted(self._work.methods))
        access = f"search by {methods}" if methods else "search"
        return {"access": access, "examined": self._work.examined, "shards": self.matching.shards}

    def _fetch(self, names: Sequence[RowName], search: Search, for_page: bool = False) -> Fetched:
        return self.fetch(self.keys_of(names), _lazy(search.where), for_page)

    def top(self, extra: Condition, after: Cursor | None, count: int) -> list[Hit]:
        search = self._listed.narrow(extra) if conjuncts(extra) else self._listed
        return self._top(search, self.plan.ordering, count, after, for_page=True)

    def _top(
        self, search: Search, ordering: Ordering, count: int, after: Cursor | None = None, for_page: bool = False
    ) -> list[Hit]:
        if ordering.computed:
            best = Best(ordering, count, self.place_of(after, ordering))
            for hits in self._rows(search):
                best.add(hits)
            return best.hits()
        start = after and After(after.values, self.schema.key.encode(after.key))
        wanted = count
        while True:
            names, complete, in_order = search.top(ordering, start, wanted, for_page and self.query.request.count)
            found = self._fetch(names, search, for_page)
            if in_order and not found.stale:
                return found.unchanged[:count]
            # Of the index's first `wanted`, at most `stale` are gone; the rest are still the first of the unchanged.
            if complete or wanted - found.stale >= count:
                return self.merge(found.unchanged + found.changed, ordering, after, count)
            wanted = count + 2 * found.stale + (wanted - count) * 2

    def summary(self) -> Summary:
        self.summing = True
        aggs = self.query.aggs and SearchAggregator(self.schema, self._rows, self._top).results(
            self.matching, self.scored(self.query.aggs)
        )
        if aggs and not self.query.request.count and not self._work.examined:
            self.matching.count()
        return Summary(self._listed.count() if self.query.request.count else None, aggs or {})

    def scored(self, aggs: Aggregates) -> Aggregates:
        if not needs_scores(aggs):
            return aggs
        self.summing = True
        hits, key_of = self.matching.best(None), self.schema.key.encode
        scores = dict(zip(self.keys_of([name for _, name in hits]), (score for score, _ in hits), strict=True))
        return with_scores(aggs, scored_by(lambda row: scores[key_of(row)]))

    def matches(self) -> Iterator[list[Hit]]:
        self.summing = True
        return self._rows(self.matching)

    def _rows(self, search: Search) -> Iterator[list[Hit]]:
        for row_ids in search.row_ids(self.view.chunk_rows):
            found = self._fetch(row_ids, search)
            yield found.unchanged + found.changed

    def child_scores(self, key: bytes, nested: Nested) -> list[tuple[Row, float]]:
        """One row's children that match, with their scores."""
        (record,) = self.view.records([key])
        record = self._earlier().get(key, record)
        assert record
        return self.matching.child_scores(nested, records.header(record)[0], records.decode(record))

    def ranked(self, ranking: Ranking, start: int, expected: int) -> Iterator[tuple[int, float, Hit]]:
        """Matches from a place in the ranking on, each with its place and score."""
        size = expected
        while True:
            with ranking.lock:
                if len(ranking.hits) < start + size and not ranking.complete:
                    self._extend(ranking, max(start + size, 2 * len(ranking.hits)))
                chunk = ranking.hits[start : start + size]
            if not chunk:
                return
            keys = self.keys_of([name for _, name in chunk])
            found = self.fetch(keys, _lazy(self._listed.where), for_page=True)
            rows = dict(found.unchanged + found.changed)
            for place, (key, (score, _)) in enumerate(zip(keys, chunk, strict=True), start):
                if key is not None and key in rows:
                    yield place, score, (key, rows[key])
            start, size = start + len(chunk), min(2 * size, self.view.chunk_rows)

    def _extend(self, ranking: Ranking, count: int) -> None:
        request = self.query.request
        if len(request.sort or ()) == 1 and not request.ties and self.plan.ordering.fields[0].descending:
            hits = self._listed.best(count, request.count)
            ranking.complete = len(hits) < count
        else:
            hits, ranking.complete = self._best_by_all_fields(count)
        known = {name for _, name in ranking.hits}
        ranking.hits += [hit for hit in hits if hit[1] not in known]

    def _best_by_all_fields(self, count: int) -> tuple[list[tuple[float, RowName]], bool]:
        ordering = self.plan.ordering
        asked = 2 * count if ordering.fields[0].field is SCORE and ordering.fields[0].descending else None
        hits = self._listed.best(asked)
        while asked and len(hits) == asked and hits[-1][0] == hits[count - 1][0]:
            hits = self._listed.best(asked := 4 * asked)
        complete = asked is None or len(hits) < asked
        hits = hits if complete else [hit for hit in hits if hit[0] > hits[-1][0]]
        placed = []
        for start in range(0, len(hits), self.view.chunk_rows):
            chunk = hits[start : start + self.view.chunk_rows]
            keys = self.keys_of([name for _, name in chunk])
            if all(sort.field is SCORE for sort in ordering.fields):
                self.spend(0)
                rows: dict[bytes, Row] = {key: {} for key in keys if key is not None}
            else:
                found = self.fetch(keys, _lazy(self._listed.where))
                rows = dict(found.unchanged + found.changed)
            for key, hit in zip(keys, chunk, strict=True):
                if key is not None and key in rows:
                    values = [hit[0] if sort.field is SCORE else sort.value(rows[key]) for sort in ordering.fields]
                    placed.append((ordering.place_of(values, key), hit))
        return [hit for _, hit in sorted(placed)], complete


def _lazy(condition: Condition) -> Predicate:
    """Rows are seldom newer than the index, so the condition is compiled only when one is."""
    compiled: list[Predicate] = []

    def test(row: dict[str, object]) -> bool:
        if not compiled:
            compiled.append(predicate(condition))
        return compiled[0](row)

    return test

"""Answers a query with `knn`: the plan's path chooses each clause's rows, and then the rest is read around them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from polydex.model.conditions import knn as nearness
from polydex.model.conditions.evaluation import predicate
from polydex.model.conditions.ordering import Ordering
from polydex.model.conditions.tree import Chosen, Knn
from polydex.model.requests import Json, QueryRequest
from polydex.model.types import vectors
from polydex.model.types.keys import slot
from polydex.model.types.vectors import Neighbour
from polydex.query.aggregates.aggregate_scores import scored_by, with_scores
from polydex.query.binding import BoundQuery
from polydex.query.hits import Hit
from polydex.query.planning.paths import plan_keys
from polydex.query.planning.plans import Plan, ReadState, with_table_rows
from polydex.query.readers.all_matches_reader import AllMatchesReader
from polydex.query.readers.key_reader import KeyReader
from polydex.query.readers.reader import Reader
from polydex.query.readers.search_reader import SearchReader
from polydex.store.view import View


class Neighbours:
    """Finds the rows of a query's `knn` clauses on the plan's path, and opens a `reader` for the query with those
    known.

    Each clause is replaced by a `Chosen` condition, which has its rows' keys and scores.
    """

    def __init__(self, query: BoundQuery, plan: Plan, view: View, read_state: ReadState) -> None:
        self._query, self._plan, self._view, self._read_state = query, plan, view, read_state
        self._table = view.state.table
        self._examined = 0
        self._accesses: list[str] = []
        self._shards: set[int] = set()
        self._keys: set[bytes] = set()
        where = nearness.resolved(query.where, self._choose)
        self._score = partial(_score, [test.scores for test in nearness.scoring(where) if isinstance(test, Chosen)])
        self.source: KeyReader | SearchReader | None = None
        """What reads the rest of the query, unless the chosen rows are all that it can match."""
        self.reader = self._open(replace(query, where=where, nearest=()))

    def _choose(self, knn: Knn) -> Chosen:
        neighbours = self._from_index(knn) if self._plan.index else self._from_table(knn)
        self._keys.update(key for _, key in neighbours)
        return Chosen(knn.field, self._table.schema.key.encode, {key: score for score, key in neighbours})

    def _from_index(self, knn: Knn) -> list[Neighbour]:
        """The index's nearest, merged with the nearest of the rows that it skipped."""
        passing = BoundQuery(QueryRequest(), knn.filter, tenant=self._query.tenant, routing=self._query.routing)
        reader = SearchReader(passing, replace(self._plan, ordering=Ordering()), self._view, self._read_state)
        reader.summarizing = True
        search, delta = reader.matching, reader.delta
        neighbours = _nearest_of(delta.hits() if delta else (), knn, search.nearest(knn))
        merged = delta.examined if delta else 0
        self._examined += search.examined + merged
        self._shards.update(search.shards)
        self._accesses.append(with_table_rows("knn by search", merged))
        return neighbours

    def _from_table(self, knn: Knn) -> list[Neighbour]:
        """Scores every row that passes the filter. It takes no shortcut, as every other path is tested against it."""
        reader = self._scan(BoundQuery(QueryRequest(), knn.filter))
        best = _nearest_of(reader.matches(), knn, [])
        self._examined += reader.examined
        self._accesses.append(f"knn by {reader.plan.access()}")
        return best

    def _scan(self, query: BoundQuery, ordering: Ordering | None = None) -> KeyReader:
        plan = Plan(None, ordering or Ordering(), budget=self._plan.budget)
        plan_keys(plan, query, self._table)
        return KeyReader(query, plan, self._view, self._read_state)

    def _open(self, query: BoundQuery) -> Reader:
        """The reader of the query with its clauses resolved."""
        plan, view, read_state = self._plan, self._view, self._read_state
        query.request = msgspec.structs.replace(query.request, consistency="strong")
        if not self._query.only_neighbours:
            self.source = (
                SearchReader(query, plan, view, read_state) if plan.index else self._scan(query, plan.ordering)
            )
        reader: Reader | None = self.source
        if reader is None or nearness.by_nearness(plan.ordering):
            score_of_key, key_of = self._score, self._table.schema.key.encode  # The reader must not hold `self`.
            score = scored_by(lambda row: score_of_key(key_of(row)))
            plan = replace(plan, ordering=nearness.replacing(plan.ordering, nearness.NEARNESS, score))
            reader = _NeighbourSorter(
                replace(query, aggs=with_scores(query.aggs, score)), plan, view, read_state, self.source, self._keys
            )
        # A newer row cannot be checked by itself: whether it is among the nearest depends on all the others.
        reader.summarizing = True
        return reader

    def complete(self, result: Json, hits: list[Hit]) -> None:
        """Adds the scores to a page, and the search for the neighbours to its plan."""
        if nearness.by_nearness(self._plan.ordering):
            result["scores"] = [self._score(key) for key, _ in hits]
            if self._query.request.explain_scores:
                result["score_details"] = [
                    {"score": it, "what": "nearness by knn", "parts": []} for it in result["scores"]
                ]
        plan = result["plan"]
        plan["examined"] += self._examined
        rest = [] if self._query.only_neighbours else [plan["access"]]
        plan["access"] = "; ".join([*dict.fromkeys(self._accesses), *rest])
        if self._plan.index:
            plan["shards"] = sorted(self._shards.union(plan.get("shards", ())))


def _score(clauses: list[Mapping[bytes, float]], key: bytes) -> float:
    return sum([scores.get(key, 0.0) for scores in clauses], 0.0)


def _nearest_of(chunks: Iterable[list[Hit]], knn: Knn, best: list[Neighbour]) -> list[Neighbour]:
    """The nearest of some rows and the `best` so far."""
    space, source = knn.space, knn.field.sources[0]
    for hits in chunks:
        packed = {key: vector for key, row in hits if (vector := space.of_row(row, source))}
        scores, keys = space.scores(space.matrix(packed.values()), knn.vector), list(packed)
        good = np.flatnonzero(scores >= (best[-1][0] if len(best) == knn.k else knn.min_score))
        best = vectors.nearest([*best, *((float(scores[at]), keys[at]) for at in good.tolist())], knn.k)
    return best


class _NeighbourSorter(AllMatchesReader):
    """Sorts and aggregates the matches of `source` in Python. With no source, it reads the chosen `keys` and tests
    them.
    """

    def __init__(
        self,
        query: BoundQuery,
        plan: Plan,
        view: View,
        read_state: ReadState,
        source: KeyReader | SearchReader | None,
        keys: set[bytes],
    ) -> None:
        super().__init__(query, plan, view, read_state)
        self._source = source
        self._keys = keys

    def matches(self, decode: bool = True) -> Iterator[list[Hit]]:
        if self._source:
            yield from self._source.matches()
            return
        is_match, slots, size = predicate(self.query.where), self.query.slots, self.view.chunk_rows
        keys = sorted(key for key in self._keys if slots is None or slot(key) in slots)
        for start in range(0, len(keys), size):
            for fetched in self.fetch_in_chunks(keys[start : start + size], is_match):
                yield [hit for hit in fetched.unchanged if is_match(hit[1])]

    def details(self) -> Json:
        if self._source is None:
            return super().details()
        self.fetched = self._source.fetched
        return self._source.details()

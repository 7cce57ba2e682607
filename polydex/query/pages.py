"""One page of a plan's answer: rows after the token or the offset, collapsed if asked, with the next token."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from polydex.model import limits, pacing
from polydex.model.conditions import EVERYTHING, Condition, Exists, Not, Terms, all_of
from polydex.model.errors import over_limit
from polydex.model.fields import Field
from polydex.model.requests import Json
from polydex.model.values import Row, order_key
from polydex.query import highlight, inner_hits, listed, trace
from polydex.query.binding import Query
from polydex.query.combined_readers import open_reader
from polydex.query.hits import Hit, Reader, project
from polydex.query.neighbours import Neighbours
from polydex.query.pins import Ranking
from polydex.query.plans import Plan, Situation
from polydex.query.search_reader import SearchReader
from polydex.query.tokens import Token
from polydex.store.view import View


class Page(NamedTuple):
    result: Json
    """All but `next_token` and the plan's position."""
    position: int
    following: Token | None
    """Where the next page starts, without its fingerprint, path and pin."""


class _Groups:
    """Collapse: a row is shown unless one of its values, or its having none, was shown before."""

    def __init__(self, field: Field) -> None:
        self._field = field
        self._shown: dict[Any, Any] = {}
        self._none_shown = False

    def admit(self, row: Row) -> bool:
        values = {order_key(value): value for value in self._field.scalars(row)}
        if not self._shown.keys().isdisjoint(values) or (self._none_shown and not values):
            return False
        self._shown |= values
        self._none_shown |= not values
        return True

    def others(self) -> Condition:
        unseen = [Not(Terms(self._field, tuple(self._shown.values())))] if self._shown else []
        return all_of([*unseen, Exists(self._field)] if self._none_shown else unseen)


def read_page(
    query: Query, plan: Plan, view: View, situation: Situation, token: Token | None, ranking: Ranking | None = None
) -> Page:
    request = query.request
    nearest = Neighbours(query, plan, view, situation) if query.nearest else None
    reader = nearest.reader if nearest else open_reader(query, plan, view, situation)
    trace.note(reader)
    skip = token.skip if token else request.offset
    scores = None
    if not request.limit:
        hits: list[Hit] = []
        following = None
    elif isinstance(reader, SearchReader) and plan.ordering.by_score:
        hits, scores, following = _by_score(reader, ranking or Ranking(), skip)
    elif query.collapse:
        hits = list(islice(_collapsed(reader, query.collapse, _collapse_end(skip, request.limit)), skip, None))
        following = Token(0, skip=skip + request.limit) if hits[request.limit :] else None
    else:
        hits, following = _by_cursor(reader, token, skip)
    del hits[request.limit :]
    total, aggs = reader.summary()
    if request.columns is None:
        rows = [row.get(listed.STORED, row) for _, row in hits]
    else:
        rows = [project(row, request.columns, reader.schema.key.names) for _, row in pacing.paced(hits)]
    result: Json = {
        "rows": rows,
        "total": total,
        "aggs": aggs,
        "next_token": None,
        "plan": {
            "path": plan.path,
            "kind": plan.kind,
            **reader.details(),
            "fetched": reader.fetched,
            "covering": plan.covering,
            "partial": plan.partial or query.routing is not None,
        },
    }
    if plan.ordering.by_score:
        result["scores"] = scores or []
    if nearest:
        nearest.complete(result, hits)
    if request.highlight:
        result["highlights"] = [
            highlight.highlights(row, query.highlighted, request.highlight) for _, row in pacing.paced(hits)
        ]
    if query.listings:
        source = nearest.source if nearest else reader
        result["inner_hits"] = [inner_hits.of_row(query.listings, row, _child_scores(source, key)) for key, row in hits]
    return Page(result, reader.position, following)


def _child_scores(reader: Reader | None, key: bytes) -> inner_hits.Scores | None:
    return partial(reader.child_scores, key) if isinstance(reader, SearchReader) else None


def _by_cursor(reader: Reader, token: Token | None, skip: int) -> tuple[list[Hit], Token | None]:
    ordering, limit = reader.plan.ordering, reader.query.request.limit
    # One row more than asked tells whether there is a next page.
    hits = reader.top(EVERYTHING, token.cursor(ordering, reader.schema) if token else None, skip + limit + 1)[skip:]
    if len(hits) <= limit:
        return hits, None
    values, key = ordering.cursor(hits[limit - 1][1], reader.schema)
    return hits, Token(0, None, list(values), list(key.values()))


def _collapse_end(skip: int, limit: int) -> int:
    if skip + limit > limits.COLLAPSED_ROWS:
        raise over_limit("collapsed rows over all pages", limits.COLLAPSED_ROWS)
    return skip + limit + 1


def _collapsed(reader: Reader, field: Field, count: int) -> Iterator[Hit]:
    groups, after = _Groups(field), None
    while True:
        wanted = 4 * count + 20
        hits = reader.top(groups.others(), after, wanted)
        for hit in hits:
            if groups.admit(hit[1]):
                yield hit
                if not (count := count - 1):
                    return
        if len(hits) < wanted:
            return
        after = reader.plan.ordering.cursor(hits[-1][1], reader.schema)


def _by_score(reader: SearchReader, ranking: Ranking, skip: int) -> tuple[list[Hit], list[float], Token | None]:
    query, limit = reader.query, reader.query.request.limit
    if query.collapse:
        groups, end = _Groups(query.collapse), _collapse_end(skip, limit)
        found = list(islice((it for it in reader.ranked(ranking, 0, 4 * end) if groups.admit(it[2][1])), skip, end))
    else:
        found = list(islice(reader.ranked(ranking, skip, limit + 1), limit + 1))
    following = None
    if len(found) > limit:
        following = Token(0, skip=skip + limit if query.collapse else found[limit][0])
    return [hit for _, _, hit in found], [score for _, score, _ in found[:limit]], following

"""Works out aggregates from the exact parts that a search index gives, and reads the rows for any that it cannot give.

A bucket's own aggregates are worked out on the search narrowed to that bucket. The rows that the index left to the
table are carried along, and join each bucket that they belong to.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from polydex.model.aggregates import tree
from polydex.model.aggregates.groupings import COUNT, KEY, CompositeSource, GroupKeyRule
from polydex.model.aggregates.histograms import Grid, spans
from polydex.model.aggregates.tree import Aggregates, Metric
from polydex.model.conditions.evaluation import predicate
from polydex.model.conditions.ordering import Ordering
from polydex.model.conditions.tree import NOTHING, Condition, Exists, Not, Range, Terms, any_of
from polydex.model.requests import Json
from polydex.model.schema.fields import Field
from polydex.model.schema.tables import Schema
from polydex.model.types.bounds import Bound
from polydex.model.types.geohash import GeohashGrid
from polydex.model.types.values import order_key
from polydex.query.aggregates.accumulators import Accumulators, group_members, metric_values
from polydex.query.aggregates.aggregate_scores import Scored
from polydex.query.aggregates.arithmetic import ResultBuilder, chosen
from polydex.query.aggregates.search_metrics import from_stats, measure
from polydex.query.hits import Hit, TopHits, project
from polydex.runtime.context import RequestContext
from polydex.searchindex import FieldStats, Inexact, Search

_ROWS_PER_SEARCH = 20  # Reading about this many rows costs as much as one more search.


class Matches(NamedTuple):
    """The rows to aggregate: those that a search finds, and those that it leaves to the table."""

    search: Search
    from_table: Sequence[Hit] = ()

    def narrow(self, condition: Condition) -> "Matches":
        holds = predicate(condition) if self.from_table else bool
        return Matches(self.search.narrow(condition), [hit for hit in self.from_table if holds(hit[1])])

    def size(self) -> int:
        return self.search.count() + len(self.from_table)


class _Group(NamedTuple):
    """One group of a `group_by`, a histogram or a composite. `start` is its value, or the start of its interval."""

    start: Any
    indexed: int
    """How many of its rows the search finds."""
    picked_by: Condition | Field
    """The condition that picks them, or the field in which they have the value `start`."""
    known: Json
    """Those of its own aggregates that are worked out already."""
    from_table: Sequence[Hit] = ()
    stats: Mapping[str, FieldStats] = {}
    """What `known` came from."""

    @property
    def condition(self) -> Condition:
        return Terms(self.picked_by, (self.start,)) if isinstance(self.picked_by, Field) else self.picked_by

    @property
    def rows(self) -> int:
        return self.indexed + len(self.from_table)

    def among(self, matches: Matches) -> Matches:
        """The group's own rows."""
        return Matches(matches.search.narrow(self.condition), self.from_table)


class _SearchBudget:
    """Counts the searches of one aggregate, and raises `Inexact` once reading the rows would have been cheaper."""

    def __init__(self, search: Search, context: RequestContext) -> None:
        self._context = context
        self._search = search
        self._spent = 0

    def spend(self) -> None:
        self._context.checkpoint()
        self._spent += 1
        if self._spent > min(2000, self._search.count() // _ROWS_PER_SEARCH + 10):
            raise Inexact


class SearchAggregator:
    """Gives the final values of one query's aggregates. `rows` reads all of a search's rows, and `top` its first."""

    def __init__(
        self,
        schema: Schema,
        context: RequestContext,
        rows: Callable[[Search], Iterator[list[Hit]]],
        top: Callable[[Search, Ordering, int], list[Hit]],
    ) -> None:
        self._schema = schema
        self._context = context
        self._rows = rows
        self._top = top
        self._builder = ResultBuilder(context)

    def results(self, matches: Matches, aggs: Aggregates, known: Json | None = None) -> Json:
        """The values of `aggs`, apart from those that are `known`. All that need the rows share one pass over them."""
        results, from_rows = dict(known or {}), {}
        for name, aggregate in aggs.items():
            try:
                if name not in results:
                    results[name] = self._result(matches, aggregate)
            except Inexact:
                from_rows[name] = aggregate
        if from_rows:
            accumulators = Accumulators(from_rows, self._schema, self._context)
            for hits in chain(self._rows(matches.search), [list(matches.from_table)]):
                accumulators.add(hits)
            results |= accumulators.results(self._builder)
        return {name: results[name] for name in aggs}

    def _result(self, matches: Matches, aggregate: tree.Aggregate) -> Any:
        search, from_table = matches
        match aggregate:
            case Metric():
                return measure(search, aggregate, metric_values(aggregate, from_table))
            case tree.TopRows(ordering) if any(isinstance(sort.field, Scored) for sort in ordering.fields):
                raise Inexact
            case tree.TopRows(ordering, size, columns):
                hits = self._top(search, ordering, size)
                if from_table:
                    best = TopHits(ordering, size)
                    best.add([*hits, *from_table])
                    hits = best.hits()
                return self._builder.top_rows([project(row, columns, self._schema.key.names) for _, row in hits])
            case tree.ChildrenGroup():
                raise Inexact
            case tree.Buckets(buckets, aggs):
                narrowed = [(label, matches.narrow(condition)) for label, condition in buckets]
                return [self._builder.bucket(label, part.size(), self.results(part, aggs)) for label, part in narrowed]
            case tree.Composite():
                combinations = _combinations(
                    matches, aggregate.sources, aggregate.after, aggregate.aggs, _SearchBudget(search, self._context)
                )
                page = list(islice(combinations, aggregate.size))
                return [
                    self._bucket(within, aggregate.label(part.start), part, aggregate.aggs) for within, part in page
                ]
            case tree.GroupBy() | tree.Histogram():
                return self._grouped(matches, aggregate)

    def _bucket(self, matches: Matches, label: Json, group: _Group, aggs: Aggregates) -> Json:
        if len(group.known) == len(aggs):
            return self._builder.bucket(label, group.rows, {name: group.known[name] for name in aggs} if aggs else {})
        if not group.indexed:
            accumulators = Accumulators(aggs, self._schema, self._context)
            accumulators.add(list(group.from_table))
            return accumulators.bucket(label, self._builder)
        return self._builder.bucket(label, group.rows, self.results(group.among(matches), aggs, group.known))

    def _grouped(self, matches: Matches, grouping: tree.GroupBy | tree.Histogram) -> list[Json]:
        largest = grouping.size if grouping.order in (tree.LARGEST_FIRST, ((COUNT, True), (KEY, False))) else None
        budget = _SearchBudget(matches.search, self._context)
        keys, aggs = grouping.keys, grouping.aggs
        if (
            largest
            and keys.grid is None
            and keys.missing is None
            and grouping.min_count == 1
            and not matches.from_table
        ):
            if not aggs:  # The usual facet, for which the index's groups are the result.
                counted = matches.search.groups(keys.field, largest, {})
                return self._builder.leaves([{"key": value, "count": rows, "aggs": {}} for value, rows, _ in counted])
            in_order = _by_value(matches.search, keys, aggs, largest).values()
            return [self._bucket(matches, {"key": group.start}, group, aggs) for group in in_order]
        groups = _groups(matches, keys, aggs, budget, largest)
        if isinstance(grouping, tree.Histogram):
            groups |= {start: _Group(start, 0, NOTHING, {}) for start in tree.empty_buckets(grouping, groups)}

        def metric(identity: Any, name: str) -> Any:
            group = groups[identity]
            if name not in group.known:
                budget.spend()
                group.known.update(self.results(group.among(matches), {name: grouping.aggs[name]}))
            return group.known[name]

        kept = chosen(grouping, {identity: group.rows for identity, group in groups.items()}, metric)
        return [self._bucket(matches, keys.label(group.start), group, aggs) for group in map(groups.__getitem__, kept)]


def _groups(
    matches: Matches, keys: GroupKeyRule, aggs: Aggregates, budget: _SearchBudget, largest: int | None = None
) -> dict[Any, _Group]:
    """The groups that have rows, by identity. With `largest`, only that many of the largest have to be among them."""
    if isinstance(keys.grid, GeohashGrid):
        raise Inexact
    search, members = matches.search, group_members(keys, matches.from_table)
    absent = 0 if keys.missing is None else search.count_missing(keys.field)
    if keys.grid is not None:
        groups = _by_span(search, keys, keys.grid, budget)
    else:
        groups = _by_value(search, keys, aggs, None if absent else largest)
        # Rows from the table can lift a group among the largest, so the index has to count these groups too.
        if largest and not absent and len(groups) == largest and (others := members.keys() - groups.keys()):
            values = Terms(keys.field, tuple(members[identity][0] for identity in others))
            counted = _by_value(search.narrow(values), keys, {}, None)
            groups |= {identity: counted[identity] for identity in others if identity in counted}
    for identity, start in keys.of_values([keys.missing] if absent else []).items():
        group = groups.get(identity) or _Group(start, 0, NOTHING, {})
        condition = any_of([group.condition, Not(Exists(keys.field))])
        groups[identity] = _Group(group.start, group.indexed + absent, condition, {})
    for identity, (start, hits) in members.items():
        group = groups.get(identity) or _Group(start, 0, NOTHING, {})
        groups[identity] = group._replace(known=_with_rows(group, aggs, hits), from_table=hits)
    return groups


def _with_rows(group: _Group, aggs: Aggregates, from_table: Sequence[Hit]) -> Json:
    """Those of a group's known metrics that can be had with some rows from the table added."""
    known = {}
    for name, stats in group.stats.items():
        metric = aggs[name]
        assert isinstance(metric, Metric)
        with suppress(Inexact):
            known[name] = from_stats(metric, stats, metric_values(metric, from_table))
    return known


def _by_value(search: Search, keys: GroupKeyRule, aggs: Aggregates, largest: int | None) -> dict[Any, _Group]:
    """One group for each value, with those of its metrics that the same search gives."""
    metrics = {name: inner for name, inner in aggs.items() if isinstance(inner, Metric) and inner.missing is None}
    groups = {}
    for value, rows, stats in search.groups(keys.field, largest, metrics):
        known = {name: from_stats(metrics[name], own) for name, own in stats.items()} if stats else {}
        groups[value if keys.field.type else order_key(value)] = _Group(value, rows, keys.field, known, (), stats)
    return groups


def _by_span(search: Search, keys: GroupKeyRule, grid: Grid, budget: _SearchBudget) -> dict[Any, _Group]:
    """Counts each bucket between the least and the greatest value as a range."""
    least, greatest = (measure(search, Metric(operator, keys.field)) for operator in ("min", "max"))
    if least is None:
        return {}
    least = least if keys.least is None else max(least, keys.least, key=order_key)
    greatest = greatest if keys.greatest is None else min(greatest, keys.greatest, key=order_key)
    ranges = {}
    for start, end in spans(grid, least, greatest):
        budget.spend()
        inside = end is not None and order_key(end) <= order_key(greatest)
        upper = Bound(end, False) if inside else Bound(greatest, True)
        ranges[start] = Range(keys.field, Bound(max(start, least, key=order_key), True), upper)
    return {
        start: _Group(start, rows, span, {}) for start, span in ranges.items() if (rows := search.narrow(span).count())
    }


def _combinations(
    matches: Matches,
    sources: Sequence[CompositeSource],
    after: Sequence[Any] | None,
    aggs: Aggregates,
    budget: _SearchBudget,
) -> Iterator[tuple[Matches, _Group]]:
    """A composite's groups in order, from the first beyond `after`, each with the matches that its condition narrows.

    It groups by the first source, and then recursively within each group, so only the groups of one page are searched.
    """
    budget.spend()
    source, rest, field = sources[0], sources[1:], sources[0].keys.field
    groups = list(_groups(matches, source.keys, {} if rest else aggs, budget).values())
    if source.keys.missing is None:
        valueless = [hit for hit in matches.from_table if not field.values(hit[1])]
        if (absent := matches.search.count_missing(field)) or valueless:
            groups.append(_Group(None, absent, Not(Exists(field)), {}, valueless))
    for rank, group in sorted((source.rank(group.start), group) for group in groups):
        if after and (rank < after[0] or (rank == after[0] and not rest)):
            continue
        if not rest:
            yield matches, group._replace(start=(group.start,), picked_by=group.condition)
            continue
        later = after[1:] if after and rank == after[0] else None
        for within, inner in _combinations(group.among(matches), rest, later, aggs, budget):
            yield within, inner._replace(start=(group.start, *inner.start))

"""Aggregates from a search index's columns. What these cannot give exactly is worked out from the rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from polydex.model.aggregates import Aggregate, Aggregates, Buckets, GroupBy, Histogram, Metric, TopRows
from polydex.model.bounds import Bound
from polydex.model.conditions import Range, Terms
from polydex.model.fields import Field
from polydex.model.histograms import EXACT
from polydex.model.ordering import Ordering
from polydex.model.requests import Json
from polydex.model.schema import Schema
from polydex.query.accumulators import Accumulators, add_up, from_sum, percentiles
from polydex.query.hits import Hit, project
from polydex.searchindex import summaries
from polydex.searchindex.columns import Column
from polydex.searchindex.search import Search
from polydex.searchindex.summaries import Inexact, Stats

_ROWS_PER_SEARCH = 20  # Reading about this many rows costs as much as one more search.
_FROM_STATS = ("min", "max", "sum", "avg", "count")


class SearchAggregator:
    def __init__(
        self,
        schema: Schema,
        rows: Callable[[Search], Iterator[list[Hit]]],
        top: Callable[[Search, Ordering, int], list[Hit]],
    ) -> None:
        self._schema = schema
        self._rows = rows
        self._top = top

    def results(self, search: Search, aggs: Aggregates, known: Json | None = None) -> Json:
        results, left = dict(known or {}), {}
        for name, aggregate in aggs.items():
            try:
                if name not in results:
                    results[name] = self._result(search, aggregate)
            except Inexact:
                left[name] = aggregate
        if left:
            accumulators = Accumulators(left, self._schema)
            for hits in self._rows(search):
                accumulators.add(hits)
            results |= accumulators.results()
        return {name: results[name] for name in aggs}

    def _result(self, search: Search, aggregate: Aggregate) -> Any:
        match aggregate:
            case Metric():
                return _metric(search, aggregate)
            case TopRows(ordering, size, columns):
                hits = self._top(search, ordering, size)
                return {"rows": [project(row, columns, self._schema.key.names) for _, row in hits]}
            case Buckets(buckets, aggs):
                return [self._bucket(search.narrow(condition), label, aggs) for label, condition in buckets]
            case GroupBy():
                return self._groups(search, aggregate)
            case Histogram():
                return self._histogram(search, aggregate)

    def _bucket(self, search: Search, label: Json, aggs: Aggregates) -> Json:
        return {**label, "count": search.count(), "aggs": self.results(search, aggs)}

    def _groups(self, search: Search, grouping: GroupBy) -> list[Json]:
        simple = {
            name: (found, column)
            for name, found in grouping.aggs.items()
            if isinstance(found, Metric) and _in_stats(found, column := _column(search, found.field))
        }
        measured = list({column for _, column in simple.values()})
        buckets = []
        for key, rows, stats in summaries.groups(search, _column(search, grouping.field), grouping.size, measured):
            known = {
                name: _from_stats(metric, found)
                for name, (metric, column) in simple.items()
                if (found := stats[column]) and _has(metric, found)
            }
            within = search.narrow(Terms(grouping.field, (key,)))
            buckets.append({"key": key, "count": rows, "aggs": self.results(within, grouping.aggs, known)})
        return buckets

    def _histogram(self, search: Search, histogram: Histogram) -> list[Json]:
        """Counts each bucket between the least and the greatest value as a range."""
        field, grid = histogram.field, histogram.grid
        least, greatest = (_metric(search, Metric(operator, field)) for operator in ("min", "max"))
        spans, most = [], min(2000, search.count() // _ROWS_PER_SEARCH + 10)
        while least is not None and (span := grid.bucket(least)):
            spans.append(span)
            if len(spans) > most:
                raise Inexact
            least = span[1] if span[1] is not None and span != grid.bucket(greatest) else None
        buckets = []
        for start, end in spans:
            within = search.narrow(Range(field, Bound(start, True), None if end is None else Bound(end, False)))
            if within.count():
                buckets.append(self._bucket(within, {"key": grid.key(start)}, histogram.aggs))
        return buckets


def _column(search: Search, field: Field) -> Column:
    column = search.layout.rows.values(field)
    assert column
    return column


def _fits(metric: Metric, column: Column) -> bool:
    return not metric.numeric or column.kind == "number"


def _in_stats(metric: Metric, column: Column) -> bool:
    rounds = metric.numeric and metric.field.type == "number" and column.storage == "float"
    return metric.operator in _FROM_STATS and summaries.has_stats(column) and _fits(metric, column) and not rounds


def _has(metric: Metric, stats: Stats) -> bool:
    return not metric.numeric or stats.total is not None


def _from_stats(metric: Metric, stats: Stats) -> Any:
    if metric.numeric:
        total = stats.total or 0
        return from_sum(metric.operator, Decimal(total) if metric.field.type == "number" else total, stats.values)
    return {"min": stats.least, "max": stats.greatest, "count": stats.values}[metric.operator]


def _metric(search: Search, metric: Metric) -> Any:
    column, operator = _column(search, metric.field), metric.operator
    if _in_stats(metric, column):
        stats = summaries.stats(search, column)
        if stats and _has(metric, stats):
            return _from_stats(metric, stats)
    repeats = operator not in ("min", "max", "distinct")
    counts = summaries.value_counts(search, column, repeats) if _fits(metric, column) else {}
    match operator:
        case "min" | "max":
            return (min if operator == "min" else max)(counts, default=None)
        case "distinct":
            return len(counts)
        case "count":
            return sum(counts.values())
        case "percentiles":
            return percentiles(counts, metric.percents)
    if column.storage == "float" and metric.field.type != "double":
        raise Inexact  # Only the rows tell whether these are integers or decimals, whose sums are exact.
    if column.storage == "float":
        terms = list(Counter(counts).elements())  # A product of doubles would be rounded.
    else:
        terms = [EXACT.multiply(value, n) if type(value) is Decimal else value * n for value, n in counts.items()]
    return from_sum(operator, add_up(terms), sum(counts.values()))

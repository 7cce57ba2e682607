"""One value from a search index's column, or `Inexact` if only the rows can give it."""

from collections import Counter
from decimal import Decimal
from typing import Any

from polydex.model.aggregates import Metric
from polydex.model.conditions import Condition, Exists, Not
from polydex.model.fields import Field
from polydex.model.histograms import EXACT
from polydex.query.arithmetic import add_up, from_sum, percentiles
from polydex.searchindex import summaries
from polydex.searchindex.columns import Column
from polydex.searchindex.search import Search
from polydex.searchindex.summaries import Inexact, Stats

_FROM_STATS = ("min", "max", "sum", "avg", "count")


def column_of(search: Search, field: Field) -> Column:
    column = search.layout.rows.values(field)
    if column is None or column.storage == "point":
        raise Inexact
    return column


def without(field: Field) -> Condition:
    return Not(Exists(field))


def lacking(search: Search, field: Field) -> int:
    """How many of the matches have no value."""
    flagged = search.snapshot.flagged(column_of(search, field).missing_flag)
    return search.narrow(without(field)).count() if flagged else 0


def _fits(metric: Metric, column: Column) -> bool:
    return not metric.numeric or column.kind == "number"


def in_stats(metric: Metric, column: Column) -> bool:
    rounds = metric.numeric and metric.field.type == "number" and column.storage == "float"
    return metric.operator in _FROM_STATS and summaries.has_stats(column) and _fits(metric, column) and not rounds


def has(metric: Metric, stats: Stats) -> bool:
    return not metric.numeric or stats.total is not None


def from_stats(metric: Metric, stats: Stats) -> Any:
    if metric.numeric:
        total = stats.total or 0
        return from_sum(metric.operator, Decimal(total) if metric.field.type == "number" else total, stats.values)
    return {"min": stats.least, "max": stats.greatest, "count": stats.values}[metric.operator]


def measure(search: Search, metric: Metric) -> Any:
    column, operator = column_of(search, metric.field), metric.operator
    absent = 0 if metric.missing is None else lacking(search, metric.field)
    if not absent and in_stats(metric, column):
        stats = summaries.stats(search, column)
        if stats and has(metric, stats):
            return from_stats(metric, stats)
    repeats = operator not in ("min", "max", "distinct")
    counts = summaries.value_counts(search, column, repeats) if _fits(metric, column) else Counter()
    if absent:
        stored = column.store(metric.missing)
        if stored is None or type(column.decode(stored)) is not type(metric.missing):
            raise Inexact
        counts[metric.missing] += absent
    match operator:
        case "min" | "max":
            return (min if operator == "min" else max)(counts, default=None)
        case "distinct":
            return len(counts)
        case "count":
            return sum(counts.values())
        case "percentiles":
            return percentiles(counts, metric)
    if column.storage == "float" and metric.field.type != "double":
        raise Inexact  # Only the rows tell whether these are integers or decimals, whose sums are exact.
    if column.storage == "float":
        terms = list(Counter(counts).elements())  # A product of doubles would be rounded.
    else:
        terms = [EXACT.multiply(value, n) if type(value) is Decimal else value * n for value, n in counts.items()]
    return from_sum(operator, add_up(terms), sum(counts.values()))

"""Works out a metric from the exact parts that a search index gives, and from the values of rows that it left out."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from polydex.model.aggregates.histograms import EXACT
from polydex.model.aggregates.tree import Metric
from polydex.model.types.values import order_key
from polydex.query.aggregates.arithmetic import add_up, from_sum, percentiles
from polydex.searchindex import FieldStats, Search


def measure(search: Search, metric: Metric, from_table: Sequence[Any] = ()) -> Any:
    """A metric over a search's matches and the values `from_table`. Raises `Inexact` if only the rows can give it."""
    operator = metric.operator
    missing = 0 if metric.missing is None else search.count_missing(metric.field)
    if not missing and (stats := search.stats(metric)):
        return from_stats(metric, stats, from_table)
    counts = search.value_counts(metric, missing)
    match operator:
        case "min" | "max":
            indexed = (min if operator == "min" else max)(counts, default=None)
            return _extreme(metric, from_table if indexed is None else [indexed, *from_table])
        case "distinct":
            return len({order_key(value) for value in (*counts, *from_table)}) if from_table else len(counts)
        case "count":
            return counts.total() + len(from_table)
        case "percentiles":
            counts.update(from_table)
            return percentiles(counts, metric)
    if float in map(type, counts):
        terms = list(counts.elements())  # A product of doubles would be rounded.
    else:
        terms = [EXACT.multiply(value, n) if type(value) is Decimal else value * n for value, n in counts.items()]
    return from_sum(operator, add_up([*terms, *from_table]), counts.total() + len(from_table))


def from_stats(metric: Metric, stats: FieldStats, from_table: Sequence[Any] = ()) -> Any:
    """A count, minimum, maximum, sum or average. The values `from_table` may be of any type."""
    if metric.operator == "count":
        return stats.values + len(from_table)
    if metric.operator in ("min", "max"):
        return _extreme(metric, [stats.extreme, *from_table] if stats.values else from_table)
    total: Any = Decimal(stats.total or 0) if metric.field.type == "number" else stats.total or 0
    if from_table:
        stats.check_sum(metric.field, from_table, total := add_up([total, *from_table]))
    return from_sum(metric.operator, total, stats.values + len(from_table))


def _extreme(metric: Metric, values: Iterable[Any]) -> Any:
    return (min if metric.operator == "min" else max)(values, key=order_key, default=None)

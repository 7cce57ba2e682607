"""Aggregates over a stream of rows, and the arithmetic that every path shares."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from functools import reduce
from itertools import accumulate
from typing import Any, Protocol

from polydex.model import limits
from polydex.model.aggregates import (
    Aggregate,
    Aggregates,
    Buckets,
    GroupBy,
    Histogram,
    Metric,
    TopRows,
    too_many_buckets,
)
from polydex.model.errors import InvalidRequest
from polydex.model.evaluation import predicate
from polydex.model.fields import Field
from polydex.model.histograms import EXACT
from polydex.model.requests import Json
from polydex.model.schema import Schema
from polydex.model.values import KIND_OF, KIND_OF_COLUMN, Number, order_key
from polydex.query.hits import Best, Hit, project

_AVERAGE = Context(prec=38)


def add_up(numbers: Sequence[Number]) -> Number:
    """Exact, unless there is a double among them."""
    kinds = set(map(type, numbers))
    if float not in kinds:
        return reduce(EXACT.add, numbers, Decimal(0)) if Decimal in kinds else sum(numbers)  # type: ignore[arg-type]
    try:
        return math.fsum(numbers)
    except OverflowError:
        raise InvalidRequest("overflow", "a sum is too large for a double") from None


def from_sum(operator: str, total: Number, count: int) -> Number | None:
    if operator == "avg":
        if not count:
            return None
        total = _AVERAGE.divide(total, count) if isinstance(total, Decimal) else total / count
    if isinstance(total, Decimal):
        return Decimal(int(total)) if total == int(total) else EXACT.normalize(total)
    return total


def percentiles(counts: Mapping[Any, int], percents: Sequence[float]) -> Json:
    """Exact ranks, with linear interpolation between the two nearest values."""
    values = sorted(counts, key=order_key)
    ends = list(accumulate(counts[value] for value in values))

    def at(percent: float) -> float:
        rank = Fraction(repr(percent)) / 100 * (ends[-1] - 1)
        below, above = (Fraction(float(values[bisect_right(ends, place)])) for place in (int(rank), math.ceil(rank)))
        return float(below + (above - below) * (rank - int(rank)))

    return {repr(percent).removesuffix(".0"): at(percent) if values else None for percent in percents}


def check_buckets(results: Json) -> int:
    """Counts the innermost buckets of a result, and refuses too many."""
    lists = (found for found in results.values() if type(found) is list)
    total = sum(max(1, check_buckets(bucket["aggs"])) for found in lists for bucket in found)
    if total > limits.BUCKETS:
        raise too_many_buckets()
    return total


class _Accumulator(Protocol):
    def add(self, hits: list[Hit]) -> None: ...

    def result(self) -> Any: ...


class Accumulators:
    def __init__(self, aggs: Aggregates, schema: Schema) -> None:
        self.rows = 0
        self._parts = {name: _accumulator(aggregate, schema) for name, aggregate in aggs.items()}

    def add(self, hits: list[Hit]) -> None:
        self.rows += len(hits)
        for part in self._parts.values():
            part.add(hits)

    def results(self) -> Json:
        return {name: part.result() for name, part in self._parts.items()}

    def bucket(self, label: Json) -> Json:
        return {**label, "count": self.rows, "aggs": self.results()}


def _accumulator(aggregate: Aggregate, schema: Schema) -> _Accumulator:
    match aggregate:
        case Metric():
            return _Metric(aggregate)
        case TopRows():
            return _TopRows(aggregate, schema)
        case Buckets():
            return _Buckets(aggregate, schema)
        case GroupBy() | Histogram():
            return _Groups(aggregate, schema)


def _values(field: Field, hits: list[Hit]) -> list[Any]:
    if (column := field.column) is not None:
        return [value for _, row in hits if (value := row.get(column)) is not None]
    return [value for _, row in hits for value in field.scalars(row)]


class _Metric:
    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        self._key = None if metric.field.type else order_key
        self._count = 0
        self._kept: list[Any] = []
        self._seen: Counter[Any] = Counter()

    def add(self, hits: list[Hit]) -> None:
        metric, operator = self._metric, self._metric.operator
        values = _values(metric.field, hits)
        if metric.numeric and KIND_OF_COLUMN.get(metric.field.type or "") != "number":
            values = [value for value in values if KIND_OF[type(value)] == "number"]
        self._count += len(values)
        if not values or operator == "count":
            return
        if operator in ("min", "max"):
            self._kept = [(min if operator == "min" else max)(self._kept + values, key=self._key)]
        elif operator in ("sum", "avg"):
            total = add_up(terms := self._kept + values)
            # What rounding dropped is kept too, as it matters if later values cancel these.
            self._kept = [total, add_up([-total, *terms])] if type(total) is float else [total]
        else:
            self._seen.update(map(order_key, values) if operator == "distinct" and self._key else values)

    def result(self) -> Any:
        match self._metric.operator:
            case "count":
                return self._count
            case "min" | "max":
                return self._kept[0] if self._kept else None
            case "distinct":
                return len(self._seen)
            case "percentiles":
                return percentiles(self._seen, self._metric.percents)
        return from_sum(self._metric.operator, add_up(self._kept), self._count)


class _TopRows:
    def __init__(self, aggregate: TopRows, schema: Schema) -> None:
        self._best = Best(aggregate.ordering, aggregate.size)
        self._columns, self._key = aggregate.columns, schema.key.names
        self.add = self._best.add

    def result(self) -> Json:
        return {"rows": [project(row, self._columns, self._key) for _, row in self._best.hits()]}


class _Buckets:
    def __init__(self, aggregate: Buckets, schema: Schema) -> None:
        self._buckets = [
            (label, predicate(test), Accumulators(aggregate.aggs, schema)) for label, test in aggregate.buckets
        ]

    def add(self, hits: list[Hit]) -> None:
        for _, test, inner in self._buckets:
            inner.add([hit for hit in hits if test(hit[1])])

    def result(self) -> list[Json]:
        return [inner.bucket(label) for label, _, inner in self._buckets]


class _Groups:
    """A row counts once in each group that one of its values falls in."""

    def __init__(self, aggregate: GroupBy | Histogram, schema: Schema) -> None:
        self._aggregate = aggregate
        self._schema = schema
        self._groups: dict[Any, tuple[Any, Accumulators]] = {}

    def _keys(self, values: list[Any]) -> Iterable[tuple[Any, Any]]:
        """Each group's identity, which also orders it, and its key in the result."""
        aggregate = self._aggregate
        if isinstance(aggregate, GroupBy):
            return {value if aggregate.field.type else order_key(value): value for value in values}.items()
        starts = {bucket[0] for value in values if (bucket := aggregate.grid.bucket(value))}
        return [(start, start) for start in starts]

    def add(self, hits: list[Hit]) -> None:
        aggregate = self._aggregate
        if isinstance(aggregate, Histogram) and len(self._groups) > limits.BUCKETS:
            return  # It is refused only if its result is asked for, as its own group may not make the cut.
        members: dict[Any, tuple[Any, list[Hit]]] = {}
        if isinstance(aggregate, GroupBy) and (column := aggregate.field.column) is not None:
            for hit in hits:
                if (value := hit[1].get(column)) is not None:
                    (members.get(value) or members.setdefault(value, (value, [])))[1].append(hit)
        else:
            for hit in hits:
                for identity, key in self._keys(aggregate.field.scalars(hit[1])):
                    members.setdefault(identity, (key, []))[1].append(hit)
        for identity, (key, found) in members.items():
            if identity not in self._groups:
                self._groups[identity] = key, Accumulators(aggregate.aggs, self._schema)
            self._groups[identity][1].add(found)

    def result(self) -> list[Json]:
        aggregate, groups = self._aggregate, self._groups
        if isinstance(aggregate, GroupBy):
            largest = sorted(groups, key=lambda identity: (-groups[identity][1].rows, identity))[: aggregate.size]
            return [inner.bucket({"key": key}) for key, inner in map(groups.__getitem__, largest)]
        if len(groups) > limits.BUCKETS:
            raise too_many_buckets()
        return [groups[start][1].bucket({"key": aggregate.grid.key(start)}) for start in sorted(groups)]

"""The tree of aggregates, and a caller's JSON into it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from msgspec import Meta, field

from polydex.model import geo, limits, timestamps
from polydex.model.bounds import Bound
from polydex.model.conditions import Condition, Within, sources
from polydex.model.errors import InvalidRequest, hint, invalid, over_limit, shown
from polydex.model.fields import Field
from polydex.model.histograms import DATE_UNITS, DateGrid, Grid, NumberGrid
from polydex.model.ordering import Ordering
from polydex.model.parsing import ConditionParser, comparable, geometry, make_range, meters, options
from polydex.model.requests import Json
from polydex.model.specs import SortKey, Spec
from polydex.model.values import KIND_OF, KIND_OF_COLUMN, clean, wrong_type

METRICS = ("min", "max", "sum", "avg", "count", "distinct")
_GROUPINGS = ("group_by", "group_by_range", "group_by_filter", "group_by_distance", "histogram", "date_histogram")
OPERATORS = (*METRICS, "percentiles", "top_rows", *_GROUPINGS)


@dataclass(frozen=True)
class Metric:
    operator: str
    field: Field
    percents: tuple[float, ...] = ()

    @property
    def numeric(self) -> bool:
        """Whether it looks at numbers only."""
        return self.operator in ("sum", "avg", "percentiles")


@dataclass(frozen=True)
class TopRows:
    ordering: Ordering
    size: int
    columns: list[str] | None


@dataclass(frozen=True)
class GroupBy:
    field: Field
    size: int
    aggs: "Aggregates"


@dataclass(frozen=True)
class Histogram:
    field: Field
    grid: Grid
    aggs: "Aggregates"


@dataclass(frozen=True)
class Buckets:
    """Fixed buckets, each with what identifies it in the result, and its condition."""

    buckets: tuple[tuple[Json, Condition], ...]
    aggs: "Aggregates"


Aggregate: TypeAlias = Metric | TopRows | GroupBy | Histogram | Buckets
Aggregates: TypeAlias = dict[str, Aggregate]


def flatten(aggs: Aggregates) -> Iterator[Aggregate]:
    for aggregate in aggs.values():
        yield aggregate
        if isinstance(aggregate, GroupBy | Histogram | Buckets):
            yield from flatten(aggregate.aggs)


def aggregate_sources(aggs: Aggregates) -> set[str] | None:
    """The columns that the aggregates read; None if they need whole rows."""
    needed: set[str] = set()
    for aggregate in flatten(aggs):
        if isinstance(aggregate, TopRows):
            if aggregate.columns is None:
                return None
            needed.update(aggregate.columns, *(sort.field.sources for sort in aggregate.ordering.fields))
        elif isinstance(aggregate, Buckets):
            needed.update(*(sources(condition) for _, condition in aggregate.buckets))
        else:
            needed.update(aggregate.field.sources)
    return needed


def too_many_buckets() -> InvalidRequest:
    return over_limit("buckets in a result", limits.BUCKETS)


class _Span(Spec, frozen=True):
    key: str | None = None
    start: Any = field(default=None, name="from")
    end: Any = field(default=None, name="to")


class _Grouping(Spec, frozen=True, kw_only=True):
    aggs: Json = {}


class _GroupByOptions(_Grouping, frozen=True):
    size: Annotated[int, Meta(ge=1)] = 10


class _RangeOptions(_Grouping, frozen=True):
    ranges: Annotated[list[_Span], Meta(min_length=1, max_length=limits.CLAUSES)]


class _DistanceOptions(_RangeOptions, frozen=True):
    center: Any


class _HistogramOptions(_Grouping, frozen=True):
    interval: Any


class _DateHistogramOptions(_Grouping, frozen=True):
    interval: str
    time_zone: str = "UTC"


class _PercentileOptions(Spec, frozen=True):
    percents: Annotated[list[Any], Meta(min_length=1, max_length=100)] = field(default_factory=lambda: [50, 95, 99])


class _TopRowsOptions(Spec, frozen=True):
    sort: Annotated[list[SortKey], Meta(max_length=limits.SORT_FIELDS)] = []
    size: Annotated[int, Meta(ge=1, le=limits.TOP_ROWS)] = 1
    columns: list[str] | None = None


def parse_aggregates(body: Json, conditions: ConditionParser) -> Aggregates:
    aggs = _Parser(conditions).level(body, 1)
    if _most_buckets(aggs) > limits.BUCKETS:
        raise too_many_buckets()
    return aggs


def _most_buckets(aggs: Aggregates) -> int:
    """Histograms count as one here, and are checked again as they fill."""
    total = 0
    for found in aggs.values():
        if isinstance(found, GroupBy | Histogram | Buckets):
            width = (
                found.size if isinstance(found, GroupBy) else len(found.buckets) if isinstance(found, Buckets) else 1
            )
            total += width * max(1, _most_buckets(found.aggs))
    return total


class _Parser:
    def __init__(self, conditions: ConditionParser) -> None:
        self._conditions = conditions
        self._scope = conditions.scope
        self._count = 0

    def level(self, body: Json, depth: int) -> Aggregates:
        self._count += len(body)
        if self._count > limits.AGGREGATES:
            raise over_limit("aggregates in a query", limits.AGGREGATES)
        return {clean(name): self._aggregate(name, given, depth) for name, given in body.items()}

    def _aggregate(self, name: str, body: Any, depth: int) -> Aggregate:
        found = [operator for operator in OPERATORS if operator in body] if type(body) is dict else []
        if len(found) != 1:
            advice = hint(str(next(iter(body))), OPERATORS) if type(body) is dict and body and not found else ""
            message = f"aggregate {shown(name)} needs one of {', '.join(OPERATORS)}; got {shown(body)}{advice}"
            raise InvalidRequest("unknown_operator", message)
        operator, rest = found[0], dict(body)
        operand = rest.pop(operator)
        if operator in _GROUPINGS and depth > limits.AGGREGATE_DEPTH:
            raise over_limit("levels of grouping", limits.AGGREGATE_DEPTH)
        if operator == "top_rows":
            options(operator, rest, Spec)
            return self._top_rows(options(operator, operand, _TopRowsOptions))
        if operator == "group_by_filter":
            if type(operand) is not dict or not operand:
                raise invalid(f"group_by_filter takes named conditions, as {{name: condition}}; got {shown(operand)}")
            buckets = tuple(({"key": clean(key)}, self._conditions.parse(where)) for key, where in operand.items())
            return Buckets(buckets, self.level(options(operator, rest, _Grouping).aggs, depth + 1))
        if type(operand) is not str:
            raise invalid(f"{operator} takes a field name; got {shown(operand)}")
        if operator == "group_by_distance":
            return self._rings(self._scope.point(operand), options(operator, rest, _DistanceOptions), depth)
        return self._on_field(operator, comparable(self._scope.field(operand), operator), rest, depth)

    def _on_field(self, operator: str, target: Field, rest: Json, depth: int) -> Aggregate:
        numeric = operator in ("sum", "avg", "percentiles", "histogram")
        if numeric and target.type and KIND_OF_COLUMN[target.type] != "number":
            raise wrong_type(f"{operator} needs numbers, but field {target.name!r} holds {target.type} values")
        if operator in METRICS:
            options(operator, rest, Spec)
            return Metric(operator, target)
        if operator == "percentiles":
            percents = [clean(percent) for percent in options(operator, rest, _PercentileOptions).percents]
            if not all(KIND_OF.get(type(percent)) == "number" and 0 <= percent <= 100 for percent in percents):
                raise invalid(f"percents are numbers from 0 to 100; got {shown(percents)}")
            return Metric(operator, target, tuple(map(float, percents)))
        if operator == "group_by":
            groups = options(operator, rest, _GroupByOptions)
            return GroupBy(target, groups.size, self.level(groups.aggs, depth + 1))
        if operator == "group_by_range":
            ranges = options(operator, rest, _RangeOptions)
            buckets = tuple(_range_bucket(target, span) for span in ranges.ranges)
            return Buckets(buckets, self.level(ranges.aggs, depth + 1))
        if operator == "histogram":
            histogram = options(operator, rest, _HistogramOptions)
            interval = clean(histogram.interval)
            if KIND_OF.get(type(interval)) != "number" or interval <= 0:
                raise invalid(f"the interval of a histogram is a number above 0; got {shown(interval)}")
            return Histogram(target, NumberGrid(interval), self.level(histogram.aggs, depth + 1))
        return self._date_histogram(target, options(operator, rest, _DateHistogramOptions), depth)

    def _date_histogram(self, target: Field, given: _DateHistogramOptions, depth: int) -> Histogram:
        if target.type != "timestamp":
            raise wrong_type(f"date_histogram needs a timestamp column or a date field, and {target.name!r} is neither")
        if given.interval not in DATE_UNITS:
            raise invalid(f"the interval of a date_histogram is one of {', '.join(DATE_UNITS)}")
        try:
            timestamps.zone(given.time_zone)
        except ValueError as error:
            raise invalid(str(error)) from None
        return Histogram(target, DateGrid(given.interval, given.time_zone), self.level(given.aggs, depth + 1))

    def _rings(self, target: Field, given: _DistanceOptions, depth: int) -> Buckets:
        center = geometry(geo.to_point, given.center)
        buckets = []
        for span in given.ranges:
            least = 0.0 if span.start is None else meters(span.start)
            most = math.inf if span.end is None else math.nextafter(meters(span.end), -math.inf)
            label = _label(span, clean(span.start), clean(span.end))
            buckets.append((label, Within(target, geo.Ring(center, most, least))))
        return Buckets(tuple(buckets), self.level(given.aggs, depth + 1))

    def _top_rows(self, given: _TopRowsOptions) -> TopRows:
        ordering = Ordering.parse(given.sort, self._scope)
        if ordering.by_score:
            raise invalid("top_rows sorts by fields, not by _score; use collapse for the best match in each group")
        return TopRows(ordering, given.size, given.columns and self._scope.columns(given.columns))


def _range_bucket(target: Field, span: _Span) -> tuple[Json, Condition]:
    start, end = (None if value is None else target.operand(value) for value in (span.start, span.end))
    if start is None and end is None:
        raise invalid("each range of group_by_range needs 'from', 'to' or both")
    lower, upper = None if start is None else Bound(start, True), None if end is None else Bound(end, False)
    return _label(span, start, end), make_range(target, lower, upper)


def _label(span: _Span, start: Any, end: Any) -> Json:
    key = "..".join("" if value is None else str(value) for value in (start, end))
    return {"key": key if span.key is None else clean(span.key), "from": start, "to": end}

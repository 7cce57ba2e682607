"""Aggregates over a list of records, and what it means for the product's results to equal them."""

import math
from collections import defaultdict
from datetime import datetime, timedelta
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import product
from operator import itemgetter
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tests.oracle import geo
from tests.oracle.conditions import _children, predicate, sorter, value_test
from tests.oracle.values import NUMBER, Record, Refused, exact, identical, is_number, rank, stamp, value_of

_LEAST_DOUBLE = Fraction(math.ulp(0))  # Half of it is no double, so a result that small is rounded by all of itself.


class About(NamedTuple):
    """A number, and how far rounding may move it."""

    value: Fraction
    error: Fraction

    def __repr__(self):
        return f"about {float(self.value)}"


def agrees(expected, actual):
    if type(expected) is About:
        return is_number(actual) and abs(Fraction(exact(actual)) - expected.value) <= expected.error
    if type(expected) is list:
        return type(actual) is list and len(actual) == len(expected) and all(map(agrees, expected, actual))
    if type(expected) is not dict:
        return actual is None if expected is None else rank(expected) == rank(actual)
    if type(actual) is not dict:
        return False
    if "rows" in expected:
        return identical(expected, actual)
    return actual.keys() == expected.keys() and all(agrees(expected[name], actual[name]) for name in expected)


def aggregate(aggs, records, meaning, project):
    return {name: _one(body, records, meaning, project) for name, body in aggs.items()}


def _one(body, records, meaning, project):
    kind, operand = next(iter(body.items()))
    if kind == "top_rows":
        first = sorter(operand.get("sort", []), meaning)(records)[: operand.get("size", 1)]
        return {"rows": [project(record, operand.get("columns")) for record in first]}
    if kind.startswith("group_by") or kind.endswith("histogram") or kind in ("composite", "nested"):
        inner = body.get("aggs", {})
        aggregate(inner, [], meaning, project)  # Bad names are refused even if there is no bucket.
        return [
            label | {"count": len(members), "aggs": aggregate(inner, members, meaning, project)}
            for label, members in _buckets(kind, body, records, meaning)
        ]
    field = meaning(operand)
    values = [value for record in records for value in _ranks(record, field, body)]
    if kind in ("min", "max"):
        return value_of({"min": min, "max": max}[kind](values)) if values else None
    if kind in ("count", "distinct"):
        return len(values if kind == "count" else set(values))
    numbers = [number for kind, number in values if kind == NUMBER]
    if kind == "percentiles":
        numbers.sort()
        return {str(percent): _percentile(numbers, percent) for percent in body["percents"]}
    types = {type(value) for record in records for value in field.values(record.row) or [body.get("missing")]}
    return _sum_or_average(kind, numbers, types)


def _ranks(record, field, body):
    return (
        [field.operand(body["missing"])] if "missing" in body and not field.values(record.row) else record.ranks(field)
    )


def _sum_or_average(kind, numbers, types):
    with localcontext(prec=1000):
        total, size = Fraction(sum(numbers)), Fraction(sum(map(abs, numbers)))
    error = size / 10**12 if float in types else 0
    if kind == "sum":
        return About(total, error)
    are_longs = all(number == int(number) and -(2**63) <= number < 2**63 for number in numbers)  # So to a `long` field.
    error += abs(total) / 10 ** (37 if Decimal in types and not are_longs else 15)
    return About(total / len(numbers), error / len(numbers) + _LEAST_DOUBLE) if numbers else None


def _percentile(numbers, percent):
    if not numbers:
        return None
    place = Fraction(exact(percent)) / 100 * (len(numbers) - 1)
    low, high = Fraction(numbers[math.floor(place)]), Fraction(numbers[math.ceil(place)])
    return About(low + (high - low) * (place % 1), (abs(low) + abs(high)) / 10**12 + _LEAST_DOUBLE)


def _buckets(kind, body, records, meaning):
    if kind == "group_by_filter":
        return [({"key": name}, list(filter(predicate(test, meaning), records))) for name, test in body[kind].items()]
    if kind == "nested":
        children = [Record(child) for record in records for child in _children(record.row, body[kind])]
        return [({"key": body[kind]}, children)]
    if kind == "composite":
        return _composite(body, records, meaning)
    field = meaning(body[kind])
    if kind in ("group_by_range", "group_by_distance"):
        return [_range_bucket(span, field, body.get("center"), records) for span in body["ranges"]]
    keys_of, groups = _keys(body, meaning), defaultdict(list)
    for record in records:
        for key in keys_of(record):
            groups[key].append(record)
    keys = sorted(key for key in groups if len(groups[key]) >= body.get("min_count", 1))
    largest = [] if kind.endswith("histogram") else [{"by": "_count", "order": "desc"}]
    for sort in reversed(body.get("sort") or largest):
        ranks = {key: _sorts_by(sort["by"], key, groups[key], body, meaning) for key in keys}
        keys = _nulls_last(keys, ranks.get, sort["order"])
    label = _cell if kind == "group_by_geohash" else lambda key: {"key": value_of(key)}
    return [(label(key), groups[key]) for key in keys[: body.get("size", 10 if largest else None)]]


def _sorts_by(name, key, members, body, meaning):
    if name in ("_key", "_count"):
        return key if name == "_key" else len(members)
    value = _one(body["aggs"][name], members, meaning, None)
    return None if value is None else rank(value)


def _nulls_last(items, rank_of, order):
    present = sorted((item for item in items if rank_of(item) is not None), key=rank_of, reverse=order == "desc")
    return present + [item for item in items if rank_of(item) is None]


def _keys(body, meaning):
    """What gives the set of a record's keys."""
    kind, name = next(iter(body.items()))
    field = meaning(name)
    if kind == "date_histogram" and field.convert != "date":
        raise Refused("wrong_type")
    bounds = {end: field.operand(value) for end, value in body.get("bounds", {}).items()}

    def keys_of(record):
        if kind == "group_by_geohash":
            return {_geohash(where, body["precision"]) for where in geo.points(field, record.row)}
        values = [it for it in _ranks(record, field, body) if bounds.get("min", it) <= it <= bounds.get("max", it)]
        if kind == "histogram":
            return {(NUMBER, _floor(it, body["interval"], body.get("offset", 0))) for of, it in values if of == NUMBER}
        if kind == "date_histogram":
            return {rank(_start(value_of(value), body["interval"], body.get("time_zone"))) for value in values}
        return set(values)

    return keys_of


def _composite(body, records, meaning):
    sources = [(_keys(source, meaning), meaning(next(iter(source.values())))) for source in body["composite"]]
    groups = defaultdict(list)
    for record in records:
        nulls = [
            not of.values(record.row) and "missing" not in it
            for (_, of), it in zip(sources, body["composite"], strict=True)
        ]
        for key in product(
            *([None] if null else keys_of(record) for (keys_of, _), null in zip(sources, nulls, strict=True))
        ):
            groups[key].append(record)
    given = zip(sources, body.get("after", ()), strict=False)
    after = tuple(None if value is None else field.operand(value) for (_, field), value in given)
    keys = list({*groups, after} if after else groups)
    for at in reversed(range(len(sources))):
        keys = _nulls_last(keys, itemgetter(at), body["composite"][at]["order"])
    page = keys[keys.index(after) + 1 if after else 0 :][: body["size"]]
    return [({"key": [part and value_of(part) for part in key]}, groups[key]) for key in page]


def _geohash(where, precision):
    """The cell's name, and its ranges of latitude and longitude."""
    where = where[0], 0 if abs(where[0]) == 90 else -180 if where[1] == 180 else where[1]
    ranges, code = [[-90, 90], [-180, 180]], 0
    for turn in range(5 * precision):
        axis = 1 - turn % 2
        upper = where[axis] >= (middle := sum(ranges[axis]) / 2)
        ranges[axis][not upper], code = middle, 2 * code + upper
    name = "".join("0123456789bcdefghjkmnpqrstuvwxyz"[code // 32**place % 32] for place in reversed(range(precision)))
    return name, *ranges[0], *ranges[1]


def _cell(key):
    name, south, north, west, east = key
    return {"key": name, "top_left": {"lat": north, "lon": west}, "bottom_right": {"lat": south, "lon": east}}


def _range_bucket(span, field, center, records):
    holds = value_test(
        "range", field, {bound: span[end] for end, bound in (("from", "gte"), ("to", "lt")) if end in span}
    )

    def values(record):
        if center is None:
            return record.ranks(field)
        return [rank(geo.meters(geo.point(center), where)) for where in geo.points(field, record.row)]

    key = span["key"] if "key" in span else f"{span['from']}..{span['to']}"
    ends = {end: value_of(field.operand(span[end])) if end in span else None for end in ("from", "to")}
    return {"key": key} | ends, [record for record in records if any(map(holds, values(record)))]


def _floor(number, interval, offset):
    with localcontext(prec=1000):
        return math.floor((Decimal(number) - exact(offset)) / exact(interval)) * exact(interval) + exact(offset)


def _start(timestamp, interval, zone):
    local = datetime.fromisoformat(timestamp).astimezone(ZoneInfo(zone or "UTC"))
    if interval in ("second", "minute", "hour"):
        finer = ("microsecond", "second", "minute")[: ("second", "minute", "hour").index(interval) + 1]
        return stamp(local.replace(**dict.fromkeys(finer, 0)))
    day = local.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    starts = {
        "day": day,
        "week": day - timedelta(days=day.weekday()),
        "month": day.replace(day=1),
        "quarter": day.replace(day=1, month=day.month - (day.month - 1) % 3),
        "year": day.replace(day=1, month=1),
    }
    return stamp(starts[interval])

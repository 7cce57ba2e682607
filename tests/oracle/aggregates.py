"""Aggregates over a list of records, and what it means for the product's results to equal them."""

import math
from collections import defaultdict
from datetime import datetime, timedelta
from decimal import Decimal, localcontext
from fractions import Fraction
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tests.oracle import geo
from tests.oracle.conditions import predicate, sorter, value_test
from tests.oracle.values import NUMBER, Refused, exact, identical, is_number, rank, stamp, value_of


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
    if kind.startswith("group_by") or kind.endswith("histogram"):
        inner = body.get("aggs", {})
        aggregate(inner, [], meaning, project)  # Bad names are refused even if there is no bucket.
        return [
            label | {"count": len(members), "aggs": aggregate(inner, members, meaning, project)}
            for label, members in _buckets(kind, body, records, meaning)
        ]
    field = meaning(operand)
    values = [value for record in records for value in record.ranks(field)]
    if kind in ("min", "max"):
        return value_of({"min": min, "max": max}[kind](values)) if values else None
    if kind in ("count", "distinct"):
        return len(values if kind == "count" else set(values))
    numbers = [number for kind, number in values if kind == NUMBER]
    if kind == "percentiles":
        numbers.sort()
        return {str(percent): _percentile(numbers, percent) for percent in body["percents"]}
    return _sum_or_average(kind, numbers, {type(value) for record in records for value in field.values(record.row)})


def _sum_or_average(kind, numbers, types):
    with localcontext(prec=1000):
        total, size = Fraction(sum(numbers)), Fraction(sum(map(abs, numbers)))
    error = size / 10**12 if float in types else 0
    if kind == "sum":
        return About(total, error)
    error += abs(total) / 10 ** (37 if Decimal in types else 15)
    return About(total / len(numbers), error / len(numbers)) if numbers else None


def _percentile(numbers, percent):
    if not numbers:
        return None
    place = Fraction(exact(percent)) / 100 * (len(numbers) - 1)
    low, high = Fraction(numbers[math.floor(place)]), Fraction(numbers[math.ceil(place)])
    return About(low + (high - low) * (place % 1), (abs(low) + abs(high)) / 10**12)


def _buckets(kind, body, records, meaning):
    if kind == "group_by_filter":
        return [({"key": name}, list(filter(predicate(test, meaning), records))) for name, test in body[kind].items()]
    field = meaning(body[kind])
    if kind == "date_histogram" and field.convert != "date":
        raise Refused("wrong_type")
    if kind in ("group_by_range", "group_by_distance"):
        return [_range_bucket(span, field, body.get("center"), records) for span in body["ranges"]]
    groups = defaultdict(list)
    for record in records:
        values = record.ranks(field)
        if kind == "histogram":
            values = [(NUMBER, _floor(number, body["interval"])) for of, number in values if of == NUMBER]
        elif kind == "date_histogram":
            values = [rank(_start(value_of(value), body["interval"], body.get("time_zone"))) for value in values]
        for value in set(values):
            groups[value].append(record)
    keys = sorted(groups)
    if kind == "group_by":
        keys = sorted(keys, key=lambda key: -len(groups[key]))[: body.get("size", 10)]
    return [({"key": value_of(key)}, groups[key]) for key in keys]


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


def _floor(number, interval):
    with localcontext(prec=1000):
        return math.floor(Decimal(number) / exact(interval)) * exact(interval)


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

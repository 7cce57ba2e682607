"""Estimates of each path's work. They come from the shape of a condition and the table's size, not from its values."""

import math

from polydex.model.conditions import And, Condition, Exists, Match, Nested, Not, Or, Range, Terms, conjuncts
from polydex.model.ordering import Ordering
from polydex.query.binding import Query
from polydex.query.plans import Estimate, KeyAccess, Plan
from polydex.searchindex.layout import Layout

# Microseconds.
_SEEK = 8.0
_TABLE_ROW = 2.5
_ENTRY = 0.6
_DECODED_ENTRY = 1.8
_FETCH = 5.0
_SEARCH = 120.0
_SEARCH_FETCH = 9.0
_SEARCH_MATCH = 0.015
_CATCH_UP = {"global": (200.0, 8.0), "search": (6000.0, 40.0)}  # Once, and for each change.


def selectivity(condition: Condition) -> float:
    match condition:
        case And(parts):
            return math.prod(map(selectivity, parts))
        case Or(parts):
            return 1 - math.prod(1 - selectivity(part) for part in parts)
        case Not(part):
            return 1 - selectivity(part)
        case Nested(_, part):
            return selectivity(part)
        case Terms(field, values):
            return min(1.0, len(values) * (0.5 if field.type == "boolean" else 0.001))
        case Range(_, lower, upper):
            return 0.05 if lower and upper else 0.25
        case Exists():
            return 0.9
        case Match():
            return min(1.0, 0.01 * len(condition.terms)) ** condition.needed
    return 0.01


def _wanted(query: Query) -> int:
    return query.request.offset + query.request.limit + 1


def of_keys(query: Query, plan: Plan, keys: KeyAccess, rows: int) -> Estimate:
    ranges = keys.ranges
    in_ranges = min(rows, len(ranges.spans) if ranges.unique else rows * selectivity(ranges.used))
    share = max(selectivity(ranges.residual), 1e-9)
    examined = min(in_ranges, _wanted(query) / share) if keys.order.helps and not query.summarizes else in_ranges
    if plan.index is None:
        micros = examined * _TABLE_ROW
    elif keys.from_entries:
        untouched = keys.order.complete and not conjuncts(ranges.residual) and not query.aggs
        fetched = 0 if plan.covering else min(in_ranges * share, _wanted(query))
        micros = examined * (_ENTRY if untouched else _DECODED_ENTRY) + fetched * _FETCH
    else:
        micros = examined * (_ENTRY + _FETCH)
    return Estimate(in_ranges * share, examined, micros + _SEEK * len(ranges.spans))


def of_search(query: Query, layout: Layout, ordering: Ordering, shards: int, rows: int) -> Estimate:
    matches = examined = rows * selectivity(query.where)
    if not query.summarizes and ordering in (layout.presort, layout.presort.reversed()):
        examined = min(matches, 100 * _wanted(query))
    micros = shards * _SEARCH + examined * _SEARCH_MATCH + min(matches, _wanted(query)) * _SEARCH_FETCH
    return Estimate(matches, examined, micros)


def of_waiting(kind: str, lag: int) -> float:
    once, each = _CATCH_UP[kind]
    return once + each * lag

"""What a plan costs: an amount of each kind of work, times that work's price.

The prices are microseconds, fitted to measured queries by `benchmarks/planner.py --calibrate`.
"""

import math
from collections import defaultdict
from typing import TypeAlias

from polydex.model.aggregates.tree import Aggregates, Buckets, Histogram, Metric, TopRows
from polydex.model.conditions import tree
from polydex.model.conditions.knn import by_nearness
from polydex.model.conditions.tree import EVERYTHING, Condition, any_of, conjuncts
from polydex.model.schema.catalog import IndexDef, Table
from polydex.query.binding import BoundQuery
from polydex.query.planning.keyscan import KeyRanges, key_ranges
from polydex.query.planning.paths import plan_path, rows_wanted, search_query, searched_conditions, skipped_entries
from polydex.query.planning.plans import Estimate, KeyAccess, Plan, ReadState
from polydex.query.planning.selectivity import Estimator
from polydex.query.readers import byte_search
from polydex.searchindex import SEARCH_PRICES, SearchCapabilities
from polydex.store import keyspace
from polydex.store.table_state import TableState

Work: TypeAlias = defaultdict[str, float]

PRICES = {
    "key start": 13.0,
    "seek": 19.0,
    "table row": 0.33,
    "entry": 0.44,
    "entry decoded": 0.36,
    "row fetched": 1.5,
    "kilobyte decoded": 3.0,
    "kilobyte skimmed": 1.2,
    "kilobyte searched": 0.47,
    "test": 0.019,
    "character analyzed": 0.016,
    "point tested": 1.2,
    "row sorted": 0.53,
    "row aggregated": 0.11,
    "row grouped": 0.4,
    "id collected": 0.44,
    "id fetched": 4.4,
    "vector read": 5.0,
    **SEARCH_PRICES,
}
_CATCH_UP = {"global": (200.0, 8.0), "search": (3000.0, 20.0), "merged": (50.0, 8.0)}
"""By kind of index, the microseconds that catching up takes: once, and for each change. `merged` is a delta merge."""
KEPT_DELTA_BYTES = 4 * 2**20
"""A reader holds this much of the rows that it merges in from the table. With more, it aggregates row by row."""
_UNFILTERED_ROWS = 256  # A table scan decodes about so many rows whole before it takes shortcuts.
_SCORING = 2  # Scoring a skipped row costs about as much as fetching this many.
_OVERSHOOT = 1.4  # A scan reads in chunks that double, so it passes the row that would have been its last.


def costed_plan(query: BoundQuery, index: IndexDef | None, read_state: ReadState, estimator: Estimator) -> Plan:
    """The plan that reads one path, which is the table or one index. If it is eligible, it has its cost."""
    plan = plan_path(query, read_state.state.table, index)
    if not (plan.reason or query.request.skipped):
        cost_of = _of_knn if query.nearest else _of_keys if plan.keys else _of_search
        estimate = cost_of(query, plan, read_state.state.table, estimator, row_kilobytes(read_state.state))
        plan.estimate = _with_skipped_rows(estimate, query, plan, read_state, estimator) if index else estimate
    return plan


def new_work() -> Work:
    return defaultdict(float)


def price(work: Work) -> float:
    return sum(PRICES[kind] * amount for kind, amount in work.items())


def row_kilobytes(state: TableState) -> float:
    return state.stats.bytes / max(1, state.stats.rows) / 1000


def of_waiting(kind: str, lag: int) -> float:
    """The microseconds until an index of this kind has taken in `lag` changes."""
    once, each = _CATCH_UP[kind]
    return once + each * lag


def add_tests(work: Work, condition: Condition, rows: float, estimator: Estimator) -> None:
    """Adds evaluating a condition on rows in Python. Each part sees only the rows that earlier parts left undecided."""
    match condition:
        case tree.And(parts) | tree.Or(parts):
            for part in parts:
                add_tests(work, part, rows, estimator)
                rows *= estimator.share(part) if isinstance(condition, tree.And) else 1 - estimator.share(part)
        case tree.AtLeast(parts):
            for part in parts:
                add_tests(work, part, rows, estimator)
        case tree.Not(part) | tree.Nested(_, part):
            add_tests(work, part, rows * (4 if isinstance(condition, tree.Nested) else 1), estimator)
        case tree.Match(field) | tree.Phrase(field) | tree.HasToken(field):
            tolerant = sum(bool(word.edits) for word in condition.words) if isinstance(condition, tree.Match) else 0
            characters = estimator.mean_characters(field)
            work["character analyzed"] += rows * (20 + characters) * (1 + 2 * tolerant)
        case tree.Within():
            work["point tested"] += rows
        case _:
            work["test"] += (
                rows * (1 if condition.field.column else 5) * (1 if isinstance(condition, tree.Terms) else 2)
            )


def add_aggregates(work: Work, aggs: Aggregates, rows: float, estimator: Estimator) -> None:
    """Adds working out aggregates from rows in Python."""
    for aggregate in aggs.values():
        if isinstance(aggregate, Metric):
            work["row aggregated"] += rows
        elif isinstance(aggregate, TopRows):
            work["row sorted"] += rows
        else:
            if isinstance(aggregate, Buckets):
                for _, condition in aggregate.buckets:
                    add_tests(work, condition, rows, estimator)
            else:
                groups = min(rows, estimator.distinct_values(aggregate.field))
                work["row grouped"] += rows * (8 if isinstance(aggregate, Histogram) else 1) + 10 * groups
            add_aggregates(work, aggregate.aggs, rows, estimator)


def _rows_in(ranges: KeyRanges, estimator: Estimator) -> float:
    return min(estimator.rows, len(ranges.spans) if ranges.unique else estimator.rows * estimator.in_key(ranges.used))


def _of_keys(query: BoundQuery, plan: Plan, table: Table, estimator: Estimator, row_kb: float) -> Estimate:
    """The cost of reading key ranges of the table or of a secondary index.

    A scan that gives the order stops once the page is full, so its cost rests on the share of rows that pass the
    residual condition. `worst` is the cost if they all turn out to come last.
    """
    assert plan.keys
    _, ranges, order, layout, _ = keys = plan.keys
    key = layout.fields if layout else table.schema.key_fields
    in_ranges = _rows_in(ranges, estimator) if ranges.spans else 0
    passing = min(1.0, estimator.share(query.where) * estimator.rows / in_ranges) if in_ranges else 1.0
    passing = max(passing, estimator.share(ranges.residual))
    matches, count = in_ranges * passing, rows_wanted(query)
    examined_for_page = in_ranges if count else 0.0
    if order.helps and count:
        ties = 0.0
        if not order.complete:
            groups = math.prod(estimator.distinct_values(sort.field) for sort in plan.ordering.fields[: order.fields])
            ties = in_ranges / max(1.0, min(groups, in_ranges))
        if conjuncts(ranges.residual) and len(ranges.columns) < len(key):
            # If the matches are clustered along the key, they can all be far from where the scan starts.
            ties += in_ranges * (1 - passing) * estimator.clustering(ranges.residual, key[len(ranges.columns)]) ** 2 / 4
        exact = order.complete and not conjuncts(ranges.residual)
        examined_for_page = min(in_ranges, (count / passing + ties) * (1 if exact else _OVERSHOOT))

    def work_of(examined: float) -> Work:
        work = new_work()
        work["key start"], work["seek"] = 1, len(ranges.spans) * min(1.0, (examined + 1) / (in_ranges + 1))
        needs_second_pass = query.summarizes and (order.helps or not count)
        count_is_stored = not layout and not query.aggs and not conjuncts(query.where)
        _add_pass(work, keys, examined, estimator, row_kb, not order.complete or plan.covering)
        if needs_second_pass and not count_is_stored:
            _add_pass(work, keys, in_ranges, estimator, row_kb, bool(query.aggs))
        work["row sorted"] += 0 if order.complete else examined * passing
        add_aggregates(work, query.aggs, matches, estimator)
        if layout and keys.from_entries and not plan.covering:
            work["row fetched"] += min(matches, count)
            work["kilobyte decoded"] += min(matches, count) * row_kb
        return work

    work = work_of(examined_for_page)
    worst = price(work_of(in_ranges)) if examined_for_page < in_ranges and conjuncts(ranges.residual) else price(work)
    return Estimate(matches, in_ranges if query.summarizes else examined_for_page, price(work), worst, work)


def _add_pass(work: Work, keys: KeyAccess, rows: float, estimator: Estimator, row_kb: float, decode: bool) -> None:
    """Adds one pass over so many rows or entries. `decode` says that entries are decoded even if no test needs it."""
    layout, residual = keys.layout, keys.ranges.residual
    if layout:
        on_entries, residual = layout.split(residual)
        work["entry"] += rows
        if conjuncts(on_entries) or (decode and keys.from_entries):
            work["entry decoded"] += rows
            work["kilobyte decoded"] += rows * row_kb * (layout.columns is None)
        add_tests(work, on_entries, rows, estimator)
        rows *= 0 if keys.from_entries else estimator.share(on_entries)
    work["row fetched" if layout else "table row"] += rows
    if not layout and (passing := estimator.share(residual)) < 1 / 3:  # See `RowFilter`.
        skimmed = max(0.0, rows - _UNFILTERED_ROWS) * (1 - passing)
        has_clues = bool(byte_search.clues(residual))
        work["kilobyte searched" if has_clues else "kilobyte skimmed"] += skimmed * row_kb
        add_tests(work, residual, 0 if has_clues else skimmed, estimator)
        rows -= skimmed
    work["kilobyte decoded"] += rows * row_kb
    add_tests(work, residual, rows, estimator)


def _of_search(query: BoundQuery, plan: Plan, table: Table, estimator: Estimator, row_kb: float) -> Estimate:
    assert plan.index
    index, work, shards = SearchCapabilities.of(table, plan.index, query.tenant), new_work(), len(plan.shards or ())
    examined = index.add_search_work(work, search_query(query, plan.ordering), shards, estimator, row_kb)
    return Estimate(estimator.count(query.where), examined, price(work), price(work), work)


def _of_knn(query: BoundQuery, plan: Plan, table: Table, estimator: Estimator, row_kb: float) -> Estimate:
    """The cost of a query with `knn`: finding each clause's rows, and then reading the rest of the query."""
    index = plan.index and SearchCapabilities.of(table, plan.index, query.tenant)
    matches, work, examined = estimator.count(query.where), new_work(), 0.0
    if query.only_neighbours:
        fetched = sum(estimator.count(knn) for knn in query.nearest)
    else:
        rest = (_of_search if index else _of_keys)(query, plan, table, estimator, row_kb)
        work.update(rest.work)
        examined, fetched = rest.examined, matches if index and by_nearness(plan.ordering) else 0
    work["row fetched"] += fetched
    work["row sorted"] += fetched
    work["kilobyte decoded"] += fetched * row_kb
    for knn in query.nearest:
        if index:
            examined += index.add_knn_work(work, knn, estimator)
        else:
            examined += _add_knn_scan(work, knn, table, estimator, row_kb)
    return Estimate(matches, examined, price(work), price(work), work)


def _add_knn_scan(work: Work, knn: tree.Knn, table: Table, estimator: Estimator, row_kb: float) -> float:
    """Adds finding one clause's neighbours by a table scan, and returns the rows that it reads."""
    ranges = key_ranges(keyspace.rows(table.id), table.schema.key_fields, knn.filter)
    rows = _rows_in(ranges, estimator)
    passing = min(rows, estimator.count(knn.filter))
    work["key start"] += 1
    work["seek"] += len(ranges.spans)
    work["table row"] += rows
    work["kilobyte decoded"] += rows * row_kb
    add_tests(work, ranges.residual, rows, estimator)
    work["vector read"] += passing * (1 + knn.space.dimension / 100)
    return rows


def _with_skipped_rows(
    estimate: Estimate, query: BoundQuery, plan: Plan, read_state: ReadState, estimator: Estimator
) -> Estimate:
    """Adds the cost of reading an index's skipped rows from the table, and of merging them in."""
    if not (read := _skipped_rows_read(query, plan, read_state, estimator)):
        return estimate
    work, row_kb = new_work(), row_kilobytes(read_state.state)
    matching = min(read, estimate.rows)
    add_tests(work, query.where if not query.nearest else EVERYTHING, read, estimator)
    work["row sorted"] += matching
    work["search start"] += not plan.keys
    aggregated = matching
    if query.aggs and not plan.keys and matching * row_kb * 1000 > KEPT_DELTA_BYTES:
        aggregated = estimate.rows
        read += aggregated
    add_aggregates(work, query.aggs, aggregated, estimator)
    work["id fetched"] += read + _SCORING * matching * plan.ordering.by_score
    work["kilobyte decoded"] += read * row_kb
    rows, examined, micros, worst, before = estimate
    extra = price(work)
    for kind, amount in before.items():
        work[kind] += amount
    return Estimate(rows, examined + read, micros + extra, worst + extra, work)


def _skipped_rows_read(query: BoundQuery, plan: Plan, read_state: ReadState, estimator: Estimator) -> float:
    """How many skipped rows are read. They are taken to meet the rest of the condition as often as other rows do."""
    table, index = read_state.state.table, plan.index
    assert index
    if plan.keys:
        marked = skipped_entries(read_state.state, index)
        return marked and marked * estimator.share(key_ranges(b"k", table.schema.key_fields, query.where).used)
    if not (snapshot := read_state.snapshots.get(index.id)) or not snapshot.skipped_count:
        return 0
    skipped = snapshot.skipped_rows(table, search_query(query, plan.ordering))
    return min(skipped.estimate, estimator.rows) * estimator.share(skipped.relax(any_of(searched_conditions(query))))

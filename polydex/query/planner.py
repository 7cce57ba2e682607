"""A plan for every path, or the reason why it cannot give the table's answer. It reads no rows."""

from collections.abc import Iterable

from polydex.model.conditions import all_of, implies_present, sources
from polydex.model.ordering import Ordering, SortField
from polydex.query import costs
from polydex.query.binding import Query
from polydex.query.keyscan import KeyRanges, key_order, key_ranges
from polydex.query.plans import KeyAccess, Plan, Situation
from polydex.searchindex import layout as search_layout
from polydex.searchindex.eligibility import Eligibility, within_window
from polydex.searchindex.search import route
from polydex.secondaryindex import entries
from polydex.store import keyspace
from polydex.store.catalog import IndexDef, Table, TableState

_NO_SCORES = "only a search index can sort by _score"


def plan_all(query: Query, situation: Situation, named: IndexDef | None = None) -> list[Plan]:
    indexes = situation.state.table.indexes.values()
    return [plan_path(query, situation, index, index is named) for index in (None, *indexes)]


def cheapest(plans: Iterable[Plan]) -> Plan | None:
    return min((plan for plan in plans if not plan.reason), key=lambda plan: plan.estimate.micros, default=None)


def natural_order(table: Table, index: IndexDef | None, descending: bool = False) -> Ordering:
    """The order that costs a path nothing, which a query with no sort gets."""
    if index is None:
        return Ordering((), descending)
    if index.kind == "search":
        return search_layout.layouts(table)[index.id].presort
    names = entries.layouts(table)[index.name].key.names
    return Ordering.of([SortField(table.schema.field(name), descending) for name in names], table.schema)


def plan_path(query: Query, situation: Situation, index: IndexDef | None, named: bool) -> Plan:
    """A path that the caller `named` may be partial by design."""
    table = situation.state.table
    plan = Plan(index, ordering=query.ordering or natural_order(table, index))
    if index:
        plan.reason = unusable(index, situation, named)
        plan.partial = index.partial
    if not plan.reason:
        if index and index.kind == "search":
            _plan_search(plan, query, situation, index, named)
        elif plan.ordering.by_score:
            plan.reason = _NO_SCORES
        else:
            plan.reason = _left_out(query, situation.state, index) if index else None
            if not plan.reason:
                plan_keys(plan, query, situation)
    if index and not plan.reason and situation.position(index) < situation.needed:
        waiting = costs.of_waiting(index.kind, situation.state.lag(index))
        plan.estimate = plan.estimate._replace(micros=plan.estimate.micros + waiting)
    return plan


def unusable(index: IndexDef, situation: Situation, named: bool) -> str | None:
    """What rules an index out whatever the query."""
    snapshot = situation.snapshots.get(index.id)
    if index.id in situation.failures and situation.position(index) < situation.needed:
        return f"it cannot catch up with the table: {situation.failures[index.id]}"
    if index.kind == "search" and snapshot is None:
        return "it is still being opened"
    if not (snapshot.progress if snapshot else situation.state.progress[index.id]).active:
        return "it is still backfilling"
    if index.spec.replaces and not named:
        return f"it is the standby of {index.spec.replaces!r}"
    if index.partial and not named:
        return "it was made without the existing rows"
    return None


def _left_out(query: Query, state: TableState, index: IndexDef) -> str | None:
    """A sparse index will do if every row that it leaves out lacks a column that the condition asks for."""
    left_out = state.progress[index.id].left_out
    if not left_out:
        return None
    required = entries.layouts(state.table)[index.name].required
    asked = sum(1 << at for at, name in enumerate(required) if implies_present(query.where, name))
    for mask, rows in left_out.items():
        if not mask & asked:
            names = " and ".join(repr(name) for at, name in enumerate(required) if mask >> at & 1)
            return f"it is sparse: it leaves out {rows:,} row{'s' * (rows > 1)} without {names}, which could match"
    return None


def plan_keys(plan: Plan, query: Query, situation: Situation, ranges: KeyRanges | None = None) -> None:
    """Fills in how the table or a secondary index is read."""
    table = situation.state.table
    schema = table.schema
    layout = plan.index and entries.layouts(table)[plan.index.name]
    namespace = layout.prefix if layout else keyspace.rows(table.id)
    fields = layout.fields if layout else schema.key_fields
    ranges = ranges or key_ranges(namespace, fields, query.where)
    from_entries = False
    if layout:
        from_entries = layout.covers(sources(ranges.residual)) and layout.covers(query.working_columns(plan.ordering))
        plan.covering = from_entries and layout.covers(query.returned_columns())
    plan.keys = KeyAccess(namespace, ranges, key_order(fields, query.where, plan.ordering, schema), from_entries)
    plan.estimate = costs.of_keys(query, plan, plan.keys, situation.state.stats.rows)


def _plan_search(plan: Plan, query: Query, situation: Situation, index: IndexDef, named: bool) -> None:
    table, snapshot = situation.state.table, situation.snapshots[index.id]
    layout = search_layout.layout_for(table, index, query.tenant)
    if layout.pool and query.tenant is None:
        plan.reason = (
            f"its fields are per tenant, so the condition has to fix {table.schema.key.names[0]!r} to one value"
        )
        return
    if layout.mapped > snapshot.progress.mapped:
        plan.reason = "it is still backfilling this tenant's fields"
        return
    check = Eligibility(layout, snapshot)
    if query.ordering is None and check.of_ordering(plan.ordering):
        plan.ordering = Ordering()
    collapsed = Ordering((SortField(query.collapse, False),) if query.collapse else ())
    plan.reason = (
        check.of_condition(all_of([query.where, query.post_filter]))
        or check.of_ordering(plan.ordering)
        or check.of_ordering(collapsed)
        or check.of_aggregates(query.aggs)
    )
    if not plan.reason and layout.expiry and not within_window(query.where, layout.expiry, situation.now):
        plan.partial = True
        if not named:
            plan.reason = f"it holds only the last {layout.expiry.seconds:,} seconds, and older rows could match"
    if not plan.reason:
        plan.shards = route(layout, query.where)
        plan.estimate = costs.of_search(query, layout, plan.ordering, len(plan.shards), situation.state.stats.rows)

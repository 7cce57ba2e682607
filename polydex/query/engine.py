"""`query` and `explain`: choose a path, wait for it if it is behind, and read a page from it."""

from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from polydex.model.errors import InvalidRequest, Unavailable
from polydex.model.requests import Json, QueryRequest
from polydex.query import planner, tokens
from polydex.query.binding import Query, bind
from polydex.query.moments import Moments
from polydex.query.pages import read_page
from polydex.query.pins import Pins, Ranking
from polydex.query.plans import TABLE, Plan, Situation
from polydex.query.tokens import Token
from polydex.store.catalog import IndexDef, Table
from polydex.store.store import Store
from polydex.store.view import View

_EXPLAIN_WAIT_SECONDS = 2.0
_KEY_ORDER = 0


class Prepared(NamedTuple):
    query: Query
    token: Token | None
    named: bool
    """Whether the caller named a path, or the token ties the query to one."""
    path: IndexDef | None
    """That path; None is the table."""


def fingerprint(table: Table, request: QueryRequest) -> int:
    sort = [(key.field, key.order, key.distance_from) for key in request.sort or ()]
    part = request.slice and (request.slice.id, request.slice.of)
    return tokens.fingerprint(table.id, request.where, request.post_filter, sort, request.collapse, part)


def prepare(request: QueryRequest, view: View) -> Prepared:
    table, using = view.state.table, request.using
    index = None if using is None or using == TABLE else table.index(using)
    token = None if request.token is None else tokens.decode(request.token, fingerprint(table, request))
    pinned = None
    if token and token.path:
        pinned = next((found for found in table.indexes.values() if found.id == token.path), None)
        if pinned is None:
            raise tokens.expired("the index that gave it was dropped")
        if index and index.name == pinned.spec.replaces:
            index = pinned  # It was switched out during the walk.
    meaning = index or pinned
    query = bind(request, view, meaning.name if meaning else None)
    if token and token.path is not None:
        if query.ordering is None:
            query.ordering = planner.natural_order(table, pinned)
        elif query.ordering.by_score:
            return Prepared(query, token, True, pinned)
    return Prepared(query, token, using is not None, index)


def choose(prepared: Prepared, situation: Situation, plans: list[Plan] | None = None) -> Plan:
    query, token, named, index = prepared
    if named:
        return planner.plan_path(query, situation, index, True)
    plans = plans or planner.plan_all(query, situation)
    pinned = (plan for plan in plans if token and plan.path_id == token.path and not plan.reason)
    return next(pinned, None) or planner.cheapest(plans) or _no_path(plans)


def _no_path(plans: list[Plan]) -> Plan:
    reasons = [f"{plan.path!r} cannot, as {plan.reason}" for plan in plans if plan.kind == "search"]
    raise InvalidRequest("not_eligible", f"sorting by _score needs a search index: {'; '.join(reasons) or 'make one'}")


def refuse(plan: Plan, situation: Situation) -> InvalidRequest | Unavailable:
    message = f"{'the table' if plan.index is None else f'index {plan.path!r}'} cannot answer this: {plan.reason}"
    if plan.path_id in situation.failures and situation.position(plan.index) < situation.needed:
        return Unavailable("index_unavailable", message)
    return InvalidRequest("not_eligible", message)


def query(moments: Moments, request: QueryRequest, store: Store, pins: Pins) -> Json:
    while True:
        view, situation = moments.open()
        with view:
            prepared = prepare(request, view)
            ranking = None
            if prepared.token and prepared.token.pin and prepared.path:
                ranking, snapshot = pins.find(prepared.token.pin)
                if snapshot:
                    situation = situation._replace(snapshots={prepared.path.id: snapshot}, needed=0)
            behind = _stale_index(prepared, situation)
            if behind is None:
                plan = choose(prepared, situation)
                if plan.reason:
                    raise refuse(plan, situation)
                if situation.position(plan.index) >= situation.needed:
                    return _answer(prepared, plan, view, situation, store, pins, ranking)
                behind = plan.index
        assert behind
        moments.try_waiting_for(behind)


def _stale_index(prepared: Prepared, situation: Situation) -> IndexDef | None:
    """An index that the query cannot do without, and that has to catch up before its eligibility is known."""
    ordering, state = prepared.query.ordering, situation.state
    if prepared.named:
        needed = [prepared.path] if prepared.path else []
    else:
        needed = [index for index in state.table.followed if index.kind == "search" and ordering and ordering.by_score]
    for index in needed:
        stale = situation.position(index) < situation.needed and index.id not in situation.failures
        if stale and state.progress[index.id].active:
            return index
    return None


def _answer(
    prepared: Prepared, plan: Plan, view: View, situation: Situation, store: Store, pins: Pins, ranking: Ranking | None
) -> Json:
    query, token, table = prepared.query, prepared.token, situation.state.table
    ranking = ranking or (Ranking() if plan.ordering.by_score else None)
    result, following = read_page(query, plan, view, situation, token, ranking)
    result["plan"]["position"] = store.position(situation.position(plan.index))
    if following:
        path = token and token.path
        pin = ranking and pins.keep(ranking, plan.path_id, situation.snapshots[plan.path_id])
        if pin:
            path = plan.path_id
        elif query.ordering is None:
            path = plan.path_id if plan.ordering == planner.natural_order(table, plan.index) else _KEY_ORDER
        result["next_token"] = replace(
            following, fingerprint=fingerprint(table, query.request), path=path, pin=pin
        ).encode()
    return result


def explain(moments: Moments, request: QueryRequest, store: Store) -> Json:
    state = store.state(moments.table_id)
    for index in state.table.followed:
        if state.progress[index.id].active:
            with suppress(Unavailable):  # Its estimate then includes the wait, or its reason says what failed.
                moments.wait_for(index, _EXPLAIN_WAIT_SECONDS)
    view, situation = moments.open()
    with view:
        prepared = prepare(request, view)
        plans = planner.plan_all(prepared.query, situation, prepared.path if prepared.named else None)
        chosen = choose(prepared, situation, plans) if planner.cheapest(plans) else None
        return {
            "chosen": chosen.path if chosen and not chosen.reason else None,
            "paths": [plan.describe() for plan in plans],
        }

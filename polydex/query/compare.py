"""`compare`: one query on every eligible path, at one position and one clock reading."""

import math
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from decimal import Decimal
from typing import Any

from polydex.model.errors import invalid
from polydex.model.ordering import Ordering
from polydex.model.requests import Json, QueryRequest
from polydex.query import engine, planner
from polydex.query.moments import Moments
from polydex.query.pages import read_page
from polydex.query.plans import Plan, Situation
from polydex.store.store import Store
from polydex.store.view import View

_RUNS = 3
_REPEAT_UNDER_SECONDS = 0.1


def compare(moments: Moments, request: QueryRequest, store: Store, no_writes: AbstractContextManager[None]) -> Json:
    _catch_up(moments, store)
    with no_writes:  # Only for the few changes that came meanwhile.
        _catch_up(moments, store)
        view, situation = moments.open()
    with view:
        prepared = engine.prepare(request, view)
        if prepared.token and prepared.token.pin:
            raise invalid("a token of a query sorted by _score belongs to one index, so it cannot be compared")
        chosen = engine.choose(prepared, situation)
        query = replace(prepared.query, ordering=prepared.query.ordering or Ordering())
        standby = prepared.path if prepared.path and prepared.path.spec.replaces else None
        paths, results = [], []
        for plan in planner.plan_all(query, situation, standby):
            if plan.partial and not plan.reason:
                plan.reason = "it is partial by design"
            paths.append({"path": plan.path, "kind": plan.kind, "eligible": not plan.reason, "reason": plan.reason})
            if not plan.reason:
                result, seconds = _timed(prepared._replace(query=query), plan, view, situation)
                results.append(result)
                paths[-1] |= {"ms": round(seconds * 1000, 3), "examined": result["plan"]["examined"]}
                paths[-1]["agrees"] = _agree(results[0], result, plan.ordering.by_score)
        if not results:
            raise engine.refuse(chosen, situation)
        return {
            "agree": all(path.get("agrees", True) for path in paths),
            "chosen": None if chosen.reason else chosen.path,
            "position": store.position(situation.state.stats.seq),
            "paths": paths,
            "result": {name: value for name, value in results[0].items() if name not in ("plan", "next_token")},
        }


def _catch_up(moments: Moments, store: Store) -> None:
    state = store.state(moments.table_id)
    store.sync(state.stats.seq)
    moments.needed = state.stats.seq
    for index in state.table.followed:
        if state.progress[index.id].active:
            moments.try_waiting_for(index)


def _timed(prepared: engine.Prepared, plan: Plan, view: View, situation: Situation) -> tuple[Json, float]:
    """A quick path is run again, so that its time is not that of filling caches."""
    times: list[float] = []
    while not times or (len(times) < _RUNS and sum(times) < _REPEAT_UNDER_SECONDS):
        started = time.perf_counter()
        result = read_page(prepared.query, plan, view, situation, prepared.token).result
        times.append(time.perf_counter() - started)
    return result, min(times)


def _agree(reference: Json, other: Json, by_score: bool) -> bool:
    """Each search index has its own scores, so their rankings are not held against each other."""
    same_rows = len(reference["rows"]) == len(other["rows"]) if by_score else reference["rows"] == other["rows"]
    return same_rows and reference["total"] == other["total"] and _close(reference["aggs"], other["aggs"])


def _close(a: Any, b: Any) -> bool:
    if type(a) is dict and type(b) is dict:
        return a.keys() == b.keys() and all(_close(a[name], b[name]) for name in a)
    if type(a) is list and type(b) is list:
        return len(a) == len(b) and all(map(_close, a, b))
    if float in (type(a), type(b)) and {type(a), type(b)} <= {int, float, Decimal}:
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9)
    return bool(a == b)

"""Every plan for a query with its cost, and the choice among them."""

import math
from collections.abc import Container, Sequence

from polydex.model.errors import NotFound, shown
from polydex.query.binding import BoundQuery
from polydex.query.planning import costs, paths
from polydex.query.planning.combined import Combiner
from polydex.query.planning.plans import TABLE, Plan, ReadState
from polydex.query.planning.selectivity import Estimator

_MIN_BUDGET = 64


class Planner:
    """Lists and costs the plans for one query.

    It reads only definitions and statistics, so the indexes need not exist. That is how the advisor tries imaginary
    ones.
    """

    def __init__(self, query: BoundQuery, read_state: ReadState, estimator: Estimator) -> None:
        self._query = query
        self._read_state = read_state
        self._table = read_state.state.table
        self._estimator = estimator

    def plans(self) -> list[Plan]:
        """Every plan, eligible or not, with the table's first. `check` has yet to look for obstacles."""
        every = [None, *self._table.indexes.values()]
        single = [costs.costed_plan(self._query, path, self._read_state, self._estimator) for path in every]
        usable = [path for path in every if not (path and paths.unusable(path, self._read_state, False))]
        return single + Combiner(self._query, self._read_state, usable, self._estimator).plans()

    def named(self, name: str) -> Plan:
        """A combined plan, by the name that `explain` gives it."""
        wanted = [None if part == TABLE else self._table.index(part) for part in name.split(" ")[::2]]
        for plan in Combiner(self._query, self._read_state, wanted, self._estimator, True).plans():
            if set(name.split(" ")[1::2]) == {plan.operator}:
                return plan
        raise NotFound("unknown_index", f"{shown(name)} is not a plan for this query; explain lists those that are")


def check(plan: Plan, query: BoundQuery, read_state: ReadState, named: bool = False) -> Plan:
    """Sets the plan's `reason` if the data or the state of its indexes rule it out now, and returns the plan."""
    if not plan.parts:
        plan.reason = paths.obstacle(plan, query, query.where, read_state, named)
    for part, where in plan.parts:
        if reason := paths.obstacle(part, query, where, read_state, False):
            plan.reason = f"{part.path!r} cannot take part, as {reason}"
    return plan


def total_cost(plan: Plan, read_state: ReadState) -> float:
    """The plan's microseconds, with the wait for those of its indexes that are behind."""
    cost = plan.estimate.micros
    for index in plan.indexes:
        if read_state.is_behind(index):
            merged = index is plan.index and read_state.can_merge_changes(index)
            cost += costs.of_waiting("merged" if merged else index.kind, read_state.lag(index))
    return cost


def main_cost(plan: Plan) -> str:
    """The kind and amount of the work that costs a plan most, for `explain`."""
    kind, amount = max(plan.estimate.work.items(), key=lambda item: costs.PRICES[item[0]] * item[1])
    return f"{math.ceil(amount):,} × {kind}"


def cheapest(plans: Sequence[Plan], read_state: ReadState) -> Plan | None:
    eligible = (plan for plan in plans if not plan.reason)
    return min(eligible, key=lambda plan: total_cost(plan, read_state), default=None)


def budget(plan: Plan, others: Sequence[Plan], given_up: Container[str]) -> float:
    """How many rows a scan may examine before it is given up: as many as would pay for half of the safest other plan.

    Estimates go wrong where columns are correlated, or matches are clustered. Giving up then bounds the loss.
    """
    estimate = plan.estimate
    safe = [
        other.estimate.worst
        for other in others
        if not other.reason and other.path != plan.path and other.path not in given_up
    ]
    if not safe or not (plan.keys or plan.kind == "bitmap"):
        return math.inf
    work = estimate.work
    fixed = costs.PRICES["key start"] + costs.PRICES["seek"] * work.get("seek", 0)
    per_row = max(costs.PRICES["entry"], (estimate.micros - fixed) / max(1.0, estimate.examined))
    return max(_MIN_BUDGET, 2 * estimate.examined, min(safe) / per_row / 2)

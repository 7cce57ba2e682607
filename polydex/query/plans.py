"""What the planner is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from polydex.model.ordering import Ordering
from polydex.model.requests import Json
from polydex.query.keyscan import KeyOrder, KeyRanges
from polydex.searchindex.index import Snapshot
from polydex.store.catalog import IndexDef, TableState

TABLE = "table"


class Situation(NamedTuple):
    """A table and its indexes at one moment."""

    state: TableState
    snapshots: Mapping[int, Snapshot]
    now: int
    needed: int
    """An index has to reach this sequence before it is read."""
    failures: Mapping[int, str]
    """Indexes that cannot be expected to catch up, and why."""

    def position(self, index: IndexDef | None) -> int:
        if index is None or index.kind == "local":
            return self.state.stats.seq
        if index.kind == "search":
            return self.snapshots[index.id].progress.position if index.id in self.snapshots else -1
        return self.state.progress[index.id].position


class Estimate(NamedTuple):
    rows: float
    examined: float
    micros: float


class KeyAccess(NamedTuple):
    namespace: bytes
    ranges: KeyRanges
    order: KeyOrder
    from_entries: bool = False
    """For an index: whether rows are chosen and ordered before any is fetched from the table."""


@dataclass(slots=True)
class Plan:
    """One way to answer a query; or, with a `reason`, why a path cannot."""

    index: IndexDef | None
    reason: str | None = None
    ordering: Ordering = Ordering()  # noqa: RUF009 - it is immutable
    keys: KeyAccess | None = None
    covering: bool = False
    partial: bool = False
    estimate: Estimate = Estimate(0, 0, 0)  # noqa: RUF009
    shards: list[int] | None = None

    @property
    def path(self) -> str:
        return self.index.name if self.index else TABLE

    @property
    def path_id(self) -> int:
        return self.index.id if self.index else 0

    @property
    def kind(self) -> str:
        return self.index.kind if self.index else TABLE

    def access(self) -> str:
        if self.keys is None:
            return "search"
        _, ranges, order, _ = self.keys
        count, columns = len(ranges.spans), ", ".join(ranges.columns)
        what = "key" if ranges.unique else "key range"
        text = f"{count} {what}{'' if count == 1 else 's'} on {columns}" if columns else "full scan"
        return text + ("" if order.complete or ranges.unique else ", partly sorted" if order.helps else ", then sort")

    def describe(self) -> Json:
        described: Json = {"path": self.path, "kind": self.kind, "eligible": not self.reason, "reason": self.reason}
        if self.reason:
            return described
        rows, examined, micros = self.estimate
        estimate = {"rows": round(rows), "examined": round(examined), "ms": round(micros / 1000, 3)}
        described |= {"access": self.access(), "covering": self.covering, "partial": self.partial, "estimate": estimate}
        return described if self.shards is None else described | {"shards": self.shards}

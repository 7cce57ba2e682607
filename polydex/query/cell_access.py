"""Rows with their cells' timestamps, by encoded key: what other protocols translate their row calls to."""

from collections.abc import Callable, Generator, Sequence

from polydex.model.expiry import cutoff_of
from polydex.model.requests import Op, RangeRequest
from polydex.model.schema import KeyLayout
from polydex.query import lookups
from polydex.query.engine import Engine
from polydex.query.moments import Moments
from polydex.secondaryindex import entries
from polydex.store import cells, keyspace
from polydex.store.catalog import Table
from polydex.store.cells import Cells
from polydex.store.view import View
from polydex.write.operations import Guard
from polydex.write.rows import Outcome, RowWriter


class CellAccess:
    """A read's `source` gives its `index`, `reverse`, `consistency` and `transaction`."""

    def __init__(self, engine: Engine, rows: RowWriter, moments: Callable[[str, RangeRequest], Moments]) -> None:
        self._engine = engine
        self._store = engine.store
        self._rows = rows
        self._moments = moments

    def table(self, name: str) -> Table:
        return self._store.state(self._store.table_id(name)).table

    def tables(self) -> list[Table]:
        return [state.table for state in self._store.states()]

    def column_names(self, table: Table) -> list[str]:
        """Up to 1,000 of the names that rows have had."""
        with self._store.view(table.id) as view:
            return view.column_names()

    @staticmethod
    def key_layout(table: Table, index: str | None) -> KeyLayout:
        return table.schema.key if index is None else entries.layouts(table)[index].key

    def write(
        self, table: Table, ops: Sequence[Op], guards: Sequence[Guard | None], transaction: str | None, atomic: bool
    ) -> Sequence[Outcome]:
        return self._rows.write(table.id, ops, transaction, guards, atomic).outcomes

    def get(self, table: Table, source: RangeRequest, keys: Sequence[bytes]) -> list[Cells | None]:
        view, now = self._open(table, source)
        with view:
            prefix, decode = _decoder(view, source.index, now)
            return [decode(found) if (found := view.get(prefix + key)) else None for key in keys]

    def scan(
        self, table: Table, source: RangeRequest, start: bytes, end: bytes | None, first: int
    ) -> Generator[Cells, None, None]:
        """The live rows in [start, end), from one state of the table. Close it promptly."""
        view, now = self._open(table, source)
        with view:
            prefix, decode = _decoder(view, source.index, now)
            stop = prefix[:-1] + bytes((prefix[-1] + 1,)) if end is None else prefix + end
            for _, values in view.scan(prefix + start, stop, source.reverse, first):
                yield from filter(None, map(decode, values))

    def _open(self, table: Table, source: RangeRequest) -> tuple[View, int]:
        self._store.state(table.id)  # Refuses a table that was dropped, though another may have its name.
        pending = self._rows.pending(source.transaction, table.id)
        view, situation, _ = lookups.open_keys(self._moments(table.name, source), source, self._engine, pending)
        return view, situation.now


def _decoder(view: View, index: str | None, now: int) -> tuple[bytes, Callable[[bytes], Cells | None]]:
    table = view.state.table
    schema = table.schema
    if index is None:
        return keyspace.rows(table.id), lambda record: cells.live(record, schema, now)
    layout, cutoff = entries.layouts(table)[index], cutoff_of(schema.expiry, now)

    def from_entry(value: bytes) -> Cells | None:
        stamp, row = entries.stamp(value), entries.columns(value)
        if cutoff is not None and stamp <= cutoff:
            return None
        key = {name: row.pop(name) for name in layout.key.names}
        time = max(0, min(stamp, now) // 1000)  # An entry has one time, which a TTL by field can put anywhere.
        return Cells(key, {name: [(time, held)] for name, held in row.items()})

    return layout.prefix, from_entry

"""Turns row changes into edits of a secondary index.

To take a row's old entry out, the index needs that entry's `trace`. A local index works it out from the old row, which
the writer has. A global index sees only new rows in the log, so it stores each row's trace.
"""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from polydex.model.schema.catalog import Table
from polydex.secondaryindex.entries import SKIPPED, Entry, EntryLayout, layouts
from polydex.store import keyspace
from polydex.store.batch import Batch
from polydex.store.records import Change
from polydex.store.store import Store
from polydex.store.table_state import Progress


def trace(entry: Entry | int) -> bytes:
    """What is needed to take a row out of an index again. Its length tells which of two forms it has.

    For a row with an entry, it is the entry's size in 4 bytes, and then its key. For a row without one, it is the mask
    that says why, in 1 or 2 bytes.
    """
    if isinstance(entry, int):
        return entry.to_bytes((entry.bit_length() + 7) // 8)
    return (len(entry[0]) + len(entry[1])).to_bytes(4) + entry[0]


class IndexEdits:
    """Collects one index's edits in a batch, and keeps its counts."""

    def __init__(self, batch: Batch, layout: EntryLayout, before: Progress) -> None:
        self._batch = batch
        self._layout = layout
        self._index_id = layout.index.id
        self._rows, self._size, self._left_out = before.rows, before.size, defaultdict(int, before.left_out)
        self._unmarked = before.left_out.get(SKIPPED, 0) - before.markers

    def remove(self, key: bytes, old: bytes) -> None:
        """Takes out what a row has in the index, of which `old` is the trace. A later `add` may put the same back."""
        if len(old) > 2:
            self._rows -= 1
            self._size -= int.from_bytes(old[:4])
            self._batch.delete(old[4:])
        elif mask := int.from_bytes(old):
            self._left_out[mask] -= 1
            if mask == SKIPPED:
                self._batch.delete(keyspace.skipped(self._index_id) + key)

    def add(self, keys: Sequence[bytes], stored: Sequence[bytes | None], entries: Sequence[Entry | int]) -> None:
        """Puts in the entries that these records give their rows."""
        writes, rows, size = self._batch.writes, 0, 0
        for key, record, entry in zip(keys, stored, entries, strict=True):
            if type(entry) is tuple:
                entry_key, value = entry
                writes[entry_key] = value
                rows += 1
                size += len(entry_key) + len(value)
            elif isinstance(entry, int) and entry:
                self._left_out[entry] += 1
                if entry == SKIPPED and record:
                    writes[keyspace.skipped(self._index_id) + key] = self._layout.marker(record)
        self._rows += rows
        self._size += size

    def save(self, progress: Progress) -> None:
        left_out = {mask: count for mask, count in self._left_out.items() if count > 0}
        markers = self._left_out[SKIPPED] - self._unmarked
        saved = msgspec.structs.replace(progress, rows=self._rows, size=self._size, left_out=left_out, markers=markers)
        self._batch.set_progress(self._index_id, saved)


class GlobalIndex:
    """The `Sink` of a global index. Entries and progress are written in one batch, so a crash keeps both or neither."""

    def __init__(self, store: Store, table_id: int, index_id: int) -> None:
        self._store = store
        self._table_id = table_id
        self._index_id = index_id
        self._pending: dict[bytes, bytes | None] = {}

    def recover(self, table: Table, progress: Progress) -> Progress:
        self._pending = {}
        return progress

    def apply(self, table: Table, changes: Sequence[Change]) -> None:
        self._pending.update(changes)

    def save(self, table: Table, progress: Progress) -> None:
        layout = next(layout for layout in layouts(table).values() if layout.index.id == self._index_id)
        pending, self._pending = self._pending, {}
        batch = Batch(self._table_id)
        edits = IndexEdits(batch, layout, self._store.state(self._table_id).progress[self._index_id])
        prefix = keyspace.traces(self._index_id)
        traces = iter(self._store.latest([prefix + key for key in pending]))
        for keys in self._store.background.pieces(pending):
            stored = [pending[key] for key in keys]
            entries = layout.entries_of(keys, stored)
            for key, entry, old in zip(keys, entries, traces, strict=False):
                if old:
                    edits.remove(key, old)
                if (new := trace(entry) or None) != old:
                    batch.writes[prefix + key] = new
            edits.add(keys, stored, entries)
        edits.save(progress)
        self._store.apply(batch)

    def empty(self, progress: Progress) -> None:
        batch = Batch(self._table_id)
        batch.empty_index(self._index_id, progress)
        self._store.apply(batch)

    def close(self) -> None:
        self._pending = {}

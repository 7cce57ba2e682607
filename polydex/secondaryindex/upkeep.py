"""Index edits from row changes. A local index is told the row before; a global one remembers its own entries."""

from collections.abc import Sequence

import msgspec

from polydex.secondaryindex.entries import Layout, layouts
from polydex.store import keyspace, records
from polydex.store.batch import Batch
from polydex.store.catalog import Progress, Table
from polydex.store.records import Change
from polydex.store.store import Store


class Edits:
    """Collects one index's edits in a batch, and what they do to its size."""

    def __init__(self, batch: Batch, layout: Layout) -> None:
        self.layout = layout
        self._batch = batch
        self._rows = self._size = 0

    def replace(self, old_key: bytes | None, old_size: int, new: tuple[bytes, bytes] | None) -> None:
        if old_key is not None:
            self._rows -= 1
            self._size -= old_size
            if new is None or new[0] != old_key:
                self._batch.delete(old_key)
        if new is not None:
            self._rows += 1
            self._size += len(new[0]) + len(new[1])
            self._batch.put(*new)

    def save(self, progress: Progress, before: Progress) -> None:
        saved = msgspec.structs.replace(progress, rows=before.rows + self._rows, size=before.size + self._size)
        self._batch.set_progress(self.layout.index.id, saved)


class GlobalIndex:
    """Takes changes from one follower. Entries and progress are written in one batch, so a crash cannot part them."""

    saves_every_batch = True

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
        edits = Edits(batch, layout)
        prefix = keyspace.back_pointers(self._index_id)
        pointers = [prefix + key for key in pending]
        for (key, record), pointer, old in zip(pending.items(), pointers, self._store.latest(pointers), strict=True):
            new = None if record is None else layout.entry(key, record, records.decode(record))
            edits.replace(old and old[4:], int.from_bytes(old[:4]) if old else 0, new)
            if new:
                batch.put(pointer, (len(new[0]) + len(new[1])).to_bytes(4) + new[0])
            elif old:
                batch.delete(pointer)
        edits.save(progress, self._store.state(self._table_id).progress[self._index_id])
        self._store.apply(batch)

    def tidy(self, table: Table, purge: bool) -> bool:
        return False

    def close(self) -> None:
        self._pending = {}

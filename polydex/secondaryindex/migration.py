"""Adds markers for skipped rows to the secondary indexes of older folders, which only counted such rows."""

from collections.abc import Iterator

from msgspec.structs import replace

from polydex.secondaryindex.entries import SKIPPED, EntryLayout, layouts
from polydex.secondaryindex.upkeep import trace
from polydex.store import keyspace
from polydex.store.batch import Batch
from polydex.store.store import Store
from polydex.store.view import View


def mark_skipped_rows(store: Store) -> None:
    """Adds the markers that are missing. It runs before anything writes, and can be repeated after a crash."""
    for table, _, progress in store.states():
        for layout in layouts(table).values():
            saved = progress[layout.index.id]
            if (skipped := saved.left_out.get(SKIPPED, 0)) == saved.markers:
                continue
            with store.view(table.id) as view:
                for keys in _skipped_keys(view, layout):
                    batch = Batch(table.id)
                    for key, record in zip(keys, view.records(keys), strict=True):
                        # A global index that has yet to see the row's delete takes the marker away then.
                        marker = layout.marker(record) if record else bytes(8)
                        batch.put(keyspace.skipped(layout.index.id) + key, marker)
                    store.apply(batch)
            batch = Batch(table.id)
            batch.set_progress(layout.index.id, replace(saved, markers=skipped))
            store.apply(batch)


def _skipped_keys(view: View, layout: EntryLayout) -> Iterator[list[bytes]]:
    if layout.index.kind == "global":  # It may be behind the table, but its traces are at its own position.
        prefix = keyspace.traces(layout.index.id)
        for trace_keys, traces in view.scan_prefix(prefix):
            yield [
                key[len(prefix) :] for key, stored in zip(trace_keys, traces, strict=True) if stored == trace(SKIPPED)
            ]
        return
    cursor = view.state.progress[layout.index.id].cursor
    for chunk in view.scan_rows():
        copied = [(key, record) for key, record in chunk if cursor is None or key <= cursor]
        yield [key for key, record in copied if layout.entry(key, record) == SKIPPED]

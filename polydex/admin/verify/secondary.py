"""Checks a local or global index against the table's rows at the index's position."""

import struct
from collections import Counter
from collections.abc import Iterator

from polydex.model.verification import Check
from polydex.secondaryindex import entries
from polydex.secondaryindex.entries import EntryLayout
from polydex.secondaryindex.upkeep import trace
from polydex.store import keyspace
from polydex.store.keytext import shown_key
from polydex.store.view import View


def check_secondary(view: View, layout: EntryLayout, check: Check) -> None:
    """Each row's entry is looked up. The index is searched for others only if it holds more than were found."""
    key_layout, progress = view.state.table.schema.key, view.state.progress[layout.index.id]
    traces = keyspace.traces(layout.index.id) if layout.index.kind == "global" else None
    markers = keyspace.skipped(layout.index.id)
    expected = size = found_entries = found_traces = 0
    left_out: Counter[int] = Counter()
    for chunk in view.scan_rows():
        check.rows += len(chunk)
        keys, row_records = zip(*chunk, strict=True)
        for (key, record), entry in zip(chunk, layout.entries_of(keys, row_records), strict=True):
            wanted = stored = None
            if not isinstance(entry, int):
                wanted, stored = entry[1], view.get(entry[0])
                expected, size = expected + 1, size + len(entry[0]) + len(wanted)
                found_entries += stored is not None
            elif entry:
                left_out[entry] += 1
            if entry == entries.SKIPPED and view.get(markers + key) != layout.marker(record):
                check.count("missing", f"the marker of the skipped row {shown_key(key_layout, key)}")
            stored_trace = view.get(traces + key) if traces else None
            found_traces += stored_trace is not None
            if wanted and stored is None:
                check.count("missing", shown_key(key_layout, key))
            elif stored != wanted or (traces and (stored_trace or b"") != trace(entry)):
                check.count("stale", shown_key(key_layout, key))
    if _count(view, layout.prefix) > found_entries:
        _find_other_entries(view, layout, traces, check)
    if traces and _count(view, traces) > found_traces:
        for index_key, stored_trace in _pairs(view, traces):
            if view.records([key := index_key[len(traces) :]]) == [None] and not _traced_entry(view, stored_trace):
                check.count("orphaned", f"the trace of {shown_key(key_layout, key)}")
    check.compare("rows", progress.rows, expected)
    check.compare("bytes", progress.size, size)
    check.compare("rows left out", progress.left_out, dict(left_out))
    check.compare("skipped rows", _count(view, markers), left_out[entries.SKIPPED])


def _traced_entry(view: View, stored_trace: bytes | None) -> bytes | None:
    """The key of the entry that a trace names, if it is there."""
    index_key = (stored_trace or b"")[4:]
    return index_key if index_key and view.get(index_key) is not None else None


def _count(view: View, prefix: bytes) -> int:
    return sum(len(keys) for keys, _ in view.scan_prefix(prefix))


def _pairs(view: View, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
    for keys, values in view.scan_prefix(prefix):
        yield from zip(keys, values, strict=True)


def _find_other_entries(view: View, layout: EntryLayout, traces: bytes | None, check: Check) -> None:
    """Counts the entries that no row implies. One that a wrong trace leads to has been counted with that trace."""
    for index_key, value in _pairs(view, layout.prefix):
        try:
            key = entries.table_key(value)
        except (IndexError, struct.error):
            key = b""
        (record,) = view.records([key])
        entry = layout.entry(key, record)
        counted = record and traces and _traced_entry(view, view.get(traces + key)) == index_key
        if not counted and (isinstance(entry, int) or entry[0] != index_key):
            check.count("stale" if record else "orphaned", shown_key(view.state.table.schema.key, key))

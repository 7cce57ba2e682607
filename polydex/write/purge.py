"""Deleting expired rows. Reads already hide them; this frees their space, in every index too, through the log."""

from collections.abc import Iterator

from polydex.model import timestamps
from polydex.store import records
from polydex.write.operations import Operation
from polydex.write.writer import Writer, live_row


def purge(writer: Writer, table_id: int) -> Iterator[None]:
    """One pass over a table. It yields between chunks, so that its caller can rest or stop."""
    cursor = b""
    while True:
        with writer.store.view(table_id) as view:
            expiry = view.state.table.schema.expiry
            chunk = next(view.scan_rows(cursor, first=1000), []) if expiry else []
        if not expiry or not chunk:
            return
        cursor, cutoff = chunk[-1][0], expiry.cutoff(timestamps.now())
        expired = [
            key
            for key, record in chunk
            if expiry.stamp(records.decode(record) if expiry.field else {}, records.header(record)[2]) <= cutoff
        ]
        if expired:
            _delete_if_still_expired(writer, table_id, expired)
        yield


def _delete_if_still_expired(writer: Writer, table_id: int, keys: list[bytes]) -> None:
    with writer.exclusive(table_id):
        state, now = writer.store.state(table_id), timestamps.now()
        stored = writer.stored(table_id, keys)
        deletes = [Operation(key, None) for key in keys if live_row(stored[key], state.table.schema, now) is None]
        writer.commit(state, deletes, "ttl")

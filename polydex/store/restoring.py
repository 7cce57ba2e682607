"""Fills a store that has had no commit from a backup's pairs. Nothing shows unless all of them arrive."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from polydex.model.backups import Pairs
from polydex.model.errors import PolydexError
from polydex.model.requests import Position
from polydex.store import keyspace
from polydex.store.batch import Batch
from polydex.store.store import Node, Store


def restore(store: Store, chunks: Iterable[Pairs]) -> None:
    store.clear()
    store.put_pairs(Pairs(False, [(keyspace.RESTORING, b"")]))
    store.half_restored = True
    try:
        held: dict[bytes, bytes] = {}
        for log, pairs in chunks:
            # These would make the rest visible, so they go last.
            held |= {key: value for key, value in pairs if not log and key[:1] in (keyspace.NODE, keyspace.CATALOG)}
            store.put_pairs(Pairs(log, [pair for pair in pairs if log or pair[0] not in held]))
        _finish(store, held)
    except BaseException:
        with suppress(PolydexError):  # The next attempt clears it, or the next opening.
            store.clear()
        raise


def _finish(store: Store, held: dict[bytes, bytes]) -> None:
    saved, batch = held.pop(keyspace.NODE, None), Batch(0)
    node = Node() if saved is None else msgspec.msgpack.decode(saved, type=Node)
    for table, _, progress in store.read_states(list(held.values())).values():
        for index in table.indexes.values():
            if index.kind == "search":  # Its files are not in a backup.
                batch.set_progress(index.id, progress[index.id].emptied())
    for key, definition in held.items():
        batch.put(key, definition)
    batch.put(keyspace.NODE, msgspec.msgpack.encode(msgspec.structs.replace(node, epoch=node.epoch + 1)))
    batch.put(keyspace.RESTORED, str(Position(node.epoch, node.seq)).encode())
    batch.delete(keyspace.RESTORING)
    store.apply(batch)
    store.sync_derived()
    store.load()

"""What a data folder remembers of Kafka: its role, the last claim, and a mark for each table."""

from typing import Literal

import msgspec

from polydex.model.errors import InvalidRequest
from polydex.store import keyspace
from polydex.store.batch import Batch
from polydex.store.store import Store
from polydex.sync.kafka.format import Claim, Mark


class Standing(msgspec.Struct, frozen=True):
    prefix: str
    role: Literal["writer", "reader", "fenced"]
    claim: Claim | None = None
    """A writer's last known commit to Kafka; on a read node, a claim of the newest epoch."""
    pending: str | None = None
    """The token of a transaction that may have been committed since."""
    detached: bool = False
    """It was opened without Kafka, so its local log may lack commits that were never relayed."""


class Ledger:
    """One thread changes it at a time."""

    def __init__(self, store: Store, standing: Standing) -> None:
        self._store = store
        self.standing = standing
        ids = [state.table.id for state in store.states()]
        saved = zip(ids, store.latest([keyspace.mark(table_id) for table_id in ids]), strict=True)
        self.marks = {table_id: msgspec.json.decode(value, type=Mark) for table_id, value in saved if value}
        """How far each table is relayed, or on a read node applied."""

    def save(self, standing: Standing, marks: dict[int, Mark] | None = None, *, sync: bool = True) -> None:
        batch = Batch(0)
        batch.put(keyspace.KAFKA, msgspec.json.encode(standing))
        for table_id, mark in (marks or {}).items():
            put_mark(batch, table_id, mark)
        self._store.apply(batch)
        if sync:
            self._store.sync_derived()
        self.standing = standing
        self.marks.update(marks or {})


def put_mark(batch: Batch, table_id: int, mark: Mark) -> None:
    batch.put(keyspace.mark(table_id), msgspec.json.encode(mark))


def saved_standing(store: Store) -> Standing | None:
    (value,) = store.latest([keyspace.KAFKA])
    return None if value is None else msgspec.json.decode(value, type=Standing)


def detach(store: Store) -> None:
    """Called when a folder is opened without Kafka."""
    standing = saved_standing(store)
    if standing and standing.role == "reader":
        raise InvalidRequest("invalid_setting", f"{store.folder} is a read node; open it with kafka and follow")
    if standing and not standing.detached:
        Ledger(store, standing).save(msgspec.structs.replace(standing, detached=True))

"""Changes to tables, their indexes and their logs that reach the store together or not at all."""

from collections.abc import Mapping
from typing import TypeAlias

import msgspec

from polydex.model.schema.catalog import Table, Tenant
from polydex.store import keyspace
from polydex.store.records import Change
from polydex.store.table_state import Progress, TableStats

_encode = msgspec.msgpack.Encoder().encode

SourceStateChanges: TypeAlias = Mapping[bytes, bytes | None]
"""A source's state, which is stored with the rows that it wrote. It maps names to values, and None deletes."""


class LogRecord(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One commit to one table, as the change log keeps it: the final state of each row that it changed."""

    time: int
    origin: str
    changes: list[Change]
    events: list[bytes] = []
    """For the table's stream: each operation, as JSON."""
    epoch: int = 0
    """The epoch in which `events` were written. Those of an earlier one may tell of writes that a promotion lost."""
    tables: list[int] = []
    """All the tables that the commit wrote to, if they are several. Each has a record at the same sequence."""


class Batch:
    """The keys to write, and what these change in one table's state in memory. `table_id` is 0 for no table.

    A batch that is made `within` another is a part of that one: it shares its `writes`, and is committed with it. That
    is how several tables change at once.
    """

    def __init__(self, table_id: int, within: "Batch | None" = None) -> None:
        self.table_id = table_id
        self.writes: dict[bytes, bytes | None] = within.writes if within else {}
        """The new value of each key; None deletes."""
        self.cleared: list[bytes] = within.cleared if within else []
        """Prefixes whose keys are deleted, before the writes."""
        self.parts: list[Batch] = []
        if within:
            within.parts.append(self)
        self.put = self.writes.__setitem__
        self.table: Table | None = None
        self.dropped = False
        self.stats: TableStats | None = None
        self.progress: dict[int, Progress] = {}
        self.record: LogRecord | None = None
        self.log: bytes | None = None
        """The record, encoded, if the local log is to keep it."""
        self.replayed = False
        """Whether it comes from Kafka's journal, which has only writes and log records. The store then has to read the
        tables' states again.
        """
        self.before: list[tuple[bytes, bytes | None]] | None = None
        """The records that it replaces, if the table has indexes that follow the log (see `history.py`)."""

    @property
    def by_table(self) -> "list[Batch]":
        """One batch for each table that it changes."""
        return self.parts or [self]

    def delete(self, key: bytes) -> None:
        self.writes[key] = None

    def set_table(self, table: Table) -> None:
        self.table = table
        self.put(keyspace.definition(table.id), msgspec.json.encode(msgspec.structs.replace(table, tenants={})))

    def set_tenant(self, index_id: int, key: bytes, tenant: Tenant) -> None:
        self.put(keyspace.tenants(index_id) + key, msgspec.json.encode(tenant))

    def drop_table(self) -> None:
        self.dropped = True
        self.delete(keyspace.definition(self.table_id))
        self.discard(keyspace.table(self.table_id))

    def discard(self, prefix: bytes) -> None:
        """Marks keys for `Store.collect_garbage`, which runs once nothing can write them any more."""
        self.put(keyspace.GARBAGE + prefix, b"")

    def discard_indexes(self, old: Table, new: Table | None) -> None:
        """Marks the keys of the indexes that a table loses with its new definition."""
        kept = {index.id for index in new.indexes.values()} if new else set()
        for index in old.indexes.values():
            if index.id not in kept:
                self.discard(keyspace.index(index.id))

    def start_index(self, index_id: int, progress: Progress, tenants: Mapping[bytes, Tenant]) -> None:
        self.set_progress(index_id, progress)
        for key, tenant in tenants.items():
            self.set_tenant(index_id, key, tenant)

    def empty_index(self, index_id: int, progress: Progress) -> None:
        """Deletes a secondary index's entries, so that a backfill makes them again."""
        self.cleared += [keyspace.entries(index_id), keyspace.traces(index_id), keyspace.skipped(index_id)]
        self.set_progress(index_id, progress.emptied())

    def set_source_state(self, changes: SourceStateChanges) -> None:
        self.writes.update({keyspace.source_state(self.table_id) + name: value for name, value in changes.items()})

    def set_stats(self, stats: TableStats) -> None:
        self.stats = stats
        self.put(keyspace.stats(self.table_id), _encode(stats))

    def set_progress(self, index_id: int, progress: Progress) -> None:
        self.progress[index_id] = progress
        self.put(keyspace.progress(index_id), _encode(progress))

    def set_record(self, record: LogRecord, *, logged: bool) -> None:
        self.record, self.log = record, _encode(record) if logged else None

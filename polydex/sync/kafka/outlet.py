"""One table's way into its topic: first all of its rows, then its commits from the local log."""

from collections.abc import Iterator

from msgspec.structs import replace

from polydex.store import records
from polydex.store.catalog import Table, TableState
from polydex.store.records import Change
from polydex.store.store import Store
from polydex.store.view import View
from polydex.sync.kafka import format
from polydex.sync.kafka.clients import Clients, trouble
from polydex.sync.kafka.format import Mark
from polydex.sync.kafka.publisher import Publisher
from polydex.sync.log import EVERYTHING

_ROUND_BYTES = 2 * 2**20
# A read node that is away for less than this finds every record, and need not rebuild.
_TOPIC_CONFIGS = {"min.compaction.lag.ms": 3_600_000, "delete.retention.ms": 86_400_000}


class Outlet:
    """It assumes that what it sends is committed, so it lasts only as long as its publisher."""

    def __init__(
        self, store: Store, clients: Clients, publisher: Publisher, table_id: int, entries: dict[bytes, bytes]
    ) -> None:
        self.mark: Mark | None = None
        self._store = store
        self._clients = clients
        self._publisher = publisher
        self._table_id = table_id
        self._entries = entries
        self._defined: Table | None = None
        self._goal: TableState | None = None
        self._copy: tuple[View, Iterator[list[tuple[bytes, bytes]]], Mark] | None = None

    @property
    def copying(self) -> bool:
        return self._copy is not None

    def has_sent(self, state: TableState) -> bool:
        return self.mark is not None and self.mark.seq >= state.stats.seq

    def set_mark(self, mark: Mark) -> None:
        self.mark = mark
        self._publisher.put(format.mark_key(self._table_id), format.encode(mark))

    def outlook(self, state: TableState) -> tuple[int, set[int]]:
        """The commit up to which `advance` can get, and the tables of the commits on the way that have several."""
        if not (self.mark and self.mark.topic_id):
            return EVERYTHING, set()
        goal = (self._goal or state).stats.seq
        commits, more = self._store.read_log(self._table_id, self.mark.seq, goal, _ROUND_BYTES)
        reach = commits[-1][0] if more else goal
        tied = {table_id for _, record in commits if len(record.tables) > 1 for table_id in record.tables}
        return reach if reach < state.stats.seq else EVERYTHING, tied

    def advance(self, state: TableState, upto: int = EVERYTHING) -> None:
        """Adds a bounded part of what Kafka lacks to the transaction. `state` must be on disk."""
        if self.mark is None:
            # Announced first: only a writer that can still commit goes on to replace a topic, and none is orphaned.
            self.set_mark(Mark(format.table_topic(self._clients.settings.kafka_prefix, state.table)))
        elif self._copy:
            self._copy_rows(*self._copy)
        elif not self.mark.topic_id:
            self._begin(self.mark.topic, state)
        else:
            self._send_commits(self.mark, self._goal or state, upto)

    def _begin(self, topic: str, state: TableState) -> None:
        partitions = self._clients.settings.kafka_partitions
        topic_id = self._clients.create_topic(topic, partitions, _TOPIC_CONFIGS)
        if topic_id is None:
            self._clients.delete_topic(topic)
            topic_id = self._clients.create_topic(topic, partitions, _TOPIC_CONFIGS)
        if topic_id is None:
            raise trouble("something else keeps creating a table's topic")
        empty = Mark(topic, topic_id, (0,) * partitions)
        commits, more = self._store.read_log(self._table_id, 0, state.stats.seq, _ROUND_BYTES)
        if not more and sum(len(record.changes) for _, record in commits) == state.stats.changes:
            self._send_commits(empty, state)  # A new table, whose whole history is at hand.
        else:
            view = self._store.view(self._table_id)
            self._copy = view, view.scan_rows(first=2048), empty

    def _copy_rows(self, view: View, chunks: Iterator[list[tuple[bytes, bytes]]], sent: Mark) -> None:
        schema, epoch, messages = view.state.table.schema, self._store.epoch, []
        for key, record in next(chunks, ()):
            _, seq, time = records.header(record)
            messages.append(format.to_message(schema, len(sent.offsets), Change(key, record), epoch, seq, time, "copy"))
        if messages:
            self._copy = view, chunks, self._publisher.send(sent, messages)
        else:
            self.close()
            self._reach(sent, view.state)

    def _send_commits(self, mark: Mark, goal: TableState, upto: int = EVERYTHING) -> None:
        commits, more = self._store.read_log(self._table_id, mark.seq, goal.stats.seq, _ROUND_BYTES)
        if commits and commits[-1][0] > upto:
            commits, more = [commit for commit in commits if commit[0] <= upto], True
            if not commits:
                return
        schema, epoch, partitions = goal.table.schema, self._store.epoch, len(mark.offsets)
        messages = [
            format.to_message(schema, partitions, change, epoch, seq, record.time, record.origin)
            for seq, record in commits
            for change in record.changes
        ]
        sent = self._publisher.send(mark, messages)
        if more and commits[-1][0] < goal.stats.seq:
            # The log has no definitions, so the goal stays fixed until it is reached, and its definition goes then.
            self._goal, changes = goal, mark.changes + len(messages)
            self.set_mark(
                replace(sent, seq=commits[-1][0], changes=changes, rows=None, last_row_id=goal.stats.last_row_id)
            )
        else:
            self._reach(sent, goal)

    def _reach(self, sent: Mark, state: TableState) -> None:
        table, stats, _ = state
        if (table is not self._defined and self._define(format.definition_entries(table))) or not sent.defined:
            sent = replace(sent, defined=stats.seq)
        self._defined, self._goal = table, None
        self.set_mark(
            replace(sent, seq=stats.seq, changes=stats.changes, rows=stats.rows, last_row_id=stats.last_row_id)
        )

    def _define(self, entries: dict[bytes, bytes]) -> bool:
        changed = [key for key in entries.keys() | self._entries.keys() if entries.get(key) != self._entries.get(key)]
        for key in changed:
            self._publisher.put(key, entries.get(key))
        self._entries = entries
        return bool(changed)

    def remove(self) -> None:
        """Deletes what Kafka has of a dropped table."""
        self.close()
        if self.mark:
            self._clients.delete_topic(self.mark.topic)
            self._publisher.put(format.mark_key(self._table_id), None)
        self._define({})

    def close(self) -> None:
        copy, self._copy = self._copy, None
        if copy:
            copy[0].close()

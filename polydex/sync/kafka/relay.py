"""A writer's worker: it moves commits from the local log to Kafka in transactions, and reads them back for indexes."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from kafka.errors import KafkaError
from msgspec.structs import replace

from polydex.model.errors import NotFound
from polydex.settings import Settings
from polydex.store.catalog import TableState
from polydex.store.store import Store
from polydex.sync.kafka import format
from polydex.sync.kafka.clients import Clients, explained, trouble
from polydex.sync.kafka.format import Claim, Mark
from polydex.sync.kafka.ledger import Ledger
from polydex.sync.kafka.log import KafkaLog
from polydex.sync.kafka.outlet import Outlet
from polydex.sync.kafka.publisher import Publisher, keep_catalog, open_catalog
from polydex.sync.kafka.reading import Topics
from polydex.sync.log import EVERYTHING
from polydex.sync.worker import Worker

_log = logging.getLogger(__name__)
_AUDIT_SECONDS = 1.0
_ROUND_SECONDS = 2.0  # Far below the time after which Kafka aborts a transaction.


class Displaced(Exception):
    """The topics have another writer. Its argument tells whether this folder ever was theirs."""


class Relay(Worker):
    """`notify` hears of a table whose followers can go on, or of None when the log fails."""

    longest_pause = 1.0

    def __init__(
        self,
        store: Store,
        settings: Settings,
        ledger: Ledger,
        log: KafkaLog,
        notify: Callable[[int | None], None],
        displaced: Callable[[bool], None],
    ) -> None:
        super().__init__("the relay to Kafka")
        self.tried = threading.Event()
        """Set once it has become the writer, or has failed to."""
        self._store = store
        self._settings = settings
        self._ledger = ledger
        self._log = log
        self._notify = notify
        self._displaced = displaced
        self._clients: Clients | None = None
        self._outlets: dict[int, Outlet] = {}
        self._audited = 0.0
        self._first_skipped = 0

    def step(self) -> float | None:
        try:
            clients = self._clients or self._connect()
            if time.monotonic() - self._audited >= _AUDIT_SECONDS:
                self._audit(clients)
            return 0 if self._relay(clients) else _AUDIT_SECONDS
        except KafkaError as error:
            raise explained(error) from error
        except Displaced as error:
            self._displaced(error.args[0])
            self.stopping.set()
            self.tried.set()
            return None

    def _connect(self) -> Clients:
        self._clients = clients = Clients(self._settings, self.stopping, self._report)
        self._catalog = catalog = open_catalog(clients, create=True)
        self._check(catalog.claim)  # Before the producer starts, which would interrupt the rightful writer.
        if self._ledger.standing.claim is None and catalog.has_foreign_records():
            raise Displaced(False)
        keep_catalog(clients)
        self._publisher = Publisher(clients, catalog, self._ledger)
        self._topics = Topics(clients)
        intact, standing, marks = self._check(catalog.claim), self._ledger.standing, catalog.latest()
        claim = catalog.claim if intact else standing.claim
        self._claim = claim or Claim(format.VERSION, secrets.token_hex(8), self._store.epoch)
        self._ledger.save(replace(standing, claim=self._claim))
        damaged = self._damaged(clients, list(marks.values()))
        seqs = {state.table.id: state.stats.seq for state in self._store.states()}
        for table_id, mark in (self._ledger.marks | marks).items():
            outlet = self._outlet(clients, table_id)
            outlet.mark = mark
            unlogged = standing.detached and mark.seq != seqs.get(table_id)
            if mark.topic_id and (not intact or unlogged or mark.topic in damaged):
                _log.warning("the topic %s is missing changes, and is filled again from its table", mark.topic)
            elif table_id in marks:
                continue
            outlet.set_mark(Mark(mark.topic, before=max(mark.reached, self._ledger.marks.get(table_id, mark).reached)))
        self._commit(self._claim)
        self._ledger.save(replace(self._ledger.standing, detached=False))
        for table_id, mark in self._ledger.marks.items():
            self._hand_over(table_id, mark.seq)
        self._audited = time.monotonic()
        self.tried.set()
        return clients

    def _check(self, found: Claim | None) -> bool:
        """Whether Kafka has this folder's last transaction. Raises Displaced if it has a later one of another's."""
        mine, pending = self._ledger.standing.claim, self._ledger.standing.pending
        if found is None:
            return False
        if mine is None or found.database != mine.database:
            raise Displaced(False)
        if found.token in (mine.token, pending):
            return True
        if (found.epoch, found.turn) < (mine.epoch, mine.turn):
            return False
        raise Displaced(True)

    def _damaged(self, clients: Clients, marks: list[Mark]) -> set[str]:
        marks = [mark for mark in marks if mark.topic_id]
        ids = clients.topic_ids([mark.topic for mark in marks])
        gone = {mark.topic for mark in marks if ids.get(mark.topic) != mark.topic_id}
        return gone | self._topics.missing_end([mark for mark in marks if mark.topic not in gone])

    def _audit(self, clients: Clients) -> None:
        """An idle relay would otherwise notice neither a new writer nor a lost topic."""
        marks = [outlet.mark for outlet in self._outlets.values() if outlet.mark and outlet.mark.topic_id]
        expected = {mark.topic: mark.topic_id for mark in marks} | {self._catalog.topic: self._catalog.topic_id}
        if clients.topic_ids(list(expected)) != expected:
            raise trouble("a topic was deleted; it will be filled again")
        self._catalog.read_to_end()
        self._check(self._catalog.claim)
        self._audited = time.monotonic()

    def _outlet(self, clients: Clients, table_id: int) -> Outlet:
        if table_id not in self._outlets:
            entries = dict(self._catalog.definitions.get(table_id, {}))
            self._outlets[table_id] = Outlet(self._store, clients, self._publisher, table_id, entries)
        return self._outlets[table_id]

    def _relay(self, clients: Clients) -> bool:
        """One transaction. Tells whether there was anything to do."""
        covered = self._store.seq
        states = {state.table.id: state for state in self._store.states()}
        self._store.sync(self._store.seq)
        deadline = time.monotonic() + _ROUND_SECONDS
        for table_id in self._outlets.keys() - states.keys() - set(self._claim.tables):
            self._outlets.pop(table_id).remove()  # Only now, when read nodes have been told of the drop.
            self._ledger.marks.pop(table_id, None)
            self._log.forget(table_id)
            self._topics.forget_others({outlet.mark.topic for outlet in self._outlets.values() if outlet.mark})
            if time.monotonic() >= deadline:
                break
        moved: list[tuple[TableState, Outlet, Mark | None]] = []
        skipped = []
        horizons = self._horizons(clients, states)
        for table_id in sorted(states, key=lambda table_id: (table_id < self._first_skipped, table_id)):
            state, outlet = states[table_id], self._outlet(clients, table_id)
            if outlet.has_sent(state):
                continue
            if moved and time.monotonic() >= deadline and table_id not in horizons:
                skipped.append(table_id)
            else:
                before = outlet.mark
                with suppress(NotFound):
                    outlet.advance(state, horizons.get(table_id, EVERYTHING))
                if outlet.mark is not before or outlet.copying or table_id not in horizons:
                    moved.append((state, outlet, before))
            if not outlet.has_sent(state):
                covered = min(covered, outlet.mark.seq if outlet.mark else 0)
        self._first_skipped = skipped[0] if skipped else 0
        claim = replace(self._claim, seq=max(covered, self._claim.seq), tables=tuple(states))
        if not self._publisher.in_transaction and claim == self._claim:
            return bool(moved)
        self._commit(replace(claim, last_id=self._store.last_id))
        for state, outlet, before in moved:
            self._read_back(state, outlet, before)
        return True

    def _horizons(self, clients: Clients, states: dict[int, TableState]) -> dict[int, int]:
        """Tables that share a commit advance to one sequence together, or a promotion could keep half of it."""
        behind = [table_id for table_id, state in states.items() if not self._outlet(clients, table_id).has_sent(state)]
        reaches, tied = {}, set[int]()
        for table_id in behind if len(behind) > 1 else ():
            with suppress(NotFound):
                reaches[table_id], shared = self._outlets[table_id].outlook(states[table_id])
                tied |= shared
        return dict.fromkeys(tied, min((reaches.get(table_id, EVERYTHING) for table_id in tied), default=EVERYTHING))

    def _commit(self, claim: Claim) -> None:
        self._claim = self._publisher.commit(claim)
        marks = {
            table_id: outlet.mark
            for table_id, outlet in self._outlets.items()
            if outlet.mark and outlet.mark != self._ledger.marks.get(table_id)
        }
        self._ledger.save(replace(self._ledger.standing, claim=self._claim), marks, sync=False)

    def _read_back(self, state: TableState, outlet: Outlet, before: Mark | None) -> None:
        table, mark = state.table, outlet.mark
        if outlet.copying:
            self._hand_over(table.id, state.stats.seq)  # A copy can take long, and indexes need not wait for it.
        elif mark and before and before.topic_id and table.followed:
            changes = self._topics.between(table.schema, before, mark)
            if changes is None:
                raise trouble("a table's topic lacks records that were just written")
            self._log.receive(table.id, before.seq, mark.seq, changes)
            self._notify(table.id)
        elif mark:
            self._hand_over(table.id, mark.seq)

    def _hand_over(self, table_id: int, seq: int) -> None:
        self._log.release(table_id, seq)
        self._notify(table_id)

    def _report(self, error: str | None) -> None:
        self.error = self._log.error = self.error or error  # The last failure says more than a delay does.
        self._notify(None)

    def succeeded(self) -> None:
        self.error = self._log.error = None

    def failed(self) -> None:
        self._report(self.error)
        self.tried.set()
        self.finish()

    def finish(self) -> None:
        outlets, self._outlets = self._outlets, {}
        for outlet in outlets.values():
            outlet.close()
        clients, self._clients = self._clients, None
        if clients:
            clients.close()

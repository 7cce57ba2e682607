"""Every change that a source makes to its table. Rows, offsets and rejected records move in one batch."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from polydex.model.errors import Conflict, InvalidRequest, NotFound
from polydex.model.schema import Schema
from polydex.model.source_specs import SourceSpec
from polydex.model.specs import Ttl
from polydex.model.values import ColumnType
from polydex.store.batch import Notes
from polydex.sync.sources import notes
from polydex.sync.sources.draft import Checked, Draft, check
from polydex.sync.sources.events import Event, Format, Message, Truncate
from polydex.sync.sources.formats import declarable, open_format
from polydex.sync.sources.notes import Cursor, Reject
from polydex.write.catalog import CatalogWriter
from polydex.write.operations import Operation
from polydex.write.writer import Writer

ROWS = b""
_CHUNK = 2000
_UNUSABLE_TTL = Ttl(1, field="$")


class Overtaken(Exception):
    """A verb changed the source since this run began."""


def new_run() -> str:
    return uuid.uuid4().hex


class Ledger:
    """One run of one source. It belongs to one thread, and raises `Overtaken` in place of a stale commit."""

    def __init__(self, writer: Writer, catalog: CatalogWriter, table_id: int) -> None:
        self._writer, self._catalog, self._store, self.table_id = writer, catalog, writer.store, table_id
        with self._store.view(table_id) as view:
            settings, cursor = notes.get(view, notes.SETTINGS), notes.get(view, notes.CURSOR)
            name = view.state.table.name
        if settings is None or cursor is None:
            raise NotFound("no_source", f"table {name!r} has no source on this node; add one")
        self.spec: SourceSpec = notes.decode_settings(settings)
        self.cursor: Cursor = notes.decode_cursor(cursor)
        self._reading: tuple[Schema, Format] | None = None
        self._declared: Mapping[str, ColumnType] | None = None
        self._undeclarable: set[str] = set()

    @contextmanager
    def _locked(self, any_run: bool = False) -> Iterator[None]:
        with self._writer.exclusive(self.table_id):
            self._store.state(self.table_id)
            (stored,) = notes.latest(self._store, self.table_id, [notes.CURSOR])
            cursor = None if stored is None else notes.decode_cursor(stored)
            if cursor is None or not (any_run or cursor.run == self.cursor.run):
                raise Overtaken
            self.cursor = cursor  # Retries change its counts from other threads.
            yield

    def _commit(self, cursor: Cursor, operations: Sequence[Operation] = (), more: Notes | None = None) -> None:
        changed = {**(more or {}), notes.CURSOR: notes.encode(cursor)}
        self._writer.commit(self._store.state(self.table_id), operations, "source", changed)
        self.cursor = cursor

    def check_current(self) -> None:
        with self._store.view(self.table_id) as view:
            stored = notes.get(view, notes.CURSOR)
        if stored is None or notes.decode_cursor(stored).run != self.cursor.run:
            raise Overtaken

    def update(self, change: Callable[[Cursor], Cursor]) -> None:
        with self._locked():
            self._commit(change(self.cursor))
        self._store.sync_derived()

    def steer(self, change: Callable[[Cursor], Cursor], more: Notes | None = None) -> None:
        """For a verb: ends whatever run is under way, and begins a new one."""
        with self._locked(any_run=True):
            self._commit(replace(change(self.cursor), run=new_run()), more=more)
        self._store.sync_derived()

    def _format(self) -> tuple[Schema, Format]:
        schema = self._writer.schema(self._store.state(self.table_id))
        if self._reading is None or self._reading[0] is not schema:
            self._reading = schema, open_format(self.spec, schema)
        return self._reading

    def apply(self, messages: Sequence[Message], offsets: Mapping[int, int]) -> Message | None:
        """Applies messages and moves on to `offsets`, unless it comes to a truncate, which it returns unapplied."""
        self._writer.throttle(self.table_id)
        while True:
            schema, reader = self._format()
            batch, truncate = _check_all(messages, reader, schema)
            if truncate is not None:
                read = messages[: next(at for at, message in enumerate(messages) if message is truncate)]
                offsets = _after(read) | {truncate.partition: truncate.offset}
            if not self._declare(batch) and self._store_batch(batch, offsets, schema, reader):
                return truncate

    def _store_batch(self, batch: list[Checked], offsets: Mapping[int, int], schema: Schema, reader: Format) -> bool:
        """False if a column was declared meanwhile, so that the batch has to be checked again."""
        with self._locked():
            if self._format()[0] is not schema:
                return False
            parts = [batch]
            while parts:
                part = parts.pop()
                draft = Draft(self._writer, self.table_id, self.cursor, reader, schema)
                draft.add(part)
                try:
                    self._commit_draft(draft, _after([one.message for one in part]) if parts else offsets)
                except InvalidRequest as error:
                    # Sizes and column names are checked only by the commit, so halving finds the record at fault.
                    if len(part) > 1:
                        parts += [part[len(part) // 2 :], part[: len(part) // 2]]
                    elif part and isinstance(part[0].outcome, Event):
                        parts.append([replace(part[0], outcome=error)])
                    else:
                        raise
        return True

    def _commit_draft(self, draft: Draft, offsets: Mapping[int, int]) -> None:
        counts = {"applied": draft.applied, "rejected": draft.rejected, "last_reject": draft.last_reject}
        cursor = replace(self.cursor, offsets={**self.cursor.offsets, **offsets}, **counts)
        self._commit(cursor, draft.operations(), draft.notes)

    def _declare(self, batch: Sequence[Checked]) -> bool:
        """Declares the columns that the messages' schemas add, and tells whether there were any."""
        table, changed = self._store.state(self.table_id).table, False
        for one in batch:
            columns = one.outcome.columns if isinstance(one.outcome, Event) else None
            if columns is None or columns is self._declared:
                continue
            for name, kind in columns.items():
                if name in table.schema.types or name in self._undeclarable or not declarable(name):
                    continue
                self.check_current()
                # An existing table keeps its own TTL. This one makes the call fail if the table was just dropped,
                # where it would otherwise be made again.
                wanted = replace(table.spec, columns={name: kind}, ttl=_UNUSABLE_TTL)
                try:
                    self._catalog.put_table(table.name, wanted)
                except (Conflict, InvalidRequest):
                    self._undeclarable.add(name)  # Stored rows or an index disagree. Its values are kept undeclared.
                table, changed = self._store.state(self.table_id).table, True
            self._declared = columns
        return changed

    def clear(self, kinds: Sequence[bytes], stopping: Callable[[], bool] = bool) -> bool:
        """Deletes these kinds of notes, and the rows for `ROWS`. False if `stopping` cut it short."""
        for kind in kinds:
            after = b""
            while True:
                if stopping():
                    return False
                self._writer.throttle(self.table_id)
                with self._locked(), self._store.view(self.table_id) as view:
                    if kind == ROWS:
                        found = next(view.scan_rows(after, first=_CHUNK), [])
                        self._commit(self.cursor, [Operation(key, None) for key, _ in found])
                    else:
                        found = next(notes.scan(view, kind, after, first=_CHUNK), [])
                        self._commit(self.cursor, more={name: None for name, _ in found})
                if not found:
                    break
                after = found[-1][0]
        return True

    def finish_reset(self, stopping: Callable[[], bool] = bool) -> None:
        if self.clear(self.cursor.clearing, stopping):
            self.update(lambda cursor: replace(cursor, clearing=(), run=new_run()))

    def retry(self, ids: Sequence[int], discard: bool) -> Counter[str]:
        counts: Counter[str] = Counter()
        parts = [list(ids)]
        self._writer.throttle(self.table_id)
        with self._locked():
            schema, reader = self._format()
            while parts and not self.cursor.clearing:
                part, done = parts.pop(), Counter[str]()
                draft = Draft(self._writer, self.table_id, self.cursor, reader, schema)
                for reject in filter(None, map(draft.reject, part)):
                    done[_retry(draft, reject, discard, reader, schema)] += 1
                try:
                    self._commit_draft(draft, {})
                    counts += done
                except InvalidRequest:
                    if len(part) > 1:
                        parts += [part[len(part) // 2 :], part[: len(part) // 2]]
                    else:
                        counts["rejected"] += 1
        self._store.sync_derived()
        return counts


def _retry(draft: Draft, reject: Reject, discard: bool, reader: Format, schema: Schema) -> str:
    batch = [] if discard else _check_all([reject], reader, schema)[0]
    if batch:
        return draft.retry(reject, batch[0])
    draft.discard(reject)
    return "discarded"


def _check_all(messages: Sequence[Message], reader: Format, schema: Schema) -> tuple[list[Checked], Message | None]:
    """Up to the first truncate, which it also returns."""
    batch: list[Checked] = []
    for message in messages:
        outcome: Event | Truncate | InvalidRequest | None
        try:
            outcome = reader.decode(message)
        except InvalidRequest as error:
            outcome = error
        if isinstance(outcome, Truncate):
            return batch, message
        if outcome is not None:
            batch.append(check(message, outcome, reader, schema))
    return batch, None


def _after(messages: Sequence[Message]) -> dict[int, int]:
    return {message.partition: message.offset + 1 for message in messages}

"""One commit in the making: which events take effect, in what form, and which records are kept as rejected."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from polydex.model import timestamps
from polydex.model.errors import InvalidRequest
from polydex.model.schema import Schema
from polydex.model.values import Row
from polydex.store import records
from polydex.sync.sources import notes
from polydex.sync.sources.events import Event, Format, Message
from polydex.sync.sources.notes import MOVING, VERSION, WAITING, Cursor, Reject
from polydex.write.operations import Operation
from polydex.write.writer import Writer


class Checked(msgspec.Struct, gc=False):
    """A message with its row in stored form, or with the reason why it has none."""

    message: Message
    outcome: Event | InvalidRequest
    key: bytes | None
    row: Row | None


def check(message: Message, outcome: Event | InvalidRequest, reader: Format, schema: Schema) -> Checked:
    if isinstance(outcome, Event):
        try:
            if outcome.row is None:
                return Checked(message, outcome, schema.check_key(outcome.key)[0], None)
            return Checked(message, outcome, *schema.check_row(outcome.row))
        except InvalidRequest as error:
            outcome = error
    try:
        return Checked(message, outcome, schema.check_key(reader.key(message))[0], None)
    except InvalidRequest:
        return Checked(message, outcome, None, None)


class Draft:
    """Use it inside the writer's `exclusive`. Reads see what the draft has done so far."""

    def __init__(self, writer: Writer, table_id: int, cursor: Cursor, reader: Format, schema: Schema) -> None:
        self._writer, self._table_id, self._reader, self._schema = writer, table_id, reader, schema
        self._rows: dict[bytes, Row | None] = {}
        self._read: dict[bytes, bytes | None] = {}
        self.notes: dict[bytes, bytes | None] = {}
        self.applied, self.rejected, self.last_reject = cursor.applied, cursor.rejected, cursor.last_reject

    def operations(self) -> list[Operation]:
        return [Operation(key, row) for key, row in self._rows.items()]

    def add(self, batch: Sequence[Checked]) -> None:
        names = [VERSION + one.key for one in batch if one.key and type(one.outcome) is Event and one.outcome.version]
        names += [WAITING + one.key for one in batch if one.key] if self.rejected else []
        self._read.update(zip(names, notes.latest(self._writer.store, self._table_id, names), strict=True))
        for one in batch:
            try:
                self._apply(one, None)
            except InvalidRequest as error:
                self._reject(one, error)

    def retry(self, reject: Reject, one: Checked) -> str:
        """Says what became of it: `applied`, `superseded` or `rejected`."""
        if reject.row_key is not None and reject.id not in self._waiting(reject.row_key):
            self.discard(reject)
            return "superseded"
        try:
            if isinstance(one.outcome, Event) and one.key != reject.row_key:
                raise InvalidRequest("invalid_key", "its row was unknown when it came, and may have changed since")
            applied = self._apply(one, reject.id)
        except InvalidRequest as error:
            self._keep(reject.id, one, error, reject.row_key)
            return "rejected"
        self.discard(reject)
        return "applied" if applied else "superseded"

    def discard(self, reject: Reject) -> None:
        self.notes[notes.reject_name(reject.id)] = None
        self.rejected -= 1
        if reject.row_key is not None:
            self._set_waiting(reject.row_key, [other for other in self._waiting(reject.row_key) if other != reject.id])

    def reject(self, reject_id: int) -> Reject | None:
        found = self._note(notes.reject_name(reject_id))
        return None if found is None else notes.decode_reject(found)

    def _apply(self, one: Checked, retried: int | None) -> bool:
        event, key, row = one.outcome, one.key, one.row
        if not isinstance(event, Event):
            raise event
        assert key is not None
        if event.version and _older(event.version, self._note(VERSION + key)):
            return False
        earlier = self._waiting(key) if self.rejected else []
        later: list[int] = []
        if earlier:
            earlier, later = self._split(earlier, event, retried)
        if row is not None and event.unchanged:
            row = row | self._unchanged(key, event, earlier)
        if earlier:
            self._set_waiting(key, later)
        if event.version:
            self.notes[VERSION + key] = b"%d:%d" % event.version
        if event.moved:
            self.notes[MOVING + key] = None
        old = self._row(key) if event.moved_to else None
        self._rows[key] = row
        self.applied += 1
        if old and event.moved_to:
            self._hand_over(old, event.moved_to)
        return True

    def _split(self, waiting: list[int], event: Event, retried: int | None) -> tuple[list[int], list[int]]:
        """The row's rejected records that this event supersedes, and those that are newer than it."""
        later = [other for other in waiting if retried is not None and other > retried]
        for other in waiting if event.version else ():
            # Versions can come out of order, so they decide where there are any.
            found = self._event(other)
            if other not in later and found and found.version and event.version and found.version > event.version:
                later.append(other)
        return [other for other in waiting if other not in later and other != retried], sorted(later)

    def _unchanged(self, key: bytes, event: Event, earlier: list[int]) -> Row:
        """The last values of the columns that the event leaves out. A rejected record may have changed them."""
        missing, found = list(event.unchanged), {}
        moved = event.moved
        for other in () if moved else reversed(earlier):
            if (before := self._event(other)) is None:
                raise InvalidRequest(
                    "unavailable_value", f"column {missing[0]!r} is left out, and rejected record {other} may change it"
                )
            found.update({name: (before.row or {}).get(name) for name in missing if name not in before.unchanged})
            missing, moved = [name for name in missing if name not in found], before.moved
            if moved or not missing:
                break
        if missing:
            base = self._moving(key) if moved else self._row(key)
            if base is None or not all(name in base for name in missing):
                raise InvalidRequest(
                    "unavailable_value",
                    f"column {missing[0]!r} is left out as unchanged, but its value is not stored; "
                    "give the source table REPLICA IDENTITY FULL, or take a new snapshot",
                )
            found.update({name: base[name] for name in missing})
        if moved:
            self.notes[MOVING + key] = None
        return self._schema.check_columns(found)

    def _hand_over(self, old: Row, new_key: Row) -> None:
        """A key change is a delete and a create, which may lack large columns and come first on another partition."""
        try:
            key = self._schema.check_key(new_key)[0]
        except InvalidRequest:
            return
        waiting = self._waiting(key)
        if not waiting and self._row(key) is not None:
            return  # The create came first, and was whole.
        self.notes[MOVING + key] = records.pack(b"", old)
        for other in waiting:
            if (reject := self.reject(other)) and (event := self._event(other)):
                self.retry(reject, check(reject, event, self._reader, self._schema))

    def _reject(self, one: Checked, error: InvalidRequest) -> None:
        self.last_reject += 1
        self.rejected += 1
        self._keep(self.last_reject, one, error, one.key)
        if one.key is not None:
            self._set_waiting(one.key, [*self._waiting(one.key), self.last_reject])

    def _keep(self, reject_id: int, one: Checked, error: InvalidRequest, row_key: bytes | None) -> None:
        it, now = one.message, timestamps.now()
        self.notes[notes.reject_name(reject_id)] = notes.encode(
            Reject(
                reject_id, it.partition, it.offset, it.key, it.value, it.headers, now, error.code, str(error), row_key
            )
        )

    def _event(self, reject_id: int) -> Event | None:
        with suppress(InvalidRequest):
            if (reject := self.reject(reject_id)) and isinstance(event := self._reader.decode(reject), Event):
                return event
        return None

    def _note(self, name: bytes) -> bytes | None:
        if name in self.notes:
            return self.notes[name]
        if name not in self._read:
            (self._read[name],) = notes.latest(self._writer.store, self._table_id, [name])
        return self._read[name]

    def _waiting(self, key: bytes) -> list[int]:
        found = self._note(WAITING + key)
        return notes.decode_ids(found) if found else []

    def _set_waiting(self, key: bytes, ids: list[int]) -> None:
        self.notes[WAITING + key] = notes.encode(ids) if ids else None

    def _row(self, key: bytes) -> Row | None:
        if key in self._rows:
            return self._rows[key]
        record = self._writer.stored(self._table_id, [key])[key]
        return None if record is None else records.decode(record)

    def _moving(self, key: bytes) -> Row | None:
        found = self._note(MOVING + key)
        return None if found is None else records.unpack(found, 1)


def _older(version: tuple[int, int], stored: bytes | None) -> bool:
    if stored is None:
        return False
    counter, value = map(int, stored.split(b":"))
    return counter == version[0] and version[1] < value

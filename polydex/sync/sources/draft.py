"""One commit in the making: which events take effect, in what form, and which records are kept as rejected."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from polydex.model import timestamps
from polydex.model.errors import InvalidRequest
from polydex.model.schema import Schema
from polydex.model.values import Row
from polydex.store import records
from polydex.sync.sources import notes
from polydex.sync.sources.events import Event, Format, Message
from polydex.sync.sources.notes import CARRIED, MOVING, VERSION, Carried, Cursor, Origins, Reject, Waiting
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
        self._waiting_ids: dict[bytes, dict[int, None]] = {}  # Whole for the rows in `_scanned`; else only new ones.
        self._scanned: set[bytes] = set()
        self.notes: dict[bytes, bytes | None] = {}
        self.applied, self.rejected, self.last_reject = cursor.applied, cursor.rejected, cursor.last_reject

    def operations(self) -> list[Operation]:
        return [Operation(key, row) for key, row in self._rows.items()]

    def add(self, batch: Sequence[Checked]) -> None:
        names = [VERSION + one.key for one in batch if one.key and type(one.outcome) is Event and one.outcome.version]
        names += [CARRIED + one.key for one in batch if one.key] if self.last_reject else []
        self._read.update(zip(names, notes.latest(self._writer.store, self._table_id, names), strict=True))
        for one in batch:
            try:
                self._apply(one, None)
            except InvalidRequest as error:
                self._reject(one, error)

    def retry(self, reject: Reject, one: Checked) -> str:
        """Says what became of it: `applied`, `superseded` or `rejected`."""
        if reject.row_key is not None and not self._waiting(reject.row_key, reject.id):
            self._forget(reject)
            return "superseded"
        try:
            if isinstance(one.outcome, Event) and one.key != reject.row_key:
                raise InvalidRequest("invalid_key", "its row was unknown when it came, and may have changed since")
            applied = self._apply(one, reject.id)
        except InvalidRequest as error:
            self._keep(reject.id, one, error, reject.row_key)
            return "rejected"
        self._forget(reject)
        return "applied" if applied else "superseded"

    def discard(self, reject: Reject) -> None:
        """Its values are kept, as the row's next change may leave them out."""
        key = reject.row_key
        carried = self._carried(key) if key and self._waiting(key, reject.id) else None
        event = self._decode(reject) if carried and self._reader.leaves_out_columns else None
        if key and carried and event:
            kept = dict(carried.discarded)
            for name, value in (event.row or {}).items():
                if name not in kept or kept[name][0] < reject.id:
                    with suppress(InvalidRequest):
                        kept[name] = reject.id, records.pack(b"", self._schema.check_columns({name: value}))
            self.notes[CARRIED + key] = notes.encode(replace(carried, discarded=kept))
        self._forget(reject)

    def _forget(self, reject: Reject) -> None:
        self.notes[notes.reject_name(reject.id)] = None
        self.rejected -= 1
        if reject.row_key is not None:
            self._stop_waiting(reject.row_key, reject.id)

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
        carried = self._carried(key) if self.last_reject else None
        if row is not None and event.unchanged:
            row = row | self._unchanged(key, event, carried or Carried(), retried)
        old = self._source_row(key, carried, retried) if event.moved_to else None
        if carried:
            self._supersede(key, carried, event, retried)
        if event.version:
            self.notes[VERSION + key] = b"%d:%d" % event.version
        if event.moved:
            self.notes[MOVING + key] = None
        self._rows[key] = row
        self.applied += 1
        if old and event.moved_to:
            self._hand_over(old, event.moved_to)
        return True

    def _supersede(self, key: bytes, carried: Carried, event: Event, retried: int | None) -> None:
        """Ends the wait of the row's rejected records that are not newer than the event."""
        ids, passed = self._all_waiting(key), []
        for other in ids:
            if retried is not None and other > retried:
                break
            # Versions can come out of order, so they decide where there are any.
            waiting = self._waiting(key, other) if event.version else None
            if not (waiting and waiting.version and event.version and _version(waiting.version) > event.version):
                passed.append(other)
        for other in passed:
            self._stop_waiting(key, other)
        if retried is not None and (ids or retried < carried.origins.last):
            self.notes[CARRIED + key] = notes.encode(replace(carried, applied=retried))
        elif not ids:
            self.notes[CARRIED + key] = None

    def _origins(self, key: bytes, carried: Carried, retried: int | None) -> Origins:
        """As they were when the event came."""
        waiting = None if retried is None else self._waiting(key, retried)
        return waiting.before if waiting else carried.origins

    def _unchanged(self, key: bytes, event: Event, carried: Carried, retried: int | None) -> Row:
        """The last values of the columns that the event leaves out. A rejected record may have changed them."""
        origins, found, moved = self._origins(key, carried, retried), {}, event.moved
        for name in event.unchanged:
            holder, by_move = (self._moving(key), True) if event.moved else self._holder(key, carried, origins, name)
            if holder is None or name not in holder:
                raise InvalidRequest(
                    "unavailable_value",
                    f"column {name!r} is left out as unchanged, but its last value is not stored, or was in a record "
                    "that could not be read; give the source table REPLICA IDENTITY FULL, or take a new snapshot",
                )
            found[name], moved = holder[name], moved or by_move
        found = self._schema.check_columns(found)
        if moved:
            self.notes[MOVING + key] = None
        return found

    def _holder(self, key: bytes, carried: Carried, origins: Origins, name: str) -> tuple[Row | None, bool]:
        """The row that has a column's last value, if any does, and whether a key change brought it."""
        while (origin := origins.of(name)) > carried.applied:
            event, waiting = self._event(origin), self._waiting(key, origin)
            if event is None or waiting is None:
                owner, packed = carried.discarded.get(name, (0, b""))
                return records.unpack(packed, 1) if owner == origin else None, False
            if name not in event.unchanged:
                return event.row, False
            if event.moved:
                return self._moving(key), True
            origins = waiting.before  # It could not be read when it came.
        return self._row(key), False

    def _source_row(self, key: bytes, carried: Carried | None, retried: int | None) -> Row | None:
        """The row with the changes that were not applied, and without the columns that they leave unknown."""
        if carried is None:
            return self._row(key)
        origins, row = self._origins(key, carried, retried), {}
        last = self._event(origins.last)
        known = [self._row(key), self._moving(key), last.row if last else None, origins.left_out, carried.discarded]
        for name in {name for columns in known for name in columns or ()}:
            holder, _ = self._holder(key, carried, origins, name)
            if holder and name in holder:
                with suppress(InvalidRequest):
                    row.update(self._schema.check_columns({name: holder[name]}))
        self.notes[MOVING + key] = None
        return row

    def _hand_over(self, old: Row, new_key: Row) -> None:
        """A key change is a delete and a create, which may lack large columns and come first on another partition."""
        try:
            key = self._schema.check_key(new_key)[0]
        except InvalidRequest:
            return
        waiting = list(self._all_waiting(key)) if self._carried(key) else []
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
        if one.key is None:
            return
        carried = self._carried(one.key) or Carried()
        event = one.outcome if isinstance(one.outcome, Event) else self._decode(one.message)
        waiting = Waiting(carried.origins, b"%d:%d" % event.version if event and event.version else None)
        left_out = {name: carried.origins.of(name) for name in event.unchanged} if event and not event.moved else {}
        self.notes[notes.waiting_name(one.key, self.last_reject)] = notes.encode(waiting)
        self.notes[CARRIED + one.key] = notes.encode(replace(carried, origins=Origins(self.last_reject, left_out)))
        self._waiting_ids.setdefault(one.key, {})[self.last_reject] = None

    def _keep(self, reject_id: int, one: Checked, error: InvalidRequest, row_key: bytes | None) -> None:
        it, now = one.message, timestamps.now()
        self.notes[notes.reject_name(reject_id)] = notes.encode(
            Reject(
                reject_id, it.partition, it.offset, it.key, it.value, it.headers, now, error.code, str(error), row_key
            )
        )

    def _event(self, reject_id: int) -> Event | None:
        reject = self.reject(reject_id)
        return self._decode(reject) if reject else None

    def _decode(self, message: Message) -> Event | None:
        with suppress(InvalidRequest):
            if isinstance(event := self._reader.decode(message), Event):
                return event
        return None

    def _note(self, name: bytes) -> bytes | None:
        if name in self.notes:
            return self.notes[name]
        if name not in self._read:
            (self._read[name],) = notes.latest(self._writer.store, self._table_id, [name])
        return self._read[name]

    def _carried(self, key: bytes) -> Carried | None:
        found = self._note(CARRIED + key)
        return notes.decode_carried(found) if found else None

    def _waiting(self, key: bytes, reject_id: int) -> Waiting | None:
        found = self._note(notes.waiting_name(key, reject_id))
        return notes.decode_waiting(found) if found else None

    def _all_waiting(self, key: bytes) -> dict[int, None]:
        """The ids in order. It takes a scan, so it is only for a change that ends their wait."""
        if key not in self._scanned:
            with self._writer.store.view(self._table_id) as view:
                stored = {name: value for part in notes.scan(view, notes.waiting_prefix(key)) for name, value in part}
            self._read.update(stored)
            ids = dict.fromkeys(int.from_bytes(name[-8:]) for name in stored if self._note(name))
            self._waiting_ids[key] = ids | self._waiting_ids.get(key, {})
            self._scanned.add(key)
        return self._waiting_ids[key]

    def _stop_waiting(self, key: bytes, reject_id: int) -> None:
        self.notes[notes.waiting_name(key, reject_id)] = None
        self._waiting_ids.get(key, {}).pop(reject_id, None)

    def _row(self, key: bytes) -> Row | None:
        if key in self._rows:
            return self._rows[key]
        record = self._writer.stored(self._table_id, [key])[key]
        return None if record is None else records.decode(record)

    def _moving(self, key: bytes) -> Row | None:
        found = self._note(MOVING + key)
        return None if found is None else records.unpack(found, 1)


def _version(stored: bytes) -> tuple[int, int]:
    counter, value = stored.split(b":")
    return int(counter), int(value)


def _older(version: tuple[int, int], stored: bytes | None) -> bool:
    if stored is None:
        return False
    counter, value = _version(stored)
    return counter == version[0] and version[1] < value

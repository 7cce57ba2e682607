"""What a source keeps beside its table's rows, so that both change in one batch.

s               the settings
c               the cursor: offsets, counts, and whether it is paused or stopped
r <id>          a rejected record
w <row> <id>    a rejected record that no later change has superseded
h <row key>     what records that were not applied have done to the row
v <row key>     the version of the row's last change, also after a delete
m <row key>     a row whose key is changing to this one
"""

from collections.abc import Iterator, Sequence

import msgspec

from polydex.model.keys import successor
from polydex.model.source_specs import SourceSpec
from polydex.store import keyspace
from polydex.store.store import Store
from polydex.store.view import View

SETTINGS, CURSOR, REJECT, WAITING, VERSION, MOVING, CARRIED = b"s", b"c", b"r", b"w", b"v", b"m", b"h"
ABOUT_ROWS = (WAITING, VERSION, MOVING, CARRIED)

encode = msgspec.msgpack.encode


class Gap(msgspec.Struct, frozen=True):
    """Offsets from `start` to before `end` that were never applied."""

    partition: int
    start: int
    end: int
    reason: str


class Stop(msgspec.Struct, frozen=True):
    """Why reading on would leave the table wrong."""

    code: str
    message: str
    partition: int | None = None


class Cursor(msgspec.Struct, frozen=True):
    run: str
    """Changed by every verb. A consumer commits only under the run that it began with."""
    topic_id: str | None
    offsets: dict[int, int]
    """The next to read, by partition."""
    paused: bool = False
    clearing: tuple[bytes, ...] = ()
    """The kinds of notes, and with an empty name the rows, that a reset has yet to delete."""
    stop: Stop | None = None
    gaps: list[Gap] = []
    applied: int = 0
    rejected: int = 0
    last_reject: int = 0


class Reject(msgspec.Struct, frozen=True):
    id: int
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]
    time: int
    code: str
    reason: str
    row_key: bytes | None
    """None if the record's key could not be read."""


class Origins(msgspec.Struct, frozen=True):
    """For each column, the id of the rejected record that last set it. 0 stands for the stored row."""

    last: int = 0
    left_out: dict[str, int] = {}

    def of(self, column: str) -> int:
        return self.left_out.get(column, self.last)


class Waiting(msgspec.Struct, frozen=True):
    before: Origins
    version: bytes | None
    """As text, since it can have more than 64 bits."""


class Carried(msgspec.Struct, frozen=True):
    """How the source's row differs from the stored one. It lasts until a change that follows them all is applied."""

    origins: Origins = Origins()
    applied: int = 0
    """The stored row has the changes of the rejected records up to this id."""
    discarded: dict[str, tuple[int, bytes]] = {}
    """By column: a discarded record's id, and its value as a packed row."""


decode_cursor = msgspec.msgpack.Decoder(Cursor).decode
decode_settings = msgspec.msgpack.Decoder(SourceSpec).decode
decode_reject = msgspec.msgpack.Decoder(Reject).decode
decode_waiting = msgspec.msgpack.Decoder(Waiting).decode
decode_carried = msgspec.msgpack.Decoder(Carried).decode


def reject_name(reject_id: int) -> bytes:
    return REJECT + reject_id.to_bytes(8)


def waiting_prefix(row_key: bytes) -> bytes:
    return WAITING + len(row_key).to_bytes(4) + row_key


def waiting_name(row_key: bytes, reject_id: int) -> bytes:
    return waiting_prefix(row_key) + reject_id.to_bytes(8)


def get(view: View, name: bytes) -> bytes | None:
    return view.get(keyspace.notes(view.state.table.id) + name)


def latest(store: Store, table_id: int, names: Sequence[bytes]) -> list[bytes | None]:
    """Call it inside the writer's `exclusive`."""
    prefix = keyspace.notes(table_id)
    return store.latest([prefix + name for name in names]) if names else []


def scan(view: View, kind: bytes, start: bytes = b"", first: int = 256) -> Iterator[list[tuple[bytes, bytes]]]:
    prefix = keyspace.notes(view.state.table.id)
    for keys, values in view.scan(prefix + (start or kind), successor(prefix + kind), first=first):
        yield [(key[len(prefix) :], value) for key, value in zip(keys, values, strict=True)]

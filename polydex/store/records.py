"""A stored row: a header, then the row (key columns included) as JSON.

The header is a flags byte, the row id, the sequence of the last write and its time in microseconds. Flag 1 says
that the JSON has tagged values. The other bits are kept for optional sections, such as per-cell timestamps and older
versions, which then cost other rows nothing.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from polydex.model import wire
from polydex.model.values import Row

_HEADER = struct.Struct(">xQQq")
_BODY = _HEADER.size
_decode = msgspec.json.Decoder().decode

header = _HEADER.unpack_from
"""A record's row id, sequence and time."""


class Change(NamedTuple):
    """A row's key and its record after a write, or None if it was deleted."""

    key: bytes
    record: bytes | None


def pack(fixed: bytes, row: Row) -> bytes:
    """Flags, `fixed`, and the row. Index entries share this form."""
    if wire.is_plain(row):
        return b"\x00" + fixed + wire.encode(row)
    body = wire.encode(wire.tag_row(row))
    return (b"\x01" if b'"$' in body else b"\x00") + fixed + body


def unpack(packed: bytes, body: int) -> Row:
    row: Row = _decode(packed[body:])
    return wire.untag(row) if packed[0] else row


def encode(row: Row, row_id: int, seq: int, time: int) -> bytes:
    return pack(_HEADER.pack(row_id, seq, time)[1:], row)


def json_of(record: bytes) -> bytes:
    return record[_BODY:]


def from_json(body: bytes, row_id: int, seq: int, time: int) -> bytes:
    return (b"\x01" if b'"$' in body else b"\x00") + _HEADER.pack(row_id, seq, time)[1:] + body


def id_bytes(record: bytes | None) -> bytes:
    """The row id as the keyspace holds it; empty for no record."""
    return record[1:9] if record else b""


def decode(record: bytes) -> Row:
    return unpack(record, _BODY)


def decode_all(records: Sequence[bytes]) -> list[Row]:
    return [unpack(record, _BODY) if record[0] else _decode(record[_BODY:]) for record in records]

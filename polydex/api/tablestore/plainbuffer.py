"""PlainBuffer, the row format inside the protobuf messages. Numbers are little-endian, and lengths take 4 bytes.

    buffer   = 75 00 00 00, row...
    row      = 01 cell... [02 cell...] [08, if deleted] [0B sequence] 09 checksum
    cell     = 03 04 length name [05 length value] [06 operation] [07 timestamp] 0A checksum
    value    = a type byte, then 8 bytes (numbers), 1 byte (booleans), length and bytes (text, binary) or nothing
    sequence = length 0C length 0D epoch 0E timestamp 0F index

Checksums are CRC-8. A cell's covers its name, value, timestamp and operation, in that order. A row's covers its cells'
checksums and a byte that says whether it is deleted.
"""

import struct
from collections.abc import Iterable, Sequence
from enum import Enum, IntEnum
from typing import NamedTuple, TypeAlias

from fastcrc import crc8

from polydex.api.tablestore.errors import OtsError, invalid


class Marker(Enum):
    """What stands in for a value. Each is its type byte."""

    NULL = 0x06
    INF_MIN = 0x09
    INF_MAX = 0x0A
    AUTO_INCREMENT = 0x0B


class CellOp(IntEnum):
    DELETE_ALL_VERSIONS = 1
    DELETE_ONE_VERSION = 3
    INCREMENT = 4


Value: TypeAlias = int | float | bool | str | bytes | Marker


class Cell(NamedTuple):
    name: str
    value: Value | None = None
    timestamp: int | None = None
    op: CellOp | None = None


class SequenceInfo(NamedTuple):
    """A stream record's place in its shard. The timestamp is in microseconds."""

    epoch: int
    timestamp: int
    row_index: int


class PlainRow(NamedTuple):
    key: Sequence[Cell]
    cells: Sequence[Cell] = ()
    deleted: bool = False
    sequence: SequenceInfo | None = None


_HEADER = b"\x75\0\0\0"
_KEY, _CELLS, _CELL, _NAME, _VALUE, _OP, _TIMESTAMP, _DELETED, _ROW_SUM, _CELL_SUM, _EXTENSION = range(1, 12)
_INTEGER, _DOUBLE, _BOOLEAN, _STRING, _BINARY = 0, 1, 2, 3, 7
_MARKERS = {marker.value: marker for marker in Marker}
# Each packs a tag or a type byte, and what follows it.
_SIZED, _LONG, _FLOAT = struct.Struct("<BI"), struct.Struct("<Bq"), struct.Struct("<Bd")
_SEQUENCE = struct.Struct("<IBIBiBqBi")
_crc = crc8.smbus


def encode_value(value: Value) -> bytes:
    """A bare value, as filters and split points carry it."""
    if isinstance(value, str):
        text = value.encode()
        return _SIZED.pack(_STRING, len(text)) + text
    if isinstance(value, bool):
        return bytes((_BOOLEAN, value))
    if isinstance(value, int):
        return _LONG.pack(_INTEGER, value)
    if isinstance(value, float):
        return _FLOAT.pack(_DOUBLE, value)
    if isinstance(value, bytes):
        return _SIZED.pack(_BINARY, len(value)) + value
    return bytes((value.value,))


def encode_row(row: PlainRow) -> bytes:
    return encode_rows((row,))


def encode_rows(rows: Iterable[PlainRow]) -> bytes:
    """No rows give no bytes, which is how a response says "nothing"."""
    out = bytearray(_HEADER)
    for row in rows:
        out.append(_KEY)
        sums = [_write_cell(out, cell) for cell in row.key]
        if row.cells:
            out.append(_CELLS)
            sums += [_write_cell(out, cell) for cell in row.cells]
        if row.deleted:
            out.append(_DELETED)
        if row.sequence is not None:
            epoch, timestamp, index = row.sequence
            out.append(_EXTENSION)
            out += _SEQUENCE.pack(24, 0x0C, 19, 0x0D, epoch, 0x0E, timestamp, 0x0F, index)
        out += bytes((_ROW_SUM, _crc(bytes((*sums, row.deleted)))))
    return bytes(out) if len(out) > len(_HEADER) else b""


def _write_cell(out: bytearray, cell: Cell) -> int:
    """Returns the cell's checksum."""
    summed = cell.name.encode()
    out.append(_CELL)
    out += _SIZED.pack(_NAME, len(summed)) + summed
    if cell.value is not None:
        value = encode_value(cell.value)
        out += _SIZED.pack(_VALUE, len(value)) + value
        summed += value
    if cell.op is not None:
        out += bytes((_OP, cell.op))
    if cell.timestamp is not None:
        stamp = _LONG.pack(_TIMESTAMP, cell.timestamp)
        out += stamp
        summed += stamp[1:]
    checksum: int = _crc(summed if cell.op is None else summed + bytes((cell.op,)))
    out += bytes((_CELL_SUM, checksum))
    return checksum


def decode_value(data: bytes) -> Value:
    kind = data[0] if data else None
    if kind in (_STRING, _BINARY) and len(data) >= 5 and _ends_at(data, end := 5 + _SIZED.unpack_from(data)[1]):
        return _text(data[5:end]) if kind == _STRING else data[5:end]
    if kind in (_INTEGER, _DOUBLE) and _ends_at(data, 9):
        number: int | float = (_LONG if kind == _INTEGER else _FLOAT).unpack_from(data)[1]
        return number
    if kind == _BOOLEAN and _ends_at(data, 2) and data[1] <= 1:
        return bool(data[1])
    if kind in _MARKERS and _ends_at(data, 1):
        return _MARKERS[kind]
    raise _damaged("a value has an unknown type or the wrong length")


def _ends_at(data: bytes, end: int) -> bool:
    # The Node SDK overestimates its buffers, and sends the unused zeros too.
    return len(data) == end or (len(data) > end and data.count(0, end) == len(data) - end)


def decode_row(data: bytes) -> PlainRow:
    """Exactly one row. Every cell of its key has a value, and nothing else."""
    reader = _Reader(data)
    row = reader.row()
    if not reader.done():
        raise _damaged("bytes follow the row")
    return row


def decode_rows(data: bytes) -> list[PlainRow]:
    if not data:
        return []
    reader, rows = _Reader(data), []
    while not reader.done():
        rows.append(reader.row())
    return rows


class _Reader:
    def __init__(self, data: bytes) -> None:
        if not data.startswith(_HEADER):
            raise _damaged("the header is wrong")
        self._data = data
        self._at = len(_HEADER)

    def done(self) -> bool:
        return not self._data.startswith(bytes((_KEY,)), self._at) and _ends_at(self._data, self._at)

    def row(self) -> PlainRow:
        sums = bytearray()
        self._expect(_KEY)
        key = self._cells(sums)
        if any(cell.value is None or cell.timestamp is not None or cell.op is not None for cell in key):
            raise _damaged("a key column must have a value, and no timestamp or operation")
        cells = self._cells(sums) if self._skip(_CELLS) else []
        deleted = self._skip(_DELETED)
        sequence = SequenceInfo(*_SEQUENCE.unpack(self._take(_SEQUENCE.size))[4::2]) if self._skip(_EXTENSION) else None
        sums.append(deleted)
        self._check(_ROW_SUM, bytes(sums))
        return PlainRow(key, cells, deleted, sequence)

    def _cells(self, sums: bytearray) -> list[Cell]:
        cells = []
        while self._skip(_CELL):
            self._expect(_NAME)
            name = self._sized()
            value = self._sized() if self._skip(_VALUE) else None
            op = self._take(1) if self._skip(_OP) else b""
            stamp = self._take(8) if self._skip(_TIMESTAMP) else b""
            sums.append(self._check(_CELL_SUM, b"".join((name, value or b"", stamp, op))))
            cells.append(
                Cell(
                    _text(name),
                    None if value is None else decode_value(value),
                    int.from_bytes(stamp, "little", signed=True) if stamp else None,
                    _operation(op[0]) if op else None,
                )
            )
        return cells

    def _skip(self, tag: int) -> bool:
        found = self._at < len(self._data) and self._data[self._at] == tag
        self._at += found
        return found

    def _expect(self, tag: int) -> None:
        if not self._skip(tag):
            raise _damaged(f"tag {tag} is missing at byte {self._at}")

    def _take(self, size: int) -> bytes:
        start = self._at
        self._at += size
        if self._at > len(self._data):
            raise _damaged("it ends too soon")
        return self._data[start : self._at]

    def _sized(self) -> bytes:
        return self._take(int.from_bytes(self._take(4), "little"))

    def _check(self, tag: int, summed: bytes) -> int:
        self._expect(tag)
        checksum = self._take(1)[0]
        if checksum != _crc(summed):
            raise _damaged("a checksum does not match")
        return checksum


def _operation(code: int) -> CellOp:
    try:
        return CellOp(code)
    except ValueError:
        raise _damaged(f"{code} is not an operation on a cell") from None


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise invalid("Column names and string values must be UTF8 encoding.") from None


def _damaged(why: str) -> OtsError:
    return invalid(f"Cannot deserialize the row data: {why}.")

"""The order-preserving byte encoding of table keys and index keys.

Columns are concatenated. No encoding is a prefix of another of its type, so keys compare column by column, and
inverting every byte reverses the order.

    boolean                     00 or 01
    integer                     8 bytes big-endian, plus 2^63
    double                      IEEE 754 big-endian; the sign bit flipped if positive, every bit if negative
    number                      01 (negative), 02 (zero) or 03 (positive); then the exponent plus 130 in one byte,
                                the digits in ASCII without trailing zeros, and 00; all inverted if negative
    string, timestamp, binary   the (UTF-8) bytes with each 00 written as 00 FF; then 00 01
"""

import struct
import zlib
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from polydex.model import limits
from polydex.model.types.values import Number, exact

_INVERT = bytes(range(255, -1, -1))
_WIDTHS = {"boolean": 1, "integer": 8, "double": 8}
_double = struct.Struct(">d").pack


def slot(key: bytes) -> int:
    """Which of the finest slices of a parallel scan a row is in. Search indexes store it, so it must never change."""
    return zlib.crc32(key) % limits.SLICES


def outside(slots: range, start: int) -> Callable[[bytes], bool]:
    """A test that the `slot` of `key[start:]` is not one of these. It is written out, as it runs for every key."""
    low, high, checksum, slices = slots.start, slots.stop, zlib.crc32, limits.SLICES
    return lambda key: not low <= checksum(key[start:]) % slices < high


def invert(key: bytes) -> bytes:
    """Flips every bit, which reverses the order of encoded keys."""
    return key.translate(_INVERT)


def successor(prefix: bytes) -> bytes:
    """The least key above all that start with `prefix`, which must not be all FF."""
    kept = prefix.rstrip(b"\xff")
    return kept[:-1] + bytes((kept[-1] + 1,))


def text_prefix(value: str | bytes) -> bytes:
    """The bytes with which the encoding of every string or binary value that starts with `value` begins."""
    return (value.encode() if isinstance(value, str) else value).replace(b"\x00", b"\x00\xff")


def column_end(column_type: str, key: bytes, start: int) -> int:
    """The offset in an encoded key just after the column that begins at `start`."""
    if column_type in _WIDTHS:
        return start + _WIDTHS[column_type]
    if column_type == "number":
        return start + 1 if key[start] == 2 else key.index(0 if key[start] == 3 else 255, start + 2) + 1
    return key.index(b"\x00\x01", start) + 2


def _encode_string(value: str) -> bytes:
    return value.encode().replace(b"\x00", b"\x00\xff") + b"\x00\x01"


def _encode_double(value: float) -> bytes:
    packed = _double(value)
    return invert(packed) if packed[0] & 0x80 else bytes((packed[0] | 0x80,)) + packed[1:]


def _encode_number(number: Number) -> bytes:
    if not number:
        return b"\x02"
    if type(number) is int:
        text = str(abs(number))
        exponent = len(text) - 1
    else:
        value = number if isinstance(number, Decimal) else Decimal(exact(number))
        text, exponent = f"{value:E}".partition("E")[0].replace(".", ""), value.adjusted()
    body = b"%c%s\x00" % (exponent + 130, text.strip("-0").encode())
    return b"\x03" + body if number > 0 else b"\x01" + invert(body)


def decode_number(key: bytes) -> Decimal:
    """The number that one encoded `number` column holds."""
    if key == b"\x02":
        return Decimal(0)
    negative = key[0] == 1
    body = invert(key[1:]) if negative else key[1:]
    digits = tuple(digit - 48 for digit in body[1:-1])
    return Decimal((negative, digits, body[0] - 130 - len(digits) + 1))


ENCODE: dict[str, Callable[[Any], bytes]] = {
    "boolean": lambda value: b"\x01" if value else b"\x00",
    "integer": lambda value: (value + 2**63).to_bytes(8),
    "double": _encode_double,
    "number": _encode_number,
    "string": _encode_string,
    "timestamp": _encode_string,
    "binary": lambda value: text_prefix(value) + b"\x00\x01",
}
"""The encoder of each column type that can be in a key. It takes a value in its stored form."""

"""Decodes a table key into its columns: the inverse of `model/types/keys.py`."""

from typing import Any

from polydex.model.schema.tables import KeyLayout
from polydex.model.types import keys, wire
from polydex.model.types.values import Row


def key_columns(layout: KeyLayout, key: bytes) -> tuple[Row, bytes]:
    """The key's columns, and the encoded partition key that it starts with."""
    columns: Row = {}
    value: Any
    start = partition_end = 0
    for name, kind in zip(layout.names, layout.types, strict=True):
        end = keys.column_end(kind, key, start)
        if kind == "integer":
            value = int.from_bytes(key[start:end]) - 2**63
        elif kind == "number":
            value = keys.decode_number(key[start:end])
        else:
            value = key[start : end - 2].replace(b"\x00\xff", b"\x00")
            value = value if kind == "binary" else value.decode()
        columns[name], start, partition_end = value, end, partition_end or end
    return columns, key[:partition_end]


def shown_key(layout: KeyLayout, key: bytes) -> str:
    """A key as JSON for a report, or as hex if the bytes are no valid key."""
    try:
        return wire.dumps(key_columns(layout, key)[0]).decode()[:300]
    except (ValueError, IndexError, ArithmeticError):
        return f"0x{key[:150].hex()}"

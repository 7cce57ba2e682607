"""A row's entry in a secondary index.

Its key is the index's columns followed by the table's other key columns. Its value is a flags byte, the row id, the
TTL stamp, the table key with its length, and as JSON the key columns and the included ones.
"""

import struct
from functools import lru_cache
from typing import TypeAlias

from polydex.model.conditions import Condition, all_of, conjuncts, sources
from polydex.model.schema import KeyLayout, Schema, check_distinct, invalid_schema
from polydex.model.specs import LocalSpec, SecondarySpec
from polydex.model.values import Row
from polydex.store import keyspace, records
from polydex.store.catalog import IndexDef, Table

_HEADER = struct.Struct(">QqH")
_KEY = 1 + _HEADER.size

Entry: TypeAlias = tuple[bytes, bytes]


def check(spec: SecondarySpec, schema: Schema) -> None:
    check_distinct([*spec.key, *([] if spec.include == "all" else spec.include)], "the index")
    for name in spec.key:
        schema.scalar_column(name, "an index key")
    if isinstance(spec, LocalSpec) and spec.key[0] != schema.key.names[0]:
        raise invalid_schema(
            f"a local index starts with the table's partition key {schema.key.names[0]!r}; "
            "for any other key, make a global index"
        )


class Layout:
    def __init__(self, index: IndexDef, schema: Schema) -> None:
        assert isinstance(index.spec, SecondarySpec)
        spec = index.spec
        self.index = index
        self.prefix = keyspace.entries(index.id)
        self.key = KeyLayout(dict.fromkeys((*spec.key, *schema.key.names)), schema.types)
        self.required = [name for name in spec.key if name not in schema.key.names]
        """Rows that lack one of these have no entry."""
        self.columns = None if spec.include == "all" else tuple(dict.fromkeys((*self.key.names, *spec.include)))
        self.fields = tuple(map(schema.field, self.key.names))
        # An undeclared name with a dot can also be a path into another column.
        self._covered = {name for name in self.columns or () if "." not in name or schema.field(name).single}
        self._schema = schema

    def covers(self, names: set[str] | None) -> bool:
        """Whether entries hold these columns; None stands for the whole row."""
        return self.columns is None or (names is not None and names <= self._covered)

    def split(self, condition: Condition) -> tuple[Condition, Condition]:
        """What entries can decide, and what needs the row."""
        parts = [(self.covers(sources(part)), part) for part in conjuncts(condition)]
        return all_of(part for held, part in parts if held), all_of(part for held, part in parts if not held)

    def entry_key(self, row: Row) -> bytes | None:
        for name in self.required:
            if row.get(name) is None:
                return None
        return self.prefix + self.key.encode(row)

    def entry(self, key: bytes, record: bytes, row: Row) -> Entry | int:
        """The row's entry; or else a mask of the `required` columns that it lacks; or 0 if it is too old."""
        row_id, seq, time = records.header(record)
        if seq <= self.index.holds_after:
            return 0
        if (entry_key := self.entry_key(row)) is None:
            return sum(1 << at for at, name in enumerate(self.required) if row.get(name) is None)
        held = row if self.columns is None else {name: row[name] for name in self.columns if name in row}
        return entry_key, records.pack(_HEADER.pack(row_id, self._schema.stamp(row, time), len(key)) + key, held)


@lru_cache(maxsize=256)
def layouts(table: Table) -> dict[str, Layout]:
    return {name: Layout(index, table.schema) for name, index in table.indexes.items() if index.kind != "search"}


def stamp(value: bytes) -> int:
    found: int = _HEADER.unpack_from(value, 1)[1]
    return found


def table_key(value: bytes) -> bytes:
    return value[_KEY : _KEY + (value[_KEY - 2] << 8 | value[_KEY - 1])]


def columns(value: bytes) -> Row:
    return records.unpack(value, _KEY + (value[_KEY - 2] << 8 | value[_KEY - 1]))

"""Mappings: a name and typed columns for a table or one of its indexes, and the tables that SQL sees through them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

import msgspec
from sqlglot import exp

from polydex.model.errors import InvalidRequest, NotFound, invalid
from polydex.model.requests import Consistency, Json
from polydex.query.sql.tables import Column, Table, Tables, from_description, recasts
from polydex.verbs import Polydex

MappedType: TypeAlias = Literal["string", "binary", "integer", "double", "boolean"]

_FIELD_TYPES = {"keyword": "string", "text": "string", "long": "integer", "double": "double", "boolean": "boolean"}


class MappedColumn(msgspec.Struct, frozen=True, omit_defaults=True, array_like=True):
    """`size` and `not_null` are only described: the table decides what its rows hold."""

    name: str
    type: MappedType
    size: int | None = None
    not_null: bool = False


class Mapping(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    table: str
    columns: list[MappedColumn]
    key: list[str] = []
    index: str | None = None
    strong: bool = False
    """Whether its reads see every earlier write, whatever the default is."""


class Catalog(NamedTuple):
    """What a statement needs from whoever keeps the mappings."""

    find: Callable[[str], Mapping]
    column_names: Callable[[str], Iterable[str]]
    """The names that a table's rows have had, which a mapping may spell in another case."""
    consistency: Consistency = "strong"


@dataclass
class MappedTable(Table):
    indexes: dict[str, Json] = field(default_factory=dict)
    """The descriptions of the table's indexes, by name."""
    using: str | None = None
    """The path to read through, wherever it is eligible."""
    consistency: Consistency = "strong"

    def known(self, name: str) -> Column | None:
        return next((column for column in self.columns.values() if column.label.lower() == name.lower()), None)


def spelled(name: str, known: Iterable[str]) -> str | None:
    """Which of `known` a name stands for, whatever its case."""
    alike = sorted({it for it in known if it.lower() == name.lower()})
    if name not in alike and alike[1:]:
        raise invalid(f"{name!r} could be {alike[0]!r} or {alike[1]!r}; spell it as the one that you mean")
    return name if name in alike else alike[0] if alike else None


class MappedTables(Tables):
    def __init__(self, db: Polydex, catalog: Catalog) -> None:
        super().__init__(db)
        self._catalog = catalog
        self._mapped: dict[str, MappedTable] = {}

    def table(self, node: exp.Table) -> Table:
        if (name := ".".join(part.name for part in node.parts)) not in self._mapped:
            self._mapped[name] = self.bind(self._catalog.find(name))
        hints = node.args.get("hints")
        node.set("hints", None)
        return _hinted(self._mapped[name], hints) if hints else self._mapped[name]

    def undeclared(self, table: Table, name: str) -> None:
        self.refusals[name] = f"unknown column {name!r}; ALTER TABLE adds one to a mapping"

    def bind(self, mapping: Mapping) -> MappedTable:
        """Fails if the mapping does not fit its table or index as they are now."""
        described = self._db.describe_table(mapping.table)
        indexes = {index["name"]: index for index in described["indexes"]}
        if mapping.index is not None and mapping.index not in indexes:
            raise NotFound("unknown_index", f"index {mapping.index!r} does not exist")
        index = indexes.get(mapping.index, {})
        native = from_description(described)
        key = index.get("full_key") or [column.name for column in native.key]
        written = [name.lower() for name in mapping.key]
        if written != [name.lower() for name in key] and (written or "fields" not in index):
            raise invalid(f"the PRIMARY KEY of {mapping.name!r} must be ({', '.join(key)})")
        if missing := set(written) - {column.name.lower() for column in mapping.columns}:
            raise invalid(f"the key column {min(missing)!r} is not among the columns")
        stored = set(self._catalog.column_names(mapping.table)) | described["columns"].keys()
        names = stored.union(native.columns, *(it.get("fields", ()) for it in indexes.values()))
        columns: dict[str, Column] = {}
        for mapped in mapping.columns:
            exact = mapped.name in names or (native.rows and self._has_had(native, mapped.name))
            name = spelled(mapped.name, key) or (mapped.name if exact else spelled(mapped.name, names))
            column = native.columns.get(name or "") or Column(name or mapped.name)
            if index and column.name not in key and not _holds(index, column.name):
                raise invalid(f"index {mapping.index!r} has no column {mapped.name!r}")
            _check_type(mapped, column, described["columns"].get(column.name), index)
            absent = not (column.key or column.virtual or column.name in stored or self._has_had(native, column.name))
            recast = column.type == "timestamp" or recasts(indexes.values(), column.name, mapped.type)
            fields = [it.get("fields", {}).get(column.name, {}) for it in indexes.values()]
            array = any(it.get("json") and not it.get("fields") for it in fields)
            columns[column.name] = column._replace(
                type=mapped.type,
                recast=recast and not column.virtual,
                mapped_as=mapped.name,
                absent=absent,
                array=array,
            )
        return MappedTable(
            native.name,
            columns,
            native.rows,
            native.row_bytes,
            native.key,
            closed=True,
            required=tuple(name for name in key if name not in [it.name for it in native.key]),
            indexes={index["name"]: index} if index else indexes,
            using=mapping.index,
            consistency="strong" if mapping.strong else self._catalog.consistency,
        )


def _holds(index: Json, name: str) -> bool:
    return name in index["fields"] if "fields" in index else index["include"] == "all" or name in index["include"]


def _check_type(mapped: MappedColumn, column: Column, declared: str | None, index: Json) -> None:
    indexed = index.get("fields", {}).get(column.name, {})
    held = declared or column.type or ("string" if indexed.get("json") else _FIELD_TYPES.get(indexed.get("type")))
    if held and mapped.type != ("string" if held == "timestamp" else held):
        raise InvalidRequest("wrong_type", f"column {mapped.name!r} holds {held} values, not {mapped.type} ones")


def _hinted(table: MappedTable, hints: list[exp.Expr]) -> MappedTable:
    hint, names = hints[0], [name.name for name in hints[0].expressions]
    if hints[1:] or names[1:] or hint.name not in ("USE", "FORCE") or hint.args.get("target"):
        raise InvalidRequest("unsupported_sql", "the index hints are USE INDEX and FORCE INDEX, with at most one index")
    if not names or names[0].lower() == "primary":
        if table.using:
            raise invalid(f"this mapping is of the index {table.using!r}, so it cannot be read from the table")
        return replace(table, using="table")
    if not (index := spelled(names[0], table.indexes)):
        raise invalid(f"this mapping has no index {names[0]!r}")
    if table.indexes[index]["partial"] and index != table.using:
        raise invalid(f"index {index!r} does not hold every row; to read it, give it a mapping of its own")
    return replace(table, using=index)

"""What SQL knows of a table's columns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlglot import exp

from polydex.model.definitions import VALUE_TYPE
from polydex.model.errors import InvalidRequest, NotFound, shown
from polydex.model.requests import Json
from polydex.model.values import COERCE, KIND_OF_COLUMN
from polydex.verbs import Polydex


class Column(NamedTuple):
    name: str
    type: str | None = None
    """Set if a row has at most one value, and always of this scalar type."""
    key: bool = False
    virtual: bool = False
    recast: bool = False
    """A search index reads it as something else, so native queries do not compare the stored values."""
    mapped_as: str | None = None
    """Its name in a mapping, whose word for the type the table does not enforce."""
    absent: bool = False
    """Only a mapping names it: no row has had it, so native queries would refuse it as a typo."""
    array: bool = False
    """A search index reads its text as a JSON array."""

    @property
    def label(self) -> str:
        return self.mapped_as or self.name

    def checked(self, value: Any) -> Any:
        """A value as the type that its mapping gives the column."""
        try:
            return value if value is None or not self.mapped_as else COERCE[self.type or ""](value)
        except InvalidRequest:
            message = f"column {self.label!r} is mapped as {self.type}, but holds {shown(value)}"
            raise InvalidRequest("wrong_type", message) from None

    @property
    def plain(self) -> bool:
        """Whether the planner compares, sorts and aggregates it as SQL does."""
        return self.type is not None and not self.recast and not self.absent


@dataclass
class Table:
    name: str
    columns: dict[str, Column]
    """The key, the other declared columns, and the virtual columns of search indexes."""
    rows: int = field(compare=False)
    row_bytes: int = field(compare=False)
    """The average size of a row."""
    key: list[Column]
    closed: bool = False
    """Whether it shows only `columns`, as a mapping does."""
    required: tuple[str, ...] = ()
    """It leaves out the rows that lack one of these, as a secondary index does."""

    @property
    def stored(self) -> list[Column]:
        return [column for column in self.columns.values() if not column.virtual]

    def known(self, name: str) -> Column | None:
        if name in self.columns:
            return self.columns[name]
        alike = [column for column in self.columns.values() if column.name.lower() == name.lower()]
        return alike[0] if len(alike) == 1 else None


def describe(db: Polydex, name: str) -> Table:
    try:
        described = db.describe_table(name)
    except NotFound:
        alike = [table for table in db.list_tables() if table["name"].lower() == name.lower()]
        if len(alike) != 1:
            raise
        described = alike[0]
    return from_description(described)


def from_description(described: Json) -> Table:
    columns = {part["name"]: Column(part["name"], part["type"], key=True) for part in described["primary_key"]}
    for column, declared in described["columns"].items():
        columns.setdefault(column, Column(column, declared if declared in KIND_OF_COLUMN else None))
    scalars = {column.name for column in columns.values() if column.type}
    # Of two indexes that differ on a field, the one that is not a standby gives its meaning.
    for index in sorted(described["indexes"], key=lambda index: not index.get("replaces")):
        for column, spec in (index.get("fields") or {}).items():
            _add_field(columns, column, spec, scalars)
    for name in scalars:
        columns[name] = columns[name]._replace(recast=recasts(described["indexes"], name, columns[name].type))
    key = [column for column in columns.values() if column.key]
    return Table(described["name"], columns, described["rows"], described["bytes"] // max(1, described["rows"]), key)


def _add_field(columns: dict[str, Column], name: str, spec: Json, scalars: set[str]) -> None:
    source = spec.get("source") or spec.get("lat") or name
    if source != name:
        single = source in scalars and spec["type"] not in ("geo_point", "vector") and not spec.get("json")
        columns[name] = Column(name, VALUE_TYPE[spec["type"]] if single else None, virtual=True)


def recasts(indexes: Iterable[Json], name: str, held: str | None) -> bool:
    """Whether search indexes change what native queries see of a column that holds this type, or disagree on it."""
    fields = [index["fields"][name] for index in indexes if name in index.get("fields", ())]
    if any(it.get("json") or (it["type"] == "date" and held != "timestamp") for it in fields):
        return True
    strict = {it["type"] if it.get("strict") else None for it in fields}
    return len(strict) > 1 or any(kind == "vector" or (kind and VALUE_TYPE.get(kind) != held) for kind in strict)


class Tables:
    """The tables of one statement, each looked up once."""

    def __init__(self, db: Polydex) -> None:
        self._db = db
        self._tables: dict[str, Table] = {}
        self._undeclared: dict[tuple[str, str], Column | None] = {}
        self.refusals: dict[str, str] = {}
        """For each name that a table did not have, the message that says so."""

    def table(self, node: exp.Table) -> Table:
        if (name := ".".join(part.name for part in node.parts)) not in self._tables:
            self._tables[name] = describe(self._db, name)
        return self._tables[name]

    def undeclared(self, table: Table, name: str) -> Column | None:
        """The column if a row has had it, or else a dotted path into one, which counts as virtual."""
        if (table.name, name) not in self._undeclared:
            stored = self._has_had(table, name)
            path = not stored and "." in name and self._has_had(table, name.partition(".")[0])
            self._undeclared[table.name, name] = Column(name, virtual=path) if stored or path else None
        return self._undeclared[table.name, name]

    def _has_had(self, table: Table, name: str) -> bool:
        try:
            self._db.query(table.name, columns=[name], limit=0, using="table")  # The public way to ask.
        except InvalidRequest as error:
            self.refusals[name] = error.message
            return False
        return True

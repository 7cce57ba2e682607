"""The fields that a search index defines, and how a query's names are bound to them before any path is chosen."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from re import error as PatternError
from typing import Protocol, TypeVar

from polydex.model import limits, timestamps
from polydex.model.analyzers import Analyzer
from polydex.model.errors import InvalidRequest, hint, over_limit
from polydex.model.fields import Field
from polydex.model.schema import Schema, check_column_name, invalid_schema
from polydex.model.specs import FieldSpec
from polydex.model.values import KIND_OF_COLUMN
from polydex.model.vectors import Space

T = TypeVar("T")

VALUE_TYPE = {
    "keyword": "string",
    "text": "string",
    "long": "integer",
    "double": "double",
    "number": "number",
    "boolean": "boolean",
    "date": "timestamp",
    "geo_point": "geo_point",
    "vector": "string",  # Outside knn, it is read as its column is.
}
_TAKES = {
    "keyword": {"string", "timestamp"},
    "text": {"string", "timestamp"},
    "long": {"integer", "double", "number"},
    "double": {"integer", "double", "number"},
    "number": {"integer", "double", "number"},
    "boolean": {"boolean"},
    "date": {"timestamp", "string", "integer", "double", "number"},
    "geo_point": {"string", "map"},
    "nested": {"map"},
    "vector": {"string", "binary"},
}
_OPTIONS = {
    "text": {"analyzer", "delimiter"},
    "date": {"formats", "time_zone"},
    "geo_point": {"lat", "lon"},
    "vector": {"dimension", "metric"},
}
_NAMED_FORMATS = ("iso8601", "epoch_s", "epoch_ms", "epoch_us")


@dataclass(frozen=True)
class Definition:
    """One field of a search index. Fields of nested children appear under their full dotted names."""

    name: str
    type: str
    field: Field
    whole: Field
    """What the name means outside geo conditions. It differs from `field` for a column that holds a geo point."""
    analyzer: Analyzer | None = None
    space: Space | None = None


def define(fields: Mapping[str, FieldSpec], schema: Schema) -> dict[str, Definition]:
    """Checks the fields of a search index against a table."""
    found: dict[str, Definition] = {}
    for definition in _flatten(fields, schema, "", 0):
        if found.setdefault(definition.name, definition) is not definition:
            raise invalid_schema(f"field {definition.name!r} is defined twice")
        if len(found) > limits.SEARCH_FIELDS:
            raise over_limit("fields in a search index", limits.SEARCH_FIELDS)
    return found


def _flatten(fields: Mapping[str, FieldSpec], schema: Schema, parent: str, depth: int) -> Iterator[Definition]:
    if depth > limits.NESTED_DEPTH:
        raise over_limit("levels of nested fields", limits.NESTED_DEPTH)
    for short_name, spec in fields.items():
        check_column_name(short_name)
        name = parent + short_name
        _check_options(name, spec)
        yield _define(name, spec, schema, parent)
        if spec.fields:
            yield from _flatten(spec.fields, schema, name + ".", depth + 1)


def _check_options(name: str, spec: FieldSpec) -> None:
    allowed = {"type", "fields"} if spec.type == "nested" else {"type", "source", *_OPTIONS.get(spec.type, ())}
    for option in spec.__struct_fields__:
        if getattr(spec, option) is not None and option not in allowed:
            raise invalid_schema(f"field {name!r}: a {spec.type} field has no option {option!r}")
    if spec.type == "nested" and not spec.fields:
        raise invalid_schema(f"field {name!r}: a nested field needs 'fields'")
    if spec.delimiter is not None and spec.analyzer != "split":
        raise invalid_schema(f"field {name!r}: only the split analyzer has a delimiter")
    if (spec.lat is None) != (spec.lon is None) or (spec.lat is not None and spec.source is not None):
        raise invalid_schema(f"field {name!r}: give both 'lat' and 'lon', or else 'source'")
    try:
        timestamps.zone("UTC" if spec.time_zone is None else spec.time_zone)
        for form in spec.formats or ():
            if form not in _NAMED_FORMATS:
                if "%" not in form or form.startswith("epoch_"):
                    raise ValueError(f"a format is one of {', '.join(_NAMED_FORMATS)} or a pattern such as %d/%m/%Y")
                datetime.strptime(datetime(2024, 2, 28, tzinfo=UTC).strftime(form), form)
    except (ValueError, PatternError) as error:
        raise invalid_schema(f"field {name!r}: {error}") from None


def _define(name: str, spec: FieldSpec, schema: Schema, parent: str) -> Definition:
    given = [source for source in (spec.source, spec.lat, spec.lon) if source is not None]
    for source in given:
        check_column_name(source)
    sources = tuple(parent + source for source in given) or (name,)
    virtual = sources != (name,)
    plain, declared = schema.field(sources[0]), schema.types.get(sources[0])
    if virtual and name in schema.types:
        raise invalid_schema(f"virtual column {name!r} needs a name that no declared column has")
    if spec.type == "vector":
        field = Field(name, sources, type=plain.type, single=plain.single)
        return Definition(name, spec.type, field, field, space=_space(name, spec, declared, parent))
    if not virtual and declared and declared not in {"list", "set", *_TAKES[spec.type]}:
        raise invalid_schema(
            f"column {name!r} is declared {declared}, so it cannot be a {spec.type} field; to index it as one, add "
            f'a virtual column, such as "{name}_{spec.type}": {{"type": "{spec.type}", "source": "{name}"}}'
        )
    value_type = VALUE_TYPE.get(spec.type)
    formats = tuple(spec.formats or ("iso8601",)) if spec.type == "date" else ()
    if formats and KIND_OF_COLUMN.get(declared or "") == "number" and not any("epoch_" in form for form in formats):
        raise invalid_schema(f"date field {name!r} reads numbers, so it needs the format epoch_s, epoch_ms or epoch_us")
    if declared == "timestamp" and formats and (spec.formats or spec.time_zone):
        raise invalid_schema(f"date field {name!r} reads a timestamp column, which needs no formats or time zone")
    if declared == value_type or not (virtual or spec.type in ("date", "geo_point")):
        field = Field(name, sources, type=plain.type, single=plain.single)
    else:
        single = all(schema.field(source).single for source in sources)
        field = Field(name, sources, value_type, formats, spec.time_zone or "UTC", value_type, single)
    analyzer = Analyzer(spec.analyzer or "single_word", spec.delimiter) if spec.type == "text" else None
    return Definition(name, spec.type, field, plain if spec.type == "geo_point" and not virtual else field, analyzer)


def _space(name: str, spec: FieldSpec, declared: str | None, parent: str) -> Space:
    if parent:
        raise invalid_schema(f"field {name!r}: a vector field cannot be inside a nested one")
    if spec.dimension is None or spec.metric is None:
        raise invalid_schema(f"field {name!r}: a vector field needs 'dimension' and 'metric'")
    if declared not in (None, "list", *_TAKES["vector"]):
        raise invalid_schema(f"vector field {name!r} reads a {declared} column; it takes a list, string or binary")
    return Space(spec.dimension, spec.metric)


class StoredColumns(Protocol):
    def has_had_column(self, name: str) -> bool: ...

    def column_names(self) -> list[str]: ...


class Scope:
    """Binds names: by the preferred index, else by the other search indexes, else as plain columns.

    With `stored`, a name that nothing declares and no row has ever had is refused: it is surely a typo.
    """

    def __init__(
        self,
        schema: Schema,
        indexes: Mapping[str, Mapping[str, Definition]],
        preferred: Mapping[str, Definition] | None = None,
        stored: StoredColumns | None = None,
    ) -> None:
        self.schema = schema
        self._indexes = indexes
        self._preferred = preferred or {}
        self._stored = stored

    def field(self, name: str, *, must_be_known: bool = True) -> Field:
        return self._agreed(name, lambda found: found.whole) or self._plain(name, must_be_known)

    def text(self, name: str) -> tuple[Field, Analyzer]:
        agreed = self._agreed(name, lambda found: (found.field, found.analyzer) if found.analyzer else None)
        return agreed or (self.field(name), Analyzer())

    def point(self, name: str) -> Field:
        if agreed := self._agreed(name, lambda found: found.field if found.type == "geo_point" else None):
            return agreed
        field = self.field(name)
        if field.convert or field.type not in (None, "string"):
            raise InvalidRequest("wrong_type", f"field {name!r} holds {field.type} values, not geo points")
        return Field(name, field.sources, "geo_point", type="geo_point", single=field.single)

    def vector(self, name: str) -> tuple[Field, Space]:
        if agreed := self._agreed(name, lambda found: (found.field, found.space) if found.space else None):
            return agreed
        check_column_name(name)
        known = [own for defined in self._indexes.values() for own, found in defined.items() if found.space]
        message = f"knn needs a search index that defines {name!r} as a vector field{hint(name, known)}"
        raise InvalidRequest("unknown_field", message)

    def columns(self, names: list[str]) -> list[str]:
        """Checks the names of stored columns that a caller wants back."""
        for name in names:
            if name not in self.schema.types:
                check_column_name(name)
                self._check_stored(name, [name])
        return names

    def _plain(self, name: str, must_be_known: bool) -> Field:
        if name not in self.schema.types:
            check_column_name(name)
            if must_be_known:
                self._check_stored(name, [name, name.partition(".")[0]])
        return self.schema.field(name)

    def _check_stored(self, name: str, columns: list[str]) -> None:
        stored = self._stored
        if stored and not any(column in self.schema.types or stored.has_had_column(column) for column in columns):
            known = [*self.schema.types, *stored.column_names()]
            raise InvalidRequest("unknown_field", f"no row of this table has had a column {name!r}{hint(name, known)}")

    def _agreed(self, name: str, meaning: Callable[[Definition], T | None]) -> T | None:
        if name in self._preferred and (chosen := meaning(self._preferred[name])):
            return chosen
        first: tuple[str, T] | None = None
        for index, definitions in self._indexes.items():
            if name in definitions and (found := meaning(definitions[name])):
                if first and first[1] != found:
                    raise InvalidRequest(
                        "ambiguous_field",
                        f"indexes {first[0]!r} and {index!r} define field {name!r} differently; name one in 'using'",
                    )
                first = index, found
        return first[1] if first else None

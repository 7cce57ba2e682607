"""What a field name means: which values of a row it stands for. Every path reads rows through this one meaning."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from polydex.model import geo, timestamps
from polydex.model.caching import cached_property
from polydex.model.errors import InvalidRequest, shown
from polydex.model.values import (
    COERCE,
    KIND_OF,
    KIND_OF_COLUMN,
    Digits,
    Row,
    clean,
    elements,
    exact,
    to_double,
    to_integer,
    to_number,
    wrong_type,
)

_NUMERAL = re.compile(r"\s*[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?\s*")


def walk(value: Any, path: str) -> list[Any]:
    """The elements at a dotted path into maps and lists of maps."""
    found = [value]
    for name in path.split("."):
        found = [leaf for item in found if type(item) is dict for leaf in elements(item.get(name))]
    return found


def children(row: Row, path: str) -> list[Row]:
    """Each map at a path, as a row of its own in which the full dotted names still work."""
    found = [child for child in walk(row, path) if type(child) is dict]
    for name in reversed(path.split(".")):
        found = [{name: child} for child in found]
    return found


def _reader(source: str, declared: bool) -> Callable[[Row], list[Any]]:
    if declared or "." not in source:
        return lambda row: elements(row.get(source))
    return lambda row: elements(row[source]) if source in row else walk(row, source)


@dataclass(frozen=True)
class Field:
    """Two fields are equal if they yield the same values from every row, whatever their names."""

    name: str = field(compare=False)
    sources: tuple[str, ...]
    convert: str | None = None
    """The type that values are converted to; those that do not convert are missing."""
    formats: tuple[str, ...] = ()
    time_zone: str = "UTC"
    type: str | None = field(default=None, compare=False)
    """The scalar column type (or `geo_point`) of every value, where that is known."""
    single: bool = field(default=False, compare=False)
    """Whether a row has at most one value."""

    def __hash__(self) -> int:
        return hash(self.sources)  # Planning looks fields up often, and the generated hash builds a tuple each time.

    @cached_property
    def column(self) -> str | None:
        """Set if the field is just one declared scalar column, whose value can be read straight from the row."""
        return self.sources[0] if self.single and self.convert is None else None

    @cached_property
    def values(self) -> Callable[[Row], list[Any]]:
        read = _reader(self.sources[0], self.single)
        if len(self.sources) == 2:
            read_lon = _reader(self.sources[1], self.single)
            return lambda row: _converted(map(_pair, read(row), read_lon(row)), geo.to_point)
        if self.convert is None:
            return read
        convert = self._to_timestamp if self.convert == "timestamp" else _CONVERT[self.convert]
        return lambda row: _converted(read(row), convert)

    def scalars(self, row: Row) -> list[Any]:
        """The values that can be sorted and grouped, which leaves out maps."""
        found = self.values(row)
        return found if self.type else [value for value in found if type(value) is not dict]

    def operand(self, value: Any) -> Any:
        """A caller's value, ready to be compared with this field's values."""
        try:
            if self.convert == "timestamp":
                return self._date_operand(clean(value))
            if self.type == "timestamp":
                return COERCE["timestamp"](value)
            keep_digits = type(value) is Digits and self.type in ("number", "integer")
            value = to_number(value) if keep_digits else clean(value)
        except InvalidRequest as error:
            raise InvalidRequest(error.code, f"field {self.name!r}: {error}") from None
        kind = KIND_OF.get(type(value))
        if kind is None:
            advice = 'to find missing values, use {"not": {"exists": ...}}' if value is None else "use one plain value"
            raise wrong_type(f"field {self.name!r} cannot be compared with {shown(value)}; {advice}")
        if self.type and KIND_OF_COLUMN.get(self.type) != kind:
            raise wrong_type(f"field {self.name!r} holds {self.type} values, which never equal {shown(value)}")
        return value

    def _date_operand(self, value: Any) -> str:
        try:
            return self._to_timestamp(value, "iso8601")
        except ValueError:
            formats = ", ".join(dict.fromkeys((*self.formats, "iso8601")))
            raise wrong_type(f"{shown(value)} is not a date in one of the formats {formats}") from None

    def _to_timestamp(self, value: Any, *more_formats: str) -> str:
        zone = timestamps.zone(self.time_zone)
        for form in (*self.formats, *more_formats):
            try:
                if form.startswith("epoch_"):
                    return timestamps.from_micros(int(_numeric(value) * timestamps.MICROS[form[6:]]))
                if type(value) is str and form == "iso8601":
                    return timestamps.canonical(value, zone)
                if type(value) is str:
                    return timestamps.from_datetime(datetime.strptime(value, form), zone)
            except ValueError:
                continue
        raise ValueError(value)


def _pair(lat: Any, lon: Any) -> Row:
    return {"lat": lat, "lon": lon}


def _converted(found: Any, convert: Callable[[Any], Any]) -> list[Any]:
    result = []
    for value in found:
        try:
            result.append(convert(value))
        except (ValueError, OverflowError, InvalidRequest):
            continue
    return result


def _numeric(value: Any) -> int | Decimal:
    if type(value) is str and len(value) < 200 and _NUMERAL.fullmatch(value):
        return Decimal(value)
    if KIND_OF.get(type(value)) != "number":
        raise ValueError(value)
    return exact(value)


def _to_text(value: Any) -> str:
    if type(value) is str:
        return value
    if type(value) is bool:
        return "true" if value else "false"
    return format(Decimal(_numeric(value)), "f")


def _to_boolean(value: Any) -> bool:
    text = _to_text(value).strip().lower()
    if text not in ("true", "false", "1", "0"):
        raise ValueError(value)
    return text in ("true", "1")


_CONVERT: dict[str, Callable[[Any], Any]] = {
    "string": _to_text,
    "integer": lambda value: to_integer(_numeric(value)),
    "double": lambda value: to_double(float(_numeric(value))),
    "number": lambda value: to_number(_numeric(value)),
    "boolean": _to_boolean,
    "geo_point": geo.to_point,
}

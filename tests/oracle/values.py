"""What the docs say about values: their order, their stored form, and how a field reads them from a row."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

BOOLEAN, NUMBER, STRING, BINARY = range(4)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROS = {"s": 10**6, "ms": 10**3, "us": 1}


class Refused(Exception):
    """The request has to fail with this error code."""


class Unspecified(Exception):
    """The outcome depends on whether an expired row has been purged yet, so the step is left out."""


def is_number(value):
    return type(value) in (int, float, Decimal)


def exact(number):
    """A double counts as the decimal that it prints as, or as the 64-bit integer that it is."""
    if type(number) is not float:
        return number
    return int(number) if number.is_integer() and -(2**63) <= number < 2**63 else Decimal(repr(number))


def rank(value):
    """Equal for equal values, and ordered as they sort. None for what has no order."""
    if type(value) is bool:
        return BOOLEAN, value
    if is_number(value):
        return NUMBER, exact(value)
    if type(value) is str:
        return STRING, value.encode()
    return (BINARY, value) if type(value) is bytes else None


def elements(value):
    if type(value) in (list, set):
        return [element for element in value if element is not None]
    return [] if value is None else [value]


def lookup(row, name):
    """`a.b` is the column of that name, or else `b` in the maps at `a`."""
    if name in row or "." not in name:
        return elements(row.get(name))
    head, rest = name.split(".", 1)
    return [value for child in elements(row.get(head)) if type(child) is dict for value in lookup(child, rest)]


def stamp(moment):
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"


def micros_of(timestamp):
    return (datetime.fromisoformat(timestamp) - EPOCH) // timedelta(microseconds=1)


def read_date(value, formats=("iso8601",), zone="UTC"):
    for form in formats:
        try:
            if form.startswith("epoch_"):
                if is_number(value):
                    return stamp(EPOCH + timedelta(microseconds=int(exact(value) * MICROS[form[6:]])))
            elif type(value) is str:
                moment = datetime.fromisoformat(value) if form == "iso8601" else datetime.strptime(value, form)
                return stamp(moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone)))
        except (ValueError, OverflowError):
            continue
    return None


def stored(value, declared):
    """The form in which a value that fits its column comes back."""
    if value is None:
        return None
    if type(value) is list:
        return [stored(element, None) for element in value]
    if type(value) is dict:
        return {name: stored(inner, None) for name, inner in value.items()}
    if declared is None:
        return Decimal(value) if type(value) is int and not -(2**63) <= value < 2**63 else value
    forms = {"integer": int, "double": float, "number": lambda number: Decimal(exact(number)), "timestamp": read_date}
    return forms[declared](value) if declared in forms else value


def _plain_text(value):
    if type(value) is bool:
        return "true" if value else "false"
    if not is_number(value):
        return value if type(value) is str else None
    text = format(Decimal(exact(value)), "f") if value else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _converted(value, to):
    if to in ("keyword", "text"):
        return _plain_text(value)
    if type(value) is str and re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?", value):
        value = Decimal(value)
    if not is_number(value):
        return None
    value = exact(value)
    if to == "long":
        return int(value) if value == int(value) and -(2**63) <= value < 2**63 else None
    return Decimal(value)


class Field(NamedTuple):
    """What a name in a query means."""

    source: str
    convert: str | None = None
    formats: tuple = ("iso8601",)
    zone: str = "UTC"
    lon: str | None = None
    """With this, `source` is the latitude of a point."""
    analyzer: str = "standard"
    delimiter: str | None = None
    stop_words: tuple | None = None
    synonyms: tuple = ()
    now: int = 0
    """For a date: the time that date math starts from."""

    def values(self, row):
        found = lookup(row, self.source)
        if self.lon:
            lat, lon = row.get(self.source), row.get(self.lon)
            fits = is_number(lat) and is_number(lon) and abs(lat) <= 90 and abs(lon) <= 180
            return [{"lat": lat, "lon": lon}] if fits else []
        if self.convert == "date":
            return elements([read_date(value, self.formats, self.zone) for value in found])
        return elements([_converted(value, self.convert) for value in found]) if self.convert else found

    def operand(self, value):
        return rank(read_date(value, (*self.formats, "iso8601"), self.zone) if self.convert == "date" else value)


class Record:
    """One version of a row. It never changes, so what is read from it can be remembered."""

    def __init__(self, row, key=(), seq=0, time=0, cells=None):
        self.row, self.key, self.seq, self.time, self.cells = row, key, seq, time, cells
        self.views = {}
        """The same row with some of its versions hidden."""
        self._ranks = {}

    def __repr__(self):
        return repr(self.row)

    def ranks(self, field):
        if (ranks := self._ranks.get(field)) is None:
            ranks = self._ranks[field] = [found for value in field.values(self.row) if (found := rank(value))]
        return ranks


def value_of(ranked):
    kind, value = ranked
    return value.decode() if kind == STRING else value


def identical(a, b):
    """Equality that tells 1 from 1.0 and True."""
    if type(a) is not type(b):
        return False
    if type(a) is dict:
        return a.keys() == b.keys() and all(identical(a[name], b[name]) for name in a)
    if type(a) is list:
        return len(a) == len(b) and all(map(identical, a, b))
    return a == b

"""Turns the text of arguments into the pieces of a request. The library checks what they mean."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from polydex.model.errors import InvalidRequest, invalid, shown
from polydex.model.requests import Json
from polydex.model.types import wire

JSON_FORMS = "JSON, @FILE, or - for standard input"

WhereOption: TypeAlias = Annotated[str | None, typer.Option(metavar="JSON", help="The condition that rows must meet.")]
ColumnsOption: TypeAlias = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Return only these columns and the key.")
]
TokenOption: TypeAlias = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Continue from the token that the page before gave.")
]
AllOption: TypeAlias = Annotated[
    bool, typer.Option("--all", help="Print every page, of --limit rows each (1,000 by default).")
]
TtlOption: TypeAlias = Annotated[
    int | None, typer.Option(metavar="SECONDS", help="Expire rows this long after their last write.")
]
TtlFieldOption: TypeAlias = Annotated[
    str | None,
    typer.Option(metavar="NAME[:UNIT]", help="Count --ttl from this column; a numeric one has the unit s, ms or us."),
]


def read_file(name: str) -> bytes:
    """The content of a file, or of standard input if the name is `-`."""
    return sys.stdin.buffer.read() if name == "-" else Path(os.path.expanduser(name)).read_bytes()


def read_argument(argument: str) -> bytes:
    """The content of `@FILE`, standard input for `-`, and otherwise the argument's own text."""
    if argument == "-" or argument.startswith("@"):
        return read_file("./-" if argument == "@-" else argument.removeprefix("@"))
    return argument.encode(errors="surrogateescape")


def read_json(argument: str, label: str) -> Any:
    """`label` names the argument in errors."""
    data = read_argument(argument)
    try:
        return wire.loads(data.removeprefix(b"\xef\xbb\xbf"))  # Some editors start a file with a byte order mark.
    except InvalidRequest as error:
        raise InvalidRequest(error.code, f"{label}: {error.message}") from None


def read_object(argument: str, label: str) -> Json:
    value = read_json(argument, label)
    if not isinstance(value, dict):
        raise invalid(f"{label} must be a JSON object, got {shown(value)}")
    return value


def optional_object(argument: str | None, label: str) -> Json | None:
    return None if argument is None else read_object(argument, label)


def given_flags(**flags: Any) -> Json:
    """The flags that the user gave. The others are None."""
    return {name: value for name, value in flags.items() if value is not None}


def merged(body: str | None, label: str, **flags: Any) -> Json:
    """A JSON body, in which the flags that the user gave replace the members of the same names."""
    return (optional_object(body, label) or {}) | given_flags(**flags)


def names(flags: list[str] | None) -> list[str] | None:
    """The items of a flag that may be repeated and may hold a list with commas. None if the flag was not given."""
    if not flags:
        return None
    return [name.strip() for flag in flags for name in flag.split(",") if name.strip()]


def typed_names(flags: list[str] | None, label: str) -> dict[str, str] | None:
    """`a:string,b:integer` as a map from name to type."""
    if (items := names(flags)) is None:
        return None
    types: dict[str, str] = {}
    for item in items:
        name, _, kind = item.partition(":")
        if not name or not kind:
            raise invalid(f"{label} takes NAME:TYPE, got {shown(item)}")
        if name in types:
            raise invalid(f"{label} names {shown(name)} twice")
        types[name] = kind
    return types


def sort_keys(flags: list[str] | None) -> list[Json] | None:
    """`ts:desc,id` as sort keys."""
    if (items := names(flags)) is None:
        return None
    keys = []
    for item in items:
        field, colon, order = item.rpartition(":")
        if colon and order not in ("asc", "desc"):
            raise invalid(f"a sort key is FIELD, FIELD:asc or FIELD:desc, got {shown(item)}")
        keys.append({"field": field, "order": order} if colon else {"field": item})
    return keys


def boosts(flags: list[str] | None) -> dict[str, float] | None:
    """`title:3,body` as a map from field to boost."""
    if (items := names(flags)) is None:
        return None
    fields: dict[str, float] = {}
    for item in items:
        if not (parts := re.fullmatch(r"([^:]+)(?::(\d*\.?\d+))?", item)):
            raise invalid(f"--fields takes NAME or NAME:BOOST, such as title:3, got {shown(item)}")
        if parts[1] in fields:
            raise invalid(f"--fields names {shown(parts[1])} twice")
        fields[parts[1]] = float(parts[2] or 1)
    return fields


def ttl_spec(seconds: int | None, field: str | None) -> Json | None:
    if seconds is None:
        if field is not None:
            raise invalid("--ttl-field needs --ttl")
        return None
    if field is None:
        return {"seconds": seconds}
    name, _, unit = field.partition(":")
    return {"seconds": seconds, "field": name, "unit": unit or None}

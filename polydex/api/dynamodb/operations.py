"""Decodes a request's JSON into its shape, calls the operation's handler, and encodes the response."""

import re
from collections.abc import Callable
from typing import Any, get_type_hints

import msgspec

from polydex.api.dynamodb.errors import DynamoError, broken_constraint, invalid, unsupported
from polydex.api.dynamodb.items.put_groups import BlindPut
from polydex.database import Database
from polydex.model.errors import InvalidRequest
from polydex.model.requests import Json
from polydex.model.types import wire
from polydex.verbs.traits import Traits

_MSGSPEC_ERROR = re.compile(r"(.*?)(?: - at (?:`key` in )?`\$\.?(.*)`)?", re.DOTALL)
"""Splits a message of msgspec into the problem and the JSON path."""
_MSGSPEC_BOUND = re.compile(r"Expected `\w+` (of length )?([<>])= (\S+)")


class RequestShape(msgspec.Struct, rename="pascal", forbid_unknown_fields=True, kw_only=True):
    """A request, or part of one: `table_name` is `TableName`. A member that it does not list is refused."""


class DynamoOperation:
    """One operation. The annotation of the handler's `request` parameter gives the request's shape.

    The handler returns the response's members, or a put that is yet to be written. It may raise `DynamoError`, or any
    of the engine's errors.
    """

    def __init__(self, traits: Traits, handler: Callable[[Database, Any], Json | BlindPut]) -> None:
        self.traits = traits
        self._shape = get_type_hints(handler)["request"]
        self._handler = handler

    def answer(self, db: Database, body: bytes) -> bytes | BlindPut:
        try:
            request = msgspec.convert(wire.decode(body), self._shape)
        except msgspec.ValidationError as error:
            raise _validation_error(str(error)[:1000]) from None
        except InvalidRequest as error:
            if error.code == "invalid_json":
                raise
            raise invalid("Nesting Levels have exceeded supported limits") from None
        db.context.note_table(getattr(request, "table_name", None))
        response = self._handler(db, request)
        return response if isinstance(response, BlindPut) else msgspec.json.encode(response)


def _validation_error(message: str) -> DynamoError:
    """Rewords a message of msgspec as DynamoDB's. Only a value of the wrong JSON type is a `SerializationException`."""
    parts = _MSGSPEC_ERROR.fullmatch(message)
    assert parts
    problem, path = parts[1], parts[2] or ""
    if problem.startswith("Object contains unknown field"):
        return unsupported(f"The parameter {_path_of_field(path, problem)}")
    if problem.startswith("Object missing required field"):
        return broken_constraint(None, _member_path(_path_of_field(path, problem)), "not be null")
    if problem.endswith("got `null`"):
        return broken_constraint(None, _member_path(path), "not be null")
    if problem.startswith("Invalid enum value"):
        value = problem.removeprefix("Invalid enum value ").strip("'")
        return broken_constraint(value, _member_path(path), "satisfy enum value set")
    if bound := _MSGSPEC_BOUND.fullmatch(problem):
        rule = f"{'length' if bound[1] else 'value'} {'less' if bound[2] == '<' else 'greater'} than or equal to"
        return invalid(
            f"1 validation error detected: Value at '{_member_path(path)}' failed to satisfy constraint: "
            f"Member must have {rule} {bound[3]}"
        )
    return DynamoError("SerializationException", message.replace("`", "'"))


def _path_of_field(object_path: str, problem: str) -> str:
    """For an unknown or a missing field, msgspec gives the object's path, and quotes the field at the problem's end."""
    return f"{object_path}.{problem.partition('`')[2][:-1]}".lstrip(".")


def _member_path(path: str) -> str:
    """A path as DynamoDB's errors spell it: `KeySchema[0].KeyType` becomes `keySchema.1.member.keyType`."""
    numbered = re.sub(r"\[([0-9]{1,9})\]", lambda index: f".{int(index[1]) + 1}.member", path)
    return ".".join(part[:1].lower() + part[1:] for part in numbered.split("."))

"""The service's names and ARNs, and the native names that they stand for."""

import re

from polydex.api.dynamodb.errors import broken_constraint

REGION = "us-east-1"

_NAME = re.compile(r"[a-zA-Z0-9_.-]+")
_TABLE_ARN = re.compile(r"arn:[a-z-]+:dynamodb:[^:]*:[^:]*:table/([^/]*)(?:/(.*))?")
# Natively, "table" names the table scan. Its stand-in is too short to be any other index's name.
_NATIVE_INDEXES = {"table": "_t"}
_INDEXES = {native: name for name, native in _NATIVE_INDEXES.items()}


def is_name(name: str) -> bool:
    return 3 <= len(name) <= 255 and _NAME.fullmatch(name) is not None


def check_name(name: str, member: str) -> str:
    """For tables and indexes. `member` is where the request has it, such as "indexName"."""
    if len(name) < 3:
        raise broken_constraint(name, member, "have length greater than or equal to 3")
    if len(name) > 255:
        raise broken_constraint(name, member, "have length less than or equal to 255")
    if not _NAME.fullmatch(name):
        raise broken_constraint(name, member, f"satisfy regular expression pattern: {_NAME.pattern}")
    return name


def table_name(given: str) -> str:
    """Requests may name a table by its ARN."""
    if is_name(given):
        return given
    parts = split_arn(given)
    return check_name(parts[0] if parts and parts[1] is None else given, "tableName")


def table_arn(name: str) -> str:
    return f"arn:aws:dynamodb:{REGION}:000000000000:table/{name}"


def split_arn(arn: str) -> tuple[str, str | None] | None:
    """The table's name and what follows it. All regions and accounts share one set of tables."""
    parts = _TABLE_ARN.fullmatch(arn)
    return (parts[1], parts[2]) if parts else None


def native_index(name: str) -> str:
    return _NATIVE_INDEXES.get(name, name)


def index_name(native: str) -> str:
    return _INDEXES.get(native, native)

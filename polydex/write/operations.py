"""A caller's operations, checked against the schema before anything is locked or changed."""

from collections.abc import Sequence
from typing import NamedTuple

from polydex.model.errors import InvalidRequest, invalid, shown
from polydex.model.evaluation import Predicate, predicate
from polydex.model.meanings import StoredColumns
from polydex.model.parsing import ConditionParser
from polydex.model.requests import Op
from polydex.model.schema import Schema
from polydex.model.values import Row
from polydex.store.catalog import Table


class Operation(NamedTuple):
    key: bytes
    row: Row | None
    """The whole row of a put, the key and the columns set by an update, or None for a delete."""
    remove: Sequence[str] | None = None
    """Set for an update only."""
    condition: Predicate | None = None

    def after(self, before: Row | None) -> Row | None:
        if self.row is None or self.remove is None:
            return self.row
        row = {**before, **self.row} if before else dict(self.row)
        for name in self.remove:
            row.pop(name, None)
        return row


class _Columns:
    """The columns that an `if` may name: those that a row has had, and those that its own batch writes."""

    def __init__(self, ops: Sequence[Op], stored: StoredColumns) -> None:
        self._written = {name for op in ops for name in op.put or op.set or ()}
        self._stored = stored

    def has_had_column(self, name: str) -> bool:
        return name in self._written or self._stored.has_had_column(name)

    def column_names(self) -> list[str]:
        return self._stored.column_names()


def check_operations(
    ops: Sequence[Op], table: Table, schema: Schema, stored: StoredColumns | None = None
) -> list[Operation]:
    """With `stored`, a misspelt name in a condition is refused, where it would turn the guard off."""
    scope = table.scope(None, _Columns(ops, stored) if stored else None)
    checked: list[Operation] = []
    try:
        for op in ops:
            operation = _check(op, schema)
            if op.condition is not None:
                condition = ConditionParser(scope).parse(op.condition)
                operation = operation._replace(condition=predicate(condition))
            checked.append(operation)
    except InvalidRequest as error:
        raise InvalidRequest(error.code, f"ops[{len(checked)}]: {error}" if len(ops) > 1 else str(error)) from None
    return checked


def _check(op: Op, schema: Schema) -> Operation:
    if (op.put is None) + (op.update is None) + (op.delete is None) != 2:
        raise invalid("an operation has exactly one of 'put', 'update' and 'delete'")
    if op.update is None and (op.set is not None or op.remove is not None):
        raise invalid("only an 'update' takes 'set' and 'remove'")
    if op.put is not None:
        return Operation(*schema.check_row(op.put))
    if op.update is None:
        return Operation(schema.check_key(op.delete or {})[0], None)
    key, row = schema.check_key(op.update)
    changed, removed = schema.check_columns(op.set or {}), op.remove or []
    for name in (*changed, *removed):
        if name in row:
            raise InvalidRequest(
                "invalid_key", f"key column {name!r} cannot be changed; delete the row and put another"
            )
    for name in removed:
        if name in changed:
            raise invalid(f"column {shown(name)} is both set and removed")
    return Operation(key, row | changed, removed)

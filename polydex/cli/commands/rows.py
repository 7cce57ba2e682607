"""`polydex table`: the commands that read and write rows by key."""

from functools import partial
from typing import Annotated, TypeAlias

import typer

from polydex.cli import arguments
from polydex.cli.arguments import JSON_FORMS, AllOption, ColumnsOption, TokenOption, WhereOption, optional_object
from polydex.cli.common import CommonOptions, TableArgument
from polydex.cli.display import print_record, report
from polydex.cli.results import print_pages
from polydex.model.errors import NotFound, shown
from polydex.model.requests import Json

KeyArgument: TypeAlias = Annotated[str, typer.Argument(metavar="KEY", help=f"The primary key: {JSON_FORMS}.")]
IfOption: TypeAlias = Annotated[
    str | None, typer.Option("--if", metavar="JSON", help="Write only if the current row meets this condition.")
]


def get(common: CommonOptions, table: TableArgument, key: KeyArgument, columns: ColumnsOption = None) -> None:
    """Print one row. Fails if there is none.

    \b
    Example:
      polydex table get orders '{"user": "u1", "id": 1}'
    """
    primary_key = arguments.read_object(key, "KEY")
    with common.open_database() as db:
        row = db.get(table, primary_key, columns=arguments.names(columns))
    if row is None:
        raise NotFound("row_not_found", f"table {table!r} has no row with the key {shown(primary_key)}")
    common.show(row, print_record)


def put(
    common: CommonOptions,
    table: TableArgument,
    row: Annotated[str, typer.Argument(metavar="ROW", help=f"The row with its key: {JSON_FORMS}.")],
    condition: IfOption = None,
) -> None:
    """Write a row, in place of any with its key.

    \b
    Example:
      polydex table put orders '{"user": "u1", "id": 1, "seller": "s7", "ts": 100, "price": 9.5}'
    """
    op = {"put": arguments.read_object(row, "ROW"), "if": optional_object(condition, "--if")}
    _apply(common, table, [op])


def update(
    common: CommonOptions,
    table: TableArgument,
    key: KeyArgument,
    changes: Annotated[str | None, typer.Option("--set", metavar="JSON", help="Columns and their new values.")] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Columns to remove.")] = None,
    condition: IfOption = None,
) -> None:
    """Change some columns of a row, which is created if needed.

    \b
    Example:
      polydex table update orders '{"user": "u1", "id": 1}' --set '{"price": 3}' --if '{"exists": "price"}'
    """
    op = {
        "update": arguments.read_object(key, "KEY"),
        "set": optional_object(changes, "--set"),
        "remove": arguments.names(remove),
        "if": optional_object(condition, "--if"),
    }
    _apply(common, table, [op])


def delete(common: CommonOptions, table: TableArgument, key: KeyArgument, condition: IfOption = None) -> None:
    """Delete one row.

    \b
    Example:
      polydex table delete orders '{"user": "u1", "id": 1}'
    """
    op = {"delete": arguments.read_object(key, "KEY"), "if": optional_object(condition, "--if")}
    _apply(common, table, [op])


def write(
    common: CommonOptions,
    table: TableArgument,
    ops: Annotated[str, typer.Argument(metavar="OPS", help=f"A list of puts, updates and deletes: {JSON_FORMS}.")],
) -> None:
    """Apply a batch of writes in order, all or none.

    \b
    Example:
      polydex table write orders '[{"put": {"user": "u2", "id": 1}}, {"delete": {"user": "u2", "id": 2}}]'
    """
    batch = arguments.read_json(ops, "OPS")
    # The body of the HTTP request, `{"ops": [...]}`, is accepted too.
    _apply(common, table, batch["ops"] if isinstance(batch, dict) and batch.keys() == {"ops"} else batch)


def _apply(common: CommonOptions, table: str, ops: list[Json]) -> None:
    with common.open_database() as db:
        result = db.write(table, ops)
    report(result, f"Written at position {result['position']}.", common.as_json)


def read_range(
    common: CommonOptions,
    table: TableArgument,
    body: Annotated[str | None, typer.Argument(metavar="BODY", help=f"The request: {JSON_FORMS}.")] = None,
    index: Annotated[str | None, typer.Option(metavar="NAME", help="Read this secondary index.")] = None,
    prefix: Annotated[str | None, typer.Option(metavar="JSON", help="Only keys that start with these columns.")] = None,
    start: Annotated[str | None, typer.Option(metavar="JSON", help="The first key, or its first columns.")] = None,
    end: Annotated[str | None, typer.Option(metavar="JSON", help="The key to stop before.")] = None,
    reverse: Annotated[bool, typer.Option("--reverse", help="Read from high keys to low.")] = False,
    where: WhereOption = None,
    columns: ColumnsOption = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Rows in a page. Default: 100.")] = None,
    token: TokenOption = None,
    every: AllOption = False,
) -> None:
    """Read a table or a secondary index in key order.

    \b
    Example:
      polydex table range orders --prefix '{"user": "u1"}' --reverse --limit 20
    """
    request = arguments.merged(
        body,
        "BODY",
        index=index,
        prefix=optional_object(prefix, "--prefix"),
        start=optional_object(start, "--start"),
        end=optional_object(end, "--end"),
        reverse=reverse or None,
        where=optional_object(where, "--where"),
        columns=arguments.names(columns),
        limit=limit,
        token=token,
    )
    with common.open_database() as db:
        print_pages(partial(db.range, table), request, common, every=every)

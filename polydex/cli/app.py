"""The list of commands."""

import typer

from polydex.cli import advise, demo, indexes, promote, queries, rows, safety, serve, sources, sql, tables, transfer

# Plain help keeps examples pasteable, and starts faster than rich's.
app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120},
)
table = typer.Typer()
index = typer.Typer()
source = typer.Typer()


@app.callback(invoke_without_command=True)
def _root(context: typer.Context) -> None:
    """A wide table with secondary and search indexes, kept in step through a change log.

    \b
    Example:
      polydex demo
    """
    _help_if_alone(context)


@table.callback(invoke_without_command=True)
def _table(context: typer.Context) -> None:
    """Manage tables, and read and write rows by key.

    \b
    Example:
      polydex table list
    """
    _help_if_alone(context)


@index.callback(invoke_without_command=True)
def _index(context: typer.Context) -> None:
    """Manage local, global and search indexes.

    \b
    Example:
      polydex index list orders
    """
    _help_if_alone(context)


@source.callback(invoke_without_command=True)
def _source(context: typer.Context) -> None:
    """Fill tables from other databases' change topics.

    \b
    Example:
      polydex source status orders
    """
    _help_if_alone(context)


def _help_if_alone(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


app.command("demo")(demo.demo)
app.command("serve")(serve.serve)
app.command("promote")(promote.promote)
app.command("import")(transfer.import_command)
app.command("export")(transfer.export_command)
app.command("query")(queries.query)
app.command("explain")(queries.explain)
app.command("compare")(queries.compare)
app.command("advise")(advise.advise)
app.command("sql")(sql.sql)
app.command("verify")(safety.verify)
app.command("backup")(safety.backup)
app.command("restore")(safety.restore)

app.add_typer(table, name="table")
table.command("create")(tables.create)
table.command("list")(tables.list_all)
table.command("show")(tables.show)
table.command("drop")(tables.drop)
table.command("get")(rows.get)
table.command("put")(rows.put)
table.command("update")(rows.update)
table.command("delete")(rows.delete)
table.command("write")(rows.write)
table.command("range")(rows.read_range)

app.add_typer(index, name="index")
index.command("create")(indexes.create)
index.command("list")(indexes.list_all)
index.command("show")(indexes.show)
index.command("switch")(indexes.switch)
index.command("tenant")(indexes.tenant)
index.command("drop")(indexes.drop)

app.add_typer(source, name="source")
source.command("add")(sources.add)
source.command("status")(sources.status)
source.command("pause")(sources.pause)
source.command("resume")(sources.resume)
source.command("reset")(sources.reset)
source.command("remove")(sources.remove)
source.command("rejects")(sources.rejects)
source.command("retry")(sources.retry)

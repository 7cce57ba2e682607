"""The list of commands."""

import typer

# Plain help keeps examples pasteable, and starts faster than rich's.
app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

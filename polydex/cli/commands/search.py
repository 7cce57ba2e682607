"""`polydex search` and `suggest`, which take text as a user would type it into a search box."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import typer

from polydex.cli import arguments
from polydex.cli.arguments import JSON_FORMS, AllOption, ColumnsOption, TokenOption, WhereOption
from polydex.cli.common import CommonOptions, TableArgument, print_json
from polydex.cli.display import say
from polydex.cli.results import emphasised_rows, print_explanation, print_pages
from polydex.model.errors import invalid
from polydex.model.requests import Json
from polydex.verbs.results import Suggestions


@dataclass(frozen=True)
class TextOptions:
    """The arguments and the flags that both commands have."""

    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="The text as typed. If it starts with -, put it last, after --.")
    ]
    body: Annotated[
        str | None, typer.Argument(metavar="BODY", help=f"Other options: {JSON_FORMS}. Flags replace its fields.")
    ] = None
    fields: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[:BOOST],...", help="The fields to search. Default: a search index's text fields."),
    ] = None
    where: WhereOption = None

    def request(self, **flags: object) -> Json:
        where = arguments.optional_object(self.where, "--where")
        return arguments.merged(
            self.body, "BODY", q=self.text, fields=arguments.boosts(self.fields), where=where, **flags
        )


def search(
    common: CommonOptions,
    table: TableArgument,
    options: TextOptions,
    facets: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Count the matches by these fields.")] = None,
    columns: ColumnsOption = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Rows in a page. Default: 10.")] = None,
    offset: Annotated[int | None, typer.Option(metavar="N", help="Rows to skip on the first page.")] = None,
    token: TokenOption = None,
    every: AllOption = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Do not search, but show the query that would run, and its paths.")
    ] = False,
    explain_scores: Annotated[
        bool, typer.Option("--explain-scores", help="Show how each row's score comes about.")
    ] = False,
) -> None:
    """Find the rows that best fit a text, with typos, "phrases" and -words.

    \b
    Examples:
      polydex search orders 'red hta' --fields title:3 --facets seller
      polydex search orders 'red hat' '{"operator": "and"}' --explain-scores
      polydex search orders --limit 5 -- '-blue hat'
    """
    request = options.request(
        facets=arguments.names(facets),
        columns=arguments.names(columns),
        limit=limit,
        offset=offset,
        token=token,
        explain_scores=explain_scores or None,
    )
    if explain and every:
        raise invalid("--explain reads no pages, so leave out --all")
    with common.open_database() as db:
        if not explain:
            # Highlights with the user's own tags or escaping cannot be told from the text, so they are shown as given.
            shown = None if isinstance(request.get("highlight"), dict) else emphasised_rows
            print_pages(partial(db.search, table), request, common, every=every, shown_rows=shown)
            return
        explanation = db.explain(table, search=request)
    if not common.as_json:
        print_json(explanation["query"])
        say()
    common.show(explanation, print_explanation)


def suggest(
    common: CommonOptions,
    table: TableArgument,
    options: TextOptions,
    limit: Annotated[int | None, typer.Option(metavar="N", help="The most completions. Default: 5.")] = None,
) -> None:
    """Complete a text's last word, and correct its typos.

    \b
    Example:
      polydex suggest orders 'red ha' --limit 3
    """
    request = options.request(limit=limit)
    with common.open_database() as db:
        common.show(db.suggest(table, **request), _print_suggestions)


def _print_suggestions(suggestions: Suggestions) -> None:
    for completion in suggestions["completions"]:
        say(completion)
    if suggestions["did_you_mean"]:
        say(f"Did you mean: {suggestions['did_you_mean']}", "bold")
    elif not suggestions["completions"]:
        say("No suggestions.", "dim")

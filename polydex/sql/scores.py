"""`text_score()`: the native `_score` of a SELECT's rows, which their read supplies as one more column."""

from sqlglot import exp

from polydex.sql.conditions import is_text_function
from polydex.sql.filters import exclude_from_stars
from polydex.sql.reads import SCORE
from polydex.sql.scopes import FromItem, SqlNames


def is_score(node: exp.Expr) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() == "text_score"


def _calls(select: exp.Select, within: exp.Expr | None) -> list[exp.Anonymous]:
    """The calls in a part of a SELECT, without those of its subqueries."""
    return [call for call in within.find_all(exp.Anonymous) if call.parent_select is select] if within else []


def tests_text(select: exp.Select) -> bool:
    return any(map(is_text_function, _calls(select, select.args.get("where"))))


def read_scores(select: exp.Select, source: FromItem | None, tested_text: bool, names: SqlNames) -> None:
    """Has a SELECT's read give scores if they are asked for. It is called once the conditions have been pushed down.

    A text function that was left for DuckDB would be missing from the score, so that is refused.
    """
    for call in filter(is_score, _calls(select, select)):
        if call.expressions:
            problem = "takes no arguments"
        elif source is None:
            problem = "needs a SELECT that reads one table; compute it in a subquery, and give it a name"
        elif not tested_text:
            problem = "needs text_search, text_match or text_match_phrase in the WHERE of its own SELECT"
        elif tests_text(select):
            problem = "needs the planner to take every text function in WHERE, with valid arguments (see EXPLAIN)"
        else:
            source.read.scored = True
            continue
        raise names.statement.error(call, f"text_score() {problem}")


def refer_to_scores(source: FromItem, names: SqlNames) -> None:
    """Replaces the calls in a scored read's SELECT with the column that DuckDB gets."""
    select = next(names.around(source.node)).select
    for call in filter(is_score, _calls(select, select)):
        call.replace(exp.column(SCORE.name, quoted=True))
    exclude_from_stars(SCORE.name, source, names)

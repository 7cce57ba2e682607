"""Pushes the conditions of WHERE and ON down into the reads of the tables that they test.

Some tests can be made only by the native planner, such as `text_match`. Where one of those cannot narrow a read,
because it stands under an OR with other tables or among the outputs, its outcome is handed to DuckDB as a column.
"""

from typing import NamedTuple

from msgspec.structs import replace
from sqlglot import exp

from polydex.model.errors import InvalidRequest
from polydex.sql import conditions
from polydex.sql.conditions import ANY_ITEM, Truth, holds_for_nulls, is_any_item, is_text_function
from polydex.sql.constants import NotPushable
from polydex.sql.parsing import has_only, operands, unwrap
from polydex.sql.reads import RowRead, all_of
from polydex.sql.scopes import FromItem, SelectScope, SqlNames
from polydex.sql.tables import SqlColumn


class _SingleSourceResolver:
    """Resolves the names of one condition, and raises `NotPushable` unless all belong to the same mention of a table.

    `padded` are the sources that an outer join may fill with NULLs, so that even their keys can be NULL.
    """

    def __init__(self, names: SqlNames, padded: list[FromItem]) -> None:
        self._names, self._padded = names, padded
        self.source: FromItem | None = None
        self.columns: list[SqlColumn] = []

    def __call__(self, node: exp.Expr) -> SqlColumn:
        resolved = self._names.owner(node)
        if resolved is None or self.source not in (None, resolved.source):
            raise NotPushable
        self.source = resolved.source
        self.columns.append(resolved.column)
        return replace(resolved.column, key=False) if resolved.source in self._padded else resolved.column


def push_conditions(scope: SelectScope, names: SqlNames) -> None:
    """Moves what it can of one SELECT's ON and WHERE clauses into its reads, and leaves the rest in the tree.

    The joins are walked from left to right. `padded` collects the sources whose columns an outer join may fill
    with NULLs. ON may narrow only a side whose unmatched rows the join drops anyway. Nothing is pushed under a sample,
    or an ASOF or POSITIONAL join, because their result for a row depends on which other rows there are.
    """
    select = scope.select
    joins: list[exp.Join] = select.args.get("joins") or []
    unusual_joins = [join for join in joins if join.method not in ("", "NATURAL") or join.args.get("pivots")]
    if select.args.get("sample") or unusual_joins:
        return
    left = [source for source in scope.sources if isinstance(source.node.parent, exp.From)]
    padded: list[FromItem] = []
    for number, join in enumerate(joins):
        right = [source for source in scope.sources if source.node is join.this]
        if condition := join.args.get("on"):
            droppable = [] if join.side in ("RIGHT", "FULL") else right
            if (not join.side and join.kind in ("", "INNER")) or (join.side == "RIGHT" and not number):
                droppable = droppable + [source for source in left if source not in padded]
            join.set("on", _push(condition, droppable, [], names) or exp.true())
        padded += (right if join.side in ("LEFT", "FULL") else []) + (left if join.side in ("RIGHT", "FULL") else [])
        left += [] if join.kind in ("SEMI", "ANTI") else right
    if where := select.args.get("where"):
        rest = _push(where.this, left, padded, names)
        select.set("where", rest and exp.Where(this=rest))


def _push(condition: exp.Expr, sources: list[FromItem], padded: list[FromItem], names: SqlNames) -> exp.Expr | None:
    """Adds each conjunct that tests one of `sources` to that source's read, and returns what is left for DuckDB.

    If a source is null-padded, a row that is not read leaves a row of NULLs in its place. So a conjunct on it is pushed
    only if it rejects NULLs, and is kept for DuckDB as well, which drops those rows.
    """
    kept = []
    for part in operands(condition, exp.And):
        resolve = _SingleSourceResolver(names, padded)
        try:
            true = conditions.translate(part, resolve).true
        except NotPushable:
            kept.append(part)
            continue
        source = resolve.source or next((source for source in sources if source.is_plain), None)
        if source and source in sources and not (source in padded and holds_for_nulls(true)):
            source.read.where = all_of([source.read.where, true])
            if source not in padded:
                continue
        kept.append(part)
    return exp.and_(*kept, copy=False) if kept else None


class PrecomputedTest(NamedTuple):
    """A test that only the native planner can make, in a place where it cannot narrow a read.

    The keys of the rows that pass it and of those that fail it are read separately. DuckDB gets the outcome as a
    boolean column called `name`, which is NULL for the other rows.
    """

    name: str
    source: FromItem
    truth: Truth

    def reads(self) -> tuple[RowRead, RowRead]:
        return self.source.read.keys_where(self.truth.true), self.source.read.keys_where(self.truth.false)


def precompute_tests(tree: exp.Expr, names: SqlNames) -> list[PrecomputedTest]:
    """Replaces each test that DuckDB cannot make with a reference to the column that will hold its outcome.

    These are the text functions and tests of any item, wherever they stand, and in WHERE and ON the tests of virtual
    and untyped columns, which keep their native meaning. Equal tests share a column.
    """
    tests: dict[tuple[FromItem, str], PrecomputedTest] = {}
    for node in list(tree.find_all(exp.Predicate, exp.Escape, exp.Anonymous, exp.Column, bfs=False)):
        native_only = is_text_function(node) or any(map(is_any_item, _node_and_operands(node)))
        was_replaced = node.root() is not tree
        if was_replaced or isinstance(node.parent, exp.Escape) or not (native_only or _is_in_where_or_on(node)):
            continue
        resolve = _SingleSourceResolver(names, names.sources)
        try:
            truth = conditions.translate_test(node, resolve)
        except NotPushable:
            if is_text_function(node):
                raise _usage_error(node, names) from None
            if is_any_item(node):
                raise names.statement.error(node, node.meta[ANY_ITEM]) from None
            continue
        column, source = resolve.columns[0], resolve.source
        if source and (native_only or column.virtual or column.type is None):
            test = tests.setdefault((source, repr(truth)), PrecomputedTest(f"$test{len(tests) + 1}", source, truth))
            outcome: exp.Expr = exp.column(test.name, quoted=True)
            if holds_for_nulls(truth.true) or holds_for_nulls(truth.false):  # For the rows that an outer join adds.
                outcome = exp.Coalesce(this=outcome, expressions=[exp.Boolean(this=holds_for_nulls(truth.true))])
            node.replace(outcome)
    for test in tests.values():
        exclude_from_stars(test.name, test.source, names)
    return list(tests.values())


def _usage_error(call: exp.Expr, names: SqlNames) -> InvalidRequest:
    """For a text function whose arguments are wrong."""
    usage = "a table's own column and a string, as in (title, 'green tea')"
    if (name := call.name.lower()) == "text_match":
        usage += ", and then may take 'and' or 'or', and the least number of tokens that must match"
    elif name == conditions.TEXT_SEARCH:
        usage = "a string and different columns of one table, which may have boosts, as in ('tea', title ^ 3, body)"
    return names.statement.error(call, f"{name} takes {usage}")


def _node_and_operands(node: exp.Expr) -> list[exp.Expr]:
    """The operands of `a LIKE b ESCAPE c` are those of the LIKE inside it."""
    test = node.this if isinstance(node, exp.Escape) else node
    return [node, *map(unwrap, test.iter_expressions())]


def _is_in_where_or_on(node: exp.Expr) -> bool:
    clause = node.find_ancestor(exp.Where, exp.Join, exp.Select)
    return isinstance(clause, exp.Where | exp.Join) and isinstance(clause.parent, exp.Select)


def exclude_from_stars(name: str, source: FromItem, names: SqlNames) -> None:
    """Keeps a column that the plan adds to a source out of the result of `*`."""
    scope = next(names.around(source.node))
    for star in scope.select.find_all(exp.Star):
        if star.parent_select is scope.select and source in star_sources(star, scope):
            star.append("except_", exp.column(name, quoted=True))


def star_sources(star: exp.Star, scope: SelectScope) -> list[FromItem]:
    """The tables whose columns a `*` stands for. A SEMI or ANTI join shows none of its right side's."""
    if isinstance(star.parent, exp.Count) and has_only(star):
        return []
    if isinstance(star.parent, exp.Column):
        return [source for source in scope.sources if source.alias == star.parent.table.lower()]
    joins = scope.select.args.get("joins") or ()
    hidden = {id(join.this) for join in joins if join.kind in ("SEMI", "ANTI")}
    return [source for source in scope.sources if id(source.node) not in hidden]

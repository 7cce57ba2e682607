"""The query tree into a tantivy query for one shard. The condition must have passed the eligibility checks."""

import math
from collections.abc import Sequence
from typing import Any

from tantivy import Query

from polydex.model.analyzers import GRAM
from polydex.model.bounds import Bound
from polydex.model.conditions import (
    And,
    Chosen,
    Condition,
    Exists,
    Knn,
    Match,
    Nested,
    Not,
    Or,
    Phrase,
    Prefix,
    Range,
    Terms,
    Wildcard,
    Within,
)
from polydex.model.fields import Field
from polydex.searchindex import shapes
from polydex.searchindex.clauses import NONE, Clause, both, either, ids_of, one_of, without
from polydex.searchindex.columns import Column, to_hex
from polydex.searchindex.layout import KEY, Layout, Level
from polydex.searchindex.ranges import ColumnRange, text_range
from polydex.searchindex.shard import ShardView

_HEX_CHARACTER = "([0-7][0-9a-f]|[cd][0-9a-f]{3}|e[0-9a-f]{5}|f[0-9a-f]{7})"
_LONGEST_REGEX_PREFIX = 256  # tantivy refuses an automaton of over 1,000 states.
_HIGHEST_SCORE = 1e37  # tantivy adds scores as float32.


class Translator:
    """With `scoring`, only text and knn add to a score. `methods` gathers how ranges were read, for the plan."""

    def __init__(self, shard: ShardView, layout: Layout, level: Level, scoring: bool, methods: set[str]) -> None:
        self._shard = shard
        self._layout = layout
        self._level = level
        self._scoring = scoring
        self._methods = methods

    def clause(self, condition: Condition) -> Clause:
        match condition:
            case Terms(field, values):
                return self._filter(self._terms(self._column(field), values))
            case And(parts):
                return self._and(parts)
            case Not() | Range():
                return self._and([condition])
            case Or(parts):
                clauses = [self.clause(part) for part in parts]
                return Clause(either([query for query, _ in clauses]), sum(rows for _, rows in clauses))
            case Match():
                return self._match(condition)
            case Phrase():
                return self._phrase(condition)
            case Nested(path, part):
                return self._filter(self._nested(path, part))
            case Exists(field):
                column = self._level.presence(field)
                assert column
                missing, everything = self._shard.flagged(column.missing_flag), self._everything()
                query = (
                    without(everything.query, self._shard.flag(column.missing_flag)) if missing else everything.query
                )
                return Clause(query, everything.rows - missing)
            case Prefix(field, value):
                return self._filter(self._prefix(self._column(field), value))
            case Wildcard():
                return self._filter(self._wildcard(condition))
            case Within(field, shape):
                found = shapes.within(self._shard, self._column(field), shape, self._level.id_field, self._methods)
                return self._filter(found)
            case Chosen():
                return self._chosen(condition)
            case Knn():
                raise TypeError("a knn has to be resolved before it is translated")

    def _chosen(self, condition: Chosen) -> Clause:
        scores = {to_hex(key): min(score, _HIGHEST_SCORE) for key, score in condition.scores.items()}
        if self._scoring:
            query = either([Query.const_score_query(one_of(self._shard, KEY, [key]), it) for key, it in scores.items()])
        else:
            query = one_of(self._shard, KEY, scores)
        return Clause(both(query, self._everything().query), len(scores))  # Nested children have their row's key too.

    def _column(self, field: Field) -> Column:
        column = self._level.values(field)
        assert column
        return column

    def _filter(self, clause: Clause) -> Clause:
        return Clause(Query.const_score_query(clause.query, 0.0), clause.rows) if self._scoring else clause

    def _everything(self) -> Clause:
        query = Query.all_query() if len(self._layout.levels) == 1 else self._shard.flag(self._level.flag)
        return self._filter(Clause(query, self._shard.size))

    def _and(self, parts: Sequence[Condition]) -> Clause:
        required = [self.clause(part) for part in parts if not isinstance(part, Not | Range)]
        excluded = [self.clause(part.part) for part in parts if isinstance(part, Not)]
        ranges = [self._range(part) for part in parts if isinstance(part, Range)]
        if None in ranges:
            return NONE
        for found in sorted(filter(None, ranges), key=lambda found: found.rows):
            beside = min((rows for _, rows in required), default=math.inf)
            required.append(self._filter(found.clause(beside, self._methods)))
        required = required or [self._everything()]  # tantivy matches nothing if there are only exclusions.
        query, size = both(*(query for query, _ in required)), max(1, self._shard.size)
        share = math.prod(min(1, rows / size) for _, rows in required)
        share *= math.prod(max(0.01, 1 - rows / size) for _, rows in excluded)
        return Clause(without(query, *(query for query, _ in excluded)) if excluded else query, share * size)

    def _terms(self, column: Column, values: Sequence[Any]) -> Clause:
        terms = {stored for value in values if (stored := column.store(value)) is not None}
        rows = sum([self._shard.searcher.doc_freq(column.name, term) for term in terms])
        return Clause(one_of(self._shard, column.name, terms), rows) if rows else NONE

    def _range(self, condition: Range) -> ColumnRange | None:
        column = self._column(condition.field)
        if condition.kind != column.kind:
            return None
        lower, upper = column.store_bound(condition.lower, lower=True), column.store_bound(condition.upper, lower=False)
        return ColumnRange(self._shard, column, lower, upper)

    def _prefix(self, column: Column, value: str | bytes) -> Clause:
        if column.kind != "string" or not isinstance(value, str):
            return NONE
        start = column.encode(value)
        if len(start) <= _LONGEST_REGEX_PREFIX:
            query = Query.regex_query(self._shard.schema, column.name, start + "[0-9a-f]*")
        else:
            query = text_range(self._shard, column.name, Bound(start, True), Bound(start + "g", False))
        return Clause(query, self._shard.size / 4 ** min(len(value), 6))

    def _wildcard(self, condition: Wildcard) -> Clause:
        column = self._column(condition.field)
        if column.kind != "string":
            return NONE
        parts = (
            "".join(_HEX_CHARACTER if char is None else char.encode().hex() for char in part)
            for part in condition.parts
        )
        try:
            query = Query.regex_query(self._shard.schema, column.name, "x" + "([0-9a-f]{2})*".join(parts))
        except ValueError:  # Too many states: test the terms themselves.
            query = one_of(self._shard, column.name, self._matching_terms(column, condition))
        return Clause(query, self._shard.size / 20)

    def _matching_terms(self, column: Column, condition: Wildcard) -> list[str]:
        matches = condition.pattern().fullmatch
        terms = self._shard.searcher.terms_with_prefix(column.name, "x")
        return [term for term, _ in terms if matches(column.decode(term))]

    def _nested(self, path: str, condition: Condition) -> Clause:
        below = self._layout.levels[path]
        children = Translator(self._shard, self._layout, below, False, self._methods).clause(condition)
        parents = ids_of(self._shard, children.query, self._level.id_field)
        # Children carry their ancestors' ids too, so the level has to be named.
        return Clause(both(one_of(self._shard, self._level.id_field, parents), self._everything().query), len(parents))

    def _text_field(self, condition: Match | Phrase) -> str:
        column = self._level.text(condition.field, condition.analyzer)
        assert column
        return column.name

    def _match(self, condition: Match) -> Clause:
        name, schema = self._text_field(condition), self._shard.schema
        clauses = []
        for term, edits in zip(condition.terms, condition.edits, strict=True):
            found = (
                self._substring(name, term) if condition.analyzer.finds_substrings else self._words(name, [(0, term)])
            )
            if edits:  # Each edit less adds to the score, and the exact word has its BM25 score on top.
                distances = range(1 if self._scoring else edits, edits + 1)
                near = [
                    Query.const_score_query(Query.fuzzy_term_query(schema, name, term, it), 0.1) for it in distances
                ]
                found = Clause(either([found.query, *near]), 2 * found.rows + 10)
            clauses.append(found)
        query = either([query for query, _ in clauses], condition.needed)
        sizes = sorted(rows for _, rows in clauses)
        rows = sum(sizes[: len(sizes) - condition.needed + 1])
        return Clause(query if condition.boost == 1 else Query.boost_query(query, condition.boost), rows)

    def _phrase(self, condition: Phrase) -> Clause:
        name = self._text_field(condition)
        if condition.analyzer.finds_substrings:
            return self._substring(name, condition.terms[0][1])
        return self._words(name, condition.terms)

    def _words(self, name: str, terms: Sequence[tuple[int, str]]) -> Clause:
        schema, rows = self._shard.schema, min(self._shard.searcher.doc_freq(name, term) for _, term in terms)
        if len(terms) == 1:  # A phrase of one word panics in tantivy.
            return Clause(Query.term_query(schema, name, terms[0][1], "freq"), rows)
        return Clause(Query.phrase_query(schema, name, list(terms)), rows / 4)

    def _substring(self, name: str, text: str) -> Clause:
        """Each position holds the characters that start there, so a substring is a phrase of grams that cover it."""
        if len(text) < GRAM:
            start = "".join(f"\\x{{{ord(char):x}}}" for char in text)
            return Clause(Query.regex_query(self._shard.schema, name, start + "(?s:.*)"), self._shard.size / 10)
        starts = sorted({*range(0, len(text) - GRAM, GRAM), len(text) - GRAM})
        return self._words(name, [(start, text[start : start + GRAM]) for start in starts])

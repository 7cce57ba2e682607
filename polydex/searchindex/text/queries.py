"""Translates the conditions that depend on positions into tantivy queries, which also give them their BM25 scores."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tantivy import Occur, Query

from polydex.model.conditions import tree
from polydex.model.conditions.tree import Condition
from polydex.model.text.analyzers import GRAM
from polydex.searchindex.layout import Level
from polydex.searchindex.text.reader import TextReader, both, either


def needs_positions(condition: Condition) -> bool:
    """Whether a test needs more than a column of words can tell, as phrases and substrings do."""
    return type(condition) is tree.Phrase or (type(condition) is tree.Match and condition.analyzer.finds_substrings)


def is_for_tantivy(condition: Condition) -> bool:
    """Whether tantivy alone can both match and score a condition."""
    if isinstance(condition, tree.Joined):
        is_plain = not (getattr(condition, "factor", None) or isinstance(condition, tree.CrossFields | tree.Fusion))
        return is_plain and bool(condition.parts) and all(map(is_for_tantivy, condition.parts))
    return needs_positions(condition) and not getattr(condition, "slop", 0)


class TextQuery(NamedTuple):
    query: Query
    size: int
    """About how many documents tantivy has to look at for it."""


class TextTranslator(NamedTuple):
    reader: TextReader
    level: Level

    def translate(self, condition: Condition) -> TextQuery:
        """Takes what `is_for_tantivy`, or a phrase with slop, for which it scores the documents with all the words."""
        match condition:
            case tree.Match():
                return self._match(condition)
            case tree.Phrase():
                return self._phrase(condition)
        assert isinstance(condition, tree.Joined)
        queries, sizes = zip(*map(self.translate, condition.parts), strict=True)
        match condition:
            case tree.Rescored(_, constant, _, boost) if constant is not None or not boost:
                return TextQuery(Query.const_score_query(queries[0], (constant or 0.0) * boost), sizes[0])
            case tree.Rescored(boost=boost):
                return TextQuery(Query.boost_query(queries[0], boost), sizes[0])
            case tree.And():
                return TextQuery(both(*queries), min(sizes))
            case tree.BestOf(_, tie_breaker):
                return TextQuery(Query.disjunction_max_query(queries, tie_breaker), sum(sizes))
        return TextQuery(either(queries, getattr(condition, "needed", 1)), sum(sizes))

    def weight(self, condition: tree.Match | tree.Phrase) -> float:
        """At least what BM25 weighs a phrase or substrings by, which is the sum of their terms' rarities."""
        if isinstance(condition, tree.Match):
            sought = [[term for _, term in _grams(word.term)] for word in condition.words]
        else:
            sought = [[term for _, term in condition.terms]]
        name, total, weight = self._field(condition), self.reader.total, 0.0
        for terms in sought:
            sizes = [self.reader.searcher.doc_freq(name, term) for term in terms]
            weight += sum([math.log1p((total - it + 0.5) / (it + 0.5)) for it in sizes]) * all(sizes) if terms else 1
        return weight * getattr(condition, "boost", 1)

    def _field(self, condition: tree.Match | tree.Phrase) -> str:
        column = self.level.text(condition.field, condition.analyzer)
        assert column
        return column.name

    def _match(self, condition: tree.Match) -> TextQuery:
        name = self._field(condition)
        queries, sizes = zip(*(self._substring(name, word.term) for word in condition.words), strict=True)
        size = sum(sorted(sizes)[: len(sizes) - condition.needed + 1])
        return TextQuery(Query.boost_query(either(queries, condition.needed), condition.boost), size)

    def _phrase(self, condition: tree.Phrase) -> TextQuery:
        name = self._field(condition)
        if condition.analyzer.finds_substrings:
            return self._substring(name, condition.terms[0][1])
        exact = self._words(name, condition.terms)
        if not condition.slop:
            return exact
        words = [(Occur.Must, self._words(name, [term]).query) for term in dict.fromkeys(condition.terms)]
        return TextQuery(Query.boolean_query([*words, (Occur.Should, exact.query)]), exact.size)  # That scores twice.

    def _words(self, name: str, terms: Sequence[tuple[int, str]]) -> TextQuery:
        """One word, or a phrase of words with their positions."""
        schema, size = self.reader.schema, min([self.reader.searcher.doc_freq(name, term) for _, term in terms])
        if len(terms) == 1:  # A phrase of one word panics in tantivy.
            return TextQuery(Query.term_query(schema, name, terms[0][1], "freq"), size)
        return TextQuery(Query.phrase_query(schema, name, list(terms)), size)

    def _substring(self, name: str, text: str) -> TextQuery:
        """Each position holds the characters that start there, so a substring is a phrase of grams that cover it."""
        if len(text) < GRAM:
            start = "".join(f"\\x{{{ord(char):x}}}" for char in text)
            return TextQuery(Query.regex_query(self.reader.schema, name, start + "(?s:.*)"), self.reader.total)
        return self._words(name, _grams(text))


def _grams(text: str) -> list[tuple[int, str]]:
    """Grams that cover a text, with their positions. One that is shorter than a gram has none."""
    starts = sorted({*range(0, len(text) - GRAM, GRAM), len(text) - GRAM})
    return [(start, text[start : start + GRAM]) for start in starts if start >= 0]

"""Translates conditions on text into tantivy queries, which give them their BM25 scores."""

import math
from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

from tantivy import Occur, Query

from polydex.model.conditions import tree
from polydex.model.conditions.evaluation import token_test
from polydex.model.conditions.tree import Condition
from polydex.model.schema.analyzers import GRAM
from polydex.searchindex.layout import Level
from polydex.searchindex.text.reader import TextReader, both, either

_MOST_PER_IDF = 2.2 * (1 + 1e-5)
"""BM25 scores a word below its inverse document frequency times k1 + 1. The margin is for float32's rounding."""
_COMMON = 8
"""A word is common if it is in this many times as many documents as all the rarer words of its query."""


def needs_positions(condition: Condition) -> bool:
    """Whether a test needs more than a column of words can tell: their order, or their near misses."""
    if type(condition) is tree.Match:
        return condition.analyzer.finds_substrings or any(condition.edits)
    return type(condition) is tree.Phrase


def is_all_text(condition: Condition) -> bool:
    """Whether tantivy alone can both match and score a condition."""
    if isinstance(condition, tree.Joined):
        is_plain = not (type(condition) is tree.Rescored and condition.factor) and getattr(condition, "needed", 1) > 0
        return is_plain and bool(condition.parts) and all(map(is_all_text, condition.parts))
    return type(condition) in (tree.Match, tree.HasToken) or (type(condition) is tree.Phrase and not condition.slop)


class TextQuery(NamedTuple):
    query: Query
    size: int
    """About how many documents tantivy has to look at for it."""


class Shortcut(NamedTuple):
    """A quicker query for the best matches. It gives the same scores, and leaves out only those below `ceiling`."""

    query: Query
    size: int
    ceiling: float


class TextTranslator(NamedTuple):
    reader: TextReader
    level: Level

    def translate(self, condition: Condition) -> TextQuery:
        """Takes what `is_all_text`, or a phrase with slop. That finds, and scores, the documents with all its words."""
        match condition:
            case tree.Match():
                return self._match(condition)
            case tree.Phrase():
                return self._phrase(condition)
            case tree.HasToken():
                return self._token(condition)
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

    def led_by_rare_words(self, condition: Condition) -> Shortcut | None:
        """For any of several words, of which some are common: only the documents that have one of the others."""
        if type(condition) is not tree.Match or len(condition.terms) < 2 or condition.needed > 1:
            return None
        if needs_positions(condition) or condition.boost <= 0:
            return None
        name = self._field(condition)
        sizes, terms = zip(
            *sorted([(self.reader.searcher.doc_freq(name, it), it) for it in condition.terms]), strict=True
        )
        for split, rare_size in enumerate(accumulate(sizes[:-1]), 1):
            if rare_size and rare_size * _COMMON < sizes[split]:
                words = [Query.term_query(self.reader.schema, name, term, "freq") for term in terms]
                query = Query.boolean_query(
                    [(Occur.Must, either(words[:split])), *((Occur.Should, it) for it in words[split:])]
                )
                idfs = (math.log1p((self.reader.total - size + 0.5) / (size + 0.5)) for size in sizes[split:])
                return Shortcut(_boosted(query, condition), rare_size, sum(idfs) * _MOST_PER_IDF * condition.boost)
        return None

    def _field(self, condition: tree.Match | tree.Phrase | tree.HasToken) -> str:
        column = self.level.text(condition.field, condition.analyzer)
        assert column
        return column.name

    def _match(self, condition: tree.Match) -> TextQuery:
        name, words = self._field(condition), []
        for term, edits in zip(condition.terms, condition.edits, strict=True):
            is_substring = condition.analyzer.finds_substrings
            word = self._substring(name, term) if is_substring else self._words(name, [(0, term)])
            if edits:  # A nearer word matches more of these, and so scores higher. The exact word adds its BM25.
                near = [
                    Query.const_score_query(Query.fuzzy_term_query(self.reader.schema, name, term, distance), 0.1)
                    for distance in range(1, edits + 1)
                ]
                word = TextQuery(either([word.query, *near]), 2 * word.size + self.reader.total // 20)
            words.append(word)
        sizes = sorted(size for _, size in words)[: len(words) - condition.needed + 1]
        return TextQuery(_boosted(either([query for query, _ in words], condition.needed), condition), sum(sizes))

    def _phrase(self, condition: tree.Phrase) -> TextQuery:
        name = self._field(condition)
        if condition.analyzer.finds_substrings:
            return self._substring(name, condition.terms[0][1])
        exact = self._words(name, condition.terms)
        if not condition.slop:
            return exact
        words = [(Occur.Must, self._words(name, [term]).query) for term in dict.fromkeys(condition.terms)]
        return TextQuery(Query.boolean_query([*words, (Occur.Should, exact.query)]), exact.size)  # That scores twice.

    def _token(self, condition: tree.HasToken) -> TextQuery:
        name, test = self._field(condition), condition.test
        if isinstance(test, tree.Terms):
            words = [self._words(name, [(0, term)]) for term in set(test.values) if term]
            return TextQuery(either([query for query, _ in words]), sum(size for _, size in words))
        start = str(test.value) if isinstance(test, tree.Prefix) else ""
        if isinstance(test, tree.Wildcard):
            start = "".join(char or "" for char in takewhile(bool, test.parts[0]))
        passes = token_test(condition)
        sizes = {term: size for term, size in self.reader.searcher.terms_with_prefix(name, start) if passes(term)}
        return TextQuery(Query.const_score_query(self.reader.one_of(name, list(sizes)), 0.0), sum(sizes.values()))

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
        starts = sorted({*range(0, len(text) - GRAM, GRAM), len(text) - GRAM})
        return self._words(name, [(start, text[start : start + GRAM]) for start in starts])


def _boosted(query: Query, condition: tree.Match) -> Query:
    return query if condition.boost == 1 else Query.boost_query(query, condition.boost)

"""Works out the score of each match. tantivy scores the text, and the rest is put together here, in arrays."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tantivy import Query

from polydex.model.conditions import tree
from polydex.model.conditions.evaluation import predicate
from polydex.model.conditions.tree import Condition
from polydex.model.schema.fields import Field
from polydex.model.types.values import KIND_OF, Row
from polydex.searchindex.columns.arrays import NO_DOCS, Array, Docs, Mask, distinct, expand, locate
from polydex.searchindex.columns.dictionary import Numbers
from polydex.searchindex.columns.segment import KEY, Segment
from polydex.searchindex.documents import descendants
from polydex.searchindex.layout import Level
from polydex.searchindex.searching.state import HIT_WORK, TEXT_WORK, Filter, KeyedRow, QueryState
from polydex.searchindex.searching.translate import Translator
from polydex.searchindex.text.queries import is_all_text
from polydex.searchindex.text.reader import ScoredIds, bounded

_FEW = 3
"""tantivy is told the rows to score if its query would give this many times as many."""


def adds_to_score(condition: Condition) -> bool:
    if isinstance(condition, tree.Joined):
        return getattr(condition, "constant", None) is not None or any(map(adds_to_score, condition.parts))
    if isinstance(condition, tree.Nested):
        return condition.score != "none"
    return isinstance(condition, tree.Match | tree.Phrase | tree.HasToken | tree.Chosen)


class Scorer:
    """Scores some rows, given by segment, and their children."""

    def __init__(self, state: QueryState, rows: Sequence[tuple[Segment, Docs]]) -> None:
        self._state = state
        self._rows = rows
        self._filters: dict[tuple[int, int], Filter] = {}
        self._texts: dict[tuple[int, int], tuple[ScoredIds, float]] = {}
        """Both are by a condition's identity and a level, so that all segments share one search."""

    def scores(self, condition: Condition, level: Level, segment: Segment, docs: Docs) -> Array:
        """The documents have to match the condition."""
        if not len(docs) or not adds_to_score(condition):
            return np.zeros(len(docs))
        self._state.expect(len(docs))
        match condition:
            case _ if is_all_text(condition) or isinstance(condition, tree.Phrase):
                if (key := (id(condition), level.number)) not in self._texts:
                    self._texts[key] = self._text_scores(*self._state.translator(level).translate(condition))
                (ids, text_scores), others = self._texts[key]
                is_found, places = locate(ids, segment.numbers(level.ids, docs))
                scores = np.full(len(docs), others)
                scores[is_found] = text_scores[places]
            case tree.Rescored((part,), constant, factor, boost):
                scores = self.scores(part, level, segment, docs) if constant is None else np.full(len(docs), constant)
                with np.errstate(over="ignore"):
                    scores = bounded(scores * self._factors(factor, level, segment, docs) if factor else scores) * boost
            case tree.And(parts):
                scores = np.sum([self.scores(part, level, segment, docs) for part in parts], axis=0)
            case tree.Or() | tree.AtLeast():
                scores = self._of_disjunction(condition, level, segment, docs)
            case tree.Nested():
                scores = self._of_nested(condition, level, segment, docs)
            case _:
                assert isinstance(condition, tree.Chosen)
                scores = np.array([condition.scores[key] for key in segment.take(KEY, docs)])
        return bounded(scores)

    def matching_children(self, nested: tree.Nested, segment: Segment, rows: Docs) -> tuple[Docs, Array]:
        """Those children of these rows that meet a nested condition, and their scores."""
        layout = self._state.layout
        level = layout.levels[nested.path]
        if (column := segment.values[level.ids]) is None:
            return NO_DOCS, np.zeros(0)
        assert isinstance(column.dictionary, Numbers)
        row_ids, bits = segment.numbers(layout.rows.ids, rows), layout.max_children.bit_length()
        starts, ends = (column.dictionary.values.searchsorted(ids << bits) for ids in (row_ids, row_ids + 1))
        children = column.postings[expand(starts, ends)[1]].astype(np.intp)
        children = children[self._test(nested.part, level, segment, children)]
        return children, self.scores(nested.part, level, segment, children)

    def _text_scores(self, query: Query, size: int) -> tuple[ScoredIds, float]:
        """Scores in the order of their ids, and the score of the documents that are not among them."""
        reader, rows = self._state.text, sum([len(docs) for _, docs in self._rows])
        if rows * _FEW < size:
            query = reader.among(query, [key for segment, docs in self._rows for key in segment.take(KEY, docs)])
        self._state.expect(min(size, rows * _FEW) * HIT_WORK)
        return reader.best(query, reader.count(query) or 1)[0].by_id(), 0.0

    def _of_disjunction(self, condition: tree.Or | tree.AtLeast, level: Level, segment: Segment, docs: Docs) -> Array:
        best, total = np.full(len(docs), -np.inf), np.zeros(len(docs))
        for part in condition.parts:
            holds = self._test(part, level, segment, docs)
            own = self.scores(part, level, segment, docs[holds])
            best[holds] = np.maximum(best[holds], own)
            total[holds] += own
        return best + condition.tie_breaker * (total - best) if isinstance(condition, tree.BestOf) else total

    def _of_nested(self, nested: tree.Nested, level: Level, segment: Segment, docs: Docs) -> Array:
        below, order = self._state.layout.levels[nested.path], docs.argsort()
        children, own = self.matching_children(nested, segment, distinct(segment.ancestors(docs, level.number, 0)))
        is_wanted, places = locate(docs[order], segment.ancestors(children, below.number, level.number))
        parents, own = order[places], own[is_wanted]
        counts = np.bincount(parents, minlength=len(docs))
        scores = np.full(len(docs), {"min": np.inf, "max": -np.inf}.get(nested.score, 0.0))
        {"min": np.minimum, "max": np.maximum}.get(nested.score, np.add).at(scores, parents, own)
        if nested.score == "avg":
            scores /= np.maximum(counts, 1)
        # A row with too many children has no documents for them. Its own holds all their text, and is scored instead.
        scores[counts == 0] = 0
        whole = np.flatnonzero(counts == 0)
        whole = whole[self._test(nested.part, level, segment, docs[whole])] if len(whole) else whole
        scores[whole] = self.scores(nested.part, level, segment, docs[whole])
        return scores

    def _test(self, condition: Condition, level: Level, segment: Segment, docs: Docs) -> Mask:
        if (key := (id(condition), level.number)) not in self._filters:
            self._filters[key] = Translator(self._state, level).filter(condition)
        return self._filters[key](segment).test(docs)

    def _factors(self, field: Field, level: Level, segment: Segment, docs: Docs) -> Array:
        """Each document's least value in a numeric field, or 0."""
        if (column := segment.values[Translator(self._state, level).column(field).name]) is None:
            return np.zeros(len(docs))
        assert isinstance(column.dictionary, Numbers)
        ordinals = column.by_document.extreme(docs, False)
        return np.where(ordinals < column.dictionary.size, column.dictionary.values.take(ordinals, mode="clip"), 0.0)


class CeilingScorer(Scorer):
    """Gives each row a bound on its score's magnitude, and brings only the best `hits` of each text over for that."""

    def __init__(self, state: QueryState, rows: Sequence[tuple[Segment, Docs]], hits: int) -> None:
        super().__init__(state, rows)
        self._hits = hits

    def _text_scores(self, query: Query, size: int) -> tuple[ScoredIds, float]:
        self._state.expect(size * TEXT_WORK + self._hits * HIT_WORK)
        best, _ = self._state.text.best(query, self._hits)
        return best.by_id(), float(best.scores[-1]) if len(best.ids) == self._hits else 0.0

    def _factors(self, field: Field, level: Level, segment: Segment, docs: Docs) -> Array:
        return np.abs(super()._factors(field, level, segment, docs))  # Two negative factors give a positive score.

    def _of_nested(self, nested: tree.Nested, level: Level, segment: Segment, docs: Docs) -> Array:
        return super()._of_nested(
            replace(nested, score="max") if nested.score == "min" else nested, level, segment, docs
        )


class RowScorer(Scorer):
    """Scores a few rows that the caller has read, such as skipped ones, by testing their values in Python.

    Their text is left to tantivy, so they get the scores that they would have if no value had been skipped.
    """

    def __init__(self, state: QueryState, rows: Sequence[tuple[Segment, Docs]], known: Sequence[KeyedRow]) -> None:
        super().__init__(state, rows)
        by_key, layout = dict(known), state.layout
        self.by_id: dict[tuple[int, int], Row] = {}
        """The rows and their children, by level and id."""
        for segment, docs in rows:
            for key, row_id in zip(segment.take(KEY, docs), segment.take(layout.rows.ids, docs), strict=True):
                self.by_id[0, row_id] = by_key[key]
                for child in descendants(layout, by_key[key], row_id) or ():
                    self.by_id[child.level.number, child.id] = child.row

    def rows_of(self, level: Level, segment: Segment, docs: Docs) -> list[Row]:
        ids = segment.take(level.ids, docs) if len(docs) else ()
        return [self.by_id.get((level.number, own_id), {}) for own_id in ids]

    def _test(self, condition: Condition, level: Level, segment: Segment, docs: Docs) -> Mask:
        return np.array(list(map(predicate(condition), self.rows_of(level, segment, docs))), np.bool_)

    def _factors(self, field: Field, level: Level, segment: Segment, docs: Docs) -> Array:
        values = map(field.values, self.rows_of(level, segment, docs))
        numbers = ((float(value) for value in own if KIND_OF.get(type(value)) == "number") for own in values)
        return np.array([min(own, default=0.0) for own in numbers])

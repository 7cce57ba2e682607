"""Finds the best matches by score.

The usual query is some text and a filter. tantivy gives the text's best hits, and the filter is checked on their
columns. If too few pass, it asks for more, or names the matches to tantivy, whichever is less. Any other query is
scored in arrays (`scores.py`).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from tantivy import Query

from polydex.model.conditions.tree import Condition
from polydex.searchindex.columns.arrays import Docs
from polydex.searchindex.columns.segment import KEY, Segment
from polydex.searchindex.searching.matchers import Everything, Matcher
from polydex.searchindex.searching.scores import CeilingScorer, Scorer
from polydex.searchindex.searching.state import HIT_WORK, TEXT_WORK, Matches, QueryState
from polydex.searchindex.text.reader import ScoredIds

ScoredRow: TypeAlias = tuple[float, bytes]

_FEW_MATCHES = 1000


def best_of_all(
    scorer: Scorer, state: QueryState, where: Condition, rows: Sequence[tuple[Segment, Docs]], count: int | None
) -> list[ScoredRow]:
    """The `count` best of these rows, or all."""
    best: list[ScoredRow] = []
    for segment, docs in rows:
        scores = scorer.scores(where, state.layout.rows, segment, docs)
        first = (-scores).argsort(kind="stable")[:count]
        best += zip(scores[first].tolist(), segment.take(KEY, docs[first]), strict=True)
    return sorted(best, key=lambda hit: -hit[0])[:count]


def best_by_ceilings(
    state: QueryState, where: Condition, rows: Sequence[tuple[Segment, Docs]], count: int | None
) -> list[ScoredRow]:
    """As `best_of_all`, but it scores only the rows with the highest ceilings, until no other can beat the best."""
    total, tried = sum([len(docs) for _, docs in rows]), 4 * (count or 0)
    while count and total > max(_FEW_MATCHES, 8 * tried):
        scorer = CeilingScorer(state, rows, 4 * tried)
        ceilings = np.concatenate([scorer.scores(where, state.layout.rows, *own) for own in rows])
        order = ceilings.argpartition(total - tried - 1)
        is_tried = np.zeros(total, np.bool_)
        is_tried[order[-tried:]] = True
        masks = np.split(is_tried, np.cumsum([len(docs) for _, docs in rows[:-1]], dtype=np.intp))
        chosen = [(segment, docs[mask]) for (segment, docs), mask in zip(rows, masks, strict=True)]
        best = best_of_all(Scorer(state, chosen), state, where, chosen, count)
        if best[-1][0] >= ceilings[order[-tried - 1]]:
            return best
        tried *= 8
    return best_of_all(Scorer(state, rows), state, where, rows, count)


class TextRanker(NamedTuple):
    """Ranks by a condition that `is_all_text`. `passing` has the rows that the rest of the query lets through."""

    state: QueryState
    text: Condition
    passing: Matches

    @property
    def is_unfiltered(self) -> bool:
        """Whether every hit is a match. tantivy has the same deleted rows as the segments."""
        passing = self.passing
        return len(passing) == len(self.state.segments) and all(type(matcher) is Everything for _, matcher in passing)

    def count_hits(self) -> int:
        query, size = self.state.translator(self.state.layout.rows).translate(self.text)
        self.state.expect(size * TEXT_WORK)
        return self.state.text.count(query)

    def best_and_count(self, count: int) -> tuple[list[ScoredRow], int]:
        """For a query that `is_unfiltered`: its best matches, and their number."""
        query, size = self.state.translator(self.state.layout.rows).translate(self.text)
        self.state.expect(size * TEXT_WORK + count * HIT_WORK)
        hits, total = self.state.text.best(query, count, True)
        return self._passed(hits), total or 0

    def best(self, count: int, matches: Callable[[], Matches]) -> list[ScoredRow]:
        translator = self.state.translator(self.state.layout.rows)
        if shortcut := translator.led_by_rare_words(self.text):
            best = self._best(shortcut.query, shortcut.size, count, matches)
            if len(best) == count and best[-1][0] > shortcut.ceiling:
                return best
        return self._best(*translator.translate(self.text), count, matches)

    def _best(self, query: Query, size: int, count: int, matches: Callable[[], Matches]) -> list[ScoredRow]:
        state, reader = self.state, self.state.text
        share = sum([matcher.share * matcher.total for _, matcher in self.passing])
        share /= sum([segment.sizes[0] for segment in state.segments]) or 1
        asked = count if self.is_unfiltered else int(1.5 * count / max(share, 1e-9)) + 4
        while True:
            if asked > 10 * count and asked > sum([self._count(matcher) for _, matcher in matches()]):
                keys = [key for segment, matcher in matches() for key in segment.take(KEY, matcher.docs())]
                state.expect(3 * len(keys) * HIT_WORK)
                return self._passed(reader.best(reader.among(query, keys), count)[0])
            state.expect(size * TEXT_WORK // 2 + asked * HIT_WORK)
            hits = reader.best(query, asked)[0]
            if len(best := self._passed(hits)) >= count or len(hits.ids) < asked:
                return best[:count]
            asked *= 4

    def _count(self, matcher: Matcher) -> int:
        self.state.expect(matcher.work)
        return matcher.count()

    def _passed(self, hits: ScoredIds) -> list[ScoredRow]:
        """Those of the hits that pass the filter, in their order."""
        keys: dict[int, bytes] = {}
        name, left = self.state.layout.rows.ids, len(hits.ids)
        self.state.note_examined(left)
        for segment, matcher in self.passing:
            if not left:
                break
            is_found, docs = segment.with_numbers(name, hits.ids)
            places = is_found.nonzero()[0]
            if segment.deleted:  # An older version of a row has its id too.
                places, docs = places[live := segment.live[docs]], docs[live]
            left -= len(docs)
            if len(docs) and type(matcher) is not Everything:
                places, docs = places[passes := matcher.test(docs)], docs[passes]
            keys.update(zip(places.tolist(), segment.take(KEY, docs) if len(docs) else (), strict=True))
        scores = hits.scores.tolist()
        return [(scores[at], keys[at]) for at in sorted(keys)]

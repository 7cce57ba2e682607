"""Finds the best matches by score. Rows with equal scores come in the order of their keys.

Two things save work. `pruning.py` leaves out rows that cannot be among the best, and what needs tantivy is worked out
only for the rows that could be. A query of phrases and a filter is left to tantivy altogether (`TextRanker`).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from polydex.model.conditions.tree import Condition
from polydex.searchindex.columns.arrays import Array, Docs
from polydex.searchindex.columns.segment import KEY, Segment
from polydex.searchindex.eligibility import needs_text
from polydex.searchindex.searching import pruning
from polydex.searchindex.searching.matchers import Everything, Matcher
from polydex.searchindex.searching.scores import CeilingScorer, Scorer, Scoring
from polydex.searchindex.searching.state import HIT_WORK, TEXT_WORK, Matches, QueryState
from polydex.searchindex.text.reader import ScoredIds

ScoredRow: TypeAlias = tuple[float, bytes]
Rows: TypeAlias = Sequence[tuple[Segment, Docs]]

_FEW_MATCHES = 3000
"""Scoring so many rows takes no longer than finding out which to leave out."""


def by_score(hits: list[ScoredRow], key_descending: bool) -> list[ScoredRow]:
    return sorted(hits, reverse=True) if key_descending else sorted(hits, key=lambda hit: (-hit[0], hit[1]))


class Ranker(NamedTuple):
    """Finds the `wanted` best rows, or all."""

    scoring: Scoring
    wanted: int | None
    key_descending: bool = False

    def among(self, matches: Matches) -> list[ScoredRow]:
        state, size, least = self.scoring.state, sum([matcher.size for _, matcher in matches]), None
        for stage in pruning.stages(self.scoring) if self.wanted and size > _FEW_MATCHES else ():
            if 2 * stage.size > size:
                break
            if (ceiling := stage.ceiling()) >= (least or math.inf):
                continue
            state.expect(stage.size)
            best = self._of([(segment, stage.candidates(segment, matcher)) for segment, matcher in matches])
            if len(best) == self.wanted and (least := best[-1][0]) > ceiling:
                return best
        state.expect(size)
        return self._of([(segment, matcher.docs()) for segment, matcher in matches])

    def _of(self, rows: Rows) -> list[ScoredRow]:
        """tantivy is asked only about the rows with the highest ceilings, until no other can be among the best."""
        total, tried = sum([len(docs) for _, docs in rows]), 4 * (self.wanted or 0)
        self.scoring.state.note_examined(total)
        if not (self.wanted and total > tried and needs_text([self.scoring.condition])):
            return self.best_by(Scorer(self.scoring, rows), rows)
        scorer = CeilingScorer(self.scoring, rows, 16 * tried)
        ceilings = scorer.of_rows()
        if scorer.is_exact:
            return self._first(rows, ceilings, self.wanted)
        while True:
            places = [self._places(*own, scores, tried) for own, scores in zip(rows, ceilings, strict=True)]
            chosen = [(segment, docs[own]) for (segment, docs), own in zip(rows, places, strict=True)]
            best = self.best_by(Scorer(self.scoring, chosen), chosen)
            # In each segment, the rows that were not tried rank below the last one that was, even by their ceilings.
            edges = [
                (float(scores[own[-1]]), segment.take(KEY, docs[own[-1:]])[0])
                for (segment, docs), scores, own in zip(rows, ceilings, places, strict=True)
                if len(own) < len(docs)
            ]
            if by_score([best[-1], *edges], self.key_descending)[0] == best[-1]:
                return best
            tried = min(8 * tried, 1 + max([int(np.count_nonzero(scores >= best[-1][0])) for scores in ceilings]))

    def best_by(self, scorer: Scorer, rows: Rows) -> list[ScoredRow]:
        return self._first(rows, scorer.of_rows(), self.wanted)

    def _first(self, rows: Rows, scores: Sequence[Array], count: int | None) -> list[ScoredRow]:
        best: list[ScoredRow] = []
        for (segment, docs), own in zip(rows, scores, strict=True):
            if len(docs):
                first = self._places(segment, docs, own, count or len(docs))
                best += zip(own[first].tolist(), segment.take(KEY, docs[first]), strict=True)
        return by_score(best, self.key_descending)[:count] if rows[1:] else best

    def _places(self, segment: Segment, docs: Docs, scores: Array, count: int) -> Docs:
        """The places of the first `count` of a segment's rows, in order."""
        ordinals, places = segment.column(KEY).by_document.ordinals, np.arange(len(docs) if len(docs) <= count else 0)
        if len(docs) > count:
            # Any `count` rows give a score that the best reach, and a sample gives one that few others do.
            sample = scores[:: max(1, len(docs) // (64 * count + 4096))]
            places = (scores >= np.sort(sample)[-count]).nonzero()[0]
        own, keys = scores.take(places), ordinals.take(docs.take(places))
        keys = ~keys if self.key_descending else keys
        if len(places) > 4 * count + 200:
            is_kept = own >= (edge := np.sort(own)[-count])
            if len(tied := keys[own == edge]) > count:
                is_kept &= (own > edge) | (keys <= np.partition(tied, count)[count])
            places, own, keys = places[is_kept], own[is_kept], keys[is_kept]
        return places[np.lexsort((keys, -own))[:count]]


class TextRanker(NamedTuple):
    """Ranks by a condition that `is_for_tantivy`. `passing` has the rows that the rest of the query lets through.

    tantivy gives the best hits, and the filter is checked on their columns. If too few pass, it asks for more, or names
    the matches to tantivy, whichever is less. Rows with equal scores come in tantivy's order.
    """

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
        query, size = self.state.translator(self.state.layout.rows).translate(self.text)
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

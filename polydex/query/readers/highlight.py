"""Fragments of a row's text around what matched. They are made from the row, so every path gives the same."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from heapq import nlargest
from html import escape
from itertools import chain, islice
from operator import attrgetter
from typing import Any, TypeAlias

from polydex.model.conditions.evaluation import found_among, phrase_tokens, token_test
from polydex.model.conditions.knn import scoring
from polydex.model.conditions.operands import Fragments, Highlight
from polydex.model.conditions.tree import Condition, HasToken, Match, Phrase
from polydex.model.schema.name_resolution import Scope
from polydex.model.text.analyzers import Analyzer, fold, folded_spans
from polydex.model.types.values import Row

TextCondition: TypeAlias = Match | Phrase | HasToken
TextConditions: TypeAlias = dict[str, list[TextCondition]]
"""By field name, the conditions whose matches are highlighted."""

_DEFAULTS = Fragments(before="<em>", after="</em>", fragment_size=100, fragments=3, order="text")
_OPTIONS_OF = attrgetter(*Fragments.__struct_fields__)
_ESCAPES = {"html": escape, "html_and_slash": lambda text: escape(text).replace("/", "&#x2F;"), "none": str}


def text_conditions(options: Highlight, where: Condition, scope: Scope) -> TextConditions:
    """Leaves out those under a `not`, which have no match to show."""
    conditions = [test for test in scoring(where, with_nested=True) if isinstance(test, TextCondition)]
    fields = {name: scope.text(name)[0] for name in options.fields}
    return {name: [leaf for leaf in conditions if leaf.field == field] for name, field in fields.items()}


@lru_cache(maxsize=64)
def _settled(*levels: tuple[Any, ...]) -> tuple[Any, ...]:
    """For each option of `Fragments`, its value at the first level that has one, or its default."""
    return tuple(next(it for it in own if it is not None) for own in zip(*levels, _OPTIONS_OF(_DEFAULTS), strict=True))


def highlights(row: Row, conditions: TextConditions, options: Highlight) -> dict[str, list[str]]:
    """The fragments of each field that has a match. A field's own options come before the query's."""
    result: dict[str, list[str]] = {}
    for name, leaves in conditions.items():
        field_options = options.fields[name] if isinstance(options.fields, dict) else options
        before, after, size, limit, order = _settled(*(_OPTIONS_OF(it) for it in (field_options, options)))
        texts = [value for value in leaves[0].field.values(row) if type(value) is str] if leaves else []
        fragments = chain.from_iterable(
            _fragments(text, _matched_spans(text, leaves, options.join), size) for text in texts
        )
        if order == "score":  # By how many different words matched, then by how often.
            chosen = nlargest(limit, fragments, key=lambda pieces: (len(set(map(fold, pieces[1::2]))), len(pieces)))
        else:
            chosen = list(islice(fragments, limit))
        for pieces in chosen:
            escaped = enumerate(map(_ESCAPES[options.escape], pieces))
            result.setdefault(name, []).append("".join(before + text + after if i % 2 else text for i, text in escaped))
    return result


def _spans(text: str, analyzer: Analyzer, leaves: list[TextCondition]) -> list[tuple[int, int]]:
    """The start and end of each match in the text, for the conditions that have one analyzer."""
    if analyzer.finds_substrings:
        sought = [word.term for leaf in leaves if isinstance(leaf, Match) for word in leaf.words]
        return _substrings(text, sought + [leaf.terms[0][1] for leaf in leaves if isinstance(leaf, Phrase)])
    written = (analyzer.unstemmed or analyzer).words(text)
    tokens = analyzer.stems(text, written) if analyzer.unstemmed else written
    spans, terms, found = list[tuple[int, int]](), set[str](), set[str]()
    for leaf in leaves:
        if isinstance(leaf, Match):
            for word in leaf.words:
                terms.add(word.term)
                found.update(found_among(word, written))
        elif isinstance(leaf, HasToken):
            terms.update(filter(token_test(leaf), tokens))
        elif leaf.terms[0][1] in tokens:
            spans += [(token.start, token.end) for token in phrase_tokens(leaf, analyzer.tokens(text))]
    if places := [at for at, token in enumerate(tokens) if token in terms or written[at] in found]:
        spans += map(analyzer.spans(text).__getitem__, places)
    return spans


def _substrings(text: str, terms: list[str]) -> list[tuple[int, int]]:
    folded, origins = fold(text), folded_spans(text)
    spans = []
    for term in terms:
        start = folded.find(term)
        while start >= 0:
            spans.append((origins[start][0], origins[start + len(term) - 1][1]))
            start = folded.find(term, start + len(term))
    return spans


def _matched_spans(text: str, leaves: list[TextCondition], join: bool) -> list[tuple[int, int]]:
    """The matches of all the conditions, in order. Those that overlap become one, and with `join` those that touch."""
    merged: list[tuple[int, int]] = []
    by_analyzer: dict[Analyzer, list[TextCondition]] = defaultdict(list)
    for leaf in leaves:
        by_analyzer[leaf.analyzer].append(leaf)
    for start, end in sorted(span for own in by_analyzer.items() for span in _spans(text, *own)):
        if merged and start < merged[-1][1] + join:
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged


def _fragments(text: str, spans: list[tuple[int, int]], size: int) -> Iterator[list[str]]:
    """Cuts fragments of about `size` characters around the spans, at spaces where it can. They do not overlap.

    Each fragment is a list of pieces of text, of which the second, fourth and so on are matches.
    """
    consumed = next_span = 0
    while next_span < len(spans):
        first = spans[next_span][0]
        start = max(consumed, min(first - size // 4, len(text) - size), 0)
        if start > 0 and (space := text.find(" ", start - 1, first)) >= 0:
            start = space + 1
        pieces: list[str] = []
        end, consumed = min(len(text), start + size), start
        while next_span < len(spans) and (spans[next_span][0] < end or not pieces):
            span_start, span_end = spans[next_span]
            pieces += text[consumed:span_start], text[span_start:span_end]
            consumed, end, next_span = span_end, max(end, span_end), next_span + 1
        if end < len(text) and (space := text.rfind(" ", consumed, end + 1)) >= 0:
            end = space
        yield [*pieces, text[consumed:end]]
        consumed = end

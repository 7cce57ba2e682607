"""Fragments of a row's text around what matched. They are made from the row, so every path gives the same."""

from collections.abc import Iterator
from html import escape

from polydex.model.analyzers import fold
from polydex.model.conditions import And, Condition, Match, Nested, Or, Phrase
from polydex.model.evaluation import is_near, phrase_tokens
from polydex.model.meanings import Scope
from polydex.model.requests import Highlight
from polydex.model.values import Row


def text_conditions(options: Highlight, where: Condition, scope: Scope) -> dict[str, list[Match | Phrase]]:
    wanted = list(_wanted_text(where))
    fields = {name: scope.text(name)[0] for name in options.fields}
    return {name: [leaf for leaf in wanted if leaf.field == field] for name, field in fields.items()}


def _wanted_text(condition: Condition) -> Iterator[Match | Phrase]:
    if isinstance(condition, Match | Phrase):
        yield condition
    elif isinstance(condition, And | Or | Nested):
        for part in (condition.part,) if isinstance(condition, Nested) else condition.parts:
            yield from _wanted_text(part)


def highlights(row: Row, conditions: dict[str, list[Match | Phrase]], options: Highlight) -> dict[str, list[str]]:
    result = {}
    for name, leaves in conditions.items():
        texts = [value for value in leaves[0].field.values(row) if type(value) is str] if leaves else []
        found = [fragment for text in texts for fragment in _fragments(text, _merged(text, leaves), options)]
        if found:
            result[name] = found[: options.fragments]
    return result


def _spans(text: str, leaf: Match | Phrase) -> list[tuple[int, int]]:
    if leaf.analyzer.finds_substrings:
        return _substrings(text, leaf.terms if isinstance(leaf, Match) else (leaf.terms[0][1],))
    tokens = leaf.analyzer.tokens(text)
    if isinstance(leaf, Phrase):
        tokens = phrase_tokens(leaf, tokens)
    else:
        terms = list(zip(leaf.terms, leaf.edits, strict=True))
        tokens = [token for token in tokens if any(is_near(term, token.text, edits) for term, edits in terms)]
    return [(token.start, token.end) for token in tokens]


def _substrings(text: str, terms: tuple[str, ...]) -> list[tuple[int, int]]:
    folded = fold(text)
    origins = [at for at, char in enumerate(text) for _ in fold(char)]  # Folding can lengthen text, as ß to ss.
    spans = []
    for term in terms:
        start = folded.find(term)
        while start >= 0:
            spans.append((origins[start], origins[start + len(term) - 1] + 1))
            start = folded.find(term, start + len(term))
    return spans


def _merged(text: str, leaves: list[Match | Phrase]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(span for leaf in leaves for span in _spans(text, leaf)):
        if merged and start <= merged[-1][1]:
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged


def _fragments(text: str, spans: list[tuple[int, int]], options: Highlight) -> list[str]:
    fragments: list[str] = []
    size, done, at = options.fragment_size, 0, 0
    while at < len(spans) and len(fragments) < options.fragments:
        first = spans[at][0]
        start = max(done, min(first - size // 4, len(text) - size), 0)
        if start > 0 and (space := text.find(" ", start - 1, first)) >= 0:
            start = space + 1
        end, html, done = min(len(text), start + size), "", start
        while at < len(spans) and (spans[at][0] < end or not html):
            begins, ends = spans[at]
            html += escape(text[done:begins]) + options.before + escape(text[begins:ends]) + options.after
            done, end, at = ends, max(end, ends), at + 1
        if end < len(text) and (space := text.rfind(" ", done, end + 1)) >= 0:
            end = space
        fragments.append(html + escape(text[done:end]))
        done = end
    return fragments

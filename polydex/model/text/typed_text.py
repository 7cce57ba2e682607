"""Turns what a user has typed into a search box into a condition. No text is a syntax error."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from polydex.model.conditions.operands import TYPOS, Fuzziness
from polydex.model.requests import Json
from polydex.model.text import standard

_MOST_WORDS_WITH_TYPOS = 16
"""A longer text is a description and not a name, and has enough words to be found by those that are right."""
_QUOTES = '"\u201c\u201d\u201e\u00ab\u00bb'
_OPERATOR = re.compile(rf"(?<!\S)(?:(-?)[{_QUOTES}]([^{_QUOTES}]*)[{_QUOTES}]|-([^\W\d_]\S*))")


def ends_in_word(text: str) -> bool:
    """Whether the user may still be typing the last word."""
    spans = standard.spans(tail := text[-300:])
    return bool(spans) and spans[-1][1] == len(tail)


def without_exclusions(text: str) -> str:
    """The text with spaces in place of what follows a minus, so that the rest stays where it was."""
    return _OPERATOR.sub(lambda match: " " * len(match[0]) if match[0][0] == "-" else match[0], text)


class TypedText(NamedTuple):
    """A text's loose words, its "quoted phrases", and the words and phrases that follow a minus.

    A quote or a minus that is not at the start of a word is plain punctuation, and so is a quote that is not closed.
    """

    words: str
    phrases: list[str]
    excluded: list[str]

    @classmethod
    def parse(cls, text: str) -> "TypedText":
        phrases, excluded = list[str](), list[str]()
        for minus, quoted, word in _OPERATOR.findall(text):
            if standard.words(quoted or word):
                (excluded if minus or word else phrases).append(quoted or word)
        words = _OPERATOR.sub(" ", text)
        is_blank = not words.strip(f"-{_QUOTES} \t\r\n\u3000") or ((phrases or excluded) and not standard.words(words))
        return cls("" if is_blank else words, phrases, excluded)

    def wanted(
        self, fields: Mapping[str, Any], operator: str = "or", fuzziness: Fuzziness = TYPOS, prefix: bool = True
    ) -> list[Json]:
        """The conditions that find and score a row. Beside a phrase, the words only add to the score."""
        conditions = [_phrase(phrase, fields) for phrase in self.phrases]
        if self.words:
            match: Json = {"query": self.words, "fields": dict(fields), "type": "cross_fields", "operator": operator}
            if fuzziness and len(standard.words(self.words)) <= _MOST_WORDS_WITH_TYPOS:
                match["fuzziness"] = fuzziness
            if prefix and ends_in_word(self.words):
                match["prefix"] = True
            words = {"multi_match": match}
            conditions.append({"at_least": {"count": 0, "of": [words]}} if conditions and operator == "or" else words)
        return conditions

    def unwanted(self, fields: Mapping[str, Any]) -> list[Json]:
        return [{"not": {"or": [{"phrase": {name: text}} for name in fields]}} for text in self.excluded]


def _phrase(text: str, fields: Mapping[str, Any]) -> Json:
    in_fields = [{"score": {"where": {"phrase": {name: text}}, "boost": boost}} for name, boost in fields.items()]
    return {"best_of": {"of": in_fields}}


def joined(conditions: list[Json]) -> Json:
    return conditions[0] if len(conditions) == 1 else {"and": conditions}

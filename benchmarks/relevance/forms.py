"""Ways to ask OpenSearch for a text. A field has English stems, and its `plain` subfield the words as written."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from benchmarks.relevance.corpora import STOP

Boosts: TypeAlias = Mapping[str, float]
Form: TypeAlias = Callable[[str, Boosts], Any]

_TYPOS = {"fuzziness": "AUTO:4,8"}  # As in Polydex.


def _match(kind: str, text: str, fields: Boosts, subfield: str = "", **options: Any) -> Any:
    names = [f"{name}{subfield}^{boost}" for name, boost in fields.items()]
    return {"multi_match": {"query": text, "type": kind, "fields": names, **options}}


def _any(*queries: Any) -> Any:
    return {"bool": {"should": queries}}


def bool_prefix(text: str, fields: Boosts) -> Any:
    """The usual query for search as you type. It forgives no typo in the last word."""
    return _match("bool_prefix", text, fields, ".plain", **_TYPOS)


def _summed(kind: str, text: str, fields: Boosts) -> Any:
    """Stems, typos, the prefix, all the words and the phrase each add to the score."""
    typos = _match("best_fields" if kind == "cross_fields" else kind, text, fields, ".plain", boost=0.5, **_TYPOS)
    every = _match("bool_prefix", text, fields, ".plain", operator="and", boost=2, **_TYPOS)
    phrase = _match("phrase", text, fields, slop=3)
    return _any(_match(kind, text, fields, tie_breaker=1 if kind == "most_fields" else 0.3), typos, every, phrase)


def word_by_word(text: str, fields: Boosts, scored_prefix: bool = False, phrase: bool = False) -> Any:
    """Each word scores as the best of its stem, its corrections and its completions. Rows with all words come first."""
    words, clauses = re.findall(r"\w+", text.lower()), []
    for at, word in enumerate(words, 1):
        ways = []
        if word not in STOP:
            ways.append(_match("best_fields", word, fields, tie_breaker=0.3))
            ways.append(_match("best_fields", word, fields, ".plain", tie_breaker=0.3, boost=0.6, **_TYPOS))
        if at == len(words):
            options = {"value": word} | ({"rewrite": "top_terms_blended_freqs_50"} if scored_prefix else {})
            prefixes = [{"prefix": {f"{name}.plain": options | {"boost": boost}}} for name, boost in fields.items()]
            ways.append({"dis_max": {"queries": prefixes, "tie_breaker": 0.3, "boost": 0.8}})
        clauses += [{"dis_max": {"queries": ways}}] if ways else []
    every = {"constant_score": {"filter": {"bool": {"filter": clauses}}, "boost": 1000}}
    return _any(*clauses, every, *([_match("phrase", text, fields, slop=3)] if phrase else []))


def _combined(text: str, fields: Boosts) -> Any:
    return _any(word_by_word(text, fields, scored_prefix=True), _summed("cross_fields", text, fields))


_KINDS = ("best_fields", "most_fields", "cross_fields")
# The first finds the most known items, so it is the one that is used without `--all-forms`.
SHORT: dict[str, Form] = {
    "word by word plus cross_fields, summed": _combined,
    "word by word, scored prefix, phrase": partial(word_by_word, scored_prefix=True, phrase=True),
    "word by word, scored prefix": partial(word_by_word, scored_prefix=True),
    "word by word": word_by_word,
    **{f"{kind}, summed": partial(_summed, kind) for kind in _KINDS},
    "bool_prefix": bool_prefix,
}
LONG: dict[str, Form] = {
    **{kind: partial(_match, kind) for kind in _KINDS},
    **{f"{kind}, tie_breaker 0.3": partial(_match, kind, tie_breaker=0.3) for kind in ("best_fields", "cross_fields")},
}

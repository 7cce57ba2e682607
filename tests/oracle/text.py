"""Analyzers and text conditions, as the docs describe them. A NUL always separates words."""

import re
import unicodedata
from functools import cache
from itertools import groupby, product
from typing import NamedTuple

import rjieba
import Stemmer

_STEMMERS = {name: Stemmer.Stemmer(name.split("_")[-1]) for name in ("english", "french", "single_word_english")}
_UNSTEMMED = {"english": "standard", "french": "standard", "single_word_english": "single_word"}
_STOP_WORDS = {"english": ("a", "the", "it"), "french": ("a", "le", "dont")}
"""Only those that are among the generated words."""
_LETTER = r"[^\W_\u4e00-\u9fff]"
_STANDARD = re.compile(
    rf"[\u4e00-\u9fff🍕😀]|[a-zA-Z](\+\+|[+#](?!{_LETTER}))"
    rf"|(\d+(\.\d+|,\d\d\d(?!\d))*|{_LETTER}){_LETTER}*(['’]{_LETTER}+)*"
)
"""Enough for the generated texts and their parts."""


class Word(NamedTuple):
    term: str
    written: str
    spelled: str
    """With its accents."""
    start: int
    end: int


def _script(character):
    return "han" if "\u4e00" <= character <= "\u9fff" else "word" if character.isalnum() else None


def _plain(word):
    return "".join(it for it in unicodedata.normalize("NFD", word) if not unicodedata.combining(it))


def _cut(text, analyzer, delimiter):
    """The words as they stand in the text."""
    if analyzer == "standard":
        return [match[0] for match in _STANDARD.finditer(text)]
    if analyzer in ("split", "fuzzy"):
        return [piece.strip() for part in text.split("\0") for piece in part.split(delimiter) if piece.strip()]
    found = []
    for script, characters in groupby(text, _script):
        run = "".join(characters)
        if script == "word":
            found.append(run)
        elif script == "han":
            found += rjieba.cut(run, False) if analyzer in ("min_word", "max_word") else list(run)
    return found


@cache
def words(text, analyzer, delimiter=None):
    found, end, base = [], 0, _UNSTEMMED.get(analyzer, analyzer)
    for piece in _cut(text, base, delimiter):
        end = text.index(piece, end) + len(piece)
        spelled = written = piece.casefold() if base == "fuzzy" else piece.lower()
        if base == "standard":
            spelled = re.sub("^l['’](?=..)|['’]s$|['’,]", "", unicodedata.normalize("NFKC", piece).casefold())
            written = _plain(spelled)
        if analyzer == "french":
            term = _plain(_STEMMERS[analyzer].stemWord(spelled))
        else:
            term = _STEMMERS[analyzer].stemWord(written) if analyzer in _STEMMERS else written
        found.append(Word(term, written, spelled, end - len(piece), end))
    return found


def tokens(text, analyzer, delimiter=None):
    return [word.term for word in words(text, analyzer, delimiter)]


@cache
def positions(text, analyzer, delimiter):
    """The tokens of a stored text, as a set for each position."""
    if analyzer != "max_word":
        return [{token} for token in tokens(text, analyzer, delimiter)]
    found = []
    for script, characters in groupby(text, _script):
        run = "".join(characters)
        others = [word for word in rjieba.cut_all(run) if len(word) > 1] if script == "han" else []
        starts = dict(_placed(run, analyzer, None))
        for at in range(len(run) if script == "han" else len(starts)):
            found.append({starts.get(at), *(word for word in others if run.startswith(word, at))} - {None})
    return found


def _placed(text, analyzer, delimiter):
    """A query's tokens with their positions. Under `max_word`, each Chinese character takes one."""
    found, at = [], 0
    for token in tokens(text, analyzer, delimiter):
        found.append((at, token))
        at += len(token) if analyzer == "max_word" and _script(token[0]) == "han" else 1
    return found


@cache
def edits(a, b):
    if not a or not b:
        return len(a) + len(b)
    ways = [edits(a[1:], b) + 1, edits(a, b[1:]) + 1, edits(a[1:], b[1:]) + (a[0] != b[0])]
    if len(a) > 1 and a[:2] == b[:2][::-1]:
        ways.append(edits(a[2:], b[2:]) + 1)
    return min(ways)


def _typos(word, fuzziness):
    if fuzziness == "auto:4,8":
        letters = sum(not character.isdigit() for character in word)
        return (letters >= 4) + (letters >= 8)
    return (len(word) >= 3) + (len(word) >= 6) if fuzziness == "auto" else fuzziness


def _folded(text):
    return text.casefold().replace("\0", " ")


@cache
def _held(text, analyzer, delimiter):
    return set().union(*positions(text, analyzer, delimiter))


class _Sought(NamedTuple):
    """One word of a query, as one field reads it."""

    field: tuple
    word: Word
    typos: int
    is_prefix: bool
    synonyms: list
    is_left_out: bool
    apart_from: frozenset = frozenset()

    def is_in(self, text):
        field, word = self.field, self.word
        if field.analyzer == "fuzzy":
            return word.term in _folded(text)
        written = _held(text, _UNSTEMMED.get(field.analyzer, field.analyzer), field.delimiter) - self.apart_from
        return (
            word.term in _held(text, field.analyzer, field.delimiter)
            or word.written in written
            or (self.is_prefix and any(other.startswith(word.written) for other in written))
            or (self.typos > 0 and any(edits(word.written, other) <= self.typos for other in written))
            or any(has_phrase(field, text, {"query": synonym}) for synonym in self.synonyms)
        )


def _sought(field, options):
    analysis = field.analyzer, field.delimiter
    own, terms = words(options["query"], *analysis), tokens(options["query"], *analysis)
    listed = _STOP_WORDS.get(field.analyzer, ()) if field.stop_words is None else field.stop_words
    stop_words = {word.spelled for text in listed for word in words(text, *analysis)}
    synonyms = [[] for _ in own]
    for group, start in product(field.synonyms, range(len(own))):
        for source in (tokens(text, *analysis) for text in group):
            if terms[start : start + len(source)] == source:
                for at in range(start, start + len(source)):
                    synonyms[at] += [text for text in group if tokens(text, *analysis) != source]
    return [
        _Sought(
            field,
            word,
            _typos(word.written, options.get("fuzziness", 0)),
            is_prefix := options.get("prefix", False) and word is own[-1],
            others,
            word.spelled in stop_words and not (others or is_prefix),
        )
        for word, others in zip(own, synonyms, strict=True)
    ]


def _enough(found, options):
    needed = len(found) if options.get("operator") == "and" else options.get("minimum_should_match", 1)
    return sum(found) >= max(count_of(needed, len(found)), 1)


def matcher(field, options):
    """A test of a field's texts."""
    every = _sought(field, options)
    kept = {it.word.term: it for it in [it for it in every if not it.is_left_out] or every}.values()
    return lambda texts: _enough([any(map(it.is_in, texts)) for it in kept], options)


def matcher_across(fields, options):
    """A test of the texts of each field. A field has a word if it has all its own words that overlap that."""
    readings, every = [_sought(field, options) for field in fields], []
    readings = [
        [it._replace(apart_from={other.word.written for other in own} - {it.word.written}) for it in own]
        for own in readings
    ]
    for word in words(options["query"], "standard"):
        by_field = [[it for it in own if it.word.start < word.end and word.start < it.word.end] for own in readings]
        every += [(word.term, by_field)] * any(by_field)
    kept = [pair for pair in every if not any(own and all(it.is_left_out for it in own) for own in pair[1])]
    wanted = dict(kept or every).values()

    def has(own, texts):
        return bool(own) and all(any(map(it.is_in, texts)) for it in own)

    return lambda texts: _enough([any(map(has, by_field, texts)) for by_field in wanted], options)


def count_of(share, total):
    size = abs(int(str(share).rstrip("%")))
    size = total * size // 100 if str(share).endswith("%") else size
    return total - size if str(share).startswith("-") else size


def has_token(field, text, test):
    [(kind, operand)] = test.items()
    passes = {
        "term": lambda token: token == operand,
        "prefix": lambda token: token.startswith(operand),
        "wildcard": lambda token: fits(operand, token),
        "range": lambda token: operand["gte"] <= token < operand["lt"],
    }[kind]
    return any(passes(token) for here in positions(text, field.analyzer, field.delimiter) for token in here)


def has_phrase(field, text, options):
    phrase = options["query"]
    if field.analyzer == "fuzzy":
        return bool(phrase) and _folded(phrase) in _folded(text)
    if field.analyzer == "french" and has_phrase(field._replace(analyzer="standard"), text, options):
        return True
    wanted, held = _placed(phrase, field.analyzer, field.delimiter), positions(text, field.analyzer, field.delimiter)
    if (slop := options.get("slop")) and wanted:
        for places in product(*([at for at, here in enumerate(held) if token in here] for _, token in wanted)):
            shifts = [place - at for (at, _), place in zip(wanted, places, strict=True)]
            used = {(place, token) for (_, token), place in zip(wanted, places, strict=True)}
            if max(shifts) - min(shifts) <= slop and len(used) == len(wanted):
                return True
        return False
    starts = range(len(held) - wanted[-1][0]) if wanted else ()
    return any(all(token in held[start + at] for at, token in wanted) for start in starts)


@cache
def fits(pattern, text):
    if not pattern:
        return not text
    if pattern[0] == "*":
        return any(fits(pattern[1:], text[at:]) for at in range(len(text) + 1))
    if pattern[0] == "\\":
        return text[:1] == pattern[1] and fits(pattern[2:], text[1:])
    return bool(text) and pattern[0] in ("?", text[0]) and fits(pattern[1:], text[1:])

"""Looks for a Debian package by two words of its summary, in either order.

A rare word is in at most 50 packages, and a common word in at least one of 100. Both have four or more letters, one has
five or more, and neither is a stop word. The same pairs are then asked with one typo, and with the last word cut short.
Each side uses one form of query for all three, since a search box cannot know which it has been given.
"""

import random
import re
import string
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from statistics import mean

from benchmarks.relevance import corpora, forms
from benchmarks.relevance.scoring import target
from benchmarks.relevance.sides import Corpus, Sides
from benchmarks.versus.report import THEM, US, table

FIELDS = {"name": 3, "summary": 2, "description": 1}
TARGETS = {"as written": 95, "one typo": 90, "cut short": 90}
# Words that touch `.`, `'`, `:` or `_` on the way to another word are left out, as the two sides cut those differently.
_WORD = re.compile(r"(?<![\w.':])[a-z]{4,}(?!\w|[.':]\w)")


def rows_by_word(texts: Iterable[str]) -> Counter[str]:
    return Counter(word for text in texts for word in set(re.findall("[a-z]+", text.lower())))


def pair(text: str, counts: Mapping[str, int], rows: int, chance: random.Random) -> list[str] | None:
    words = sorted(set(_WORD.findall(text.lower())) - corpora.STOP)
    rare, common = [it for it in words if counts[it] <= 50], [it for it in words if counts[it] >= rows / 100]
    pairs = [(one, other) for one in rare for other in common if max(len(one), len(other)) >= 5]
    return chance.sample(chance.choice(pairs), 2) if pairs else None


def with_typo(words: Sequence[str], chance: random.Random) -> str:
    """Inserts, deletes, replaces or swaps a letter, anywhere in a word of five or more."""
    which = chance.choice([at for at, word in enumerate(words) if len(word) >= 5])
    word = wrong = words[which]
    while wrong == word:
        at, letter = chance.randrange(len(word)), chance.choice(string.ascii_lowercase)
        rest = word[at:]
        wrong = word[:at] + chance.choice([letter + rest, rest[1:], letter + rest[1:], rest[1::-1] + rest[2:]])
    return " ".join([*words[:which], wrong, *words[which + 1 :]])


def measure(sides: Sides, given: Namespace) -> None:
    rows, chance = corpora.packages(given.texts), random.Random(1)
    counts = rows_by_word(" ".join(row[name] for name in FIELDS) for row in rows)
    pairs = {row["id"]: words for row in rows if (words := pair(row["summary"], counts, len(rows), chance))}
    asked: dict[str, dict[str, str]] = {kind: {} for kind in TARGETS}
    for key in chance.sample(list(pairs), given.queries):
        first, last = pairs[key]
        asked["as written"][key] = f"{first} {last}"
        asked["one typo"][key] = with_typo(pairs[key], chance)
        asked["cut short"][key] = f"{first} {last[: chance.randrange(3, len(last))]}"
    english = Corpus("packages", FIELDS, len(rows), lambda: rows)
    sides.load(english)
    sides.load_ours(standard := english._replace(analyzer="standard"))
    theirs = list(forms.SHORT)[: None if given.all_forms else 1]
    contenders = {US: partial(sides.ask_ours, english), f"{US}, standard analyzer": partial(sides.ask_ours, standard)}
    contenders |= {f"{THEM}, {name}": partial(sides.ask_theirs, english, forms.SHORT[name]) for name in theirs}
    missed = {
        name: {kind: [key for key, text in texts.items() if key not in ask(text)] for kind, texts in asked.items()}
        for name, ask in contenders.items()
    }
    shares = {name: {it: 100 - 100 * len(missed[name][it]) / given.queries for it in asked} for name in missed}
    table(f"Known items of {len(rows):,} packages, % in the top 10", shares)
    best = max((name for name in shares if name.startswith(THEM)), key=lambda name: mean(shares[name].values()))
    for kind, least in TARGETS.items():
        target(kind.capitalize(), shares[US][kind], least)
        target(f"{kind.capitalize()}, against OpenSearch's best form", shares[US][kind], shares[best][kind])
    for kind, keys in missed[US].items() if given.misses else ():
        for key in keys:
            who = "Both miss" if key in missed[best][kind] else f"Only {US} misses"
            text = asked[kind][key]
            print(f"{who} {key}, {kind}: {text!r} for {asked['as written'][key]!r} gives", *contenders[US](text)[:3])

"""Times every prefix of texts as they are typed, over HTTP. Each answer has 10 highlighted rows and an exact total.

A row's title is the first half of one Debian summary and the second half of another. Its body is two sentences, each
drawn from all those of Debian's long descriptions and WordNet's definitions. So words and phrases are about as frequent
as in real text, and rows are not copies, but the vocabulary does not grow with the rows.

A typed text is the first three words of a summary, and every third text has a typo. The sides warm up on other texts,
and then take turns, so each keystroke is timed the first time that it is asked, unless two texts start alike.
"""

import random
import statistics
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from benchmarks.harness import ratio
from benchmarks.relevance import corpora, forms
from benchmarks.relevance.known_items import with_typo
from benchmarks.relevance.sides import Corpus, Sides
from benchmarks.versus.report import THEM, US, table
from benchmarks.versus.wire import Client, request
from polydex.model.types.values import Row

FIELDS = {"title": 2, "body": 1}
TIMED, WARMING = 36, 72
_FORMS = {f"{THEM}, bool_prefix": forms.bool_prefix, f"{THEM}, word by word": forms.word_by_word}
_MEASURES = {"median": statistics.median, "p95": lambda it: statistics.quantiles(it, n=20)[-1], "mean": statistics.mean}


def _rows(folder: Path, summaries: Sequence[list[str]], count: int) -> Iterator[Row]:
    described = {it for row in corpora.packages(folder) for it in corpora.sentences(row["description"])}
    defined = {f"{it.words[0]}: {it.definition}." for it in corpora.synsets(folder).values()}
    sentences, chance = sorted(it for it in described | defined if 20 <= len(it) <= 200), random.Random(3)
    for number in range(count):
        one, other = chance.choices(summaries, k=2)
        title = " ".join(one[: len(one) // 2] + other[len(other) // 2 :])
        yield {"id": f"{number:08}", "title": title, "body": " ".join(chance.choices(sentences, k=2))}


def _keystrokes(summaries: Sequence[list[str]]) -> list[list[str]]:
    """For each text, what the search box holds after each letter."""
    starts = sorted({" ".join(it[:3]).lower() for it in summaries if len(it) >= 3 and "".join(it[:3]).isalpha()})
    chance = random.Random(3)
    texts = chance.sample([it for it in starts if max(map(len, it.split())) >= 5], WARMING + TIMED)
    texts[::3] = [with_typo(text.split(), chance) for text in texts[::3]]
    return [[text[:end] for end, letter in enumerate(text, 1) if letter != " "] for text in texts]


def _encode(corpus: Corpus, name: str, text: str) -> bytes:
    if name == US:
        return request("POST", f"/v1/tables/{corpus.name}/search", {"q": text, "fields": FIELDS})
    marked = {it: {"matched_fields": [f"{it}.plain", f"{it}.plain._index_prefix"]} for it in FIELDS}
    body = {"query": _FORMS[name](text, FIELDS), "track_total_hits": True, "highlight": {"fields": marked}}
    return request("POST", f"/{corpus.name}/_search", body)


def _contents(name: str, answer: bytes) -> tuple[int, int]:
    """The total, and how many rows have highlights. They show whether the sides do comparable work."""
    page = msgspec.json.decode(answer)
    if name == US:
        return page["total"], sum(map(bool, page["highlights"]))
    return page["hits"]["total"]["value"], sum("highlight" in hit for hit in page["hits"]["hits"])


def _cache_files(folder: Path) -> None:
    for path in folder.rglob("*"):
        with suppress(OSError), path.open("rb") as file:  # It may be a folder, or have been merged away.
            while file.read(2**20):
                pass


def measure(sides: Sides, given: Namespace) -> None:
    summaries = [row["summary"].split() for row in corpora.packages(given.texts)]
    corpus = Corpus("mixed", FIELDS, given.rows, lambda: _rows(given.texts, summaries, given.rows))
    sides.load(corpus)
    for side in sides:
        side.service.settle()
    _cache_files(given.data)
    times: dict[str, dict[str, list[float]]] = {
        kind: defaultdict(list) for kind in ("all", "1 or 2 letters", "one word", "several words")
    }
    contents = defaultdict(list)
    with Client(sides.ours.port) as ours, Client(sides.theirs.port) as theirs:
        for at, typed in enumerate(_keystrokes(summaries)):
            for name, client in ({US: ours} | dict.fromkeys(_FORMS, theirs)).items():
                for text in typed:
                    encoded, started = _encode(corpus, name, text), time.perf_counter()
                    answer = client.send(encoded)
                    milliseconds = 1000 * (time.perf_counter() - started)
                    if at >= WARMING:
                        kind = "several words" if " " in text else "one word" if len(text) > 2 else "1 or 2 letters"
                        times[kind][name].append(milliseconds)
                        times["all"][name].append(milliseconds)
                        contents[name].append(_contents(name, answer))
    for kind, by_side in times.items():
        figures = {name: {title: of(it) for title, of in _MEASURES.items()} for name, it in by_side.items()}
        table(f"{len(by_side[US])} keystrokes at {given.rows:,} rows, {kind}, ms", figures)
    means = {name: map(statistics.mean, zip(*it, strict=True)) for name, it in contents.items()}
    table("An answer, on average", {it: dict(zip(("total", "highlighted"), means[it], strict=True)) for it in means})
    for title, of in _MEASURES.items():
        quickest = min(of(times["all"][name]) for name in _FORMS)
        ratio(f"The {title} against OpenSearch's quicker form", of(times["all"][US]) / quickest, most=1)

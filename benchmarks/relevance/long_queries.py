"""Natural-language queries of 8 to 40 words, judged by the structure of the data.

Packages: the query is the first sentence of a package's long description, and only names and summaries are searched.
The package itself has a gain of 2, and the others that are built from its source package a gain of 1.

WordNet: the query is the definition of a sense, and the words and definitions of all senses are searched. Those that
are one step broader or narrower have a gain of 1. The sense itself is left out of the answer.
"""

import random
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from statistics import mean
from typing import NamedTuple

from benchmarks.relevance import corpora, forms
from benchmarks.relevance.scoring import ndcg, target
from benchmarks.relevance.sides import Corpus, Sides
from benchmarks.versus.report import THEM, US, table


class Judged(NamedTuple):
    text: str
    gains: dict[str, int]
    left_out: str = ""

    def score(self, found: list[str]) -> float:
        return ndcg([key for key in found if key != self.left_out], self.gains)


def _sets(given: Namespace) -> Iterator[tuple[Corpus, list[Judged]]]:
    packages, families = corpora.packages(given.texts), defaultdict(list)
    for row in packages:
        families[row["source"]].append(row)
    chance = random.Random(2)
    members = ((chance.choice(family), {it["id"]: 1 for it in family}) for family in families.values())
    judged = [Judged(corpora.sentences(row["description"])[0], gains | {row["id"]: 2}) for row, gains in members]
    yield Corpus("summaries", {"name": 1, "summary": 1}, len(packages), lambda: packages), judged

    senses = corpora.synsets(given.texts)
    rows = [{"id": key, "words": ", ".join(it.words), "definition": it.definition} for key, it in senses.items()]
    judged = [Judged(it.definition, dict.fromkeys(it.neighbours, 1), key) for key, it in senses.items()]
    yield Corpus("wordnet", {"words": 1, "definition": 1}, len(rows), lambda: rows), judged


def measure(sides: Sides, given: Namespace) -> None:
    for whole, judged in _sets(given):
        fitting = [it for it in judged if it.gains and 8 <= len(it.text.split()) <= 40]
        queries = random.Random(2).sample(fitting, given.queries)
        layouts = {"1 shard": whole, "8 shards": whole._replace(shards=8)}
        found: dict[str, dict[str, list[list[str]]]] = defaultdict(dict)
        for layout, corpus in layouts.items():
            sides.load(corpus)
            contenders = {US: partial(sides.ask_ours, corpus)}
            if corpus is whole:
                sides.load_ours(standard := corpus._replace(analyzer="standard"))
                contenders[f"{US}, standard analyzer"] = partial(sides.ask_ours, standard)
            contenders |= {f"{THEM}, {name}": partial(sides.ask_theirs, corpus, it) for name, it in forms.LONG.items()}
            for name, ask in contenders.items():
                found[name][layout] = [ask(it.text, limit=11) for it in queries]
        scores = {name: {it: mean(map(Judged.score, queries, found[name][it])) for it in found[name]} for name in found}
        table(f"Long queries on {whole.size:,} rows of {whole.title}, nDCG@10 in %", scores)
        best = {it: max((scores[name][it], name) for name in scores if name.startswith(THEM)) for it in layouts}
        for layout, (least, _) in best.items():
            target(f"On {layout}, against OpenSearch's best form", scores[US][layout], least)
        same = mean(one == eight for one, eight in zip(*found[US].values(), strict=True))
        target("The same order on 1 and 8 shards, % of queries", 100 * same, 100)
        for query, ours, theirs in zip(
            queries, found[US]["1 shard"], found[best["1 shard"][1]]["1 shard"], strict=True
        ):
            if given.misses and query.score(theirs) - query.score(ours) > 40:
                print(f"{query.text!r} wants {list(query.gains)[:3]}: {US} has {ours[:3]}, {THEM} {theirs[:3]}")

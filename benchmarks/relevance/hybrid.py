"""Looks for one of 10,000 WordNet nouns by text, by vector, and by both. A row is a sense's first word and definition.

Exact queries are half of the mix: a rare and a common word of the row, as for known items. A quarter are reworded: the
row's text with each word that has a synonym in WordNet replaced by one, if at least half of those that are not stop
words have one. A quarter are other names: the sense's other words, as far as they share none with the row.

The vectors come from sentence-transformers/all-MiniLM-L6-v2 (Apache 2.0), in Xenova's ONNX export.
OpenSearch is asked by text alone, because its build here has no plugins for vectors and fusion.
"""

import hashlib
import random
import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

from benchmarks.relevance import corpora, forms
from benchmarks.relevance.known_items import pair, rows_by_word
from benchmarks.relevance.scoring import ndcg, target
from benchmarks.relevance.sides import Corpus, Sides
from benchmarks.versus.report import THEM, US, table

MODEL = "Xenova/all-MiniLM-L6-v2"
ROWS = 10_000
_VECTOR = {"vector": {"type": "vector", "dimension": 384, "metric": "cosine"}}
_BOTH = f"{US}, hybrid"


def embed(texts: Sequence[str], folder: Path) -> list[list[float]]:
    """The mean of each text's token vectors, as the model was trained to be used."""
    kept = folder / f"embeddings-{hashlib.sha256(repr((MODEL, texts)).encode()).hexdigest()[:16]}.npy"
    if not kept.exists():
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
        model, vectors = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx")), []
        for text in texts:
            encoded = tokenizer.encode(text)
            ids = np.array([encoded.ids[: sum(encoded.attention_mask)]], np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            vectors.append(model.run(None, inputs)[0][0].mean(axis=0))
        np.save(kept, vectors)
    return np.load(kept).tolist()


def _reworded(text: str, synonyms: Mapping[str, list[str]], chance: random.Random) -> str | None:
    words = re.findall(r"[\w'-]+", text.lower())
    others = {word: synonyms.get(word) for word in words if word not in corpora.STOP}
    if 2 * sum(map(bool, others.values())) < len(others):
        return None
    return " ".join(chance.choice(others.get(word) or [word]) for word in words)


def _other_names(text: str, names: Sequence[str]) -> str:
    used = rows_by_word([text]).keys()
    return ", ".join(name for name in names if used.isdisjoint(rows_by_word([name])))


def measure(sides: Sides, given: Namespace) -> None:
    chance, synonyms = random.Random(4), corpora.synonyms(given.texts)
    senses = corpora.synsets(given.texts)
    nouns = [(key, it) for key, it in senses.items() if key.startswith("n")]
    texts = {key: f"{it.words[0]}: {it.definition}" for key, it in chance.sample(nouns, ROWS)}
    counts, vectors = rows_by_word(texts.values()), embed(list(texts.values()), given.data)
    rows = [{"id": key, "text": texts[key], "vector": vector} for key, vector in zip(texts, vectors, strict=True)]
    corpus = Corpus("nouns", {"text": 1}, ROWS, lambda: rows, other_fields=_VECTOR)
    sides.load_ours(corpus)
    sides.load_theirs(corpus._replace(other_fields={}))
    kinds = {
        "exact": {key: " ".join(pair(text, counts, ROWS, chance) or ()) for key, text in texts.items()},
        "reworded": {key: _reworded(text, synonyms, chance) for key, text in texts.items()},
        "other names": {key: _other_names(text, senses[key].words) for key, text in texts.items()},
    }
    contenders = {
        f"{THEM}, text alone": lambda text, _: sides.ask_theirs(corpus, forms.word_by_word, text),
        f"{US}, text alone": lambda text, _: sides.ask_ours(corpus, text),
        f"{US}, vectors alone": lambda _, knn: sides.ask_ours(corpus, "", knn=knn),
        _BOTH: lambda text, knn: sides.ask_ours(corpus, text, knn=knn),
    }
    scores: dict[str, dict[str, float]] = {name: {} for name in contenders}
    for kind, made in kinds.items():
        keys = chance.sample([key for key in made if made[key]], given.queries)
        near = [{"vector": {"vector": it}} for it in embed([made[key] for key in keys], given.data)]
        for name, ask in contenders.items():
            scores[name][kind] = mean(ndcg(ask(made[key], knn), {key: 1}) for key, knn in zip(keys, near, strict=True))
    for row in scores.values():
        row["the mix"] = row["exact"] / 2 + row["reworded"] / 4 + row["other names"] / 4
    table(f"Hybrid search of {ROWS:,} nouns, nDCG@10 in %", scores)
    for name in (f"{US}, text alone", f"{US}, vectors alone"):
        target(f"Hybrid against {name}", scores[_BOTH]["the mix"], scores[name]["the mix"])

"""Real text, which apt fetches into the data folder. The system's own lists and packages stay as they are.

The package descriptions are those of Debian 12, by Debian's maintainers, under each package's licence. WordNet 3.0 is
copyright 2006 by Princeton University, under the WordNet licence, and comes from Debian's `wordnet-base`.
"""

import re
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from polydex.model.text.analyzers import STOP_WORDS
from polydex.model.types.values import Row

STOP = frozenset(STOP_WORDS["english"].split())
_SOURCE = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirror} bookworm main\n"
_PARTS_OF_SPEECH = {"n": "noun", "v": "verb", "a": "adj", "r": "adv"}


class Synset(NamedTuple):
    words: list[str]
    definition: str
    neighbours: list[str]
    """The keys of the senses that are one step broader or narrower."""


def fetch(folder: Path) -> None:
    if (folder / "wordnet").exists():
        return
    (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
    mirrors = subprocess.check_output(["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"])
    mirror = next(it for it in mirrors.decode().split() if it.rstrip("/").endswith("/debian"))
    (folder / "sources.list").write_text(_SOURCE.format(mirror=mirror))
    options = {"Dir::State::Lists": folder / "lists", "Dir::Cache": folder, "Acquire::Languages": "en"}
    options |= {"Dir::Etc::SourceList": folder / "sources.list", "Dir::Etc::SourceParts": "-"}
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
    subprocess.run([*apt, "update", "--error-on=any"], check=True)
    subprocess.run([*apt, "download", "wordnet-base"], check=True, cwd=folder)
    subprocess.run(["dpkg", "--extract", next(folder.glob("wordnet-base*.deb")), folder / "wordnet"], check=True)


def _stanzas(folder: Path, name: str) -> Iterator[dict[str, str]]:
    path = next(folder.glob(f"lists/*_{name}*"))
    for stanza in subprocess.check_output(["/usr/lib/apt/apt-helper", "cat-file", path]).decode().split("\n\n"):
        if stanza:
            yield dict(re.findall(r"^([\w-]+): (.*(?:\n .*)*)", stanza, re.MULTILINE))


@cache
def packages(folder: Path) -> list[Row]:
    """Each has its `name`, its one-line `summary`, its long `description` and the name of its `source` package."""
    texts = {it["Description-md5"]: it["Description-en"] for it in _stanzas(folder, "Translation-en")}
    rows = {}
    for stanza in _stanzas(folder, "Packages"):
        name = stanza["Package"]
        summary, _, description = texts.get(stanza["Description-md5"], stanza["Description"]).partition("\n")
        description = " ".join(word for word in description.split() if word != ".")
        source = stanza.get("Source", name).split()[0]
        rows[name] = {"id": name, "name": name, "summary": summary, "description": description, "source": source}
    return list(rows.values())


def _lines(folder: Path, kind: str) -> Iterator[tuple[str, str]]:
    for letter, name in _PARTS_OF_SPEECH.items():
        lines = (folder / f"wordnet/usr/share/wordnet/{kind}.{name}").read_text().splitlines()
        yield from ((letter, line) for line in lines if not line.startswith(" "))  # The licence is indented.


@cache
def synsets(folder: Path) -> dict[str, Synset]:
    """WordNet's senses, by part of speech and offset. The manual page wndb(5WN) has the format."""
    found = {}
    for letter, line in _lines(folder, "data"):
        head, _, gloss = line.partition(" | ")
        offset, _, _, count, *rest = head.split()
        words = [word.partition("(")[0].replace("_", " ") for word in rest[: 2 * int(count, 16) : 2]]
        neighbours = [part + key for key, part in re.findall(r" [@~]i? (\d{8}) ([nv])", head)]
        found[letter + offset] = Synset(words, gloss.partition('"')[0].strip("; "), neighbours)
    return found


def synonyms(folder: Path) -> dict[str, list[str]]:
    """For each word, the other words of its first sense, in the part of speech that has most senses seen in use."""
    firsts: dict[str, tuple[int, str]] = {}
    for letter, line in _lines(folder, "index"):
        word, _, count, *rest = line.split()
        seen, first, *_ = rest[-int(count) - 1 :]
        firsts[word] = max(firsts.get(word, (-1, "")), (int(seen), letter + first))
    senses = synsets(folder)
    return {word: [it for it in senses[key].words if word not in it.lower()] for word, (_, key) in firsts.items()}


def sentences(text: str) -> list[str]:
    return re.split(r"(?<=[a-z)][.!?]) (?=[A-Z])", text)

"""Gathers the values of new documents, and writes them as a segment."""

from collections.abc import Sequence
from functools import partial
from typing import IO, Any

import numpy as np

from polydex.searchindex.columns.arrays import Array
from polydex.searchindex.columns.dictionary import write_numbers, write_strings
from polydex.searchindex.columns.file import ArrayWriter
from polydex.searchindex.columns.segment import Kind
from polydex.searchindex.columns.writing import ColumnSource, Encoded, Outline, Presort, write_segment


class SegmentBuilder:
    """Documents are numbered at each level in the order in which they are added. Writing sorts the rows."""

    def __init__(self, shard: int, enclosing: Sequence[int]) -> None:
        self._shard = shard
        self._enclosing = enclosing
        self.rows = 0
        self.parents: list[list[int]] = [[] for _ in enclosing]
        """By level: each child's parent."""
        self._columns: dict[str, tuple[Kind, int, list[Array], list[Any]]] = {}

    def add(self, name: str, kind: Kind, level: int, docs: Sequence[int] | Array, values: Sequence[Any]) -> None:
        """Gives each document a value in a column. Strings are bytes, terms are text, and vectors are packed."""
        if len(docs):
            _, _, all_docs, all_values = self._columns.setdefault(name, (kind, level, [], []))
            all_docs.append(np.asarray(docs, np.intp))
            all_values += values

    def write(self, file: IO[bytes], name: str, presort: Presort) -> None:
        sources = {
            column: ColumnSource(kind, level, partial(_encode, kind, docs, values))
            for column, (kind, level, docs, values) in self._columns.items()
        }
        parents = [np.array(level, np.intp) for level in self.parents[1:]]
        write_segment(file, name, Outline(self._shard, self.rows, self._enclosing, parents), presort, sources)


def _encode(kind: Kind, doc_lists: list[Array], values: list[Any], writer: ArrayWriter, name: str) -> Encoded:
    docs = np.concatenate(doc_lists)
    if kind == "points":
        return Encoded(1, [(docs, np.array(values, np.float64).T.copy())])
    if kind == "vectors":
        return Encoded(1, [(docs, np.frombuffer(b"".join(values), "<f4").reshape(len(docs), -1))])
    if kind in ("integers", "doubles"):
        numbers = np.fromiter(values, np.int64 if kind == "integers" else np.float64, len(values))
        different, ordinals = np.unique(numbers, return_inverse=True)
        return Encoded(write_numbers(writer, name, different), [(docs, ordinals)])
    strings = sorted(set(values))  # Text sorts as its UTF-8 does.
    ordinal_of = dict(zip(strings, range(len(strings)), strict=True))
    ordinals = np.fromiter(map(ordinal_of.__getitem__, values), np.intp, len(values))
    size = write_strings(writer, name, [list(map(str.encode, strings)) if kind == "terms" else strings])
    return Encoded(size, [(docs, ordinals)])

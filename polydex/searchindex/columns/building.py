"""Gathers the values of new documents, and writes them as a segment."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from polydex.searchindex.columns.arrays import Array
from polydex.searchindex.columns.dictionary import write_numbers, write_strings
from polydex.searchindex.columns.file import ArrayWriter
from polydex.searchindex.columns.segment import Kind
from polydex.searchindex.columns.writing import ColumnSource, Encoded, Outline, Presort, write_segment


class _Values:
    """One column's values so far. They become arrays as they come, so that their objects are soon freed."""

    def __init__(self, kind: Kind, level: int) -> None:
        self.kind, self.level = kind, level
        self._docs: list[Array] = []
        self._values: list[Array] = []
        self._numbers: dict[Any, int] = defaultdict(itertools.count().__next__)
        """A number for each different string, in the order in which they came."""

    def add(self, docs: Array, values: Sequence[Any] | Array) -> None:
        self._docs.append(docs)
        if self.kind in ("strings", "terms", "words"):
            self._values.append(np.fromiter(map(self._numbers.__getitem__, values), np.int32, len(values)))
        elif self.kind == "vectors":
            self._values.append(np.frombuffer(b"".join(values), "<f4").reshape(len(docs), -1))
        else:
            self._values.append(np.asarray(values, np.int64 if self.kind == "integers" else np.float64))

    def encode(self, writer: ArrayWriter, name: str) -> Encoded:
        docs, values = np.concatenate(self._docs), np.concatenate(self._values)
        if self.kind in ("points", "vectors"):
            return Encoded(1, [(docs, values.T.copy() if self.kind == "points" else values)])
        if self.kind in ("integers", "doubles"):
            different, ordinals = np.unique(values, return_inverse=True)
            return Encoded(write_numbers(writer, name, different), [(docs, ordinals)])
        strings = list(self._numbers)
        order = sorted(range(len(strings)), key=strings.__getitem__)  # Text sorts as its UTF-8 does.
        ordinals = np.empty(len(order), np.int32)
        ordinals[order] = np.arange(len(order))
        ordered = map(strings.__getitem__, order)
        size = write_strings(writer, name, [list(ordered if self.kind == "strings" else map(str.encode, ordered))])
        return Encoded(size, [(docs, ordinals.take(values))])


class SegmentBuilder:
    """Documents are numbered at each level in the order in which they are added. Writing sorts the rows."""

    def __init__(self, shard: int, enclosing: Sequence[int]) -> None:
        self._shard = shard
        self._enclosing = enclosing
        self.rows = 0
        self.parents: list[list[int]] = [[] for _ in enclosing]
        """By level: each child's parent."""
        self._columns: dict[str, _Values] = {}

    def add(self, name: str, kind: Kind, level: int, docs: Array, values: Sequence[Any] | Array) -> None:
        """Gives each document a value in a column. Strings are bytes, terms and words text, and vectors packed."""
        if len(docs):
            (self._columns.get(name) or self._columns.setdefault(name, _Values(kind, level))).add(docs, values)

    def write(self, file: IO[bytes], name: str, presort: Presort) -> None:
        sources = {column: ColumnSource(own.kind, own.level, own.encode) for column, own in self._columns.items()}
        parents = [np.array(level, np.intp) for level in self.parents[1:]]
        write_segment(file, name, Outline(self._shard, self.rows, self._enclosing, parents), presort, sources)

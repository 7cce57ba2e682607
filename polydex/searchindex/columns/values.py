"""Columns of values that can be compared: keywords, numbers, dates and booleans, and also words and flags.

Each has a dictionary, and *postings*: the documents of the first ordinal in order, then those of the second, and so
on. For numbers that is a one-dimensional BKD tree, flattened: any range of values is one slice of the postings.
"""

from collections.abc import Iterable

import numpy as np

from polydex.model.caching import cached_property
from polydex.searchindex.columns.arrays import Array, Docs, Selection, expand, first_of_runs, pick
from polydex.searchindex.columns.dictionary import read_dictionary
from polydex.searchindex.columns.file import ArrayReader, ArrayWriter


class ByDocument:
    """The way from a document to its ordinals, of which there are `size` different ones.

    If no document has several, `ordinals` has one for each, which is `size` if it has none. Otherwise `ordinals` has
    those of the first document in order, then those of the second, and `bounds` tells where each document's begin.
    """

    def __init__(self, arrays: ArrayReader, name: str, size: int, pairs: int) -> None:
        self.size = size
        self.ordinals = arrays[f"{name}.ordinals"]
        self.bounds = arrays.get(f"{name}.bounds")
        self.is_single = self.bounds is None
        self.is_dense = self.is_single and pairs == len(self.ordinals)
        """Whether every document has exactly one."""

    def pairs(self, docs: Selection) -> tuple[Docs | None, Array]:
        """Every ordinal of these documents, and the place in `docs` of each one's document; None if that is its own."""
        if self.bounds is not None:
            owners, places = expand(self.bounds[:-1][docs], self.bounds[1:][docs])
            return owners, self.ordinals[places]
        ordinals = pick(self.ordinals, docs)
        if self.is_dense:
            return None, ordinals
        owners = (ordinals != self.size).nonzero()[0]
        return owners, ordinals[owners]

    def extreme(self, docs: Selection, greatest: bool) -> Array:
        """Each document's least or greatest ordinal, or `size` if it has none."""
        if self.bounds is None:
            return pick(self.ordinals, docs)
        starts, ends = self.bounds[:-1][docs], self.bounds[1:][docs]
        return np.where(starts < ends, self.ordinals.take(ends - 1 if greatest else starts, mode="clip"), self.size)

    def has_any(self, docs: Selection) -> Array:
        if self.bounds is None:
            return pick(self.ordinals, docs) != self.size  # type: ignore[no-any-return]
        return self.bounds[:-1][docs] < self.bounds[1:][docs]


class ValueColumn:
    def __init__(self, arrays: ArrayReader, name: str) -> None:
        self._arrays, self._name = arrays, name
        self.dictionary = read_dictionary(arrays, name)
        self.postings = arrays[f"{name}.postings"]
        self.starts = arrays[f"{name}.starts"]
        """Where each ordinal's postings begin, and then their end."""
        self.start_of = self.starts.data
        """The same, for single items."""
        self.is_inverted_only = f"{name}.ordinals" not in arrays
        """Whether it lacks `by_document`, as words and flags do, which are neither sorted nor aggregated."""
        self.is_single = not self.is_inverted_only and f"{name}.bounds" not in arrays

    @cached_property
    def by_document(self) -> ByDocument:
        return ByDocument(self._arrays, self._name, self.dictionary.size, len(self.postings))

    def between(self, first: int, end: int) -> Array:
        """The postings of the ordinals from `first` to just before `end`."""
        return self.postings[self.start_of[first] : self.start_of[end]]

    def postings_of(self, ordinals: Array) -> Array:
        if 0 < len(ordinals) < 64:
            return np.concatenate([self.between(ordinal, ordinal + 1) for ordinal in ordinals.tolist()])
        return self.postings[expand(self.starts[ordinals], self.starts[1:][ordinals])[1]]


def write_postings(writer: ArrayWriter, name: str, size: int, chunks: Iterable[tuple[Array, Array]]) -> None:
    """Takes pairs of documents and ordinals. Each chunk's ordinals have to be above those of the chunk before."""
    starts = np.zeros(size + 1, np.uint32)

    def postings(chunk: tuple[Array, Array]) -> Array:
        pairs = _sorted_pairs(chunk[1], chunk[0])
        pairs = pairs[first_of_runs(pairs)]
        if len(pairs):
            least = int(pairs[0]) >> 32
            counts = np.bincount((pairs >> 32) - least)
            starts[least + 1 : least + 1 + len(counts)] = counts
        return pairs.astype(np.uint32)

    writer.add_chunks(f"{name}.postings", "<u4", map(postings, chunks))
    writer.add(f"{name}.starts", starts.cumsum(dtype=np.uint32))


def write_by_document(writer: ArrayWriter, name: str, size: int, total: int, docs: Array, ordinals: Array) -> None:
    """`total` is the number of documents. A value that a document has twice stays twice, since a sum counts both."""
    dtype = np.min_scalar_type(size)
    single = np.full(total, size, dtype)
    single[docs] = ordinals
    if np.count_nonzero(single != size) == len(docs):
        writer.add(f"{name}.ordinals", single)
    else:
        writer.add(f"{name}.ordinals", _sorted_pairs(docs, ordinals).astype(np.uint32).astype(dtype))
        writer.add(f"{name}.bounds", np.bincount(docs + 1, minlength=total + 1).cumsum(dtype=np.uint32))


def _sorted_pairs(high: Array, low: Array) -> Array:
    """Each pair as one integer, in order. Sorting those is several times as fast as a stable `argsort`."""
    pairs = high.astype(np.int64)
    pairs <<= 32
    pairs |= low
    pairs.sort()
    return pairs

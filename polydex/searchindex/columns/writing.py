"""Writes a segment, a column at a time, from values that are new (`building.py`) or in others (`merging.py`)."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, NamedTuple

import numpy as np

from polydex.searchindex.columns.arrays import Array
from polydex.searchindex.columns.file import ArrayWriter
from polydex.searchindex.columns.points import write_points
from polydex.searchindex.columns.segment import KEY, Description, Kind
from polydex.searchindex.columns.values import write_by_document, write_postings
from polydex.searchindex.columns.vectors import write_vectors
from polydex.searchindex.columns.words import write_words


class Encoded(NamedTuple):
    """A column's values, with documents numbered as they came in."""

    size: int
    """The size of its dictionary, which has been written. For points and vectors it is not 0 if there are any."""
    chunks: Iterable[tuple[Array, Array]]
    """Documents, each with an ordinal, a point or a vector. Only terms, words and vectors have several chunks."""
    has_codes: bool = False
    """For words. See `write_words`."""


class ColumnSource(NamedTuple):
    kind: Kind
    level: int
    encode: Callable[[ArrayWriter, str], Encoded]
    """Writes the dictionary under the given name."""


class Presort(NamedTuple):
    """The order of a segment's rows: by some columns, each with whether it descends, and then by key."""

    columns: tuple[tuple[str, bool], ...]
    key_descending: bool


class Outline(NamedTuple):
    """A segment's documents."""

    shard: int
    rows: int
    enclosing: Sequence[int]
    parents: Sequence[Array]
    """For each level after that of the rows: each child's parent."""


def new_name() -> str:
    return uuid.uuid4().hex


def write_segment(
    file: IO[bytes], name: str, outline: Outline, presort: Presort, sources: Mapping[str, ColumnSource]
) -> None:
    writer, sizes = ArrayWriter(file), [outline.rows, *map(len, outline.parents)]
    description = Description(name, outline.shard, sizes, list(outline.enclosing), {}, max(sizes))
    order = [sort for sort in (*presort.columns, (KEY, presort.key_descending)) if sort[0] in sources]
    sorted_by = {column: sources[column].encode(writer, column) for column in dict(order)}
    places = _places(outline.rows, [(sorted_by[column], descending) for column, descending in order])
    for level, parents in enumerate(outline.parents, 1):
        writer.add(f"_parents{level}", (parents if outline.enclosing[level] else places[parents]).astype(np.uint32))
    for column in [*sorted_by, *(sources.keys() - sorted_by.keys())]:
        kind, level, encode = sources[column]
        size, chunks, has_codes = sorted_by.pop(column) if column in sorted_by else encode(writer, column)
        if not size:
            continue
        description.columns[column] = kind, level
        if not level:
            chunks = ((places.take(docs), values) for docs, values in chunks)
        if kind == "terms":
            write_postings(writer, column, size, chunks)
        elif kind == "words":
            write_words(writer, column, size, chunks, has_codes)
        elif kind == "vectors":
            write_vectors(writer, column, chunks)
        else:
            ((docs, values),) = chunks
            description.longest = max(description.longest, len(docs))
            if kind == "points":
                write_points(writer, column, sizes[level], docs, values)
            else:
                write_postings(writer, column, size, [(docs, values)])
                write_by_document(writer, column, size, sizes[level], docs, values)
    writer.finish(description)


def _places(rows: int, columns: list[tuple[Encoded, bool]]) -> Array:
    """Each row's place in the order. A list sorts by the value that comes first, and a row with none comes last."""
    ranks = []
    for (size, chunks, _), descending in columns:
        ranks.append(own := np.full(rows, size, np.int32))
        for docs, ordinals in chunks:
            np.minimum.at(own, docs, (size - 1 - ordinals if descending else ordinals).astype(np.int32))
    places = np.empty(rows, np.int32)
    places[np.lexsort(ranks[::-1])] = np.arange(rows, dtype=np.int32)
    return places

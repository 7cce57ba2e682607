"""A column of vectors: a matrix with a row for each document that has one, in no order."""

from collections.abc import Iterable

import numpy as np

from polydex.searchindex.columns.arrays import Array
from polydex.searchindex.columns.file import ArrayReader, ArrayWriter


class VectorColumn:
    def __init__(self, arrays: ArrayReader, name: str) -> None:
        self.docs, self.lengths = arrays[f"{name}.docs"], arrays[f"{name}.lengths"]
        self.matrix = arrays[f"{name}.matrix"].reshape(len(self.docs), -1)


def write_vectors(writer: ArrayWriter, name: str, chunks: Iterable[tuple[Array, Array]]) -> None:
    """Each chunk has some documents, and a matrix of their vectors."""
    docs, lengths = [], []

    def measured(chunk: tuple[Array, Array]) -> Array:
        docs.append(chunk[0])
        lengths.append(np.linalg.norm(chunk[1].astype(np.float64), axis=1))
        return chunk[1]

    writer.add_chunks(f"{name}.matrix", "<f4", map(measured, chunks))
    writer.add_chunks(f"{name}.docs", "<i8", docs)
    writer.add_chunks(f"{name}.lengths", "<f8", lengths)

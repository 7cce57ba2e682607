"""Exact nearest neighbours in a search index.

One float32 matrix product gives each vector a ceiling: a score that it cannot exceed, whatever the rounding. Only the
few whose ceiling reaches the kth score are then scored as a table scan would score them.
"""

import numpy as np

from polydex.model.conditions.tree import Knn
from polydex.model.types.vectors import Doubles, Matrix, Neighbour, nearest, score_of_dots
from polydex.searchindex.columns.arrays import Docs
from polydex.searchindex.columns.segment import KEY, Segment
from polydex.searchindex.columns.vectors import VectorColumn
from polydex.searchindex.searching.matchers import Matcher

_SHRINK = 128  # Over the square root of the largest dimension, so that no float32 sum can overflow.
_COPY_TO_SCAN = 5  # Picking a vector out of the matrix costs about as much as multiplying this many in place.
_NUMBERS_AT_ONCE = 2**18


def _times(matrix: Matrix, vector: Matrix) -> Matrix:
    """The dot product of each row with the vector."""
    # Not `@`: its BLAS threads wait for each other, which takes ten times as long when the cores are busy.
    products: Matrix = np.einsum("ij,j->i", matrix, vector)
    return products


class NearestFinder:
    """Finds the neighbours of one `knn` clause in one segment. `compared` is how many vectors it looked at."""

    def __init__(self, segment: Segment, vectors: VectorColumn, knn: Knn) -> None:
        self._segment = segment
        self._vectors = vectors
        self._knn = knn
        self.compared = 0

    def find(self, passing: Matcher) -> list[Neighbour]:
        positions = passing.test(self._vectors.docs).nonzero()[0]
        return self._best(positions, self._ceilings(positions))

    def _ceilings(self, positions: Docs) -> Doubles:
        """For each of these vectors, a score that its exact score cannot exceed."""
        matrix, lengths, space = self._vectors.matrix, self._vectors.lengths, self._knn.space
        self.compared = len(positions)
        target = space.matrix([self._knn.vector])[0].astype(np.float64)
        length = float(np.linalg.norm(target))
        direction = (target / (_SHRINK * (length or 1))).astype(np.float32)
        if len(positions) == len(matrix):
            products = _times(matrix, direction)
        else:
            few, lengths = len(positions) * _COPY_TO_SCAN < len(matrix), lengths[positions]
            products = _times(matrix[positions], direction) if few else _times(matrix, direction)[positions]
        # Twice the worst rounding error of a float32 dot product in any order, and more than underflow can lose.
        along: Doubles = lengths * ((space.dimension + 4) * 2.0**-23) + 1e-30
        along += products * np.float64(_SHRINK)
        if space.metric == "cosine":
            return (1 + along / lengths) / 2
        if space.metric == "dot_product":
            return score_of_dots(along * length)
        squares = (lengths * lengths + length * length) * (1 - 1e-11) - along * (2 * length)
        ceilings: Doubles = 1 / (1 + np.maximum(squares, 0))
        return ceilings

    def _best(self, positions: Docs, ceilings: Doubles) -> list[Neighbour]:
        """Scores exactly those vectors whose ceilings leave them a chance, and returns the best `k`."""
        k, least = self._knn.k, self._knn.min_score
        if len(positions) > k:
            # No row below the worst of any k can be among the best k.
            least = max(least, self._scores(positions[np.argpartition(ceilings, -k)[-k:]]).min())
        positions = positions[ceilings >= least]
        scores = self._scores(positions)
        kept = scores >= least
        keys = self._segment.take(KEY, self._vectors.docs[positions[kept]])
        return nearest(zip(scores[kept].tolist(), keys, strict=True), k)

    def _scores(self, positions: Docs) -> Doubles:
        """Exact scores, worked out in chunks to bound the memory."""
        space, step = self._knn.space, _NUMBERS_AT_ONCE // self._knn.space.dimension
        chunks = (
            self._vectors.matrix[positions[start : start + step]] for start in range(0, len(positions) or 1, step)
        )
        return np.concatenate([space.scores(chunk, self._knn.vector) for chunk in chunks])

"""One sort field in one segment. It gives documents *ranks*, which ascend in the order, with missing values last."""

from typing import Any, Protocol

import numpy as np

from polydex.model.types import geo
from polydex.model.types.bounds import Bound, fit_value
from polydex.model.types.values import KIND_OF, KINDS
from polydex.searchindex.columns.arrays import Array, Docs
from polydex.searchindex.columns.points import PointColumn
from polydex.searchindex.columns.values import ValueColumn
from polydex.searchindex.fields import Column
from polydex.searchindex.searching import shapes

LAST = 1e30
"""The rank of a missing value, where ranks are doubles."""


class Sort(Protocol):
    @property
    def tolerance(self) -> float:
        """How far `ranks` can be from `exact_ranks`."""

    def ranks(self, docs: Docs) -> Array: ...

    def exact_ranks(self, docs: Docs) -> Array: ...

    def rank_of(self, value: Any) -> float:
        """The rank of a cursor's value. It lies between two of the documents' if the segment lacks the value."""

    def values(self, docs: Docs) -> list[Any]:
        """What the documents sort by, in a form that compares across segments; None where it is missing."""

    def is_all_after(self, value: Any) -> bool:
        """Whether every document surely comes after those that have this one of `values`."""


def ordinal_of(column: ValueColumn | None, field: Column | None, value: Any) -> float:
    """A value's ordinal, or the half between those of its neighbours. Without a `field`, it is an encoded key."""
    if column is None:
        return -0.5
    span = column.dictionary.span
    if field and (kind := KIND_OF[type(value)]) != field.kind:  # The cursor's row was one that the index skipped.
        return column.dictionary.size - 0.5 if KINDS.index(kind) > KINDS.index(field.kind or "string") else -0.5
    if field and fit_value(field.value_type, value) is None:
        above = field.store_bound(Bound(value, True), lower=True)
        assert above
        return span(above.value)[not above.inclusive] - 0.5
    first, end = span(field.encode(value) if field else value)
    return first if first < end else first - 0.5


class ValueSort:
    """By a column's ordinals. `field` is None for the key's column."""

    tolerance = 0

    def __init__(self, column: ValueColumn, descending: bool, field: Column | None) -> None:
        self.column, self.descending, self.field = column, descending, field
        self._by_document, self._size = column.by_document, column.dictionary.size

    def ranks(self, docs: Docs) -> Array:
        ordinals = self._by_document.extreme(docs, self.descending)
        return self._size - 1 - ordinals if self.descending else ordinals  # Unsigned, so a missing value stays last.

    exact_ranks = ranks

    def rank_of(self, value: Any) -> float:
        if value is None:
            return np.iinfo(self._by_document.ordinals.dtype).max if self.descending else self._size
        ordinal = ordinal_of(self.column, self.field, value)
        return self._size - 1 - ordinal if self.descending else ordinal

    def values(self, docs: Docs) -> list[Any]:
        ordinals = self._by_document.extreme(docs, self.descending)
        if self._by_document.is_dense:
            return self.column.dictionary.take(ordinals)
        values = self.column.dictionary.take(np.minimum(ordinals, self._size - 1))
        return [value if own < self._size else None for value, own in zip(values, ordinals.tolist(), strict=True)]

    def is_all_after(self, value: Any) -> bool:
        dictionary = self.column.dictionary
        return bool(dictionary[self._size - 1] < value if self.descending else dictionary[0] > value)


class DistanceSort:
    """By the distance of a document's nearest point, or if descending of its furthest.

    numpy's distances can be off by `tolerance` from those of the rows, so close calls are settled by `exact_ranks`.
    """

    tolerance = shapes.TOLERANCE_METERS

    def __init__(self, column: PointColumn, descending: bool, origin: geo.Point) -> None:
        self.column, self.descending, self.origin = column, descending, origin
        self._sign = -1 if descending else 1

    def ranks(self, docs: Docs) -> Array:
        owners, ordinals = self.column.by_document.pairs(docs)
        return self._least(len(docs), owners, shapes.distances(self.origin, *self.column.coordinates(ordinals)))

    def exact_ranks(self, docs: Docs) -> Array:
        owners, ordinals = self.column.by_document.pairs(docs)
        points = list(zip(*(axis.tolist() for axis in self.column.coordinates(ordinals)), strict=True))
        meters = {point: geo.distance(self.origin, point) for point in set(points)}
        return self._least(len(docs), owners, np.array([meters[point] for point in points]))

    def _least(self, count: int, owners: Docs | None, meters: Array) -> Array:
        if owners is None:
            return self._sign * meters
        ranks = np.full(count, LAST)
        np.minimum.at(ranks, owners, self._sign * meters)
        return ranks

    def rank_of(self, value: Any) -> float:
        return LAST if value is None else self._sign * float(value)

    def values(self, docs: Docs) -> list[Any]:
        return [None if rank == LAST else self._sign * rank for rank in self.exact_ranks(docs).tolist()]

    def is_all_after(self, value: Any) -> bool:
        return False


class MissingSort:
    """By a field that no document of the segment has."""

    tolerance = 0

    def ranks(self, docs: Docs) -> Array:
        return np.ones(len(docs), np.uint8)

    exact_ranks = ranks

    def rank_of(self, value: Any) -> float:
        return value is None

    def values(self, docs: Docs) -> list[Any]:
        return [None] * len(docs)

    def is_all_after(self, value: Any) -> bool:
        return True

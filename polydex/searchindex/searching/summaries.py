"""The exact parts of aggregates: statistics, value counts and groups of a field, merged across segments.

They are counted by ordinal, and added up in doubles. Where that could change a result, this module gives no statistics,
so that the caller takes the value counts, or it raises `Inexact`.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from polydex.model import limits
from polydex.model.aggregates.tree import Metric
from polydex.model.caching import cached_property
from polydex.model.schema.fields import Field
from polydex.model.types.values import Number
from polydex.searchindex.columns.arrays import Array, Docs, Selection, first_of_runs, length_of, locate
from polydex.searchindex.columns.dictionary import Numbers
from polydex.searchindex.columns.segment import Segment
from polydex.searchindex.columns.values import ValueColumn
from polydex.searchindex.fields import Column
from polydex.searchindex.searching.matchers import Everything, Matcher
from polydex.searchindex.searching.state import Matches, QueryState
from polydex.searchindex.searching.translate import flagged

_EXACT_AS_FLOAT = 2**53
_LARGEST_ADDED = 1e280  # No sum of such doubles overflows.
_CANCELLED = 1e-5  # In a sum this much smaller than its terms, their rounding shows.
_SUMS = ("sum", "avg")
_CHUNK = 2**16
"""So many documents are handled at a time, so that the arrays in between stay in the processor's cache."""
_MOST = 0.35
_BYTES_PER_VALUE = 100


class Inexact(Exception):
    """The index cannot give this aggregate exactly, so the caller has to work it out from the rows."""


class FieldStats(NamedTuple):
    """What one metric needs of a field's values among some matches."""

    values: int
    extreme: Any = None
    """For a minimum or a maximum."""
    total: int | float | None = None
    """For a sum or an average."""

    def check_sum(self, field: Field, more: Sequence[Any], combined: Number) -> None:
        """Raises `Inexact` unless `combined`, the sum of `total` and `more` values, is what a table scan would give.

        The index's doubles may stand for integers, whose sum has to be exact. Or the other values may cancel its sum,
        so that its rounding shows.
        """
        if type(self.total) is float and self.total:
            are_exact = field.type != "double" and float not in map(type, more)
            is_large = are_exact and sum(map(abs, map(float, more))) >= _EXACT_AS_FLOAT / 2
            if is_large or abs(float(combined)) < abs(self.total) * _CANCELLED:
                raise Inexact


class ValueGroup(NamedTuple):
    """The matches that have one value in a field."""

    value: Any
    rows: int
    stats: dict[str, FieldStats]
    """By name, for those of the metrics asked for that statistics give exactly."""


class _Grouped:
    """One segment's matches by their values in a column. A row is in the group of each of its different values.

    `counts` has each group's rows. A group's number is its ordinal, or if `ordinals` is set, its place among those.
    """

    def __init__(self, segment: Segment, column: ValueColumn, matcher: Matcher) -> None:
        self.segment, self.column, self.matcher = segment, column, matcher
        self.ordinals: Array | None = None
        self.is_most = matcher.share > _MOST
        """Whether so many rows match that it is quicker to go through all the postings, which are grouped already."""
        if type(matcher) is Everything:
            self.counts = np.diff(column.starts).astype(np.int64)
        elif self.is_most:
            self.counts = self.add_by_postings(lambda docs: matcher.mask().take(docs), np.int32).astype(np.int64)
        else:
            self.ordinals, groups, self.counts = _count(column, self.members[1])
            self.members = self.members[0], groups

    @cached_property
    def members(self) -> tuple[Docs, Array]:
        """Rows, each with the number of a group that it is in."""
        owners, ordinals = self.column.by_document.pairs(docs := self.matcher.docs())
        if owners is None:
            return docs, ordinals
        is_new = slice(None) if self.column.is_single else first_of_runs(owners) | first_of_runs(ordinals)
        return docs[owners[is_new]], ordinals[is_new]

    def add_by_postings(self, numbers_of: Callable[[Docs], Array], dtype: type) -> Array:
        """For each ordinal, the sum of a number for each of its rows, whether they match or not."""
        starts, postings = self.column.starts, self.column.postings
        sums: Array = np.zeros(len(starts) - 1, dtype)
        for start in range(0, len(postings), _CHUNK):
            docs = postings[start : start + _CHUNK].astype(np.intp)
            first, end = bisect_right(starts.data, start) - 1, bisect_left(starts.data, start + len(docs))
            edges = np.maximum(starts[first:end], start).astype(np.intp) - start
            sums[first:end] += np.add.reduceat(numbers_of(docs), edges, dtype=dtype)
        return sums

    def values(self, groups: Array) -> list[Any]:
        return self.column.dictionary.take(groups if self.ordinals is None else self.ordinals[groups])


class _Tally:
    """What a metric needs of each group in one segment."""

    def __init__(self, metric: Metric, column: ValueColumn, size: int) -> None:
        self._operator, self._column = metric.operator, column
        self.counts = np.zeros(size, np.int64)
        self.sums = np.zeros(size)
        self.extremes = np.full(size, column.dictionary.size if metric.operator == "min" else 0)

    def add_groups(self, grouped: _Grouped) -> None:
        ordinals, matcher = self._column.by_document.ordinals, grouped.matcher
        if not (grouped.is_most and self._column.by_document.is_dense and self._operator in _SUMS):
            return self.add(*grouped.members, grouped.counts)

        def numbers(docs: Docs) -> Array:
            values = self._numbers(ordinals.take(docs))
            return values if type(matcher) is Everything else values * matcher.mask().take(docs)

        self.counts, self.sums = grouped.counts, grouped.add_by_postings(numbers, np.float64)

    def add(self, docs: Selection, groups: Array | None, counts: Array) -> None:
        """Without `groups`, all are in one. `counts` are the rows of each group."""
        size, column, is_dense = len(self.counts), self._column, self._column.by_document.is_dense
        if is_dense:
            self.counts += counts
            if self._operator == "count":
                return
        for chunk, places in _chunks(docs, max(_CHUNK, 4 * size)):
            owners, ordinals = column.by_document.pairs(chunk)
            own = (
                None
                if groups is None
                else (groups[places] if owners is None else groups[places][owners]).astype(np.intp)
            )
            if not is_dense:
                self.counts += len(ordinals) if own is None else np.bincount(own, minlength=size)
            if self._operator in _SUMS and own is None:
                self.sums += self._numbers(ordinals).sum(dtype=np.float64)
            elif self._operator in _SUMS and own is not None:
                np.add.at(self.sums, own, self._numbers(ordinals).astype(np.float64, copy=False))
            elif self._operator != "count" and len(ordinals):
                extreme = np.minimum if self._operator == "min" else np.maximum
                if own is None:
                    self.extremes = extreme(self.extremes, extreme.reduce(ordinals))
                else:
                    extreme.at(self.extremes, own, ordinals.astype(np.int64))

    def _numbers(self, ordinals: Array) -> Array:
        assert isinstance(self._column.dictionary, Numbers)
        return self._column.dictionary.values.take(ordinals)

    def parts(self, groups: Array) -> Iterator[tuple[int, Any]]:
        """Each group's number of values, and their sum or their stored minimum or maximum."""
        if self._operator in ("min", "max"):
            own = self._column.dictionary.take(np.minimum(self.extremes[groups], self._column.dictionary.size - 1))
        else:
            own = self.sums[groups].tolist()
        return zip(self.counts[groups].tolist(), own, strict=True)


class Summarizer:
    """Works on the matches of one `Search`, whose methods of the same names describe the results."""

    def __init__(self, state: QueryState, matches: Matches) -> None:
        self._state = state
        self._matches = matches

    def column(self, field: Field) -> Column:
        column = self._state.layout.rows.values(field)
        if column is None or column.storage == "points":
            raise Inexact
        return column

    def stats(self, metric: Metric) -> FieldStats | None:
        if not self._stats_serve(metric, field := self.column(metric.field)):
            return None
        parts: list[tuple[int, Any]] = []
        for _, column, matcher in self._columns(field):
            docs = _selection(matcher)
            (tally := _Tally(metric, column, 1)).add(docs, None, np.array([length_of(docs)]))
            parts += tally.parts(np.zeros(1, np.intp))
        return _merge(metric, field, parts, self._range_of(field))

    def value_counts(self, metric: Metric, missing: int) -> Counter[Any]:
        field = self.column(metric.field)
        if metric.operator in _SUMS and field.storage == "doubles" and metric.field.type != "double":
            raise Inexact  # Only the rows tell whether these are integers or decimals, whose sums are exact.
        stored: Counter[Any] = Counter()
        for _, column, matcher in self._columns(field) if _takes_values_of(metric, field) else ():
            ordinals, _, counts = _count(column, column.by_document.pairs(_selection(matcher))[1])
            present = counts.nonzero()[0]
            self._hold(len(stored) + len(present), field)
            values = column.dictionary.take(present if ordinals is None else ordinals[present])
            stored.update(dict(zip(values, counts[present].tolist(), strict=True)))
        decoded = Counter(dict(zip(map(field.decode, stored), stored.values(), strict=True)))
        if missing:
            own = field.store(metric.missing)
            if own is None or type(field.decode(own)) is not type(metric.missing):
                raise Inexact
            decoded[metric.missing] += missing
        return decoded

    def groups(self, field: Field, size: int | None, metrics: Mapping[str, Metric]) -> list[ValueGroup]:
        column = self.column(field)
        grouped = [_Grouped(*own) for own in self._columns(column, 1 + 2 * len(metrics))]
        rows, listed = self._rows_by_value(grouped, size, column)
        largest = sorted(sorted(rows), key=rows.__getitem__, reverse=True)[:size]
        groups = {value: ValueGroup(column.decode(value), rows[value], {}) for value in largest}
        for name, metric in metrics.items():
            measured = self._state.layout.rows.values(metric.field)
            if not measured or not self._stats_serve(metric, measured):
                continue
            parts: dict[Any, list[tuple[int, Any]]] = {value: [] for value in groups}
            for own, (numbers, values) in zip(grouped, listed, strict=True):
                if other := own.segment.values[measured.name]:
                    self._state.expect(0)
                    (tally := _Tally(metric, other, len(own.counts))).add_groups(own)
                    for value, part in zip(values, tally.parts(numbers), strict=True):
                        if value in parts:  # Otherwise its group is not among the largest.
                            parts[value].append(part)
            ends = self._range_of(measured)
            for value, group in groups.items():
                if stats := _merge(metric, measured, parts[value], ends):
                    group.stats[name] = stats
        return list(groups.values())

    def _rows_by_value(
        self, grouped: list[_Grouped], size: int | None, field: Column
    ) -> tuple[dict[Any, int], list[tuple[Array, list[Any]]]]:
        """The rows of values that include the `size` commonest; and in each segment, those groups and values."""
        if size and (leading := _leading_groups(grouped, size)):
            listed = leading
        else:
            self._hold(sum([int(np.count_nonzero(own.counts)) for own in grouped]), field)
            listed = [(present := own.counts.nonzero()[0], own.values(present)) for own in grouped]
        rows: dict[Any, int] = {}
        for own, (numbers, values) in zip(grouped, listed, strict=True):
            counts = zip(values, own.counts[numbers].tolist(), strict=True)
            rows |= {value: rows.get(value, 0) + count for value, count in counts} if rows else dict(counts)
        return rows, listed

    def _hold(self, values: int, field: Column) -> None:
        """Before so many different values become objects."""
        if values > limits.HELD_VALUES and field.storage == "strings":
            raise Inexact
        self._state.expect(values * 100)
        self._state.context.reserve("aggregates", min(values, limits.HELD_VALUES) * _BYTES_PER_VALUE)

    def _columns(self, field: Column, passes: int = 1) -> Iterator[tuple[Segment, ValueColumn, Matcher]]:
        """All the `passes` over the matches are announced at once, so that no inline attempt is given up half way."""
        self._state.expect(passes * sum([matcher.size for _, matcher in self._matches]))
        for segment, matcher in self._matches:
            if column := segment.values[field.name]:
                yield segment, column, matcher

    def _stats_serve(self, metric: Metric, field: Column) -> bool:
        """Whether statistics can give a metric, as far as is known before they are worked out."""
        if metric.operator not in ("min", "max", "count", *_SUMS) or field.storage == "points":
            return False
        if metric.operator in _SUMS and max(map(abs, self._range_of(field))) > _LARGEST_ADDED:
            return False
        if metric.operator in _SUMS and field.storage != "integers":
            decimals = flagged(self._state.layout.rows, [field.decimal_flag])
            if field.storage != "doubles" or metric.field.type == "number":
                return False
            if metric.field.type != "double" and any(decimals(segment).size for segment, _ in self._matches):
                return False  # Some of the doubles stand for decimals.
        return _takes_values_of(metric, field)

    def _range_of(self, field: Column) -> tuple[Any, Any]:
        """Numbers between which all of a column's lie."""
        columns = [column for segment, _ in self._matches if (column := segment.values[field.name])]
        if field.storage == "strings" or not columns:
            return 0, 0
        return min([it.dictionary[0] for it in columns]), max([it.dictionary[it.dictionary.size - 1] for it in columns])


def _takes_values_of(metric: Metric, field: Column) -> bool:
    """A numeric metric passes over values that are not numbers."""
    return not metric.numeric or field.kind == "number"


def _selection(matcher: Matcher) -> Selection:
    return slice(0, matcher.total) if type(matcher) is Everything else matcher.docs()


def _chunks(docs: Selection, size: int) -> Iterator[tuple[Selection, slice]]:
    """Some of the documents at a time, with their places among all."""
    for start in range(0, length_of(docs), size):
        places = slice(start, min(start + size, length_of(docs)))
        yield slice(docs.start + start, docs.start + places.stop) if isinstance(docs, slice) else docs[places], places


def _count(column: ValueColumn, ordinals: Array) -> tuple[Array | None, Array, Array]:
    """The `ordinals` of a `_Grouped`, the group of each of these ordinals, and each group's count."""
    size = column.dictionary.size
    if size > 8 * len(ordinals) + 1000:
        return np.unique(ordinals, return_inverse=True, return_counts=True)
    counts = np.zeros(size, np.int64)
    for start in range(0, len(ordinals), _CHUNK):  # `bincount` would make another pass, to find the greatest.
        np.add.at(counts, ordinals[start : start + _CHUNK].astype(np.intp), 1)
    return None, ordinals, counts


def _leading_groups(grouped: list[_Grouped], size: int) -> list[tuple[Array, list[Any]]] | None:
    """Where there are many groups: each segment's groups, and their values, for values that include the commonest.

    They are the values that lead in any segment. No other can have more rows than the counts at which the segments'
    lists were cut add up to, so the result is None unless `size` values have more than that.
    """
    kept = 2 * size + 200
    if max([len(own.counts) for own in grouped], default=0) < 5 * kept * len(grouped):
        return None
    if len(grouped) == 1:  # Ties go to the lesser value, which has the lower number.
        first = (-grouped[0].counts).argsort(kind="stable")[:size]
        return [(first := first[grouped[0].counts[first] > 0], grouped[0].values(first))]
    cuts = [int(np.partition(own.counts, -kept)[-kept]) if len(own.counts) > kept else 0 for own in grouped]
    values = {
        value for own, cut in zip(grouped, cuts, strict=True) for value in own.values((own.counts > cut).nonzero()[0])
    }
    listed, rows = [], Counter[Any]()
    for own in grouped:
        ordinals = np.array([first for first, end in map(own.column.dictionary.span, values) if first < end], np.intp)
        numbers = ordinals if own.ordinals is None else locate(own.ordinals, ordinals)[1]
        numbers = numbers[own.counts[numbers] > 0]
        listed.append((numbers, own.values(numbers)))
        rows.update(dict(zip(listed[-1][1], own.counts[numbers].tolist(), strict=True)))
    return listed if sum([count > sum(cuts) for count in rows.values()]) >= size else None


def _merge(metric: Metric, field: Column, parts: list[tuple[int, Any]], ends: tuple[Any, Any]) -> FieldStats | None:
    """Merges what the segments have of one group. None if rounding may have changed a sum."""
    count, values = 0, []
    for own_count, value in parts:
        if own_count:
            count += own_count
            values.append(value)
    if metric.operator == "count" or not count:
        return FieldStats(count)
    if metric.operator not in _SUMS:
        return FieldStats(count, field.decode((min if metric.operator == "min" else max)(values)))
    # A column that is not declared double may hold only integers, whose sum has to be exact.
    if (most := max(-ends[0], ends[1]) * count) >= _EXACT_AS_FLOAT and field.field.type != "double":
        return None
    total = math.fsum(values)
    if field.storage == "integers":
        return FieldStats(count, total=int(total))
    return None if ends[0] < 0 < ends[1] and abs(total) < most * _CANCELLED else FieldStats(count, total=total)

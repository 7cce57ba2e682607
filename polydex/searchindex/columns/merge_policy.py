"""Chooses the segments to merge. Each segment costs every query a little, and each merge writes its rows again."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from polydex.searchindex.columns.segment import Segment

MAX_WEIGHT = 2_500_000
"""No merge makes a heavier segment. That bounds the memory of a merge, and the size of a file to about a gigabyte."""
_BYTES_PER_WEIGHT = 400
_MIN_WEIGHT = 100
"""Lighter segments count as this heavy, as a merge has a fixed cost too."""
_MAX_SEGMENTS = 32


class Eagerness(NamedTuple):
    ratio: float
    """A segment is merged with the lighter ones once it weighs at most this many times as much as they do together."""
    least_segments: int
    most_deleted: float
    """A segment with a greater share of deleted rows is written again, by itself if need be."""


LOADING = Eagerness(1 / 5, 6, 0.5)
WRITING = Eagerness(2, 3, 0.3)
IDLE = Eagerness(10, 2, 0.05)
AT_REST = Eagerness(200, 2, 0.005)


def _weight(segment: Segment) -> float:
    """About its live rows; more if they are large, or have long lists or many children."""
    whole = max(segment.file.description.longest, len(segment.file.buffer) / _BYTES_PER_WEIGHT)
    return max(_MIN_WEIGHT, whole * segment.rows / segment.sizes[0])


def choose(segments: Iterable[Segment], eagerness: Eagerness) -> list[Segment]:
    """The segments of one shard to merge next, or none."""
    by_shard = groupby(sorted(segments, key=lambda it: (it.shard, -_weight(it))), key=lambda it: it.shard)
    for heaviest_first in (list(own) for _, own in by_shard):
        for at, first in enumerate(heaviest_first):
            group, total, is_full = [first], _weight(first), False
            for other in heaviest_first[at + 1 :]:
                if is_full := total + _weight(other) > MAX_WEIGHT or len(group) == _MAX_SEGMENTS:
                    break
                group.append(other)
                total += _weight(other)
            # A group that cannot grow need not wait for more segments.
            ratio, least = (max(1, eagerness.ratio), 2) if is_full else eagerness[:2]
            is_due = len(group) >= least and _weight(first) <= ratio * (total - _weight(first))
            if is_due or len(first.deleted) > eagerness.most_deleted * first.sizes[0]:
                return group
    return []

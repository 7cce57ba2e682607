"""A column's different values in order. A value's place among them is its *ordinal*.

Values are integers, doubles or bytes. So a range of values, or a prefix, is always a range of ordinals.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from polydex.searchindex.columns.arrays import Array, Docs, distinct
from polydex.searchindex.columns.file import ArrayReader, ArrayWriter

_SCANNED_BYTES = 2**20


class Numbers:
    """Stored as the array `values`."""

    def __init__(self, arrays: ArrayReader, name: str) -> None:
        self.values = arrays[f"{name}.values"]
        self.size = len(self.values)
        self._items = self.values.data  # A memoryview gives single items several times as fast as an array.

    def __getitem__(self, ordinal: int) -> Any:
        return self._items[ordinal]

    def span(self, value: Any) -> tuple[int, int]:
        """How many values are less than this one, and how many are not greater."""
        less = bisect_left(self._items, value)
        return less, less + (less < self.size and self._items[less] == value)

    def take(self, ordinals: Array) -> list[Any]:
        values: list[Any] = self.values.take(ordinals).tolist()
        return values


class Strings:
    """Stored as `bytes`, which has them all end to end, `offsets` into that, and `heads`.

    A head is a value's first 8 bytes as an integer. Heads do most of a binary search without making an object.
    """

    def __init__(self, arrays: ArrayReader, name: str) -> None:
        self.offsets = arrays[f"{name}.offsets"]
        self.size = len(self.offsets) - 1
        self.bytes = arrays[f"{name}.bytes"]
        self._buffer, self._base = arrays.buffer, arrays.offset_of(f"{name}.bytes")
        self._heads, self._offsets = arrays[f"{name}.heads"].data, self.offsets.data

    def __getitem__(self, ordinal: int) -> bytes:
        return self._buffer[self._base + self._offsets[ordinal] : self._base + self._offsets[ordinal + 1]]

    def __len__(self) -> int:
        return self.size

    def span(self, value: bytes) -> tuple[int, int]:
        """How many values are less than this one, and how many are not greater."""
        head = int.from_bytes(value[:8].ljust(8, b"\0"))
        first = bisect_left(self._heads, head)
        if first == self.size or self._heads[first] != head:
            return first, first
        end = bisect_right(self._heads, head, first)
        less = bisect_left(self, value, first, end)
        return less, less + (less < end and self[less] == value)

    def take(self, ordinals: Array) -> list[Any]:
        buffer, base = self._buffer, self._base
        starts, ends = self.offsets.take(ordinals).tolist(), self.offsets[1:].take(ordinals).tolist()
        return [buffer[base + start : base + end] for start, end in zip(starts, ends, strict=True)]

    def containing(self, part: bytes, first: int, end: int) -> Iterator[Docs]:
        """The ordinals from `first` to `end` of the values that have these bytes in them, in chunks."""
        while first < end:
            last = min(end, max(first + 1, bisect_right(self._offsets, self._offsets[first] + _SCANNED_BYTES) - 1))
            start, stop = self._offsets[first], self._offsets[last] - len(part) + 1
            places = np.flatnonzero(self.bytes[start : max(start, stop)] == part[0]) + start
            for shift, byte in enumerate(part[1:], 1):
                if len(places):
                    places = places[self.bytes[shift:].take(places) == byte]
            ends = self.offsets[first + 1 : last + 1]
            owners = ends.searchsorted(places.astype(ends.dtype), "right")
            yield distinct(owners[places + len(part) <= ends[owners]]) + first
            first = last


Dictionary: TypeAlias = Numbers | Strings


def read_dictionary(arrays: ArrayReader, name: str) -> Dictionary:
    return Numbers(arrays, name) if f"{name}.values" in arrays else Strings(arrays, name)


def write_numbers(writer: ArrayWriter, name: str, values: Array) -> int:
    """Writes sorted, different numbers, and returns how many they are."""
    writer.add(f"{name}.values", values)
    return len(values)


def write_strings(writer: ArrayWriter, name: str, chunks: Iterable[list[bytes]]) -> int:
    """Writes sorted, different strings, and returns how many they are."""
    lengths, heads = [np.zeros(1, np.uint32)], []

    def joined(values: list[bytes]) -> Array:
        lengths.append(np.fromiter(map(len, values), np.uint32, len(values)))
        heads.append(np.array(values, "S8").view(">u8"))
        return np.frombuffer(b"".join(values), np.uint8)

    writer.add_chunks(f"{name}.bytes", "u1", map(joined, chunks))
    writer.add(f"{name}.offsets", offsets := np.concatenate(lengths).cumsum(dtype=np.uint32))
    writer.add_chunks(f"{name}.heads", "<u8", heads)
    return len(offsets) - 1

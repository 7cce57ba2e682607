"""A segment's file: named arrays, a description, and a checksum.

arrays        each in little-endian order, and padded to a multiple of 64 bytes
footer        MessagePack: each array's type, offset and length by its name, and the description
4 bytes       the footer's length
4 bytes       the CRC-32C of all that comes before
"""

import ctypes
import mmap
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, TypeAlias

import msgspec
import numpy as np
from crc32c import crc32c

from polydex.searchindex.columns.arrays import Array

Buffer: TypeAlias = bytes | mmap.mmap
_ALIGNMENT = 64
_MAPPED_FROM_BYTES = 2**18
"""A smaller file is read into memory, as a process can have only so many mappings."""
_MAP_FIXED = 0x10  # On Linux and macOS alike.
_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_mmap.restype = ctypes.c_void_p


class Damaged(Exception):
    """An index's files are missing or corrupt, or are not those that were saved. The index has to be rebuilt."""


class _Footer(msgspec.Struct, array_like=True):
    arrays: dict[str, tuple[str, int, int]]
    description: msgspec.Raw


_SCRATCH_BYTES = 2**24
_decode_footer = msgspec.msgpack.Decoder(_Footer).decode


class ArrayWriter:
    """Writes one array after another, and holds none of them."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._arrays: dict[str, tuple[str, int, int]] = {}
        self._size = self._checksum = 0

    def add(self, name: str, array: Array) -> None:
        self.add_chunks(name, array.dtype.str, (array,))

    def add_chunks(self, name: str, dtype: str, chunks: Iterable[Array]) -> None:
        """Writes the chunks as one flat array. Making them must not add another."""
        start, length = self._size, 0
        for chunk in chunks:
            self._write(np.ascontiguousarray(chunk, dtype).ravel().data.cast("B"))
            length += chunk.size
        self._arrays[name] = dtype, start, length
        self._write(bytes(-self._size % _ALIGNMENT))

    def scratch(self) -> IO[bytes]:
        """Room for an array that is made along with another. If it grows large, it goes to disk beside this file."""
        folder = os.path.dirname(getattr(self._file, "name", ""))
        return tempfile.SpooledTemporaryFile(_SCRATCH_BYTES if folder else 0, dir=folder)

    def finish(self, description: msgspec.Struct) -> None:
        footer = msgspec.msgpack.encode(_Footer(self._arrays, msgspec.Raw(msgspec.msgpack.encode(description))))
        self._write(footer + len(footer).to_bytes(4))
        self._file.write(self._checksum.to_bytes(4))

    def _write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._size += len(data)
        self._checksum = crc32c(data, self._checksum)


class ArrayReader:
    """Gives the arrays of a buffer as views of it."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        footer = _decode_footer(buffer[-8 - int.from_bytes(buffer[-8:-4]) : -8])
        self._arrays = footer.arrays
        self.description = bytes(footer.description)

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def __getitem__(self, name: str) -> Array:
        dtype, offset, length = self._arrays[name]
        array: Any = np.frombuffer(self.buffer, dtype, length, offset)
        return array  # type: ignore[no-any-return]

    def get(self, name: str) -> Array | None:
        return self[name] if name in self._arrays else None

    def offset_of(self, name: str) -> int:
        return self._arrays[name][1]


def read_checked(path: Path) -> Buffer:
    """A file's content, mapped if it is large. Raises `Damaged` unless it ends with its checksum."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            buffer = _mapped(file.fileno(), size) if size >= _MAPPED_FROM_BYTES else file.read()
    except FileNotFoundError:
        raise Damaged(f"{path.name} is missing") from None
    if len(buffer) <= 4 or crc32c(memoryview(buffer)[:-4]).to_bytes(4) != buffer[-4:]:
        raise Damaged(f"{path.name} is damaged")
    if isinstance(buffer, mmap.mmap):  # The check has touched every page, and queries need only some.
        buffer.madvise(mmap.MADV_DONTNEED)
    return buffer


def _mapped(descriptor: int, size: int) -> mmap.mmap:
    """Before Python 3.13, an `mmap` of a file holds a descriptor. So this maps the file over an anonymous one."""
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    address = np.frombuffer(mapping, np.uint8).ctypes.data
    if _mmap(address, size, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapping

"""Building and merging segments. Small jobs run in this process, and large ones in a `JobProcess`."""

import io
import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgspec
from pyroaring import BitMap

from polydex.model.schema.catalog import Table
from polydex.searchindex import documents
from polydex.searchindex.columns import merging
from polydex.searchindex.columns.segment import SUFFIX, Segment, SegmentFile
from polydex.searchindex.columns.writing import Presort, new_name
from polydex.searchindex.layout import writing_layout
from polydex.searchindex.text.documents import commands_to_add
from polydex.searchindex.upkeep.manifest import write_synced

IN_MEMORY_BYTES = 2**20
"""A smaller segment is made in memory, and goes to disk with the next commit."""

Made: TypeAlias = bytes | str
"""A segment as it passes between processes: its content, or the name of its synced file."""


class Built(NamedTuple):
    segments: list[Made]
    text_commands: list[bytes]


def opened(folder: Path, made: Made) -> SegmentFile:
    return SegmentFile(made) if isinstance(made, bytes) else SegmentFile.open(folder, made)


def build(
    folder: Path,
    table: Table | bytes,
    index_id: int,
    stored: Sequence[tuple[bytes, bytes]],
    cutoff: int | None,
    checkpoint: Callable[[], None] = lambda: None,
) -> Built:
    """A segment for each shard that these keys and records go to. Another process gets the table as MessagePack."""
    table = _decode_table(table) if isinstance(table, bytes) else table
    index = next(index for index in table.followed if index.id == index_id)
    by_shard, texts = documents.build(table, index, stored, cutoff, checkpoint)
    segments: list[Made] = []
    for builder in by_shard.values():
        checkpoint()
        builder.write(file := io.BytesIO(), name := new_name(), writing_layout(table, index_id, None).stored_order)
        if is_large := len(data := file.getvalue()) >= IN_MEMORY_BYTES:
            write_synced(folder / (name + SUFFIX), data)
        segments.append(name if is_large else data)
    return Built(segments, commands_to_add(texts))


@lru_cache(maxsize=8)
def _decode_table(packed: bytes) -> Table:
    return msgspec.msgpack.decode(packed, type=Table)


def merge_in_memory(segments: Sequence[Segment], presort: Presort) -> bytes:
    merging.merge(file := io.BytesIO(), new_name(), segments, presort)
    return file.getvalue()


def merge_to_file(folder: Path, name: str, sources: Sequence[tuple[Made, bytes]], presort: Presort) -> None:
    """Each source comes with its deleted rows."""
    segments = [Segment(opened(folder, made), BitMap.deserialize(deleted)) for made, deleted in sources]
    with (folder / (name + SUFFIX)).open("xb") as file:
        merging.merge(file, name, segments, presort)
        file.flush()
        os.fsync(file.fileno())

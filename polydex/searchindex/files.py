"""Checks a shard's files before tantivy reads them. It verifies no checksum itself, and would give wrong answers."""

import json
import mmap
import struct
import zlib
from pathlib import Path

_PARTS = ("idx", "pos", "term", "store", "fast", "fieldnorm")
_FOOTER_END = struct.Struct("<II")  # The length of the footer's JSON, and a magic number.


class Damaged(Exception):
    pass


def last_commit(folder: Path) -> int:
    """The shard's commit mark, once every file of that commit is found whole.

    Other failures, such as too many open files, stay an OSError: they are no reason to throw an index away.
    """
    file = folder / "meta.json"
    try:
        meta = json.loads(file.read_bytes())
        for segment in meta["segments"]:
            deletes = [f"{segment['deletes']['opstamp']}.del"] if segment["deletes"] else []
            for part in (*_PARTS, *deletes):
                _check(file := folder / f"{segment['segment_id'].replace('-', '')}.{part}")
        return int(meta["opstamp"])
    except FileNotFoundError:
        raise Damaged(f"{file.name} is missing") from None
    except (ValueError, KeyError, TypeError, struct.error):
        raise Damaged(f"{file.name} is damaged") from None


def _check(path: Path) -> None:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        end = len(data) - _FOOTER_END.size
        start = end - _FOOTER_END.unpack_from(data, end)[0]
        with memoryview(data)[:start] as body:
            if zlib.crc32(body) != json.loads(data[start:end])["crc"]:
                raise ValueError(path)

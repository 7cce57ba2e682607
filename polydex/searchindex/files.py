"""Checks a shard's files before tantivy reads them. It verifies no checksum itself, and would give wrong answers."""

import json
import mmap
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

Checked: TypeAlias = dict[Path, dict[str, tuple[int, int]]]
"""By shard and file: its size and time of change when it was found whole."""

_META = "meta.json"
_NOTE = "checked.json"
_WORTH_NOTING = 2**20
_PARTS = ("idx", "pos", "term", "store", "fast", "fieldnorm")
_FOOTER_END = struct.Struct("<II")  # The length of the footer's JSON, and a magic number.


class Damaged(Exception):
    pass


def last_commit(folder: Path, checked: Checked | None = None) -> int:
    """The shard's commit mark, once every file of that commit is found whole. A writer may be at work meanwhile.

    Files that are unchanged since `checked` got them are not read again. Other failures, such as too many open files,
    stay an OSError: they are no reason to throw an index away.
    """
    known = ({} if checked is None else checked).setdefault(folder, {})
    while True:
        file, text = folder / _META, None
        try:
            meta, names = json.loads(text := file.read_bytes()), set()
            for segment in meta["segments"]:
                deletes = [f"{segment['deletes']['opstamp']}.del"] if segment["deletes"] else []
                for part in (*_PARTS, *deletes):
                    names.add((file := folder / f"{segment['segment_id'].replace('-', '')}.{part}").name)
                    if known.get(file.name) != (state := ((found := file.stat()).st_size, found.st_ctime_ns)):
                        _check(file)
                        known[file.name] = state
            for name in known.keys() - names:
                del known[name]
            return int(meta["opstamp"])
        except FileNotFoundError:
            with suppress(FileNotFoundError):
                if (folder / _META).read_bytes() != text:
                    continue  # A commit or a merge has replaced the file.
            raise Damaged(f"{file.name} is missing") from None
        except (ValueError, KeyError, TypeError, AttributeError, struct.error):
            raise Damaged(f"{file.name} is damaged") from None


def recall(folder: Path) -> dict[str, tuple[int, int]]:
    """What `note` left of a shard's `Checked`. A note that is damaged or out of date only matches fewer files."""
    try:
        return msgspec.json.decode((folder / _NOTE).read_bytes(), type=dict[str, tuple[int, int]])
    except (OSError, ValueError, msgspec.DecodeError):
        return {}


def note(folder: Path, known: dict[str, tuple[int, int]]) -> None:
    """Spares the next start the reading of large files that nothing has touched since."""
    large = {name: state for name, state in known.items() if state[0] >= _WORTH_NOTING}
    if large != recall(folder):
        with suppress(OSError):
            (folder / _NOTE).write_bytes(msgspec.json.encode(large))


def schema_of(folder: Path) -> list[dict[str, Any]]:
    try:
        fields: list[dict[str, Any]] = json.loads((folder / _META).read_bytes())["schema"]
    except (FileNotFoundError, ValueError, KeyError):
        raise Damaged(f"{_META} is missing or damaged") from None
    return fields


def fields_checksum(folder: Path) -> int:
    return zlib.crc32(json.dumps(schema_of(folder), sort_keys=True).encode())


def _check(path: Path) -> None:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        end = len(data) - _FOOTER_END.size
        start = end - _FOOTER_END.unpack_from(data, end)[0]
        with memoryview(data)[:start] as body:
            if zlib.crc32(body) != json.loads(data[start:end])["crc"]:
                raise ValueError(path)

"""The manifest: the one file that says what a search index's last commit holds. It is MessagePack and its CRC-32C."""

import os
from pathlib import Path

import msgspec
from crc32c import crc32c

from polydex.formats.backup_files import sync_folder
from polydex.searchindex.columns.file import Damaged, read_checked
from polydex.searchindex.text.files import Commit
from polydex.store.table_state import Progress

NAME = "manifest"


class Manifest(msgspec.Struct, frozen=True):
    progress: Progress
    segments: dict[str, bytes]
    """By each segment's name: its deleted rows, as a roaring bitmap."""
    text: Commit | None
    """None if the index has no text."""
    text_ahead_until: int | None
    """See `State.text_ahead_until`."""
    word_rules: str = ""
    """The version of the rules by which its text was cut into tokens."""


def read(folder: Path) -> Manifest:
    try:
        return msgspec.msgpack.decode(read_checked(folder / NAME)[:-4], type=Manifest)
    except msgspec.DecodeError:
        raise Damaged(f"{NAME} is damaged") from None


def write(folder: Path, manifest: Manifest) -> None:
    """Replaces it atomically. The files that it names have to be synced, and their folder too."""
    body = msgspec.msgpack.encode(manifest)
    write_synced(draft := folder / f"{NAME}.new", body + crc32c(body).to_bytes(4))
    draft.replace(folder / NAME)
    sync_folder(folder)


def write_synced(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())

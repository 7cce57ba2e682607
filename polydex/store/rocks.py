"""Opening RocksDB safely, telling its errors apart, and reading it in ways that do not hide damage."""

import errno
import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import rocksdict

from polydex.formats.backup_files import sync_folder
from polydex.model.errors import Conflict, InvalidRequest, PolydexError, StorageError, Unavailable

FORMAT = 1
CHUNK_BYTES = 8 * 2**20
DAMAGE = "Corruption"
DELETE_RUN = 20_000
"""A scan has to step over each deletion, so a file with this many close together is compacted at once."""


def failure(error: Exception) -> PolydexError:
    """Our error for one of rocksdict's, which raises a plain `Exception` for nearly everything."""
    if isinstance(error, rocksdict.DbClosedError):
        return closed()
    return StorageError("storage_failed", f"storage failed: {error}")


def is_full(message: str) -> bool:
    return any(os.strerror(code) in message for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))


def is_damage(message: str) -> bool:
    return f"{DAMAGE}:" in message


def cause(message: str) -> str:
    """A failure in one word, for `/health`, which must not show the paths that the message names."""
    return "full" if is_full(message) else "damaged" if is_damage(message) else "failing"


def is_about_a_sync(message: str) -> bool:
    return "While fsync" in message or "While fdatasync" in message


def names_no_cause(message: str) -> bool:
    """Whether RocksDB only says that its log has failed before, as it does to a write that races a failing sync."""
    return "Seen error" in message or is_skipped_sync(message)


def is_skipped_sync(message: str) -> bool:
    """Whether RocksDB did not even try a sync, because an earlier append to the log had failed."""
    return "previous error" in message


def closed() -> Unavailable:
    return Unavailable("closed", "the database is closed")


def lock_folder(folder: Path) -> IO[bytes]:
    """Makes a data folder or checks its format, and locks it until the returned file, `FORMAT`, is closed."""
    format_file = folder / "FORMAT"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        others = [path for path in folder.iterdir() if path.name != "lost+found" and not path.name.startswith(".")]
        if others and not format_file.exists():
            raise InvalidRequest("invalid_folder", f"{folder} is not a Polydex data folder, and is not empty")
        file = format_file.open("a+b", buffering=0)
    except OSError as error:
        raise InvalidRequest("invalid_folder", f"cannot use {folder} as a data folder: {error.strerror}") from None
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise Conflict("folder_locked", f"{folder} is already open, in another process or in this one") from None
    actual, wanted = format_file.read_bytes().strip(), b"polydex %d" % FORMAT
    if actual not in (b"", wanted):
        file.close()
        message = f"{folder} has the format {actual[:40].decode(errors='replace')!r}; this version reads up to {FORMAT}"
        raise InvalidRequest("invalid_folder", message)
    return file


def open_database(folder: Path, format_file: IO[bytes], cache_mb: int, read_only: bool = False) -> rocksdict.Rdict:
    new = is_new(format_file)
    tables = rocksdict.BlockBasedOptions()
    tables.set_block_cache(rocksdict.Cache(cache_mb * 2**20))
    # A load looks up every new key, and each wrong answer of a filter puts a useless block in the cache.
    tables.set_bloom_filter(14, False)
    options = _options(new)
    options.set_block_based_table_factory(tables)
    options.add_compact_on_deletion_collector_factory(2 * DELETE_RUN, DELETE_RUN, 0)
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_memtable_whole_key_filtering(True)
    # A log record is read once or twice, soon after it is written, so a cache of the log would only fill memory.
    log_tables, log_options = rocksdict.BlockBasedOptions(), _options(new)
    log_tables.disable_cache()
    log_options.set_block_based_table_factory(log_tables)
    # Most are trimmed before they leave the first level. Only those that a stream keeps are worth compressing.
    log_options.set_compression_per_level([rocksdict.DBCompressionType.none(), rocksdict.DBCompressionType.lz4()])
    access = rocksdict.AccessType.read_only(False) if read_only else rocksdict.AccessType.read_write()
    try:
        if read_only:
            sync_logs(folder)  # Opening for writes syncs what it recovers.
        database = rocksdict.Rdict(str(folder / "store"), options, {"default": options, "log": log_options}, access)
        if new:
            format_file.write(b"polydex %d\n" % FORMAT)
            os.fsync(format_file.fileno())
            sync_folder(folder)
            sync_folder(folder.parent)
    except Exception as error:
        raise failure(error) from None
    return database


def is_new(format_file: IO[bytes]) -> bool:
    """`FORMAT` is filled only once the store exists, so a store that has vanished is never taken for a new one."""
    return os.fstat(format_file.fileno()).st_size == 0


def sync_logs(folder: Path) -> None:
    """Syncs the write-ahead logs without RocksDB."""
    for path in (folder / "store").glob("*.log"):
        with suppress(FileNotFoundError), path.open("rb") as file:  # One that is gone has been flushed.
            os.fsync(file.fileno())
    sync_folder(folder / "store")


def log_bytes(folder: Path) -> int:
    """The size of the write-ahead logs. Opening writes their content again, in no more space than this."""
    size = 0
    for path in (folder / "store").glob("*.log"):
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size


def has_room(folder: Path, size: int) -> bool:
    """Whether this much can be written. It tries, as the free space says nothing of quotas or of a failing disk."""
    try:
        if shutil.disk_usage(folder).free < size:
            return False
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            while size > 0:
                size -= file.write(bytes(min(size, 2**20)))
            os.fsync(file.fileno())
    except OSError:
        return False
    return True


def _options(new: bool) -> rocksdict.Options:
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(new)
    options.create_missing_column_families(new)
    # The default mode silently drops everything after damage in the middle of the write-ahead log.
    options.set_wal_recovery_mode(rocksdict.DBRecoveryMode.tolerate_corrupted_tail_records())
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(32 * 2**20)
    options.set_max_write_buffer_number(2)  # With more, a burst of large writes piles up in memory.
    options.set_max_total_wal_size(256 * 2**20)
    options.set_keep_log_file_num(3)
    return options


def read(
    iterator: Any, start: bytes, end: bytes, count: int, reverse: bool = False, max_bytes: int = CHUNK_BYTES
) -> tuple[list[bytes], list[bytes], bool]:
    """The keys and values of up to `count` pairs from [start, end), and whether there may be more."""
    keys: list[bytes] = []
    values: list[bytes] = []
    key_of, value_of, step = iterator.key, iterator.value, iterator.prev if reverse else iterator.next
    if reverse:
        iterator.seek_for_prev(end)
        if key_of() == end:
            step()
    else:
        iterator.seek(start)
    while (key := key_of()) is not None and start <= key < end:
        keys.append(key)
        values.append(value := value_of())
        count -= 1
        max_bytes -= len(value)
        if not count or max_bytes < 0:
            return keys, values, True
        step()
    try:
        iterator.status()  # An iterator silently ends at a damaged block, and only this call raises.
    except Exception as error:
        raise failure(error) from None
    return keys, values, False

"""A backup of the running database, and a restore into a new one."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing

import msgspec

from polydex.formats import backup_frames
from polydex.formats.backup_frames import BackupSummary
from polydex.model.errors import Conflict, InvalidRequest, StorageError, Unavailable
from polydex.model.requests import Position
from polydex.model.types import timestamps
from polydex.secondaryindex.migration import mark_skipped_rows
from polydex.store.restoring import restore
from polydex.write.writer import Writer

_FORMAT = 1
"""The folder format that last changed the store's keys or values. A backup holds nothing else."""
_PREVIOUS_BACKUP_SECONDS = 2
"""How long a backup waits for the one before, whose client may just have gone."""
_RESTORING = "this database is being restored from a backup"
_HALF_RESTORED = "a restore failed, and what it wrote could not be removed; restore again, or open the folder again"


class Backups:
    def __init__(self, writer: Writer, uses_kafka: bool, catalog_changed: Callable[[], None]) -> None:
        self._writer = writer
        self._store = writer.store
        self._uses_kafka = uses_kafka
        self._catalog_changed = catalog_changed
        self._restoring = threading.Lock()
        self._reading = threading.Lock()
        """Allows one backup at a time. That bounds their memory, as each holds log records of up to a whole batch, and
        waiting for the memory budget could cut a backup off half way.
        """

    def read(self) -> Generator[bytes, None, None]:
        """Yields a backup of the database as it is when the first chunk is asked for."""
        if not self._reading.acquire(timeout=_PREVIOUS_BACKUP_SECONDS):
            raise Unavailable("overloaded", "another backup is being made; try again when it has ended")
        try:
            yield from self._read()
        finally:
            self._reading.release()

    def _read(self) -> Iterator[bytes]:
        self._store.check_complete()
        self._store.check_current()
        was_restoring = self._store.half_restored  # A restore may end just after the dump has begun.
        withheld = self._store.withheld
        with closing(self._store.dump()) as dump:
            if was_restoring or self._store.half_restored:
                raise Unavailable("rebuilding", _RESTORING)
            if withheld or self._store.withheld or any(state.table.rebuilding for state in dump.states):
                raise Unavailable("rebuilding", "this node is still building a table from Kafka")
            tables = dict(sorted((state.table.name, state.stats.rows) for state in dump.states))
            summary = BackupSummary(
                _FORMAT, self._store.position(dump.seq), timestamps.from_micros(timestamps.now()), tables
            )
            try:
                yield from backup_frames.encode(summary, dump)
            except StorageError as error:
                raise self._store.note_damage(error) from None

    def restore(self, chunks: Iterable[bytes]) -> BackupSummary:
        if self._uses_kafka:
            raise Conflict("not_empty", "restore without Kafka, and then serve the folder with a new kafka_prefix")
        if not self._restoring.acquire(blocking=False):
            raise Conflict("not_empty", _RESTORING)
        try:
            summary = self._restore(chunks)
        finally:
            self._restoring.release()
        self._catalog_changed()
        return summary

    def _restore(self, chunks: Iterable[bytes]) -> BackupSummary:
        with self._writer.exclusive():
            if self._store.seq:
                raise Conflict("not_empty", "this database has been written to; a backup is restored into a new one")
            self._writer.refusal = _RESTORING
        try:
            reader = backup_frames.BackupReader(chunks)
            backup_frames.check_format(reader.summary, _FORMAT)
            restore(self._store, reader.summary, reader)
            mark_skipped_rows(self._store)
        except msgspec.DecodeError as error:
            raise InvalidRequest("invalid_backup", f"this version cannot read the backup's catalog: {error}") from None
        finally:
            self._writer.refusal = _HALF_RESTORED if self._store.half_restored else None
        return reader.summary

    def check_kept(self, min_position: str) -> None:
        """Raises for a position that came after the backup from which this database was restored.

        The new epoch reuses those sequences, so reaching one would not prove that the write is here.
        """
        position, end = Position.parse(min_position), self._store.restored_from
        if end and position.epoch <= end.epoch and position.seq > end.seq:
            message = f"the write at {position} came after the backup at {end}, from which this database was restored"
            raise Conflict("position_lost", message)

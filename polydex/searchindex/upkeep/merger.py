"""Merges a search index's segments: small ones at once in this process, and the others in the background."""

import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from polydex.model.errors import StorageError
from polydex.runtime.worker_pool import SharedWorker
from polydex.searchindex.columns import merge_policy
from polydex.searchindex.columns.file import Damaged
from polydex.searchindex.columns.segment import SUFFIX, Segment, SegmentFile
from polydex.searchindex.columns.writing import Presort, new_name
from polydex.searchindex.upkeep import jobs
from polydex.searchindex.upkeep.contents import Contents
from polydex.searchindex.upkeep.resources import SearchResources

LOAD_ROWS = 1000
"""An index that takes this many changes at a time is being loaded."""
_IDLE_SECONDS, _AT_REST_SECONDS = 1.0, 20.0
_POLL_SECONDS = 0.1


class Merger(SharedWorker):
    """A merge that fails changes nothing, and is tried again. Only damage is left for the follower, in `failure`."""

    longest_pause = 60.0

    def __init__(
        self,
        name: str,
        folder: Path,
        resources: SearchResources,
        contents: Contents,
        presort: Presort,
        on_merged: Callable[[], None],
    ) -> None:
        super().__init__(name, resources.merge_threads)
        self.failure: Damaged | None = None
        self._folder = folder
        self._process = resources.merger
        self._contents = contents
        self._presort = presort
        self._on_merged = on_merged

    def merge_small(self) -> None:
        """For the follower, so that small segments do not pile up while a long merge runs."""

        def choose(segments: list[Segment]) -> list[Segment]:
            small = [segment for segment in segments if len(segment.file.buffer) < jobs.IN_MEMORY_BYTES // 2]
            return chosen if _fit_in_memory(chosen := merge_policy.choose(small, merge_policy.WRITING)) else []

        while claimed := self._contents.claim(choose):
            self._merge(claimed)

    def step(self) -> float | None:
        contents = self._contents
        eagerness, holds_for = self._eagerness()
        if self.failure or not (claimed := contents.claim(lambda segments: merge_policy.choose(segments, eagerness))):
            return holds_for
        if self._process.is_busy and not _fit_in_memory(claimed):
            contents.release(claimed)
            return _POLL_SECONDS
        try:
            self._merge(claimed)
        except Damaged as error:
            self.failure = error
        self._on_merged()
        return 0

    def _eagerness(self) -> tuple[merge_policy.Eagerness, float | None]:
        """It grows with the time since the last change. The seconds until it next grows come with it."""
        quiet = time.monotonic() - self._contents.changed_at
        if quiet < _IDLE_SECONDS:
            is_loading = self._contents.last_change_rows >= LOAD_ROWS
            return merge_policy.LOADING if is_loading else merge_policy.WRITING, _IDLE_SECONDS - quiet
        if quiet < _AT_REST_SECONDS:
            return merge_policy.IDLE, _AT_REST_SECONDS - quiet
        return merge_policy.AT_REST, None

    def _merge(self, claimed: Sequence[Segment]) -> None:
        try:
            live = [segment for segment in claimed if segment.rows]
            self._contents.replace(claimed, self._merged(live) if live else None)
        finally:
            self._contents.release(claimed)

    def _merged(self, segments: Sequence[Segment]) -> SegmentFile:
        if _fit_in_memory(segments):
            return SegmentFile(jobs.merge_in_memory(segments, self._presort))
        if shutil.disk_usage(self._folder).free < 2 * _live_bytes(segments):  # Writes to the table come first.
            raise StorageError("storage_failed", "the disk has too little room for it")
        name = new_name()
        sources = [(it.file.name if it.file.is_from_file else it.file.buffer, it.packed_deleted) for it in segments]
        try:
            self._process.run(self.stopping.is_set, jobs.merge_to_file, self._folder, name, sources, self._presort)
            return SegmentFile.open(self._folder, name)
        except BaseException:
            (self._folder / (name + SUFFIX)).unlink(missing_ok=True)
            raise


def _fit_in_memory(segments: Sequence[Segment]) -> bool:
    return _live_bytes(segments) < jobs.IN_MEMORY_BYTES


def _live_bytes(segments: Sequence[Segment]) -> int:
    return sum([len(it.file.buffer) * it.rows // it.sizes[0] for it in segments])

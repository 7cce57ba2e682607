"""Shares a fixed number of tantivy writers among all the search indexes of a database.

An open writer costs eight threads and a heap, and opening one takes a millisecond. So an index borrows a slot for each
commit, and its writer stays open there until the slot is needed, or it has long been idle.
"""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from polydex.searchindex.text import files
from polydex.searchindex.text.documents import KEY, TOKENIZER
from polydex.searchindex.text.writer_process import Channel, Process, ProcessLost, encode, wait_for_last_process

_SLOTS = 8
_MAX_MERGING = 6
"""With this many slots merging, a large commit waits for a merge to end, as it may start another long one.

That leaves the other slots to small commits, which reads usually wait for.
"""
_POLL_SECONDS = 0.05  # Nothing announces the end of a merge.
_LARGE_BYTES = 2**16
_HEAP_BYTES = 48_000_000


@dataclass(eq=False)
class _Slot:
    """A thread of the child process, which can have one writer open."""

    channel: Channel
    folder: Path | None = None
    """That of the index whose writer is open in it."""
    is_held: bool = False
    """Whether a thread has taken it. Only that thread may use the channel."""
    released_at: float = -math.inf
    may_merge: bool = False

    def cost(self) -> tuple[int, float]:
        """Ranks slots for eviction: by the merges that closing the writer would wait for, then by last use."""
        documents = files.documents_in_merges(self.folder) if self.folder and self.may_merge else 0
        self.may_merge = documents > 0
        return documents, self.released_at

    def close_writer(self) -> None:
        self.channel.send(encode("close"))
        self.channel.answer()


class WriterPool:
    """The slots of one child process. The process runs while any writer is open, and its memory goes with it.

    Any thread may use the pool, but only one at a time for each index. `_changed` guards the process and the slots'
    states, and is not held while a thread talks to a slot. If the process dies, the holders of its slots get
    `ProcessLost`, and the next commit starts another.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._changed = threading.Condition()
        self._process: Process | None = None
        self._slots: list[_Slot] = []
        wait_for_last_process(folder)

    def is_open(self, folder: Path) -> bool:
        return self._slot_of(folder) is not None

    def _slot_of(self, folder: Path) -> _Slot | None:
        return next((slot for slot in self._slots if slot.folder == folder), None)

    def commit(self, folder: Path, commands: Sequence[bytes]) -> None:
        """Has an index's writer run commands of `indexer.py`, and commit. After a failure, call `discard`."""
        with self._changed:
            while not (slot := self._choose(folder, sum(map(len, commands)) >= _LARGE_BYTES)):
                self._changed.wait(_POLL_SECONDS)
            slot.is_held = True
        try:
            if slot.folder != folder:
                if slot.folder:
                    slot.close_writer()
                with self._changed:
                    slot.folder = folder
                    self._changed.notify_all()
                slot.channel.send(encode("open", str(folder), _HEAP_BYTES, KEY, TOKENIZER))
            for command in (*commands, encode("commit")):
                slot.channel.send(command)
            slot.channel.answer()
        except ProcessLost:
            self._end_process_of(slot)
            raise
        finally:
            self._release(slot)

    def _choose(self, folder: Path, is_large: bool) -> _Slot | None:
        """The slot to take now, or None to wait. The caller holds `_changed`.

        It prefers the index's own slot, then the free one that is cheapest to evict, and last one whose writer is
        merging.
        """
        if not self._process:
            self._process = Process(self._folder, _SLOTS)
            self._slots = [_Slot(channel) for channel in self._process.channels]
        if own := self._slot_of(folder):
            return None if own.is_held else own  # If it is held, another thread is closing the writer.
        free = sorted((slot for slot in self._slots if not slot.is_held), key=_Slot.cost)
        merging = [slot for slot in free if slot.may_merge]
        if len(free) > len(merging) and not (is_large and len(merging) >= _MAX_MERGING):
            return free[0]
        # A commit that is under way will probably give up its slot before a merge ends.
        return merging[0] if merging and len(free) == len(self._slots) else None

    def _release(self, slot: _Slot) -> None:
        """Gives a slot back. The process ends once no slot has a writer."""
        with self._changed:
            slot.is_held = False
            slot.released_at, slot.may_merge = time.monotonic() if slot.folder else -math.inf, True
            if slot not in self._slots:  # Its process was killed meanwhile.
                slot.channel.connection.close()
            elif not any(other.folder or other.is_held for other in self._slots):
                self._kill()
            self._changed.notify_all()

    def close(self, folder: Path) -> None:
        """Closes an index's writer, which waits for its merges, and drops what it has not committed."""
        with self._changed:
            while (slot := self._slot_of(folder)) and slot.is_held:
                self._changed.wait()
            if not slot:
                return
            slot.is_held = True
        try:
            slot.close_writer()
            slot.folder = None
        except ProcessLost:
            self._end_process_of(slot)
        finally:
            self._release(slot)

    def discard(self, folder: Path) -> None:
        """As `close`, but it does not wait for merges if no other index uses the process."""
        with self._changed:
            if all(not slot.is_held and slot.folder in (None, folder) for slot in self._slots):
                self._kill()
        self.close(folder)

    def _end_process_of(self, slot: _Slot) -> None:
        with self._changed:
            if slot in self._slots:
                self._kill()

    def _kill(self) -> None:
        process, slots, self._process, self._slots = self._process, self._slots, None, []
        if process:
            process.kill()
        for slot in slots:
            if not slot.is_held:
                slot.channel.connection.close()

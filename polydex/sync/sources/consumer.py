"""The thread that reads one table's source. It takes its orders from the stored cursor, so no verb waits for it."""

import time

from msgspec.structs import replace

from polydex.model.errors import NotFound, Unavailable
from polydex.sync.sources import continuity, prefetch
from polydex.sync.sources.events import Message
from polydex.sync.sources.ledger import ROWS, Ledger, Overtaken
from polydex.sync.sources.notes import ABOUT_ROWS, Stop
from polydex.sync.sources.prefetch import Prefetcher
from polydex.sync.sources.topic import Bounds, OutOfRange, Reader, Topic
from polydex.sync.worker import Worker
from polydex.write.catalog import CatalogWriter
from polydex.write.writer import Writer

_LOOK_SECONDS = 1.0
_REVIEW_SECONDS = 5.0
_BACKLOG = 20_000
"""From this lag on, a second process is worth its start."""


class Consumer(Worker):
    def __init__(self, writer: Writer, catalog: CatalogWriter, table_id: int, name: str) -> None:
        super().__init__(f"the source of {name}")
        self._writer, self._catalog, self._table_id = writer, catalog, table_id
        self._ledger: Ledger | None = None
        self._reader: Reader | Prefetcher | None = None
        self._drain: dict[int, int] | None = None
        """Where the known partitions ended when new ones appeared."""
        self._looked = self._reviewed = 0.0
        self._may_prefetch = prefetch.available()
        self.topic: Topic | None = None
        self.halted = False
        self.finished = False

    def step(self) -> float | None:
        try:
            ledger = self._ledger = self._ledger or Ledger(self._writer, self._catalog, self._table_id)
            ledger.check_current()
            return self._advance(ledger)
        except Overtaken:
            self.failed()
            return 0
        except NotFound as error:
            if error.code == "unknown_topic":
                raise
            self.failed()  # The table or its source is gone, and the manager is about to stop this thread.
            return None

    def _advance(self, ledger: Ledger) -> float | None:
        if self.topic is None or self.topic.spec != ledger.spec:
            self._close_topic()
            self.topic = Topic(ledger.spec)
        cursor = ledger.cursor
        self.halted = cursor.stop is not None
        if cursor.clearing:
            ledger.finish_reset(self.stopping.is_set)
            return 0
        if cursor.paused or cursor.stop:
            self._close_reader()
            return None
        if self._reader is None:
            if stop := continuity.problem(cursor, bounds := self.topic.bounds()):
                return self._halt(ledger, stop)
            self._reader = (Prefetcher if self._wants_prefetch(ledger, bounds) else Reader)(ledger.spec, cursor.offsets)
            self._may_prefetch = prefetch.available()
        try:
            messages, offsets = self._reader.poll()
        except OutOfRange:
            return self._halt(ledger, continuity.problem(cursor, self.topic.bounds()) or continuity.diverged())
        except Unavailable:
            if not isinstance(self._reader, Prefetcher):
                raise
            self._may_prefetch = False
            self._close_reader()
            return 0
        moved = offsets != cursor.offsets
        if not moved and time.monotonic() - self._looked < _LOOK_SECONDS:
            return 0
        # Fetches go by the topic's name, so only this shows that the records are from the same topic as before.
        topic_id, partitions = self.topic.describe()
        self._looked = time.monotonic()
        if topic_id != cursor.topic_id and (stop := continuity.problem(cursor, self.topic.bounds())):
            return self._halt(ledger, stop)
        if moved and (truncate := ledger.apply(messages, offsets)):
            return self._truncate(ledger, truncate, len(partitions))
        prefetching = isinstance(self._reader, Prefetcher)
        review = (moved or prefetching) and self._looked - self._reviewed > _REVIEW_SECONDS
        if len(partitions) > len(cursor.offsets):
            self._add_partitions(ledger, self.topic, partitions)
        elif review and self._wants_prefetch(ledger, self.topic.bounds()) != prefetching:
            self._close_reader()
        return 0

    def _wants_prefetch(self, ledger: Ledger, bounds: Bounds) -> bool:
        self._reviewed = time.monotonic()
        lag = sum(bounds.end.get(number, 0) - offset for number, offset in ledger.cursor.offsets.items())
        # Once started it is kept for a smaller lag, so that a busy topic does not switch back and forth.
        return self._may_prefetch and lag > (_BACKLOG // 100 if isinstance(self._reader, Prefetcher) else _BACKLOG)

    def _halt(self, ledger: Ledger, stop: Stop) -> float:
        ledger.update(lambda found: replace(found, stop=stop))
        return 0

    def _truncate(self, ledger: Ledger, message: Message, partitions: int) -> float:
        if partitions > 1:
            return self._halt(ledger, continuity.truncated(message.partition, message.offset))
        self._close_reader()  # It has read past the truncate.
        # The offset moves last, so a crash on the way repeats the truncate.
        if ledger.clear((ROWS, *ABOUT_ROWS), self.stopping.is_set):
            ledger.apply([], {message.partition: message.offset + 1})
        return 0

    def _add_partitions(self, ledger: Ledger, topic: Topic, partitions: list[int]) -> None:
        """A key may have moved to a new partition, so its earlier records on the old ones go first."""
        offsets = ledger.cursor.offsets
        if self._drain is None:
            self._drain = topic.bounds().end
        if all(offset >= self._drain.get(number, 0) for number, offset in offsets.items()):
            ledger.update(lambda found: replace(found, offsets=dict.fromkeys(partitions, 0) | found.offsets))
            self._close_reader()

    def _close_reader(self) -> None:
        reader, self._reader, self._drain = self._reader, None, None
        if reader:
            reader.close()

    def _close_topic(self) -> None:
        topic, self.topic = self.topic, None
        if topic:
            topic.close()

    def failed(self) -> None:
        # What was read but not stored is read again, from the stored offsets.
        self._ledger = None
        self._close_reader()

    def finish(self) -> None:
        self._close_reader()
        self._close_topic()
        self.finished = True

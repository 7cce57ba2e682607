"""The right to write to the topics, and transactions on them.

Two things keep a second writer out. Kafka refuses a transactional producer once another with its id has started.
And each transaction ends with a claim whose token the folder has saved first, so that a producer which starts again
can tell whether anyone else, even a copy of its own folder, has written meanwhile.
"""

import secrets
from typing import Any

from msgspec.structs import replace

from polydex.sync.kafka import format
from polydex.sync.kafka.clients import Clients, trouble
from polydex.sync.kafka.format import Claim, Mark, Message
from polydex.sync.kafka.ledger import Ledger
from polydex.sync.kafka.reading import Catalog

# Every new reader goes through the whole catalog topic, so it is compacted early.
_CATALOG_CONFIGS = {"segment.bytes": 4 * 2**20, "min.compaction.lag.ms": 300_000, "delete.retention.ms": 300_000}


def open_catalog(clients: Clients, *, create: bool) -> Catalog:
    topic = format.catalog_topic(clients.settings.kafka_prefix)
    topic_id = clients.topic_ids([topic]).get(topic)
    if topic_id is None and create:
        topic_id = clients.create_topic(topic, 1, _CATALOG_CONFIGS)
    if topic_id is None:
        raise trouble("there is no catalog topic with this prefix; a writer has to start first")
    catalog = Catalog(clients, topic_id)
    catalog.read_to_end()
    return catalog


def keep_catalog(clients: Clients) -> None:
    """Only for a topic that is known to be this database's: compaction would delete another's records."""
    clients.keep_compacted(format.catalog_topic(clients.settings.kafka_prefix), _CATALOG_CONFIGS)


class Publisher:
    """Making one fences every other producer, and reads the catalog up to their last transaction."""

    def __init__(self, clients: Clients, catalog: Catalog, ledger: Ledger) -> None:
        self._clients = clients
        self._catalog_topic = catalog.topic
        self._catalog_id = catalog.topic_id
        self._ledger = ledger
        self._producer = clients.producer()
        self._known: set[str] = set()
        self._unconfirmed: list[Any] = []
        self.in_transaction = False
        catalog.read_to_end()

    def _begin(self, topic: str) -> None:
        if topic not in self._known:
            self._clients.call(lambda: self._producer.partitions_for(topic))  # Else `send` would wait for it.
            self._known.add(topic)
        if not self.in_transaction:
            self._producer.begin_transaction()
            self.in_transaction = True

    def send(self, mark: Mark, messages: list[Message]) -> Mark:
        """Sends records to a table's topic, and returns the mark with its offsets and counts moved past them."""
        if not messages:
            return mark
        self._begin(mark.topic)
        send, last, size = self._producer.send, {}, 0
        for partition, key, value, headers in messages:
            last[partition] = future = send(mark.topic, value, key, headers, partition)
            self._unconfirmed.append(future)
            size += len(key) + len(value or b"")
        self._flush()
        offsets = list(mark.offsets)
        for partition, future in last.items():
            if future.value.offset < offsets[partition]:
                raise trouble("a table's topic was made again, or has lost records")
            offsets[partition] = future.value.offset + 1
        return replace(mark, offsets=tuple(offsets), records=mark.records + len(messages), bytes=mark.bytes + size)

    def put(self, key: bytes, value: bytes | None) -> None:
        """Adds a record of the catalog to the transaction."""
        self._begin(self._catalog_topic)
        self._unconfirmed.append(self._producer.send(self._catalog_topic, value, key, partition=0))

    def _flush(self, *, commit: bool = False) -> None:
        futures, self._unconfirmed = self._unconfirmed, []

        def confirm() -> None:
            self._producer.flush()
            for future in futures:  # `flush` returns normally when a record is lost.
                future.get()
            if commit:
                self._producer.commit_transaction()

        self._clients.call(confirm, lambda: sum(future.is_done for future in futures))

    def commit(self, claim: Claim) -> Claim:
        """Ends the transaction with the next turn of `claim`, and returns that."""
        claim = replace(claim, turn=claim.turn + 1, token=secrets.token_hex(8), catalog_id=self._catalog_id)
        self._ledger.save(replace(self._ledger.standing, pending=claim.token))
        self.put(format.CLAIM, format.encode(claim))
        self._flush(commit=True)
        self.in_transaction = False
        return claim

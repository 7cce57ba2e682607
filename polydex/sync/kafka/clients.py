"""One worker's Kafka clients. No call waits without limit, or keeps the worker from stopping."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

import kafka
from kafka.admin import ConfigResource
from kafka.errors import KafkaError, KafkaTimeoutError, TopicAlreadyExistsError, UnknownTopicOrPartitionError

from polydex.model import limits
from polydex.model.errors import Unavailable
from polydex.settings import Settings
from polydex.sync.kafka.connection import Connection, connect

T = TypeVar("T")

MESSAGE_BYTES = limits.ROW_BYTES + 2**20
# A broker that compresses on its own may choose a codec that this client cannot read.
_REQUIRED_CONFIGS = {"cleanup.policy": "compact", "compression.type": "producer"}
_SLOW_SECONDS = 3.0
_GIVE_UP_SECONDS = 20.0


def trouble(message: str) -> Unavailable:
    """The message is shown by /health, which needs no key, so it names no table or topic."""
    return Unavailable("kafka_unavailable", message)


def explained(error: KafkaError) -> Unavailable:
    return trouble(f"Kafka failed with {type(error).__name__}; the server's log has the details")


class Clients:
    """`slow` hears when Kafka has not answered for a while. After any error, close them and make new ones."""

    def __init__(self, settings: Settings, stopping: threading.Event, slow: Callable[[str], None]) -> None:
        self.settings = settings
        self._connection = Connection.of(settings)
        self._stopping = stopping
        self._slow = slow
        self._lock = threading.Lock()
        self._closers: list[Callable[[], None]] | None = []
        self._admin: Any = None

    def check(self, since: float) -> None:
        """Called while waiting for an answer, with the time of the last progress."""
        waited = time.monotonic() - since
        if self._stopping.is_set():
            raise trouble("the database is closing")
        if waited > _GIVE_UP_SECONDS:
            raise trouble("Kafka is not answering")
        if waited > _SLOW_SECONDS:
            self._slow("Kafka is not answering")

    def call(self, work: Callable[[], T], progress: Callable[[], int] = int) -> T:
        """Runs it on a thread that can be left behind, as some calls of kafka-python take no timeout.

        It is given more time whenever `progress` grows.
        """
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        done, since = 0, time.monotonic()
        threading.Thread(target=run, name="polydex: a call to Kafka", daemon=True).start()
        while not wait([outcome], 0.05).done:
            if (now := progress()) > done:
                done, since = now, time.monotonic()
            self.check(since)
        return outcome.result()

    def _open(self, kind: Any, options: dict[str, Any], close: Callable[[Any], None]) -> Any:
        def work() -> Any:
            try:
                client = connect(kind, options | {"bootstrap_timeout_ms": 5000, "retry_backoff_ms": 20})
            except KafkaTimeoutError as error:
                raise trouble("cannot connect to Kafka; check the brokers and the TLS and SASL settings") from error
            with self._lock:
                if self._closers is not None:
                    self._closers.append(lambda: close(client))
                    return client
            close(client)
            return None

        return self.call(work)

    def consumer(self, fetch_wait_ms: int) -> Any:
        options = {"fetch_max_wait_ms": fetch_wait_ms, "max_poll_records": 2000}
        return self._open(kafka.KafkaConsumer, self._connection.consumer_options() | options, lambda it: it.close())

    def producer(self) -> Any:
        """Ends the open transaction of any other producer with this prefix, and makes Kafka refuse its writes."""
        options = {
            "transactional_id": f"{self.settings.kafka_prefix}.writer",
            "transaction_timeout_ms": 60_000,
            "acks": "all",
            "batch_size": 2**18,
            "linger_ms": 20,
            "max_request_size": MESSAGE_BYTES,
            "max_block_ms": int(_GIVE_UP_SECONDS * 1000),
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
        }
        producer = self._open(kafka.KafkaProducer, self._connection.options() | options, _close_producer)
        self.call(producer.init_transactions)
        return producer

    def _administer(self, work: Callable[[Any], T]) -> T:
        if self._admin is None:
            self._admin = self._open(kafka.KafkaAdminClient, self._connection.options(), lambda it: it.close())
        return self.call(lambda: work(self._admin))

    def topic_ids(self, topics: list[str]) -> dict[str, str]:
        """Of those that exist. A topic that is made again has another id."""
        ids = {}
        for found in self._administer(lambda admin: admin.describe_topics(topics)) if topics else ():
            if not found["error_code"]:
                ids[found["name"]] = str(found["topic_id"])
            elif found["error_code"] != UnknownTopicOrPartitionError.errno:
                raise kafka.errors.for_code(found["error_code"])(found["name"])
        return ids

    def create_topic(self, topic: str, partitions: int, configs: dict[str, int]) -> str | None:
        """The new, compacted topic's id, or None if the name is taken."""
        wanted = {
            "num_partitions": partitions,
            "replication_factor": self.settings.kafka_replication or -1,
            "configs": _compacted(configs),
        }
        try:
            made = self._administer(lambda admin: admin.create_topics({topic: wanted}))
        except TopicAlreadyExistsError:
            return None
        topic_id, since = str(made["topics"][0]["topic_id"]), time.monotonic()
        while self.topic_ids([topic]).get(topic) != topic_id:  # Brokers hear of it a moment after the controller.
            self.check(since)
            time.sleep(0.01)
        return topic_id

    def keep_compacted(self, topic: str, configs: dict[str, int]) -> None:
        """For a topic that someone else may have made, with a retention that would delete its records."""
        described = self._administer(lambda admin: admin.describe_configs([ConfigResource("TOPIC", topic)]))
        found = described["topic"][topic]
        if any(found.get(name, {}).get("value") != value for name, value in _REQUIRED_CONFIGS.items()):
            wanted = ConfigResource("TOPIC", topic, _compacted(configs))
            if self._administer(lambda admin: admin.alter_configs([wanted]))["topic"][topic] != "OK":
                raise trouble("the catalog topic has the wrong cleanup or compression, and this node may not change it")

    def delete_topic(self, topic: str) -> None:
        with suppress(UnknownTopicOrPartitionError):
            self._administer(lambda admin: admin.delete_topics([topic]))

    def close(self) -> None:
        with self._lock:
            closers, self._closers = self._closers or [], None

        def close_all() -> None:
            for close in closers:
                with suppress(Exception):
                    close()

        closing = threading.Thread(target=close_all, name="polydex: closing Kafka clients", daemon=True)
        closing.start()
        closing.join(2)


def _compacted(configs: dict[str, int]) -> dict[str, str]:
    own = {name: str(value) for name, value in configs.items()}
    return {**_REQUIRED_CONFIGS, "max.message.bytes": str(MESSAGE_BYTES), **own}


def _close_producer(producer: Any) -> None:
    # `close` alone raises while records are unsent, and leaves the sender retrying them.
    producer._sender.force_close()
    producer.close(timeout=1)

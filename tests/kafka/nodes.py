"""Writers and read nodes on a prefix of their own, and an outsider's view of their topics."""

import json
import secrets
from contextlib import closing, suppress

import kafka
from kafka.errors import UnknownTopicOrPartitionError

import polydex
from polydex.sync.kafka.connection import Connection
from tests.support import by, eventually, fill, search, secondary

COLUMNS = {"v": "integer"}
INDEXES = {"by_v": secondary("v", include="all"), "find": search(id="long", v="long")}


class Nodes:
    def __init__(self, broker, folder):
        self.broker, self.folder, self.prefix = broker, folder, f"test-{secrets.token_hex(4)}"
        self.connection = Connection(brokers=broker)
        self._opened = []

    def open(self, name, **settings):
        """The same name gives the same folder."""
        settings = {"kafka": self.broker, "kafka_prefix": self.prefix, "kafka_partitions": 2, **settings}
        self._opened.append(polydex.open(self.folder / name, **{"cache_mb": 8, **settings}))
        return self._opened[-1]

    def writer(self, rows=(), **settings):
        """With the table `t`, indexed in both styles, all of which has reached Kafka."""
        db = self.open("writer", **settings)
        fill(db, [], columns=COLUMNS, **INDEXES)
        if rows:
            db.write("t", [{"put": row} for row in rows])
        relayed(db)
        return db

    def reader(self, name="reader", **settings):
        return self.open(name, follow=True, **settings)

    def admin(self):
        return closing(kafka.KafkaAdminClient(**self.connection.options()))

    def topics(self):
        with self.admin() as admin:
            return sorted(topic for topic in admin.list_topics() if topic.startswith(self.prefix))

    def records(self, topic):
        """Everything that is committed to `<prefix>.<topic>`."""
        with closing(kafka.KafkaConsumer(**self.connection.consumer_options(), fetch_max_wait_ms=10)) as consumer:
            name, found = f"{self.prefix}.{topic}", []
            partitions = [kafka.TopicPartition(name, number) for number in consumer.partitions_for_topic(name)]
            consumer.assign(partitions)
            for partition, offset in consumer.beginning_offsets(partitions).items():
                consumer.seek(partition, offset)
            ends = consumer.end_offsets(partitions)
            while any(consumer.position(partition) < end for partition, end in ends.items()):
                found += [record for records in consumer.poll(50).values() for record in records]
            return found

    def close(self):
        for db in self._opened:
            db.close()
        with self.admin() as admin, suppress(UnknownTopicOrPartitionError):
            if topics := self.topics():
                admin.delete_topics(topics)


def header(record):
    return json.loads(dict(record.headers)["polydex"])


def relayed(db):
    """Waits until Kafka has all of a writer's commits."""
    eventually(lambda: db._kafka._is_drained() and db.health()["log"]["lag"] == 0 and not db.health()["log"]["error"])


def contents(db, position=None, table="t"):
    """The rows once `position` is there, after checking that every index holds the same."""
    request = {"where": {"exists": "v"}, "sort": by("id"), "limit": 5000, "min_position": position}
    rows = list(db.rows(table, using="table", **request))
    for index in db.list_indexes(table):
        db.wait_for_index(table, index["name"], timeout=60)
        assert list(db.rows(table, using=index["name"], **request)) == rows, index["name"]
        assert db.query(table, using=index["name"], **request | {"limit": 0}, count=True)["total"] == len(rows)
    return rows


def rows(numbers, v=0):
    return [{"id": number, "v": v} for number in numbers]


def put(db, numbers, v=0):
    return db.write("t", [{"put": row} for row in rows(numbers, v)])["position"]

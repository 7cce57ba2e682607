"""A broker that is down, topics that are compacted, and topics that are lost."""

import os
import shutil
from contextlib import closing

import pytest
from kafka import KafkaProducer, TopicPartition
from kafka.admin import ConfigResource
from kafka.errors import PolicyViolationError

import polydex
from polydex.sync.kafka.mirror import Mirror
from tests.broker import Broker
from tests.kafka.nodes import Nodes, contents, put, relayed, rows
from tests.support import eventually, fill, ids, refused


def test_writes_go_on_while_the_broker_is_down(nodes, broker_process):
    db, reader = nodes.writer(rows(range(3000)), max_lag=5), nodes.reader()
    assert len(contents(reader, put(db, [0]))) == len(contents(db))
    broker_process.kill()

    put(db, [1], v=7)
    assert ids(db.query("t", where={"term": {"v": 7}})["rows"]) == [1]
    found = db.query("t", where={"term": {"v": 7}}, aggs={"most": {"max": "v"}})  # No index can give this while behind.
    assert (ids(found["rows"]), found["plan"]["path"]) == ([1], "table")
    for number in range(2, 12):
        put(db, [number], v=7)
    health, described = db.health(), db.describe_table("t")
    assert (health["status"], health["log"]["lag"], described["relay_lag"]) == ("degraded", 11, 11)
    assert [index["lag"] for index in described["indexes"]] == [11, 11]
    assert db.query("t", where={"term": {"v": 7}}, using="find", consistency="eventual")["rows"] == []
    eventually(lambda: reader.health()["log"]["error"])
    assert reader.query("t", limit=0, count=True)["total"] == 3000

    db.close()
    db = nodes.open("writer", wait_seconds=0.3)
    position = put(db, [12], v=7)
    with refused("index_unavailable", "Kafka", polydex.Unavailable):
        eventually(lambda: db.health()["log"]["error"])
        db.query("t", where={"term": {"v": 7}}, using="by_v")

    broker_process.start()
    relayed(db)
    db.close()
    wanted = rows([0]) + rows(range(1, 13), 7) + rows(range(13, 3000))
    db = nodes.open("writer")
    assert contents(reader, position) == contents(db) == wanted
    eventually(lambda: not db._store.read_log(1, 0, db._store.seq, 1)[0])


@pytest.fixture
def _eager_compaction(monkeypatch):
    configs = {"segment.ms": 100, "min.cleanable.dirty.ratio": 0, "delete.retention.ms": 0}
    monkeypatch.setattr("polydex.sync.kafka.outlet._TOPIC_CONFIGS", configs)
    monkeypatch.setattr("polydex.sync.kafka.publisher._CATALOG_CONFIGS", configs | {"delete.retention.ms": 60_000})


@pytest.mark.usefixtures("_eager_compaction")
def test_read_nodes_build_from_a_compacted_topic_that_has_lost_its_tombstones(nodes):
    db, away = nodes.writer(kafka_partitions=1), nodes.reader("away")
    contents(away, put(db, range(10)))
    away.close()
    db.write("t", [{"delete": {"id": 3}}, {"put": {"id": 4, "v": 1}}])
    relayed(db)

    def is_compacted():
        put(db, [0], v=2)  # Only a segment that has a successor is compacted.
        return b'{"id":3}' not in [record.key for record in nodes.records("t.1")]

    eventually(is_compacted)
    position = put(db, [0], v=3)
    for reader in (nodes.reader("away"), nodes.reader("new")):
        assert contents(reader, position) == contents(db)
        assert reader.get("t", {"id": 3}) is None
        assert reader.health()["log"]["lag"] == reader.describe_table("t")["relay_lag"] == 0


@pytest.mark.usefixtures("_eager_compaction")
def test_a_rebuild_shows_nothing_until_it_is_whole_though_compaction_overtakes_it(nodes, monkeypatch):
    db, text, refusals, shown = nodes.writer(kafka_partitions=1), "x" * 2**20, [], []
    for number in range(12):
        db.put("t", {"id": number, "v": 0, "text": text})
        relayed(db)
    fill, apply = Mirror.fill, Mirror.apply

    def is_compacted():
        put(db, [0, 11], v=1)
        return not any(record.key == b'{"id":11}' and len(record.value) > 100 for record in nodes.records("t.1"))

    def fill_and_compact(mirror, table_id, changes):
        fill(mirror, table_id, changes)
        if not refusals:
            with pytest.raises(polydex.Unavailable) as caught:
                mirror._store.view(table_id)
            refusals.append(caught.value.code)
            eventually(is_compacted)

    def apply_and_look(mirror, table_id, *rest):
        apply(mirror, table_id, *rest)
        shown.append(mirror.state(table_id).stats.rows)

    monkeypatch.setattr(Mirror, "fill", fill_and_compact)
    monkeypatch.setattr(Mirror, "apply", apply_and_look)
    reader = nodes.reader()
    eventually(lambda: shown)
    assert contents(reader, put(db, [1])) == contents(db)
    assert (refusals, set(shown)) == (["rebuilding"], {12})


@pytest.mark.parametrize("topic", ["t.1", "catalog"])
def test_a_topic_that_is_deleted_and_made_again_is_filled_from_the_tables(nodes, topic):
    db, reader = nodes.writer(rows(range(50))), nodes.reader()
    contents(reader, put(db, [50]))
    with nodes.admin() as admin:
        admin.delete_topics([name := f"{nodes.prefix}.{topic}"])
        admin.create_topics({name: {"num_partitions": 2, "replication_factor": 1}}, raise_errors=False)
    db.delete("t", {"id": 0})
    position = put(db, [51])
    assert contents(reader, position) == contents(nodes.reader("new"), position) == contents(db) == rows(range(1, 52))
    with nodes.admin() as admin:
        configs = admin.describe_configs([ConfigResource("TOPIC", name)])["topic"][name]
    assert configs["cleanup.policy"]["value"] == "compact"


def test_a_read_node_can_take_over_when_the_writer_and_the_topics_are_lost(nodes):
    db, reader = nodes.writer(), nodes.reader()
    contents(reader, put(db, range(5)))
    db.close()
    with nodes.admin() as admin:
        admin.delete_topics(nodes.topics())
    eventually(lambda: not nodes.topics())
    reader.promote()
    assert contents(nodes.reader("new"), put(reader, [5])) == rows(range(6))


def test_a_topic_that_has_lost_its_start_is_reported_and_holds_up_no_other_table(nodes):
    db, topic = nodes.writer(rows(range(10)), kafka_partitions=1), f"{nodes.prefix}.t.1"
    with nodes.admin() as admin:
        admin.alter_configs([ConfigResource("TOPIC", topic, {"cleanup.policy": "delete"})])
        eventually(lambda: _deletes_first_records(admin, topic))
        reader = nodes.reader()
        eventually(lambda: "does not hold all of its rows" in (reader.health()["log"]["error"] or ""))
        with refused("rebuilding", kind=polydex.Unavailable):
            reader.query("t")
        with refused("rebuilding", kind=polydex.Unavailable):
            reader.promote()
        fill(db, rows([1]), table="other")
        assert contents(reader, db.describe_table("other")["position"], "other") == rows([1])
        admin.delete_topics([topic])
    assert contents(reader, put(db, [10])) == rows(range(11))


def _deletes_first_records(admin, topic):
    try:
        return admin.delete_records({TopicPartition(topic, 0): 5})
    except PolicyViolationError:  # The broker has yet to hear of the new policy.
        return False


def test_the_open_transaction_of_a_dead_writer_is_never_shown(nodes):
    nodes.writer(rows([1]), kafka_partitions=1).close()
    (sent,) = nodes.records("t.1")
    with closing(KafkaProducer(**nodes.connection.options(), transactional_id=f"{nodes.prefix}.writer")) as dead:
        dead.init_transactions()
        dead.begin_transaction()
        dead.send(sent.topic, b'{"id":9,"v":0}', b'{"id":9}', sent.headers).get()
        reader, db = nodes.reader(), nodes.open("writer")
        position = put(db, [2])
        for node in (reader, nodes.reader("new"), db):
            assert contents(node, position) == rows([1, 2])


@pytest.mark.kafka
def test_a_broker_that_comes_back_without_its_last_records_is_given_them_again(tmp_path):
    with Broker(tmp_path / "broker") as broker, closing(Nodes(broker.address, tmp_path)) as nodes:
        db, reader = nodes.writer(rows([1, 2])), nodes.reader()
        shutil.copytree(broker.folder, tmp_path / "backup")
        db.delete("t", {"id": 1})
        contents(reader, put(db, [3]))
        broker.kill()
        shutil.rmtree(broker.folder)
        (tmp_path / "backup").rename(broker.folder)
        broker.start()
        position = put(db, [4])
        for node in (reader, nodes.reader("new"), db):
            assert contents(node, position) == rows([2, 3, 4])


def test_a_record_that_the_broker_refuses_is_not_taken_for_sent(nodes):
    """kafka-python's `send` and `flush` return normally all the same."""
    db, topic = nodes.writer(rows(range(3))), f"{nodes.prefix}.t.1"

    def is_held_up():
        db.put("t", {"id": 3, "v": 0, "raw": os.urandom(20_000)})  # Again, until the broker has the new setting.
        return db.health()["log"]["error"]

    with nodes.admin() as admin:
        admin.alter_configs([ConfigResource("TOPIC", topic, {"max.message.bytes": "2000"})])
        eventually(is_held_up)
        position = put(db, [4])
        assert db.health()["log"]["lag"] > 0
        admin.alter_configs([ConfigResource("TOPIC", topic, {"max.message.bytes": str(2**26)})])
    relayed(db)
    assert ids(found := contents(nodes.reader(), position)) == list(range(5)) and found == contents(db)

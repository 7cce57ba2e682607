"""Verify, backup and restore on nodes that use Kafka."""

import polydex
from tests.kafka.nodes import contents, put, relayed, rows
from tests.support import eventually, refused


def test_either_node_verifies_and_gives_a_backup_that_starts_a_new_database(nodes, tmp_path):
    writer, reader = nodes.writer(rows(range(5))), nodes.reader()
    assert contents(reader, put(writer, [5])) == rows(range(6))
    for name, node in (("writer", writer), ("reader", reader)):
        assert [(check["ok"], check["rows"]) for check in node.verify()["checks"]] == [(True, 6)] * 3
        node.backup(tmp_path / f"{name}.backup")
        with polydex.open(nodes.folder / f"from-{name}") as copy:
            copy.restore(tmp_path / f"{name}.backup")
            assert contents(copy) == rows(range(6))
    with refused("not_empty", "without Kafka"):
        reader.restore(tmp_path / "writer.backup")
    same_prefix = nodes.open("from-writer")
    eventually(lambda: same_prefix.health()["log"]["role"] == "fenced")
    assert contents(reader, put(writer, [6])) == rows(range(7))
    relayed(restored := nodes.open("from-reader", kafka_prefix=f"{nodes.prefix}-new"))
    follower = nodes.reader("second", kafka_prefix=f"{nodes.prefix}-new")
    assert contents(follower, put(restored, [9])) == rows([*range(6), 9])

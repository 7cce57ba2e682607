from tests.kafka.nodes import contents, relayed, rows
from tests.support import refused
from tests.sync.sources.records import message


def test_a_source_reaches_read_nodes_and_is_added_again_after_a_promotion(nodes, topic):
    writer = nodes.writer()
    topic.send(*(message(row["id"], row) for row in rows([1, 2])))
    writer.sources.add("t", **topic.spec())
    writer.sources.wait("t", 60)
    relayed(writer)
    reader = nodes.reader()
    assert contents(reader, writer.describe_table("t")["position"]) == rows([1, 2])
    with refused("read_only"):
        reader.sources.add("t", **topic.spec())

    reader.promote()
    assert reader.sources.status("t")["error"]["code"] == "settings_missing"
    with refused("read_only", "source"):
        reader.put("t", {"id": 9})
    topic.send(message(1, None), message(3, {"v": 0}))
    reader.sources.add("t", **topic.spec())
    reader.sources.wait("t", 60)
    assert contents(reader) == rows([2, 3])

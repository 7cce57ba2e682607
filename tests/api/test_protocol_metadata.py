"""What the protocols remember about tables is out of reach of labels, and deletion protection binds every protocol."""

import json
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
import pytest
import tablestore as ts

import polydex
from polydex.api.server.serving import create_app
from polydex.api.tablestore import protobuf
from polydex.api.tablestore.messages import search_indexes as search
from polydex.api.tablestore.messages import tables
from tests.api.dynamodb import support as dynamodb
from tests.api.tablestore import support as tablestore
from tests.servers import server_thread
from tests.support import ID, refused

MAPPING = "CREATE TABLE Orders (user VARCHAR(1024), id BIGINT, note MEDIUMTEXT, PRIMARY KEY (user, id))"


class Clients(NamedTuple):
    url: str
    ddb: object
    streams: object
    ots: ts.OTSClient

    def call(self, operation, request, shape=None):
        """For the Tablestore members that the Python SDK lacks."""
        response = tablestore.post(self.url, operation, protobuf.encode(request))
        assert response.is_success, tablestore.failure(response)
        return shape and msgspec.to_builtins(protobuf.decode(shape, response.content))


@contextmanager
def serving(db):
    with pytest.MonkeyPatch.context() as patch, server_thread(create_app(db, None)) as url:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield Clients(url, dynamodb.client(url), dynamodb.client(url, "dynamodbstreams"), tablestore.client(url))


def define(clients):
    """Makes `things` and `orders`, with every kind of metadata that the protocols keep."""
    ddb, units = clients.ddb, {"ProvisionedThroughput": {"ReadCapacityUnits": 3, "WriteCapacityUnits": 4}}
    dynamodb.create_table(
        ddb,
        gsis=[dynamodb.index("by_ab", "a b", "c", ["a", "x"]) | units],
        Tags=[{"Key": "team", "Value": "shop"}],
        StreamSpecification={"StreamEnabled": True, "StreamViewType": "KEYS_ONLY"},
        DeletionProtectionEnabled=True,
        BillingMode="PROVISIONED",
        TableClass="STANDARD_INFREQUENT_ACCESS",
        **units,
    )
    ddb.update_table(TableName="things", StreamSpecification={"StreamEnabled": False})
    ddb.update_table(TableName="things", StreamSpecification={"StreamEnabled": True, "StreamViewType": "OLD_IMAGE"})

    tablestore.create(clients.ots)
    clients.ots.update_table("orders", reserved_throughput=ts.ReservedThroughput(ts.CapacityUnit(5, 6)))
    stream = tables.StreamSetting(True, 24, ["seller"])
    clients.call("UpdateTable", tables.UpdateTableRequest("orders", stream_spec=stream))
    schema = search.IndexSchema([search.FieldSchema("n", search.FieldType.LONG, store=True)])
    clients.call("CreateSearchIndex", search.CreateSearchIndexRequest("orders", "find", schema))
    clients.call("CreateSearchIndex", search.CreateSearchIndexRequest("orders", "find_reindex", schema, "find"))
    weights = [search.QueryFlowWeight("find", 30), search.QueryFlowWeight("find_reindex", 70)]
    clients.call("UpdateSearchIndex", search.UpdateSearchIndexRequest("orders", "find", None, weights))
    clients.ots.exe_sql_query(MAPPING)


def observe(clients):
    """All that the clients are told of those two tables, as JSON values."""
    things = clients.ddb.describe_table(TableName="things")["Table"]
    arns = [it["StreamArn"] for it in clients.streams.list_streams(TableName="things")["Streams"]]
    index = clients.call("DescribeSearchIndex", search.IndexInfo("orders", "find"), search.DescribeSearchIndexResponse)
    seen = {
        "things": things | {"CreationDateTime": things["CreationDateTime"].timestamp()},
        "tags": clients.ddb.list_tags_of_resource(ResourceArn=things["TableArn"])["Tags"],
        "views": [clients.streams.describe_stream(StreamArn=it)["StreamDescription"]["StreamViewType"] for it in arns],
        "orders": clients.call("DescribeTable", tables.TableNameRequest("orders"), tables.DescribeTableResponse),
        "find": {name: index[name] for name in ("schema", "query_flow_weight", "create_time")},
        "mapping": [row.attribute_columns for row in clients.ots.exe_sql_query("DESCRIBE orders")[0]],
    }
    return json.loads(json.dumps(seen))


def set_labels(db, labels):
    """On both tables, their streams and their indexes."""
    for name in ("things", "orders"):
        table = db.row_access.table(name)
        spec = msgspec.to_builtins(table.spec)
        db.create_table(
            name, primary_key=spec["primary_key"], labels=labels, stream=spec["stream"] | {"labels": labels}
        )
        for index in table.indexes.values():
            db.create_index(name, index.name, **msgspec.to_builtins(index.spec) | {"labels": labels})


def test_labels_neither_show_nor_change_what_the_protocols_remember(tmp_path):
    lookalikes = {"dynamodb": "{}", "dynamodb.tag.forged": "x", "tablestore": "{}"}
    with polydex.open(tmp_path) as db, serving(db) as clients:
        define(clients)
        before = observe(clients)
        assert before["views"] == ["KEYS_ONLY", "OLD_IMAGE"]
        assert not any(it.get("labels") for table in db.list_tables() for it in (table, *table["indexes"]))
        set_labels(db, lookalikes)
        assert observe(clients) == before
        with refused("invalid_request", "protocols"):
            db.create_table("things", primary_key=db.describe_table("things")["primary_key"], protocols={})
    with polydex.open(tmp_path) as db, serving(db) as clients:
        assert observe(clients) == before
        assert db.describe_table("things")["labels"] == lookalikes


def test_deletion_protection_holds_on_every_protocol(embedded):
    with serving(embedded) as clients, polydex.connect(clients.url) as remote:
        dynamodb.create_table(clients.ddb, DeletionProtectionEnabled=True)
        things = remote.create_table("things", primary_key=remote.describe_table("things")["primary_key"], labels={})
        native = remote.create_table("native", primary_key=ID, deletion_protection=True)
        for table in (things, native):
            name = table["name"]
            for db in (embedded, remote):
                with refused("deletion_protected", name, polydex.Conflict):
                    db.drop_table(name)
            with tablestore.refused("deletion protection"):
                clients.ots.delete_table(name)
            with dynamodb.refused("protected against deletion"):
                clients.ddb.delete_table(TableName=name)
            assert clients.ddb.describe_table(TableName=name)["Table"]["DeletionProtectionEnabled"]

        remote.create_table("things", primary_key=things["primary_key"], deletion_protection=False)
        clients.ots.delete_table("things")
        clients.ddb.update_table(TableName="native", DeletionProtectionEnabled=False)
        remote.drop_table("native")
        assert remote.list_tables() == []


def test_the_advisor_can_prove_its_advice_on_a_protected_table(embedded):
    embedded.create_table("t", primary_key=ID, columns={"n": "integer"}, deletion_protection=True)
    embedded.write("t", [{"put": {"id": n, "n": n}} for n in range(2000)])
    embedded.write("t", [{"put": {"id": n, "n": n}} for n in range(2000, 4000)])
    advice = embedded.advise("t", '{"where": {"term": {"n": 7}}}', prove=True)
    assert all(it["measured"] for it in advice["recommendations"])
    assert advice["recommendations"]

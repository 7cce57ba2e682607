"""Where one request's work ends, and how long tokens and closed streams last."""

import itertools
import time
from types import SimpleNamespace

import pytest

from polydex.api.dynamodb.items import changes, queries
from polydex.api.server.serving import create_app
from tests.api.dynamodb.plain import KEY, Plain, column, pages, typed
from tests.api.dynamodb.support import client, create_table, index, refused
from tests.servers import server_thread
from tests.support import Clock


@pytest.fixture
def url(embedded):
    """A server in this process, so that a test can change its clocks."""
    with server_thread(create_app(embedded, None)) as url:
        yield url


def test_a_write_that_would_hold_up_all_others_is_refused(url, monkeypatch):
    table, ticks = Plain(client(url)), itertools.count(step=0.5)
    monkeypatch.setattr(changes, "time", SimpleNamespace(thread_time=lambda: next(ticks)))
    table.put(KEY, ConditionExpression=" AND ".join(["a <> b"] * 5))
    with refused("take over 5 seconds to evaluate"):
        table.delete(ConditionExpression=" AND ".join(["a <> b"] * 12))
    puts = [{"Put": {"TableName": "things", "Item": typed(KEY | {"sk": str(n)})}} for n in range(12)]
    with refused("None, ValidationError, None", "TransactionCanceledException"):
        table.ddb.transact_write_items(TransactItems=puts)
    assert column(table.scan()) == ["s"]


@pytest.mark.parametrize("source", [{}, {"IndexName": "by_pk"}])
def test_a_segments_page_ends_after_passing_many_other_items(url, embedded, monkeypatch, source):
    table = Plain(client(url), types={"sk": "N"}, gsis=[index("by_pk", "pk", "sk")])
    keys = [(f"p{pk:02}", sk) for pk in range(60) for sk in range(256 if pk == 7 else 2)]
    embedded.write("things", [{"put": {"pk": pk, "sk": sk}} for pk, sk in keys])
    monkeypatch.setattr(queries, "_MAX_SKIPPED_ROWS", 20)
    monkeypatch.setattr("polydex.store.view._MAX_CHUNK_ROWS", 8)  # The limit is checked between chunks.
    segments = [pages(table.scan, Segment=at, TotalSegments=4, **source) for at in range(4)]
    assert min(map(len, segments)) > 2
    scanned = [key for page in itertools.chain(*segments) for key in zip(column(page, "pk"), column(page), strict=True)]
    assert sorted(scanned) == keys


def test_a_token_lasts_ten_minutes_and_no_longer_than_its_tables(url, monkeypatch):
    ddb, clock = client(url), Clock(monkeypatch, int(time.time()))
    table = Plain(ddb)

    def add():
        update = {"TableName": "things", "Key": typed(KEY), "UpdateExpression": "ADD v :v"}
        update["ExpressionAttributeValues"] = typed({":v": 1})
        ddb.transact_write_items(TransactItems=[{"Update": update}], ClientRequestToken="fixed")
        return table.get()["v"]

    assert add() == 1
    clock.seconds += 599
    assert add() == 1
    clock.seconds += 2
    assert add() == 2
    ddb.delete_table(TableName="things")
    table = Plain(ddb)
    assert [add(), add()] == [1, 1]


def test_a_disabled_stream_lasts_a_day(url, monkeypatch):
    ddb, streams, clock = client(url), client(url, "dynamodbstreams"), Clock(monkeypatch, int(time.time()))
    arn = create_table(ddb, StreamSpecification={"StreamEnabled": True, "StreamViewType": "KEYS_ONLY"})[
        "LatestStreamArn"
    ]
    ddb.put_item(TableName="things", Item=typed(KEY))
    ddb.update_table(TableName="things", StreamSpecification={"StreamEnabled": False})
    clock.seconds += 86_399
    (shard,) = streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"]
    place = streams.get_shard_iterator(StreamArn=arn, ShardId=shard["ShardId"], ShardIteratorType="TRIM_HORIZON")
    assert len(streams.get_records(ShardIterator=place["ShardIterator"])["Records"]) == 1
    clock.seconds += 2
    assert streams.list_streams()["Streams"] == []
    with refused("not found", "ResourceNotFoundException"):
        streams.describe_stream(StreamArn=arn)

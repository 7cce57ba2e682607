"""The DynamoDB protocol against dynalite, and the Tablestore protocol against the native API."""

import asyncio
import itertools
import random
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import tablestore as ts
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from tablestore.auth import RequestContext

from benchmarks import orders
from benchmarks.versus.kinds import Ask
from benchmarks.versus.ours import TABLE, Polydex
from benchmarks.versus.services import Service, free_port
from benchmarks.versus.wire import HOST, Client, request, send_all, throughput

_ITEMS, _SELLERS = 10_000, 100
_KEYS = {"POLYDEX_ACCESS_KEY_ID": "bench", "POLYDEX_SECRET_ACCESS_KEY": "a-secret-for-the-benchmark"}


def _dynamo(operation: str, **body: Any) -> bytes:
    headers = {"content-type": "application/x-amz-json-1.0", "x-amz-target": f"DynamoDB_20120810.{operation}"}
    signed = AWSRequest("POST", f"http://{HOST}/", headers, msgspec.json.encode({"TableName": "orders", **body}))
    SigV4Auth(Credentials(*_KEYS.values()), "dynamodb", "us-east-1").add_auth(signed)
    return request("POST", "/", signed.data, dict(signed.headers))


def _attribute(value: Any) -> dict[str, Any]:
    return {"BOOL": value} if isinstance(value, bool) else {"S": value} if isinstance(value, str) else {"N": str(value)}


def _create_table(port: int) -> None:
    def key(*names: str) -> list[dict[str, str]]:
        return [{"AttributeName": name, "KeyType": kind} for name, kind in zip(names, ("HASH", "RANGE"), strict=True)]

    types = {"user": "S", "id": "N", "seller": "S", "ts": "N"}
    index = {"IndexName": "by_seller", "KeySchema": key("seller", "ts"), "Projection": {"ProjectionType": "ALL"}}
    definitions = [{"AttributeName": name, "AttributeType": kind} for name, kind in types.items()]
    table = {"KeySchema": key("user", "id"), "AttributeDefinitions": definitions, "GlobalSecondaryIndexes": [index]}
    with Client(port) as client:
        client.send(_dynamo("CreateTable", BillingMode="PAY_PER_REQUEST", **table))
        while b"CREATING" in client.send(_dynamo("DescribeTable")):
            time.sleep(0.1)


def dynamodb(folder: Path, peers: Path, seconds: float) -> dict[str, dict[str, float]]:
    """10,000 items with one global index. Every put changes its item; dynalite is on disk, and does not sync."""
    rows = [row | {"seller": f"s{row['id'] % _SELLERS}"} for row in orders.orders(_ITEMS)]
    items = [{name: _attribute(value) for name, value in row.items()} for row in rows]
    random.Random(1).shuffle(items)
    query = {"IndexName": "by_seller", "KeyConditionExpression": "seller = :s", "Limit": 20, "ScanIndexForward": False}
    calls = {
        "GetItem": [_dynamo("GetItem", Key={"user": item["user"], "id": item["id"]}) for item in items],
        "Query": [_dynamo("Query", ExpressionAttributeValues={":s": {"S": f"s{n}"}}, **query) for n in range(_SELLERS)],
        "PutItem": [_dynamo("PutItem", Item=item | {"quantity": {"N": turn}}) for turn in "12" for item in items],
    }
    with ExitStack() as running:
        sides = {"Polydex": Polydex(folder / "open"), "Polydex, signed": Polydex(folder / "signed", **_KEYS)}
        ports = {name: side.port for name, side in sides.items()} | {"dynalite": (port := free_port())}
        command = ["node", peers / "node/node_modules/dynalite/cli.js", "--host", HOST, "--port", str(port)]
        dynalite = Service([*command, "--path", folder / "dynalite"], folder / "dynalite.log", lambda: Client(port))
        for service in (*(side.service for side in sides.values()), dynalite):
            running.enter_context(service)
        answers = []
        for port in ports.values():
            _create_table(port)
            asyncio.run(send_all(port, calls["PutItem"][_ITEMS:], 16))
            with Client(port) as client:
                found = [msgspec.json.decode(client.send(it)) for it in calls["GetItem"][:100] + calls["Query"]]
            answers.append([it.get("Item") or it["Items"] for it in found])
        if any(other != answers[0] for other in answers):
            sys.exit("the DynamoDB servers disagree")
        return {
            name: throughput({side: (port, requests) for side, port in ports.items()}, seconds)
            for name, requests in calls.items()
        }


def tablestore(side: Polydex, seconds: float) -> dict[str, dict[str, float]]:
    """On the orders. A put writes a row as it is, and a search is for a seller's newest 20 and their count."""
    ots = ts.OTSClient(f"http://{HOST}:{side.port}", "bench", "polydex", "bench")
    context = RequestContext(ots.credentials_provider.get_credentials())

    def signed(operation: str, *arguments: Any) -> bytes:
        path, headers, body = ots.protocol.make_request(operation, ots._signer, context, "orders", *arguments)
        return request("POST", path, body, headers)

    rows = list(itertools.islice(orders.orders(side.rows()), 5000))
    keys = [[("user", row["user"]), ("id", row["id"])] for row in rows]
    whole = [ts.Row(key, list(row.items())[2:]) for key, row in zip(keys, rows, strict=True)]
    sellers, newest = [f"s{n}" for n in range(orders.SELLERS)], ts.Sort([ts.FieldSort("ts", ts.SortOrder.DESC)])
    searches = [ts.SearchQuery(ts.TermQuery("seller", it), newest, True, limit=20) for it in sellers]
    everything = ts.ColumnsToGet(return_type=ts.ColumnReturnType.ALL)
    pairs = {
        "GetRow": (
            [signed("GetRow", key, None, None, 1, None, None, None, None, None) for key in keys],
            [request("POST", f"{TABLE}/get", {"key": dict(key)}) for key in keys],
        ),
        "Search": (
            [signed("Search", "find", search, everything, None, None) for search in searches],
            [side.encode(Ask({"seller": it}, order="newest", limit=20, count=True), using="find") for it in sellers],
        ),
        "PutRow": ([signed("PutRow", row, None, None, None) for row in whole], [side.put([row]) for row in rows]),
    }
    return {
        name: throughput({"Tablestore": (side.port, ours), "native": (side.port, native)}, seconds)
        for name, (ours, native) in pairs.items()
    }

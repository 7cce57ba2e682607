import time
from urllib.parse import quote

import pytest

from tests.api.support import ORDERS, ok, refused

TABLE = """{"primary_key": [{"name": "user", "type": "string"}, {"name": "id", "type": "integer"}],
            "columns": {"seller": "string", "ts": "integer", "price": "double"}}"""
BY_SELLER = """{"kind": "global", "key": ["seller", "ts"], "include": ["price"]}"""
FIND = """{"kind": "search",
           "fields": {"seller": {"type": "keyword"}, "ts": {"type": "long"}, "price": {"type": "double"},
                      "title": {"type": "text", "analyzer": "single_word"}, "at": {"type": "geo_point"}},
           "shards": 8, "routing": ["user"], "presort": [{"field": "ts", "order": "desc"}],
           "ttl": {"seconds": 86400, "field": "ts", "unit": "ms"}}"""
OPS = """{"ops": [{"put": {"user": "u1", "id": 1, "price": 9.5, "at": "30.25,120.16"}},
                  {"update": {"user": "u1", "id": 2}, "set": {"price": 3}, "remove": ["title"]},
                  {"delete": {"user": "u1", "id": 3}}]}"""
QUERY = """{"where": {"and": [{"term": {"seller": "s7"}}, {"range": {"price": {"gte": 1, "lt": 5}}}]},
            "sort": [{"field": "ts", "order": "desc"}], "limit": 20, "count": true,
            "columns": ["price"], "aggs": {"top": {"max": "price"}},
            "token": null, "using": "by_seller", "consistency": "strong"}"""


def test_a_first_tour_from_table_to_comparison(http, remote):
    assert ok(http.get("/health"))["status"] == "ok"
    assert ok(http.put("/v1/tables/orders", content=TABLE))["name"] == "orders"
    ok(http.put("/v1/tables/orders/indexes/by_seller", content=BY_SELLER))
    ok(http.put("/v1/tables/orders/indexes/find", content=FIND))
    remote.wait_for_index("orders", "by_seller")
    remote.wait_for_index("orders", "find")
    find = ok(http.get("/v1/tables/orders/indexes/find"))
    assert (find["state"], find["rows"], find["shards"]) == ("active", 0, 8)

    assert ok(http.post("/v1/tables/orders/rows", content=OPS)).keys() == {"position"}
    assert ok(http.get("/v1/tables/orders/rows"))["rows"] == [
        {"user": "u1", "id": 1, "price": 9.5, "at": "30.25,120.16"},
        {"user": "u1", "id": 2, "price": 3},
    ]
    remote.update("orders", {"user": "u1", "id": 1}, set={"seller": "s7", "price": 2.5, "ts": int(time.time() * 1000)})

    page = ok(http.post("/v1/tables/orders/query", content=QUERY))
    plan = page.pop("plan")
    assert page == {
        "rows": [{"user": "u1", "id": 1, "price": 2.5}],
        "total": 1,
        "aggs": {"top": 2.5},
        "next_token": None,
    }
    assert plan["path"] == "by_seller"
    explained = ok(http.post("/v1/tables/orders/explain", content=QUERY))
    assert {path["path"] for path in explained["paths"]} == {"table", "by_seller", "find", "find + by_seller"}
    compared = ok(http.post("/v1/tables/orders/compare", content=QUERY))
    assert (compared["agree"], compared["chosen"]) == (True, "by_seller")


def test_tables_and_indexes_are_listed_described_and_dropped(http, orders):
    ok(http.put(orders, json=ORDERS))
    ok(http.put(f"{orders}/indexes/by_seller", content=BY_SELLER))
    assert [table["name"] for table in ok(http.get("/v1/tables"))["tables"]] == ["orders"]
    assert ok(http.get(orders))["primary_key"] == ORDERS["primary_key"]
    assert [index["name"] for index in ok(http.get(f"{orders}/indexes"))["indexes"]] == ["by_seller"]

    assert ok(http.delete(f"{orders}/indexes/by_seller")) == {"dropped": "by_seller"}
    assert ok(http.get(f"{orders}/indexes")) == {"indexes": []}
    assert ok(http.delete(orders)) == {"dropped": "orders"}
    assert ok(http.get("/v1/tables")) == {"tables": []}


def test_switch_swaps_an_index_with_its_standby(http, orders, remote):
    remote.create_index("orders", "by", kind="global", key=["seller"])
    remote.create_index("orders", "next", kind="global", key=["price"], replaces="by")
    remote.wait_for_index("orders", "by")
    remote.wait_for_index("orders", "next")
    assert ok(http.post(f"{orders}/indexes/by/switch"))["key"] == ["price"]
    assert remote.switch_index("orders", "by")["key"] == ["seller"]


def test_rows_are_listed_in_pages(http, orders):
    ok(http.post(f"{orders}/rows", json={"ops": [{"put": {"user": "u1", "id": id}} for id in (2, 3)]}))
    first = ok(http.get(f"{orders}/rows?limit=2"))
    second = ok(http.get(f"{orders}/rows?limit=2&token={first['next_token']}"))
    assert [[row["id"] for row in page["rows"]] for page in (first, second)] == [[1, 2], [3]]
    assert second["next_token"] is None


def test_get_and_range_take_bodies(http, orders):
    found = ok(http.post(f"{orders}/get", json={"key": {"user": "u1", "id": 1}, "columns": ["price"]}))
    assert found == {"row": {"user": "u1", "id": 1, "price": 2.5}}
    assert ok(http.post(f"{orders}/get", json={"key": {"user": "u1", "id": 2}})) == {"row": None}
    assert len(ok(http.post(f"{orders}/range", json={"prefix": {"user": "u1"}}))["rows"]) == 1
    assert ok(http.post(f"{orders}/range", json={"prefix": {"user": "u2"}}))["rows"] == []


@pytest.mark.parametrize("user", ["a/b", "a%2Fb", "a b+c?d#e", "西湖", "line\nbreak", "", "007"])
def test_a_row_is_read_and_deleted_by_its_path(http, orders, user):
    row = {"user": user, "id": -(2**53) - 1}
    ok(http.post(f"{orders}/rows", json={"ops": [{"put": row}]}))
    path = f"{orders}/rows/{quote(user, safe='')}/{row['id']}"
    assert ok(http.get(path)) == {"row": row}
    assert ok(http.delete(path)).keys() == {"position"}
    refused(http.get(path), 404, "row_not_found")
    assert len(ok(http.get(f"{orders}/rows"))["rows"]) == 1


@pytest.mark.parametrize(
    ("kind", "value", "segment"),
    [
        ("number", 1500, "1.5E+3"),
        ("number", {"$number": "0." + "1" * 38}, "0." + "1" * 38),
        ("binary", {"$binary": "+/8="}, "%2B%2F8%3D"),
        ("binary", {"$binary": "+/8="}, "-_8"),
        ("timestamp", "2024-02-29T12:00:00Z", "2024-02-29T20:00:00+08:00"),
        ("string", "..", "%2E%2E"),
    ],
)
def test_path_segments_are_converted_by_the_key_type(http, kind, value, segment):
    ok(http.put("/v1/tables/t", json={"primary_key": [{"name": "k", "type": kind}]}))
    ok(http.post("/v1/tables/t/rows", json={"ops": [{"put": {"k": value, "found": True}}]}))
    assert ok(http.get(f"/v1/tables/t/rows/{segment}"))["row"]["found"]


def test_a_body_is_json_whatever_its_content_type(http, orders):
    as_curl_sends = {"Content-Type": "application/x-www-form-urlencoded"}
    assert ok(http.post(f"{orders}/query", content='{"count": true}', headers=as_curl_sends))["total"] == 1


def test_a_query_may_have_no_body(http, orders):
    assert len(ok(http.post(f"{orders}/query"))["rows"]) == 1

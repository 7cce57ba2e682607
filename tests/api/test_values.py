from decimal import Decimal

import pytest

from tests.api.support import exact, ok

LONG = "1234567890123456789012345678.9012345678"
TAGGED = {"Polydex-Numbers": "tagged"}
ROW = f"""{{"id": {2**53 + 1}, "price": {LONG}, "loose": {{"$number": "{LONG}"}}, "ratio": 0.30000000000000004,
           "blob": {{"$binary": "AP8="}}, "tags": {{"$set": ["a", "b"]}}, "nothing": null,
           "deep": [{{"inner": {{"$binary": ""}}}}, {{"$map": {{"$set": 1}}}}]}}"""
PLAIN = {
    "id": 2**53 + 1,
    "price": Decimal(LONG),
    "loose": {"$number": LONG},
    "ratio": Decimal("0.30000000000000004"),
    "blob": {"$binary": "AP8="},
    "tags": {"$set": ["a", "b"]},
    "nothing": None,
    "deep": [{"inner": {"$binary": ""}}, {"$map": {"$set": 1}}],
}


@pytest.fixture
def table(http):
    spec = {"primary_key": [{"name": "id", "type": "integer"}], "columns": {"price": "number"}}
    ok(http.put("/v1/tables/t", json=spec))
    ok(http.post("/v1/tables/t/rows", content=f'{{"ops": [{{"put": {ROW}}}]}}'))
    return "/v1/tables/t"


@pytest.mark.parametrize(("headers", "price"), [({}, Decimal(LONG)), (TAGGED, {"$number": LONG})])
def test_every_read_returns_every_value_whole(http, table, headers, price):
    http.headers.update(headers)
    row = PLAIN | {"price": price}
    assert exact(http.get(f"{table}/rows/{2**53 + 1}"))["row"] == row
    assert exact(http.post(f"{table}/get", json={"key": {"id": 2**53 + 1}}))["row"] == row
    assert exact(http.get(f"{table}/rows"))["rows"] == [row]
    assert exact(http.post(f"{table}/range"))["rows"] == [row]
    assert exact(http.post(f"{table}/query"))["rows"] == [row]
    assert exact(http.post(f"{table}/compare"))["result"]["rows"] == [row]


def test_conditions_keep_every_digit(http, table):
    def total(term):
        return ok(http.post(f"{table}/query", content=f'{{"where": {{"term": {term}}}, "count": true}}'))["total"]

    assert (total(f'{{"id": {2**53 + 1}}}'), total(f'{{"id": {2**53}}}')) == (1, 0)
    assert (total(f'{{"price": {LONG}}}'), total(f'{{"price": {LONG[:-1]}9}}')) == (1, 0)


@pytest.mark.parametrize(("headers", "number"), [({}, Decimal(LONG)), (TAGGED, {"$number": LONG})])
def test_decimals_in_aggregates_follow_the_header(http, table, headers, number):
    # The names are those of a result's own parts, which must not confuse the encoder.
    aggs = {
        "rows": {"group_by": "loose", "aggs": {"aggs": {"sum": "price"}}},
        "blobs": {"group_by": "blob", "aggs": {"rows": {"max": "loose"}}},
    }
    assert exact(http.post(f"{table}/query", json={"aggs": aggs}, headers=headers))["aggs"] == {
        "rows": [{"key": number, "count": 1, "aggs": {"aggs": number}}],
        "blobs": [{"key": {"$binary": "AP8="}, "count": 1, "aggs": {"rows": number}}],
    }


def test_top_rows_are_written_as_rows(http, table):
    page = exact(http.post(f"{table}/query", json={"aggs": {"best": {"top_rows": {"size": 1}}}}))
    assert page["aggs"]["best"]["rows"] == [PLAIN]

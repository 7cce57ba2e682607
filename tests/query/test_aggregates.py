from contextlib import nullcontext
from decimal import Decimal

import pytest

from tests.support import by, fill, ids, refused, search

ROWS = [
    {"id": 1, "brand": "a", "tags": ["x", "y"], "price": "0.10", "n": 1, "day": "2024-03-09T23:30Z", "at": "0,0"},
    {"id": 2, "brand": "b", "tags": ["y", "y"], "price": "0.20", "n": 2, "day": "2024-03-10T05:00Z", "at": "0,0.005"},
    {"id": 3, "brand": "b", "tags": [], "price": "7", "n": 14, "day": "2024-03-11T03:59Z", "at": "0,1"},
    {"id": 4, "brand": "c", "n": -3, "day": "2024-03-11T04:00Z"},
]
FIELDS = {"brand": "keyword", "tags": "keyword", "price": "number", "n": "long", "day": "date", "at": "geo_point"}


@pytest.fixture(params=["table", "s"])
def run(request, embedded):
    rows = [row | {"price": Decimal(row["price"])} if "price" in row else row for row in ROWS]
    fill(embedded, rows, columns={"price": "number", "day": "timestamp"}, s=search({"shards": 3}, **FIELDS))
    return lambda **body: embedded.query("t", using=request.param, **body)


def result(run, aggregate, **body):
    return run(aggs={"it": aggregate}, **body)["aggs"]["it"]


def counts(buckets):
    return [(bucket["key"], bucket["count"]) for bucket in buckets]


def test_metrics(run):
    assert result(run, {"sum": "price"}) == Decimal("7.3")
    assert result(run, {"avg": "price"}) == Decimal("2.4333333333333333333333333333333333333")
    assert [result(run, {name: "n"}) for name in ("min", "max", "sum", "avg")] == [-3, 14, 14, 3.5]
    assert [result(run, {name: "tags"}) for name in ("count", "distinct", "min")] == [4, 2, "x"]
    assert result(run, {"max": "day"}) == "2024-03-11T04:00:00.000000Z"
    assert result(run, {"percentiles": "n", "percents": [0, 50, 75]}) == {"0": -3, "50": 1.5, "75": 5}
    none = {"term": {"brand": "none"}}
    assert [result(run, {name: "n"}, where=none) for name in ("sum", "min", "avg", "count")] == [0, None, None, 0]


def test_groupings(run):
    assert counts(result(run, {"group_by": "brand", "size": 2})) == [("b", 2), ("a", 1)]
    assert counts(result(run, {"group_by": "tags"})) == [("y", 2), ("x", 1)]
    assert counts(result(run, {"histogram": "n", "interval": 5})) == [(-5, 1), (0, 2), (10, 1)]
    ranges = [{"to": 2}, {"from": 2, "to": 14}, {"from": 99, "key": "dear"}]
    assert counts(result(run, {"group_by_range": "n", "ranges": ranges})) == [("..2", 2), ("2..14", 1), ("dear", 0)]
    rings = {"group_by_distance": "at", "center": "0,0", "ranges": [{"to": 500}, {"from": 500}]}
    assert counts(result(run, rings)) == [("..500", 1), ("500..", 2)]


def test_days_follow_daylight_saving(run):
    days = result(run, {"date_histogram": "day", "interval": "day", "time_zone": "America/New_York"})
    assert [(key[:13], rows) for key, rows in counts(days)] == [
        ("2024-03-09T05", 1),
        ("2024-03-10T05", 2),
        ("2024-03-11T04", 1),
    ]


def test_three_levels_with_top_rows(run):
    best = {"top_rows": {"sort": by("-n"), "columns": ["n"]}}
    inner = {"group_by": "brand", "size": 1, "aggs": {"h": {"histogram": "n", "interval": 100, "aggs": {"best": best}}}}
    (bucket,) = result(run, {"group_by_filter": {"positive": {"range": {"n": {"gt": 0}}}}, "aggs": {"brands": inner}})
    deepest = [{"key": 0, "count": 2, "aggs": {"best": {"rows": [{"id": 3, "n": 14}]}}}]
    assert bucket == {
        "key": "positive",
        "count": 3,
        "aggs": {"brands": [{"key": "b", "count": 2, "aggs": {"h": deepest}}]},
    }


def test_a_post_filter_narrows_rows_but_not_facets(run):
    page = run(post_filter={"terms": {"brand": ["a", "c"]}}, aggs={"brands": {"group_by": "brand"}}, count=True)
    assert (ids(page["rows"]), page["total"], counts(page["aggs"]["brands"])) == (
        [1, 4],
        2,
        [("b", 2), ("a", 1), ("c", 1)],
    )


def test_collapse_keeps_the_first_row_of_each_value(run):
    first = run(collapse="brand", sort=by("-n"), limit=2, count=True)
    rest = run(collapse="brand", sort=by("-n"), limit=2, token=first["next_token"])
    assert (ids(first["rows"]), first["total"], ids(rest["rows"]), rest["next_token"]) == ([3, 1], 4, [4], None)


@pytest.mark.parametrize(
    ("values", "total"),
    [([1e308, -1e308] * 2 + [5.0], 5.0), ([1e308] * 1500 + [0.25] + [-1e308] * 1500, 0.25), ([1e308] * 2, None)],
)
def test_only_the_whole_of_a_sum_can_overflow(embedded, values, total):
    fill(embedded, [{"id": n, "x": x} for n, x in enumerate(values)], columns={"x": "double"}, s=search(x="double"))
    for path in ("table", "s"):
        with refused("overflow") if total is None else nullcontext():
            assert embedded.query("t", aggs={"it": {"sum": "x"}}, using=path)["aggs"] == {"it": total}

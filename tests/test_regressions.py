"""Right answers that the model tests once found wrong."""

from decimal import Decimal
from random import Random

import pytest


def load(db, rows, fields, **columns):
    db.create_table("t", primary_key=[{"name": "id", "type": "integer"}], columns=columns)
    db.create_index("t", "find", kind="search", fields=fields)
    db.write("t", [{"put": {"id": number} | row} for number, row in enumerate(rows)])


def ids(db, using, **request):
    return [row["id"] for row in db.rows("t", using=using, **request)]


both_paths = pytest.mark.parametrize("using", ["table", "find"])


@both_paths
def test_a_double_keeps_its_last_bit(embedded, using):
    rng = Random(1)
    values = [rng.uniform(0, 80) for _ in range(60)]
    fields = {"d": {"type": "double"}, "at": {"type": "geo_point"}, "words": {"type": "text", "analyzer": "max_word"}}
    load(embedded, [{"d": value, "at": f"{value},{value}", "words": "菊花茶"} for value in values], fields, d="double")
    for number, value in enumerate(values):
        corner = f"{value},{value}"
        assert ids(embedded, using, where={"term": {"d": value}}) == [number]
        assert ids(embedded, using, where={"geo_box": {"at": {"top_left": corner, "bottom_right": corner}}}) == [number]
    groups = embedded.query("t", using=using, aggs={"all": {"group_by": "d", "size": 60}})["aggs"]["all"]
    assert [group["key"] for group in groups] == sorted(values)
    assert len(ids(embedded, using, where={"match": {"words": "花茶"}})) == 60


@both_paths
@pytest.mark.parametrize("column", ["n", "d", "undeclared"])
@pytest.mark.parametrize(("double", "decimal"), [(1e23, Decimal("1E+23")), (2.0**60, Decimal(2**60))])
def test_a_large_double_equals_the_decimal_that_it_is_stored_as(embedded, using, column, double, decimal):
    fields = {"n": {"type": "number"}, "d": {"type": "double"}, "undeclared": {"type": "number"}}
    load(embedded, [{column: double}, {column: decimal}], fields, n="number", d="double")
    for operand in (double, decimal):
        assert ids(embedded, using, where={"term": {column: operand}}) == [0, 1]
        assert ids(embedded, using, where={"range": {column: {"lt": operand}}}) == []


@both_paths
@pytest.mark.parametrize(("lat", "origin"), [(90, "30.25,120.16"), (45, "90,0")])
def test_equal_distances_to_or_from_a_pole_tie(embedded, using, lat, origin):
    load(embedded, [{"at": f"{lat},{lon}"} for lon in range(-170, 180, 40)], {"at": {"type": "geo_point"}})
    assert ids(embedded, using, sort=[{"field": "at", "distance_from": origin}], limit=2) == list(range(9))


@both_paths
def test_a_histogram_key_is_not_rounded(embedded, using):
    load(embedded, [{"i": 2**53 + 1}], {"i": {"type": "long"}}, i="integer")
    buckets = embedded.query("t", using=using, aggs={"h": {"histogram": "i", "interval": 2.5}})["aggs"]["h"]
    assert [bucket["key"] for bucket in buckets] == [Decimal("9007199254740992.5")]


@both_paths
@pytest.mark.parametrize(
    ("zone", "starts"),
    [
        ("Asia/Kathmandu", {"1970-01-01T00:00": "1969-12-31T23:30", "1970-01-01T00:40": "1970-01-01T00:30"}),
        # At 15:00 UTC its clocks go back half an hour, from 02:00 to 01:30.
        ("Australia/Lord_Howe", {"2024-04-06T15:10": "2024-04-06T14:00", "2024-04-06T15:40": "2024-04-06T15:30"}),
        ("Asia/Shanghai", {"9999-12-31T23:59": "9999-12-31T23:00"}),
    ],
)
def test_hours_start_on_the_hour_of_the_zone_at_that_time(embedded, using, zone, starts):
    load(embedded, [{"t": time} for time in starts], {"t": {"type": "date"}}, t="timestamp")
    hours = {"date_histogram": "t", "interval": "hour", "time_zone": zone}
    buckets = embedded.query("t", using=using, aggs={"h": hours})["aggs"]["h"]
    assert [bucket["key"] for bucket in buckets] == [f"{start}:00.000000Z" for start in starts.values()]


@both_paths
@pytest.mark.parametrize(("values", "total"), [([2.0**63, 0.5, -(2.0**63)], 0.5), ([1e16, *[0.1] * 3000, -1e16], 300)])
def test_a_sum_of_doubles_survives_terms_that_cancel(embedded, using, values, total):
    load(
        embedded,
        [{"d": value, "g": 1} for value in values],
        {"d": {"type": "double"}, "g": {"type": "long"}},
        d="double",
    )
    aggs = {"sum": {"sum": "d"}, "groups": {"group_by": "g", "aggs": {"sum": {"sum": "d"}}}}
    found = embedded.query("t", using=using, aggs=aggs)["aggs"]
    assert found["sum"] == found["groups"][0]["aggs"]["sum"] == pytest.approx(total, rel=1e-12)

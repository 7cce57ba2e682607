"""Pre-sorting, BKD trees and routing must cut the work, not just keep the answer."""

import pytest

import polydex
from tests.support import USER_ID, by, fill, ids, on_every_path, search

ROWS = 30_000
FIELDS = {"user": "keyword", "ts": "long", "score": "double", "even": "boolean", "at": "geo_point"}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    rows = (
        {"user": f"u{n % 300}", "id": n, "ts": n // 2, "score": n * 7919 % ROWS / 10, "even": n % 2 == 0}
        | {"at": f"{n % 173 / 2},{n // 173}"}
        for n in range(ROWS)
    )
    with polydex.open(folder) as db:
        indexes = {
            "newest": search({"presort": by("-ts")}, **FIELDS),
            "routed": search({"shards": 4, "routing": ["user"]}, user="keyword", ts="long"),
        }
        fill(db, rows, USER_ID, {"ts": "integer", "score": "double", "even": "boolean"}, **indexes)
    with polydex.open(folder) as db:  # The segments are now read back from their files.
        yield db


@pytest.mark.parametrize(
    ("index", "sort"), [("newest", by("-ts")), ("newest", by("ts")), ("routed", by("-user", "-id"))]
)
def test_the_pre_sort_order_and_its_reverse_stop_early_at_any_depth(large, index, sort):
    deep = large.query("t", sort=sort, offset=15_000, limit=1, using=index)["next_token"]
    for token in (None, deep):
        page = large.query("t", sort=sort, using=index, token=token)
        assert "presort" in page["plan"]["access"] and page["plan"]["examined"] < ROWS / 30
        assert page["rows"] == large.query("t", sort=sort, using="table", token=token)["rows"]


def test_another_order_walks_the_values_of_its_field_and_stops_early(large):
    first = large.query("t", sort=by("score"), using="newest")
    second = large.query("t", sort=by("score"), using="newest", token=first["next_token"])
    assert max(first["plan"]["examined"], second["plan"]["examined"]) < ROWS / 10
    assert [row["score"] for row in second["rows"]] == [n / 10 for n in range(10, 20)]


@pytest.mark.parametrize("width", [2, 100, 2900])
def test_a_range_of_any_width_uses_the_tree(large, width):
    where = {"range": {"score": {"gte": 50, "lt": 50 + width}}}
    page = large.query("t", where=where, sort=by("score"), count=True, using="newest")
    assert (page["total"], page["plan"]["access"]) == (width * 10, "search by bkd")


def test_a_shape_uses_the_tree(large):
    compared = large.compare(
        "t", where=(where := {"geo_distance": {"at": {"center": "40,80", "meters": 1.5e6}}}), count=True
    )
    assert compared["agree"] and compared["result"]["total"] > 1000
    assert "bkd" in large.query("t", where=where, using="newest")["plan"]["access"]


def test_a_condition_that_fixes_the_routing_value_visits_only_its_shards(large):
    def shards(where):
        return large.query("t", where=where, using="routed")["plan"]["shards"]

    one, other = ({"term": {"user": user}} for user in ("u1", "u2"))
    assert len(shards({"and": [one, {"range": {"ts": {"gt": 5}}}]})) == 1
    assert (
        shards({"or": [one, other]})
        == shards({"terms": {"user": ["u1", "u2"]}})
        == sorted({*shards(one), *shards(other)})
    )
    assert shards({"not": one}) == shards({"or": [one, {"term": {"ts": 5}}]}) == [0, 1, 2, 3]
    assert {shards({"term": {"user": f"u{n}"}})[0] for n in range(30)} == {0, 1, 2, 3}


def test_a_row_whose_routing_value_changes_has_one_copy(db):
    fill(db, [{"id": 1, "k": "a"}], columns={"k": "string"}, s=search({"shards": 8, "routing": ["k"]}, k="keyword"))
    for before, after in zip("abcdefg", "bcdefgh", strict=True):
        db.update("t", {"id": 1}, set={"k": after})
        assert (on_every_path(db, {"term": {"k": before}}), on_every_path(db, {"term": {"k": after}})) == ([], [1])
    db.update("t", {"id": 1}, remove=["k"])
    assert (ids(db.rows("t", using="s")), db.describe_index("t", "s")["rows"]) == ([1], 1)

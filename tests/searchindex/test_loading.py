"""The short cuts that indexing takes give the same index as the long way."""

import random

import pytest

import polydex
from polydex.searchindex.columns.segment import Segment
from tests.support import by, fill, on_every_path, search

COLUMNS = {"x": "double", "lat": "double", "lon": "double", "tag": "string", "text": "string"}
FIND = search(
    {"presort": by("-x")}, x="double", tag="keyword", text="text", at={"type": "geo_point", "lat": "lat", "lon": "lon"}
)


def put_all(db, rows):
    db.write("t", [{"put": {"id": n, **row}} for n, row in enumerate(rows)])


@pytest.mark.parametrize("places", [6, 7, 17])
def test_doubles_are_indexed_to_the_last_bit(embedded, places):
    chance = random.Random(places)
    fill(embedded, [], columns=COLUMNS, find=search(x="double"))
    put_all(embedded, ({"x": round(chance.uniform(-1, 1) * 10 ** chance.randint(-6, 9), places)} for _ in range(2000)))
    assert embedded.verify("t")["ok"]


def test_a_batch_may_mix_usual_values_with_unusual_ones(embedded):
    usual = {"x": 1.5, "lat": 10.0, "lon": 20.0, "tag": "a", "text": "One two"}
    fill(embedded, [], columns=COLUMNS, find=FIND)
    odd = [{"lat": 90.0}, {"lon": 180.0}, {"lat": 91.0}, {"lon": None}, {"x": None}, {"tag": '"\n\x00', "text": ""}]
    put_all(embedded, [usual, *(usual | change for change in odd), {}])

    def near(center):
        return on_every_path(embedded, {"geo_distance": {"at": {"center": center, "meters": 1}}})

    assert (near("10,20"), near("90,0"), near("10,-180")) == ([0, 5, 6], [1], [2])
    assert on_every_path(embedded, {"not": {"exists": "at"}}) == [3, 4, 7]
    assert on_every_path(embedded, {"match": {"text": "one"}}, sort=by("-x")) == [4, 3, 2, 1, 0, 5]
    assert on_every_path(embedded, {"term": {"tag": '"\n\x00'}}) == [6]


def test_a_key_that_is_deleted_and_put_again_between_two_saves_is_held_once(tmp_path):
    with polydex.open(tmp_path, refresh_ms=60_000) as db:
        fill(db, [{"id": 1, "tag": "old"}], columns=COLUMNS, find=FIND)
        for tag in ("new", "newer"):
            db.delete("t", {"id": 1})
            db.put("t", {"id": 1, "tag": tag})
            assert db.query("t", using="find", count=True)["total"] == 1
            assert on_every_path(db, {"term": {"tag": tag}}) == [1]


def test_new_rows_are_not_looked_for_in_the_index(embedded, monkeypatch):
    fill(embedded, [{"id": 1}], columns=COLUMNS, find=FIND)
    looked_for, find = [], Segment.find
    monkeypatch.setattr(Segment, "find", lambda *given: looked_for.extend(given[1]) or find(*given))
    put_all(embedded, [{}, {}, {}])
    embedded.query("t", using="find")
    assert len(looked_for) == 1

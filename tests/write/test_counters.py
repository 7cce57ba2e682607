"""Increments, generated keys, and rows returned by a write."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

import polydex
from polydex.model import limits
from tests.support import ID, fill, ids, refused

GENERATED = [{"name": "user", "type": "string"}, {"name": "id", "type": "integer", "auto_increment": True}]


@pytest.mark.parametrize("versions", [None, {"max": 2}])
def test_concurrent_increments_each_see_their_own_total(db, versions):
    db.create_table("t", primary_key=ID, versions=versions)
    with ThreadPoolExecutor(4) as pool:
        written = pool.map(lambda _: db.update("t", {"id": 1}, increment={"n": 2}, returning=["n"]), range(20))
        assert sorted(it["rows"][0]["n"] for it in written) == list(range(2, 42, 2))


def test_an_increment_that_cannot_be_done_fails_its_batch(db):
    row = {"id": 1, "text": "a", "flag": True, "top": 2**63 - 1}
    fill(db, [row], columns={"d": "double"})
    for name in ("text", "flag", "top", "d"):
        with refused("wrong_type", name):
            db.write("t", [{"put": {"id": 2}}, {"update": {"id": 1}, "increment": {name: 1}}])
    with refused("invalid_request", "both"):
        db.update("t", {"id": 1}, set={"n": 1}, increment={"n": 1})
    with refused("invalid_key"):
        db.update("t", {"id": 1}, increment={"id": 1})
    assert db.range("t")["rows"] == [row]


def test_returned_rows_line_up_with_their_operations(db):
    fill(db, [])
    ops = [{"put": {"id": 1, "b": b"\0", "c": 1}, "returning": ["b"]}, {"delete": {"id": 1}}]
    assert db.write("t", ops)["rows"] == [{"id": 1, "b": b"\0"}, None]
    assert "rows" not in db.put("t", {"id": 1})


def test_generated_keys_rise_and_overwrite_nothing(db):
    fill(db, [{"user": "u", "id": 2, "mine": True}], key=GENERATED)
    ops = [{"put": {"user": "u"}, "returning": []}, {"update": {"user": "u"}, "set": {"v": 1}, "returning": []}]
    first, second = ids(db.write("t", ops)["rows"])
    assert ids(db.range("t")["rows"]) == [2, first, second]
    with refused("missing_key"):
        db.delete("t", {"user": "u"})
    with refused("invalid_schema", "partition"):
        db.create_table("other", primary_key=GENERATED[1:])


def test_a_generated_key_is_not_given_again_after_a_delete_and_a_restart(tmp_path):
    given = []
    for _ in range(3):
        with polydex.open(tmp_path) as db:
            db.create_table("t", primary_key=GENERATED)
            db.write("t", [{"put": {"user": "u"}}, {"put": {"user": "u"}, "if": {"not": {"exists": "id"}}}])
            rows = db.range("t")["rows"]
            db.write("t", [{"delete": row} for row in rows])
            given += ids(rows)
    assert (given, len(given)) == (sorted(set(given)), 6)


def test_a_batch_holds_no_copy_of_the_row_for_each_operation(embedded, monkeypatch):
    fill(embedded, [{"id": 1, "text": "x" * 2**20}])
    increment = {"update": {"id": 1}, "increment": {"n": 1}}
    tracemalloc.start()
    try:
        embedded.write("t", [increment] * 100)
        assert tracemalloc.get_traced_memory()[1] < 30 * 2**20
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(limits, "BATCH_BYTES", 3 * 2**20)
    with refused("limit_exceeded", "returned"):
        embedded.write("t", [increment | {"returning": ["text"]}] * 4)
    with refused("wrong_type", "Unicode"):
        embedded.update("t", {"id": 1}, increment={"\ud800": 1})
    assert embedded.get("t", {"id": 1})["n"] == 100

import polydex
from tests.support import (
    ID,
    Clock,
    add_index,
    eventually,
    fill,
    ids,
    on_every_path,
    reasons,
    refused,
    search,
    secondary,
)

INDEXES = {"g": secondary("v"), "l": secondary("id", "v", kind="local"), "s": search(v="long")}


def test_expired_rows_vanish_at_once_on_every_path(embedded, monkeypatch):
    clock = Clock(monkeypatch)
    fill(embedded, [{"id": 1, "v": 1, "old": True}, {"id": 2, "v": 2}], columns={"v": "integer"}, **INDEXES)
    embedded.create_table("t", primary_key=ID, ttl={"seconds": 10})
    clock.seconds += 9
    embedded.update("t", {"id": 2}, set={"v": 3})
    assert on_every_path(embedded, columns=["v"]) == [1, 2]
    clock.seconds += 1
    assert on_every_path(embedded, columns=["v"]) == [2]
    compared = embedded.compare("t", count=True, aggs={"sum": {"sum": "v"}})
    assert (compared["agree"], compared["result"]["total"], compared["result"]["aggs"]) == (True, 1, {"sum": 3})
    assert (embedded.get("t", {"id": 1}), ids(embedded.range("t", index="g")["rows"])) == (None, [2])
    embedded.update("t", {"id": 1}, set={"v": 4}, condition={"not": {"exists": "id"}})
    assert embedded.get("t", {"id": 1}) == {"id": 1, "v": 4}


def test_expired_rows_are_purged_from_the_table_and_every_index(tmp_path, monkeypatch):
    clock = Clock(monkeypatch)
    with polydex.open(tmp_path, purge_seconds=0.02) as db:
        db.create_table("t", primary_key=ID, columns={"v": "integer"}, ttl={"seconds": 5, "field": "v", "unit": "s"})
        fill(db, [*({"id": n, "v": clock.seconds + n} for n in range(10)), {"id": 10}], **INDEXES)
        clock.seconds += 11
        eventually(lambda: [index["rows"] for index in db.list_indexes("t")] == [3, 3, 4])
        assert (db.describe_table("t")["rows"], ids(db.rows("t", using="table"))) == (4, [7, 8, 9, 10])
        with refused("table_exists", "drop"):
            db.create_table("t", primary_key=ID, ttl={"seconds": 5})


def test_an_index_ttl_keeps_hot_rows_and_leaves_the_table_alone(tmp_path, monkeypatch):
    clock = Clock(monkeypatch)
    with polydex.open(tmp_path, purge_seconds=0.02) as db:
        fill(db, [{"id": n, "ts": (clock.seconds - 10 * n) * 1000} for n in range(10)], columns={"ts": "integer"})
        assert (
            add_index(db, "hot", search({"ttl": {"seconds": 45, "field": "ts", "unit": "ms"}}, ts="long"))["rows"] == 5
        )

        def since(seconds):
            return {"range": {"ts": {"gte": (clock.seconds - seconds) * 1000}}}

        inside = db.query("t", where=since(44), using="hot", count=True)
        assert (inside["total"], inside["plan"]["partial"], reasons(db, where=since(44))["hot"]) == (5, False, None)
        assert "last 45 seconds" in reasons(db, where=since(45))["hot"]
        assert db.query("t", where=since(99), count=True)["total"] == 10
        clock.seconds += 20
        named = db.query("t", where=since(999), using="hot")
        assert (ids(named["rows"]), named["plan"]["partial"]) == ([0, 1, 2], True)
        eventually(lambda: db.describe_index("t", "hot")["rows"] == 3)
        assert db.describe_table("t")["rows"] == 10


def test_delete_after_purges_rows_from_the_table_and_its_indexes(tmp_path, monkeypatch):
    clock = Clock(monkeypatch)
    with polydex.open(tmp_path, purge_seconds=0.02) as db:
        times = [clock.seconds + 5, clock.seconds + 50, 0, str(clock.seconds), None]
        fill(db, [{"id": at, "v": 1, "end": end} for at, end in enumerate(times)], columns={"v": "integer"}, **INDEXES)
        with refused("invalid_schema", "hold numbers"):
            db.create_table("t", primary_key=ID, columns={"name": "string"}, delete_after="name")
        assert db.create_table("t", primary_key=ID, delete_after="end")["delete_after"] == "end"
        clock.seconds += 10
        eventually(lambda: db.get("t", {"id": 0}) is None)
        assert on_every_path(db) == [1, 2, 3, 4]

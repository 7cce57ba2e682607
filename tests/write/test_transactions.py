"""Transactions on one partition."""

from concurrent.futures import ThreadPoolExecutor

import polydex
from tests.support import USER_ID, Clock, fill, ids, refused, secondary


def row(number, user="a", **columns):
    return {"user": user, "id": number, **columns}


def test_only_the_transaction_sees_its_writes_until_it_commits(db):
    fill(db, [row(n, v=0) for n in (1, 3, 5)], key=USER_ID, columns={"v": "integer"}, g=secondary("v"))
    own = db.begin("t", {"user": "a"})
    db.write("t", [{"put": row(0, v=1)}, {"delete": row(3)}, {"put": row(6, v=1, new=1)}], own)
    db.write("t", [{"update": row(6), "increment": {"v": 1}, "if": {"term": {"new": 1}}}], own)
    assert (db.get("t", row(6), transaction=own), db.get("t", row(6))) == (row(6, v=2, new=1), None)
    assert ids(db.range("t", reverse=True, transaction=own)["rows"]) == [6, 5, 1, 0]
    first = db.range("t", limit=2, transaction=own)
    assert ids(first["rows"] + db.range("t", token=first["next_token"], transaction=own)["rows"]) == [0, 1, 5, 6]
    assert ids(db.range("t")["rows"]) == [1, 3, 5]
    with refused("invalid_request", "index"):
        db.range("t", index="g", transaction=own)
    db.commit(own)
    assert ids(db.range("t", index="g")["rows"]) == [1, 5, 0, 6]
    with refused("unknown_transaction"):
        db.commit(own)


def test_the_lock_covers_one_partition_and_a_refusal_leaves_the_transaction_open(db):
    fill(db, [], key=USER_ID)
    fill(db, [], key=USER_ID, table="other")
    own = db.begin("t", {"user": "a"})
    db.write("t", [{"put": row(1)}], own)
    with refused("partition_locked"):
        db.begin("t", {"user": "a"})
    with refused("partition_locked"):
        db.write("t", [{"put": row(1, "b")}, {"put": row(2)}])
    with refused("outside_transaction"):
        db.write("t", [{"put": row(2)}, {"put": row(1, "ab")}], own)
    with refused("outside_transaction"):
        db.write("other", [{"put": row(2)}], own)
    with refused("transaction_too_large"):
        db.write("t", [{"put": row(2, v="x" * 2**22)}], own)
    with refused("invalid_key"):
        db.begin("t", row(1, "b"))
    db.put("t", row(9, "ab"))
    db.put("other", row(9))
    assert ids(db.range("t", transaction=own)["rows"]) == [1, 9]
    db.abort(own)
    db.put("t", row(2))
    assert ids(db.range("t")["rows"]) == [2, 9]


def test_cells_are_stamped_when_written_and_a_transaction_expires(embedded, monkeypatch):
    clock, db = Clock(monkeypatch), embedded
    db.create_table("t", primary_key=USER_ID, versions={})
    own, written = db.begin("t", {"user": "a"}), clock.seconds * 1000
    db.write("t", [{"put": row(1, v=1)}], own)
    clock.seconds += 59
    db.commit(own)
    assert db.get_versions("t", row(1)) == {"v": [{"timestamp": written, "value": 1}]}
    own = db.begin("t", {"user": "a"})
    db.write("t", [{"delete": row(1)}], own)
    clock.seconds += 60
    db.put("t", row(2))
    with refused("unknown_transaction"):
        db.commit(own)
    db.abort(db.begin("t", {"user": "a"}))
    assert ids(db.range("t")["rows"]) == [1, 2]


def test_a_commit_meets_columns_that_were_declared_meanwhile(db):
    fill(db, [], key=USER_ID)
    own = db.begin("t", {"user": "a"})
    db.write("t", [{"put": row(1, v="text")}], own)
    db.create_table("t", primary_key=USER_ID, columns={"v": "double"})
    with refused("wrong_type"):
        db.commit(own)
    with refused("wrong_type"):
        db.range("t", where={"range": {"v": {"gt": 1}}}, transaction=own)
    with refused("wrong_type"):
        db.write("t", [{"delete": row(1), "if": {"range": {"v": {"gt": 1}}}}], own)
    db.write("t", [{"put": row(1, v=1)}], own)
    db.commit(own)
    assert repr(db.get("t", row(1))["v"]) == "1.0"


def test_concurrent_transfers_lose_nothing(embedded):
    db = embedded
    fill(db, [row(0, v=40), row(1, v=0)], key=USER_ID)

    def transfer(_):
        while True:
            try:
                own = db.begin("t", {"user": "a"})
            except polydex.Conflict:
                continue
            for number, change in ((0, -1), (1, 1)):
                db.write("t", [{"put": row(number, v=db.get("t", row(number), transaction=own)["v"] + change)}], own)
            db.commit(own)
            return db.query("t", aggs={"all": {"sum": "v"}})["aggs"]["all"]

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(transfer, range(40))) == {40}
    assert db.get("t", row(1))["v"] == 40


def test_a_stream_never_misses_a_transaction_that_began_before_it(db):
    fill(db, [], key=USER_ID)
    own = db.begin("t", {"user": "a"})
    db.write("t", [{"put": row(1)}], own)
    db.create_table("t", primary_key=USER_ID, stream={"retention_seconds": 100})
    with refused("unknown_transaction", "stream"):
        db.commit(own)
    db.put("t", row(2))
    assert ids(db.range("t")["rows"]) == [2]


def test_a_stream_never_misses_what_a_transaction_wrote_while_it_was_off(embedded):
    db, stream = embedded, {"retention_seconds": 100}
    db.create_table("t", primary_key=USER_ID, stream=stream)
    own = db.begin("t", {"user": "a"})
    db.create_table("t", primary_key=USER_ID, stream=None)
    db.write("t", [{"put": row(1)}], own)
    db.create_table("t", primary_key=USER_ID, stream=stream)
    with refused("unknown_transaction", "stream"):
        db.commit(own)
    assert db.get("t", row(1)) is None

import threading
from concurrent.futures import ThreadPoolExecutor

import polydex
from tests.support import USER_ID, add_index, by, fill, ids, reasons, refused, search

RUN = {"match": {"text": "run"}}
STEMMED = search({"replaces": "find", "shards": 2, "presort": by("-id")}, text={"type": "text", "analyzer": "english"})


def test_a_switch_changes_the_definition_and_a_second_goes_back(db):
    fill(
        db, [{"id": 1, "text": "run"}, {"id": 2, "text": "running"}, {"id": 3, "text": "run"}], find=search(text="text")
    )
    with refused("no_standby"):
        db.switch_index("t", "find")
    add_index(db, "next", STEMMED)
    assert "standby" in reasons(db, where=RUN)["next"]
    first = db.query("t", where=RUN, using="find", limit=1)
    assert db.switch_index("t", "find")["shards"] == 2
    assert ids(first["rows"]) + ids(db.rows("t", where=RUN, using="find", token=first["next_token"])) == [1, 3]
    db.put("t", {"id": 4, "text": "run"})
    assert ids(db.rows("t", where=RUN, using="find")) == [4, 3, 2, 1]
    db.switch_index("t", "find")
    assert ids(db.rows("t", where=RUN, using="find")) == [1, 3, 4]
    with refused("index_exists", "standby"):
        db.drop_index("t", "find")


def test_no_query_fails_or_sees_part_of_an_index_during_a_change(embedded):
    fill(embedded, ({"id": n, "text": "run"} for n in range(5000)), find=search(text="text"))
    done = threading.Event()

    def keep_asking(using):
        totals = set()
        while not done.is_set():
            embedded.put("t", {"id": 1, "text": "run"})
            totals.add(embedded.query("t", where=RUN, count=True, using=using)["total"])
        return totals

    with ThreadPoolExecutor(2) as pool:
        askers = [pool.submit(keep_asking, using) for using in ("find", None)]
        try:
            add_index(embedded, "next", STEMMED)
            for _ in range(5):
                embedded.switch_index("t", "find")
            embedded.drop_index("t", "next")
        finally:
            done.set()
    assert [asker.result() for asker in askers] == [{5000}, {5000}]


def pooled(size, **options):
    return search({"tenants": {"pool": {"keyword": size, "long": 1}}, **options}, user="keyword")


def of(db, user, where):
    return ids(db.rows("t", where={"and": [{"term": {"user": user}}, where]}, using="find"))


def test_tenants_share_physical_fields_under_their_own_names(db):
    rows = [{"user": "a", "id": 1, "colour": "red", "size": 3}, {"user": "b", "id": 2, "state": "red", "size": "XL"}]
    fill(db, rows, USER_ID, find=pooled(2))
    a = db.set_tenant_fields("t", "find", "a", {"colour": {"type": "keyword"}, "size": {"type": "long"}})
    b = db.set_tenant_fields("t", "find", "b", {"state": {"type": "keyword"}, "size": {"type": "keyword"}})
    assert a["fields"]["colour"]["slot"] == b["fields"]["state"]["slot"] == "keyword_1"
    assert (b["free"], b["state"]) == ({"keyword": 0, "long": 1}, "active")
    db.put("t", {"user": "b", "id": 3, "state": "red"})
    assert (of(db, "a", {"term": {"colour": "red"}}), of(db, "b", {"term": {"state": "red"}})) == ([1], [2, 3])
    assert (of(db, "a", {"range": {"size": {"gt": 2}}}), of(db, "b", {"prefix": {"size": "X"}})) == ([1], [2])
    with refused("not_eligible", "'colour' is not indexed"):
        of(db, "b", {"term": {"colour": "red"}})
    with refused("not_eligible", "fix 'user'"):
        db.query("t", where={"term": {"colour": "red"}}, using="find")
    with refused("pool_full", "2 keyword fields"):
        db.set_tenant_fields("t", "find", "b", dict.fromkeys(("state", "size", "more"), {"type": "keyword"}))  # noqa: RUF024
    assert db.describe_tenant("t", "find", "b") == b


def test_a_mapping_is_stored_a_slot_can_be_used_again_and_a_standby_takes_both_over(tmp_path):
    with polydex.open(tmp_path) as db:
        fill(db, ({"user": "a", "id": n, "old": "x", "new": f"v{n}"} for n in range(2500)), USER_ID, find=pooled(1))
        db.set_tenant_fields("t", "find", "a", {"old": {"type": "keyword"}})
        db.set_tenant_fields("t", "find", "a", {"new": {"type": "keyword"}})
        add_index(db, "larger", pooled(2, replaces="find"))
    with polydex.open(tmp_path) as db:
        assert of(db, "a", {"terms": {"new": ["x", "v2499"]}}) == [2499]
        db.switch_index("t", "find")
        assert of(db, "a", {"terms": {"new": ["x", "v2499"]}}) == [2499]
        assert db.describe_tenant("t", "find", "a")["free"]["keyword"] == 1

"""Strong reads of a search index that is behind, which take the changed rows from the table."""

import random

import pytest

from polydex.query.planning import costs, plans
from polydex.query.read_views import ViewOpener
from polydex.store import history
from tests.support import Clock, add_index, by, fill, ids, search
from tests.sync.test_followers import held_back

FIELDS = {"id": "long", "side": "keyword", "n": "long", "text": "text"}
REQUESTS = [
    {"sort": by("-n")},
    {"where": {"term": {"side": "a"}}, "sort": by("n", "-id"), "offset": 3},
    {"where": {"range": {"n": {"gte": 5, "lt": 30}}}, "sort": by("side")},
    {"where": {"not": {"match": {"text": "red"}}}, "sort": by("id"), "columns": ["n"]},
    {"sort": by("n"), "collapse": "n"},
    {
        "sort": by("id"),
        "aggs": {"sides": {"group_by": "side", "aggs": {"most": {"max": "n"}, "kinds": {"distinct": "n"}}}},
    },
    {"sort": by("id"), "slice": {"id": 1, "of": 3}},
]


class Waited(Exception):
    pass


@pytest.fixture
def db(embedded, monkeypatch):
    def wait_for(*_):
        raise Waited

    monkeypatch.setitem(costs.PRICES, "table row", 1e6)  # Scanning so few rows would be the cheapest.
    monkeypatch.setattr(ViewOpener, "wait_for", wait_for)
    return embedded


def row(chance, number):
    words = " ".join(chance.sample(["red", "green", "blue"], 2))
    return {"id": number, "side": chance.choice("ab"), "n": chance.choice([None, *range(40)]), "text": words}


def pages(db, **request):
    found = [db.query("t", **request)]
    while token := found[-1]["next_token"]:
        found.append(db.query("t", **request, token=token))
    return found


@pytest.mark.parametrize("shards", [1, 3])
def test_rows_and_counts_are_those_of_the_table(db, shards):
    chance = random.Random(shards)
    index = search({"shards": shards, "presort": by("-n")}, **FIELDS)
    fill(db, [row(chance, number) for number in range(150)], columns={"n": "integer"}, find=index)
    with held_back():
        for _ in range(3):
            for number in chance.sample(range(180), 25):
                gone = chance.random() < 0.3
                db.write("t", [{"delete": {"id": number}} if gone else {"put": row(chance, number)}])
            db.put("t", {"id": 500, "side": 7.5})  # The index could not take this value.
            written = db.write("t", [{"put": row(chance, 501)}])
            for request in REQUESTS:
                found, expected = (pages(db, **request, limit=17, count=True, using=path) for path in (None, "table"))
                assert [(it["rows"], it["total"]) for it in found] == [(it["rows"], it["total"]) for it in expected]
                assert found[0].get("aggs") == expected[0].get("aggs")
                assert {(it["plan"]["path"], it["plan"]["position"]) for it in found} == {("find", written["position"])}


def assert_merged(db, **request):
    found, expected = (pages(db, **request, limit=2, count=True, using=path) for path in (None, "table"))
    assert [(it["rows"], it["total"]) for it in found] == [(it["rows"], it["total"]) for it in expected]
    assert expected[0]["total"] and {it["plan"]["path"] for it in found} == {"find"}


def test_pages_go_on_from_values_that_the_index_could_not_take(db):
    index = search({"presort": by("n")}, **FIELDS)
    fill(db, [{"id": number, "side": "ab"[number % 2], "n": number % 5} for number in range(12)], find=index)
    odd = [2.5, "z" * 5000, True, b"x", 2**70, [4, 0], {"a": 1}]
    with held_back():
        db.write("t", [{"put": {"id": 8 + at, "side": value, "n": value}} for at, value in enumerate(odd)])
        for name in ("side", "n"):
            assert_merged(db, sort=by(name))
            assert_merged(db, sort=by(f"-{name}"))
            assert_merged(db, sort=by("id"), collapse=name)


def test_children_and_loose_phrases_of_changed_rows_are_read_from_the_table(db):
    def parent(number, version):
        text = ["red and blue", "blue and red"][(number + version) % 2]
        return {"id": number, "text": text, "kids": [{"k": (number + version) % 3}, {"k": 7}]}

    index = search(**FIELDS, kids={"type": "nested", "fields": {"k": {"type": "long"}}})
    fill(db, [parent(number, 0) for number in range(12)], find=index)
    with held_back():
        db.write("t", [{"delete": {"id": 0}}, *({"put": parent(number, 1)} for number in range(6, 15))])
        assert_merged(db, where={"nested": {"path": "kids", "where": {"term": {"kids.k": 0}}}}, sort=by("id"))
        assert_merged(db, where={"phrase": {"text": {"query": "red blue", "slop": 1}}}, sort=by("-id"))


def test_another_tenants_changes_are_left_out(db):
    db.create_table("t", primary_key=[{"name": "tenant", "type": "string"}, {"name": "id", "type": "integer"}])
    add_index(db, "find", search({"tenants": {"pool": {"long": 1}}}, tenant="keyword"))
    for tenant, name in (("a", "x"), ("b", "y")):
        db.set_tenant_fields("t", "find", tenant, {name: {"type": "long"}})
    with held_back():
        db.write("t", [{"put": {"tenant": it, "id": n, "x": n, "y": -n}} for it in "ab" for n in range(5)])
        assert_merged(db, where={"and": [{"term": {"tenant": "a"}}, {"range": {"x": {"gt": 0}}}]}, sort=by("-x"))


def test_a_changed_row_that_has_expired_is_left_out(db, monkeypatch):
    clock = Clock(monkeypatch)
    db.create_table("t", primary_key=[{"name": "id", "type": "integer"}], ttl={"seconds": 10})
    db.put("t", {"id": 0, "side": "b"})
    add_index(db, "find", search(**FIELDS))
    with held_back():
        for number in (1, 2):
            db.put("t", {"id": number, "side": "a"})
            clock.seconds += 6
        page = db.query("t", where={"term": {"side": "a"}}, count=True)
    assert (ids(page["rows"]), page["total"], page["plan"]["path"]) == ([2], 1, "find")


@pytest.mark.parametrize(
    ("request_", "limit"),
    [
        ({"sort": by("_score")}, None),
        ({"using": "find"}, None),
        ({}, (plans, "_MAX_CHANGES_MERGED")),
        ({}, (history, "_MOST_BYTES")),
    ],
)
def test_other_queries_wait(db, monkeypatch, request_, limit):
    fill(db, [{"id": 1, "n": 1, "text": "red"}], find=search(**FIELDS))
    if limit:
        monkeypatch.setattr(*limit, 0)
    with held_back(), pytest.raises(Waited):
        db.put("t", {"id": 2, "n": 2, "text": "red"})
        db.query("t", where={"match": {"text": "red"}}, **request_)

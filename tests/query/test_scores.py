"""Shaped scores, held against the plain BM25 scores of their parts."""

import random

import pytest
from pytest import approx

from tests.support import by, fill, ids, reasons, refused, search

TEA, MILK = {"match": {"title": "tea"}}, {"match": {"title": "milk"}}
NOTE = {"match": {"items.note": "red"}}
ROWS = [
    {"id": 1, "title": "tea", "likes": 2, "v": [1, 0], "items": [{"note": "red red"}, {"note": "blue"}]},
    {"id": 2, "title": "tea with milk", "likes": 30, "v": [0, 1], "items": [{"note": "a b red"}, {"note": "red"}]},
    {"id": 3, "title": "milk milk", "likes": [7, 5], "v": [1, 1]},
    {"id": 4, "title": "black tea", "items": [{"note": "green", "parts": [{"name": "x"}, {"name": "red y"}]}]},
    {"id": 5, "title": "water", "likes": 1},
]


@pytest.fixture
def db(embedded):
    parts = {"type": "nested", "fields": {"name": {"type": "text"}}}
    items = {"type": "nested", "fields": {"note": {"type": "text"}, "parts": parts}}
    vector = {"type": "vector", "dimension": 2, "metric": "cosine"}
    fill(embedded, ROWS, find=search(title="text", likes="long", items=items, v=vector))
    return embedded


def scores(db, where):
    found, token = {}, None
    while True:
        page = db.query("t", where=where, sort=[{"field": "_score"}], ties="asc", limit=2, token=token)
        found |= dict(zip(ids(page["rows"]), page["scores"], strict=True))
        if not (token := page["next_token"]):
            assert list(found) == sorted(found, key=lambda row: (-found[row], row))
            assert sorted(found) == ids(db.query("t", where=where, sort=by("id"), using="table")["rows"])
            return found


def test_boosts_constants_and_the_best_part(db):
    tea, milk = scores(db, TEA), scores(db, MILK)
    assert scores(db, {"score": {"where": TEA, "boost": 3}}) == approx({row: 3 * it for row, it in tea.items()})
    assert scores(db, {"score": {"where": TEA, "constant": 2, "boost": 2}}) == dict.fromkeys(tea, 4)
    assert scores(db, {"and": [MILK, {"score": {"where": TEA, "constant": 0}}]}) == approx({2: milk[2]})
    assert scores(db, {"at_least": {"count": 0, "of": [MILK]}}) == approx(dict.fromkeys(range(1, 6), 0) | milk)
    both = max(tea[2], milk[2]) + 0.25 * min(tea[2], milk[2])
    assert scores(db, {"best_of": {"of": [TEA, MILK], "tie_breaker": 0.25}}) == approx(tea | milk | {2: both})


def test_a_field_multiplies_the_score(db):
    tea, milk = scores(db, TEA), scores(db, MILK)
    liked = {"score": {"where": TEA, "times": "likes"}}
    assert scores(db, liked) == approx({1: 2 * tea[1], 2: 30 * tea[2], 4: 0})
    assert scores(db, {"or": [liked, MILK]}) == approx({1: 2 * tea[1], 2: 30 * tea[2] + milk[2], 3: milk[3], 4: 0})
    assert scores(db, {"best_of": {"of": [liked, MILK]}})[2] == approx(30 * tea[2])
    assert scores(db, {"score": {"where": {}, "constant": 1, "times": "likes"}}) == {2: 30, 3: 5, 1: 2, 5: 1, 4: 0}


def test_a_factor_that_the_index_lacks_rules_it_out(db):
    db.put("t", {"id": 9, "title": "tea", "other": 1})
    scores(db, {"score": {"where": TEA, "times": "likes"}})
    with refused("not_eligible", "'other' is not indexed"):
        scores(db, {"score": {"where": TEA, "times": "other"}})


def test_scores_stay_finite(db):
    where = TEA
    for _ in range(12):
        where = {"score": {"where": where, "boost": 10**6}}
    assert set(scores(db, where).values()) == {1e37}


def test_nearness_can_be_weighted(db):
    near = {"knn": {"v": {"vector": [1, 0], "k": 2}}}
    assert scores(db, {"score": {"where": near, "boost": 2}}) == approx({1: 2, 3: 1 + 0.5**0.5})


def test_children_give_their_scores_to_the_row(db):
    def nested(mode, **more):
        return {"nested": {"path": "items", "where": NOTE, "score": mode, **more}}

    page = db.query("t", where=nested("none", hits={"sort": "_score"}), sort=by("id"))
    (only,), (best, worst) = (hits["items"] for hits in page["inner_hits"])
    assert (only["offset"], best["offset"], worst["offset"], best["score"] > worst["score"] > 0) == (0, 1, 0, True)
    high, low = best["score"], worst["score"]
    for mode, expected in {"max": high, "min": low, "sum": high + low, "avg": (high + low) / 2}.items():
        assert scores(db, nested(mode)) == approx({1: only["score"], 2: expected})
    assert scores(db, nested("none")) == {1: 0, 2: 0}
    assert "only a search index" in reasons(db, where=nested("none", hits={"scores": True}))["table"]


def test_children_have_scores_beside_a_knn(db):
    nested, near = {"nested": {"path": "items", "where": NOTE, "hits": {"scores": True}}}, {"vector": [1, 0], "k": 3}
    alone = db.query("t", where=nested, sort=by("id"))["inner_hits"]
    assert db.query("t", where={"and": [nested, {"knn": {"v": near}}]})["inner_hits"] == alone


def test_hits_are_refused_where_none_could_be_listed(db):
    nested = {"nested": {"path": "items", "where": NOTE, "hits": {}}}
    for request in (
        {"where": {"not": nested}},
        {"where": {"knn": {"v": {"vector": [1, 0], "filter": nested}}}},
        {"aggs": {"a": {"group_by_filter": {"red": nested}}}},
        {"sort": [{"field": "items.note", "nested": {"path": "items", "where": nested}}]},
    ):
        with refused("invalid_request", "cannot list hits"):
            db.query("t", **request)


def test_inner_hits_are_the_same_on_every_path(db):
    marked = {"highlight": {"fields": ["items.parts.name"]}}
    inner = {"nested": {"path": "items.parts", "where": {"match": {"items.parts.name": "red"}}, "hits": marked}}
    where = {"nested": {"path": "items", "where": {"or": [NOTE, inner]}, "hits": {"order": "desc", "limit": 1}}}
    part = {"offset": 1, "highlights": {"items.parts.name": ["<em>red</em> y"]}}
    for path in ("table", "find"):
        assert db.query("t", where=where, sort=by("id"), using=path, columns=[])["inner_hits"] == [
            {"items": [{"offset": 0, "inner_hits": {"items.parts": []}}]},
            {"items": [{"offset": 1, "inner_hits": {"items.parts": []}}]},
            {"items": [{"offset": 0, "inner_hits": {"items.parts": [part]}}]},
        ]


def test_highlights_take_options_for_each_field(embedded):
    body = "tea alone. " + "filler " * 5 + "tea & milk/西湖"
    fill(embedded, [{"id": 1, "a": body, "b": body}])
    where = {"or": [{"match": {name: "tea milk 西湖"}} for name in "ab"]}
    fields = {"a": {"order": "score", "before": "["}, "b": {"fragment_size": 10}}
    options = {"fields": fields, "fragments": 1, "fragment_size": 14, "after": "]", "escape": "none", "join": False}
    (found,) = embedded.query("t", where=where, highlight=options)["highlights"]
    assert found == {"a": ["[tea] & [milk]/[西][湖]"], "b": ["<em>tea] alone."]}


@pytest.mark.parametrize(
    "where",
    [
        {"or": [{"match": {"text": "red"}}, {"term": {"n": 3}}]},
        {"or": [{"match": {"text": "red tea"}}, {"score": {"where": {"term": {"n": 3}}, "constant": 0.4}}]},
        {"score": {"where": {"match": {"text": "red"}}, "times": "n"}},
        {"score": {"where": {"score": {"where": {"match": {"text": "tea"}}, "times": "n"}}, "times": "n"}},
        {
            "best_of": {
                "of": [{"phrase": {"text": "red tea"}}, {"score": {"where": {}, "constant": 1}}],
                "tie_breaker": 0.5,
            }
        },
    ],
)
def test_ceilings_leave_out_no_row_that_is_among_the_best(embedded, where):
    chance = random.Random(1)
    words = (" ".join(chance.choices(["red", "tea", "cup", "a", "b"], k=chance.randint(1, 30))) for _ in range(3000))
    rows = ({"id": n, "text": text, "n": chance.randrange(-9, 6)} for n, text in enumerate(words))
    fill(embedded, rows, s=search({"shards": 2}, text="text", n="long"))
    scores = embedded.query("t", where=where, sort=by("-_score"), limit=7)["scores"]
    assert scores == pytest.approx(embedded.query("t", where=where, sort=by("-_score"), limit=3000)["scores"][:7])

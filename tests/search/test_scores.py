"""Scores against their formulas."""

import math

import pytest

from tests.support import Clock, by, fill, ids, search

NEAR = {"embedding": {"vector": [0, 0], "k": 3}}
VECTOR = {"type": "vector", "dimension": 2, "metric": "euclidean"}


def scores(db, where, **request):
    page = db.query("t", where=where, sort=by("-_score"), **request)
    return dict(zip(ids(page["rows"]), page["scores"], strict=True))


def test_words_are_scored_by_bm25_of_the_live_rows(embedded):
    texts = {1: "tea", 2: "tea tea green", 3: "green " + "x " * 62, 4: "", 5: None, 6: "tea " * 64, 7: "tea gone"}
    fill(embedded, ({"id": n, "text": text} for n, text in texts.items()), s=search(text="text"))
    embedded.write("t", [{"delete": {"id": 7}}, {"put": {"id": 1, "text": ["black", "tea"]}}])
    held = {n: text.split() for n, text in (texts | {1: "black tea", 7: ""}).items() if text}
    average = sum(map(len, held.values())) / len(held)

    def bm25(word, words):
        rows, frequency = sum(word in own for own in held.values()), min(words.count(word), 63)
        rarity = math.log(1 + (6 - rows + 0.5) / (rows + 0.5))
        return rarity * frequency * 2.2 / (frequency + 1.2 * (0.25 + 0.75 * len(words) / average))

    def matched(query, **options):
        return scores(embedded, {"match": {"text": {"query": query, **options}}})

    both = {n: 2 * (bm25("green", words) + bm25("tea", words)) for n, words in held.items()}
    assert matched("green tea tea", boost=2) == pytest.approx(both)
    assert matched("bla", prefix=True) == pytest.approx({1: 0.8 * bm25("black", held[1])})
    assert matched("blick", fuzziness=2) == pytest.approx({1: 0.6 * bm25("black", held[1])})
    assert matched("blink", fuzziness=2) == pytest.approx({1: 0.36 * bm25("black", held[1])})


def test_rows_with_all_the_words_come_first_and_the_closest_of_them(embedded):
    rows = [
        {"title": "green green green", "body": "green"},
        {"title": "green b c d e f g", "body": "tea " + "x " * 50},
        {"title": "green b c d e f tea"},
        {"title": "green b tea d e f g"},
        {"title": "green tea c d e f g"},
        *[{"title": "tea", "body": "x"}] * 20,
    ]
    fill(embedded, ({"id": n} | row for n, row in enumerate(rows)), s=search(title="text", body="text"))
    for typed in ("green tea", "green te", "grean tea"):
        assert ids(embedded.search("t", typed, limit=7)["rows"]) == [4, 3, 2, 1, 0, 5, 6]
    adjacent, near, far = embedded.search("t", "green tea", limit=3)["scores"]
    assert (adjacent - far) / (near - far) == pytest.approx((10 - 5) / (6 - 5))
    assert embedded.search("t", "green tea", operator="and")["total"] == 4


@pytest.mark.parametrize(
    ("curves", "factors"),
    [
        ([{"log": "n"}], [1, 1.5, 2, 1, 1]),
        ([{"saturation": "n", "pivot": 9, "weight": 2}], [1, 2, 1 + 2 * 99 / 108, 1, 1]),
        ([{"decay": "n", "half_life": 9, "origin": 9, "weight": 1}], [1.5, 2, 1 + 0.5**10, 1.25, 1]),
        ([{"decay": "day", "half_life": "1d", "origin": "2023-11-13"}], [1.25, 1.5, 1.25, 1.125, 1]),
        ([{"decay": "day", "half_life": "24h"}, {"log": "n", "weight": 1}], [1.125, 2 * 1.25, 3 * 1.5, 1.25, 1]),
    ],
)
def test_curves_multiply_the_score(embedded, monkeypatch, curves, factors):
    Clock(monkeypatch, 1_699_920_000)  # 2023-11-14
    rows = [{"n": n, "day": f"2023-11-{12 + at}"} for at, n in enumerate([0, 9, 99, -9])] + [{}]
    fill(embedded, ({"id": n, "x": "tea"} | it for n, it in enumerate(rows)), s=search(x="text", n="long", day="date"))
    for typed, plain in (("tea", embedded.search("t", "tea")["scores"][0]), ("", 1)):
        page = embedded.search("t", typed, boost=curves)
        found = {row["id"]: score / plain for row, score in zip(page["rows"], page["scores"], strict=True)}
        assert found == pytest.approx(dict(enumerate(factors)))


@pytest.fixture
def hybrid(embedded):
    """By `tea` the order is 0, 1, 2, 3, and by nearness 5, 4, 3, 2, 1, 0."""
    texts = ["tea", "tea x", "tea x x", "tea x x x", "cocoa", "coffee"]
    rows = ({"id": n, "text": text, "embedding": [5 - n, 0]} for n, text in enumerate(texts))
    fields = {"type": "text", "analyzer": "french", "synonyms": [["hot drink", "cocoa", "coffee", "tea"]]}
    fill(embedded, rows, s=search(id="long", text="text", embedding=VECTOR, drink=fields | {"source": "text"}))
    return embedded


def test_a_fusion_scores_by_rank_among_the_rows_that_pass(hybrid):
    parts = [{"match": {"text": "tea"}}, {"knn": NEAR}]
    ranks = {0: 1 / 61, 1: 1 / 62, 2: 1 / 63, 3: 1 / 64 + 1 / 63, 4: 1 / 62, 5: 1 / 61}
    assert scores(hybrid, {"rrf": {"of": parts}}) == pytest.approx(ranks)
    where = {"and": [{"rrf": {"of": parts, "weights": [3, 1], "window": 2, "k": 0}}, {"range": {"id": {"gt": 0}}}]}
    assert scores(hybrid, where) == pytest.approx({1: 3, 2: 1.5, 5: 1, 4: 0.5, 3: 0})


def test_a_hybrid_search_filters_before_it_takes_the_nearest(hybrid):
    def found(typed, **request):
        return ids(hybrid.search("t", typed, fields=["text"], knn=NEAR, **request)["rows"])

    assert found("tea") == [3, 0, 5, 1, 4, 2]
    assert found("tea", weights={"knn": 0.5}) == [3, 0, 1, 2, 5, 4]
    assert found("") == found("", using="table") == [5, 4, 3]
    assert found("-cocoa", where={"range": {"id": {"lt": 5}}}) == [3, 2, 1]


@pytest.mark.parametrize(
    "text",
    [
        {"match": {"drink": "hot drink"}},
        {"multi_match": {"query": "tea cocoa coffee", "fields": ["text"], "type": "cross_fields"}},
        {"not": {"phrase": {"drink": "green tea"}}},
    ],
)
def test_text_in_a_filter_leaves_the_nearest_first(hybrid, text):
    page = hybrid.query("t", where={"knn": {"embedding": NEAR["embedding"] | {"filter": text}}})
    assert (ids(page["rows"]), page["scores"]) == ([5, 4, 3], [1, 0.5, 0.2])


def _check(details):
    what, parts = details["what"], [_check(part) for part in details["parts"]]
    if what == "the sum of these":
        assert details["score"] == pytest.approx(sum(parts))
    elif what.startswith("the best of these"):
        share = float(what.split()[5])
        assert details["score"] == pytest.approx(max(parts) + share * (sum(parts) - max(parts)))
    elif what.startswith("times "):
        factors = [float(part.split()[0]) for part in what.removeprefix("times ").split(" and ")]
        assert details["score"] == pytest.approx(parts[0] * math.prod(factors), 0.01)
    return details["score"]


@pytest.mark.parametrize("more", [{}, {"boost": [{"log": "id"}]}, {"knn": NEAR}, {"where": {"exists": "id"}}])
def test_score_details_add_up(hybrid, more):
    for typed in ("tea", "tea x", "cofee coc", '"tea x" x -cocoa', "hot drink"):
        page = hybrid.search("t", typed, fields={"text": 2, "drink": 1}, explain_scores=True, **more)
        assert page["rows"] and list(map(_check, page["score_details"])) == pytest.approx(page["scores"])


def test_a_row_with_all_the_words_in_one_field_and_as_written_comes_first(embedded):
    rows = [("burns", "a tool"), ("x", "burns a b c d e tool"), ("x", "burning a b c d e tool"), ("burning", "a tool")]
    fields = {name: {"type": "text", "analyzer": "english"} for name in ("title", "body")}
    fill(
        embedded, ({"id": n, "title": title, "body": body} for n, (title, body) in enumerate(rows)), s=search(**fields)
    )
    assert ids(embedded.search("t", "burning tool ")["rows"]) in ([2, 1, 3, 0], [2, 3, 1, 0])


def test_a_last_stop_word_is_completed_but_does_not_drive_the_ranking(embedded):
    texts = ["the the the", "green field", "green theatre"]
    fill(
        embedded,
        ({"id": n, "text": it} for n, it in enumerate(texts)),
        s=search(text={"type": "text", "analyzer": "english"}),
    )
    assert ids(embedded.search("t", "green the")["rows"]) == [2, 1, 0]
    assert ids(embedded.search("t", "the green")["rows"]) == [1, 2]
    assert embedded.suggest("t", "gren -field") == {"completions": [], "did_you_mean": "green -field"}
    assert embedded.suggest("t", "theatr")["completions"] == ["theatre"]  # That is also its stem.


def test_near_rows_with_one_word_do_not_beat_the_row_with_all_of_them(embedded):
    rows = [{"id": n, "text": "green cup" if n else "green tea", "v": [1, n and 1 / n - 1]} for n in range(150)]
    fill(embedded, rows, s=search(text="text", v={"type": "vector", "dimension": 2, "metric": "cosine"}))
    near = {"v": {"vector": [1, -1]}}
    assert ids(embedded.search("t", "green tea", knn=near, limit=1)["rows"]) == [0]
    assert ids(embedded.search("t", "green tea", knn=near, limit=1, weights={"text": 0})["rows"]) == [149]


def test_nearness_alone_is_explained_too(hybrid):
    page = hybrid.search("t", "", knn=NEAR, explain_scores=True)
    assert page["rows"] and [details["score"] for details in page["score_details"]] == page["scores"]

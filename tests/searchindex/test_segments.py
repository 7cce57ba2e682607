"""Searches over several segments with deleted rows, held against the table."""

from random import Random

import pytest
from pytest import approx

import polydex
from tests.support import by, fill, ids, on_every_path, search

ROWS = 1500


def random_row(rng, n):
    """The rows with the lowest ids have `common` most often, and so are its best hits."""
    words = (
        ["common"] * (5 if n < 300 else 1) + ["usual"] * (n % 2) + ["rare"] * (n % 97 == 0) + ["scarce"] * (n == 700)
    )
    code = "".join(rng.choices("ab*é西", k=rng.randrange(7)))
    text = " ".join(words + ["filler"] * rng.randrange(9))
    return {"id": n, "code": code, "tags": [code[:2], code[2:]], "v": rng.randrange(900), "text": text}


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    rng = Random(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("polydex.searchindex.columns.merge_policy.choose", lambda *_: [])
        with polydex.open(tmp_path_factory.mktemp("segments")) as db:
            index = search(id="long", code="keyword", tags="keyword", v="long", text="text")
            fill(db, [], columns={"code": "string", "v": "integer"}, s=index)
            for part in range(4):
                db.write("t", [{"put": random_row(rng, n)} for n in range(part % 3, ROWS, 3 if part < 3 else 11)])
                db.query("t", using="s")
            db.write("t", [{"delete": {"id": n}} for n in range(5, ROWS, 13)])
            yield db


@pytest.mark.parametrize("field", ["code", "tags"])
@pytest.mark.parametrize(
    "pattern",
    ["*ab*", "*é西*", "*ba*a*", "*a?b*", "a*b", "ab*b*", "*西", "?", "??*", "*", "", "*\\**", "a\\*?", "*zz*"],
)
def test_wildcards(db, monkeypatch, field, pattern):
    monkeypatch.setattr("polydex.searchindex.columns.dictionary._SCANNED_BYTES", 50)
    assert bool(on_every_path(db, {"wildcard": {field: pattern}}, limit=ROWS, columns=[])) == ("z" not in pattern)


@pytest.mark.parametrize("field", ["code", "tags"])
def test_keyword_ranges(db, field):
    ranges = [{end: value} for end in ("gt", "gte", "lt", "lte") for value in ("", "ab", "ac", "西西西西西西西")]
    ranges += [{"gte": "ab", "lt": "b"}, {"gt": "a", "lte": "é"}, {"gte": "b", "lte": "b"}]
    found = {len(on_every_path(db, {"range": {field: it}}, limit=ROWS, columns=[])) for it in ranges}
    assert len(found) > 6


def best(db, where, limit):
    page = db.query("t", where=where, sort=by("-_score"), ties="asc", limit=limit, columns=[])
    return ids(page["rows"]), page["scores"]


@pytest.mark.parametrize(
    "passing",
    [{"term": {"id": 701}}, {"range": {"v": {"lt": 9}}}, {"range": {"id": {"gte": 300}}}, {"range": {"v": {"lt": 0}}}],
    ids=["one row", "selective", "all but the best hits", "no row"],
)
def test_a_filter_keeps_the_order_and_scores_of_a_ranking(db, passing):
    match = {"match": {"text": "common"}}
    passed = set(ids(db.rows("t", where=passing, using="table", limit=ROWS)))
    expected = [hit for hit in zip(*best(db, match, ROWS), strict=True) if hit[0] in passed][:10]
    hits, scores = best(db, {"and": [match, passing]}, 10)
    assert (hits, scores) == ([hit for hit, _ in expected], approx([score for _, score in expected]))


@pytest.mark.parametrize("field", ["id", "v", "code", "tags"])
@pytest.mark.parametrize("where", [None, {"range": {"v": {"lt": 400}}}])
def test_groups_of_many_values(db, field, where):
    aggs = {
        "few": {"group_by": field, "size": 7},
        "many": {"group_by": field, "size": 600, "aggs": {"sum": {"sum": "v"}}},
        "distinct": {"distinct": field},
    }
    found, expected = (db.query("t", where=where, aggs=aggs, limit=0, using=path)["aggs"] for path in ("s", "table"))
    assert found == expected and found["distinct"] > 100

"""Stop words, synonyms, typos and prefixes."""

import pytest

from tests.support import ID, add_index, by, fill, ids, on_every_path, search

TEXTS = [
    "the who",
    "who cares",
    "a tv stand",
    "televisions",
    "New York pizza",
    "nyc taxi",
    "york is new",
    "configuration",
]
SYNONYMS = [["tv", "television"], ["new york", "nyc"]]


def index(**options):
    return search(text={"type": "text", "analyzer": "english", **options})


@pytest.fixture
def found(embedded):
    fill(embedded, ({"id": n, "text": text} for n, text in enumerate(TEXTS)), s=index())

    def found(query, kind="match", **options):
        return [TEXTS[n] for n in on_every_path(embedded, {kind: {"text": {"query": query, **options}}})]

    return found


def test_stop_words_are_left_out_unless_they_are_all_or_in_a_phrase(embedded, found):
    assert found("the stand") == found("the stand", operator="and") == ["a tv stand"]
    assert found("the a") == ["the who", "a tv stand"]
    assert found("the who", "phrase") == ["the who"]
    assert found("york new", "phrase") == []
    add_index(embedded, "s", index(stop_words=["WHO"]))
    assert found("who the") == ["the who"]
    add_index(embedded, "s", index(stop_words=[]))
    assert found("the stand") == ["the who", "a tv stand"]


def test_synonyms_change_with_no_rebuild(embedded, found):
    before = embedded.describe_index("t", "s")
    assert found("tv") == ["a tv stand"]
    after = embedded.create_index("t", "s", **index(synonyms=SYNONYMS))
    assert after["fields"]["text"]["synonyms"] == SYNONYMS and after | {"fields": before["fields"]} == before
    assert found("TV") == found("television") == ["a tv stand", "televisions"]
    assert found("nyc") == ["New York pizza", "nyc taxi"]
    assert found("new york taxi", operator="and") == found("nyc", "phrase") == ["nyc taxi"]
    assert found("york") == ["New York pizza", "york is new"]
    assert found("televisoin", fuzziness=2) == found("televi", prefix=True) == ["televisions"]
    assert embedded.search("t", "nyc pizza", limit=1)["highlights"] == [
        {"text": ["<em>New</em> <em>York</em> <em>pizza</em>"]}
    ]
    embedded.create_index("t", "s", **index())
    assert found("tv") == ["a tv stand"]


def test_typos_and_prefixes_are_matched_before_stemming(found):
    assert found("configuraton", fuzziness="auto") == found("configurati", prefix=True) == ["configuration"]
    assert found("cnofiguraton", fuzziness="auto:4,8") == ["configuration"]
    assert found("taxy", fuzziness="auto:4,8") == ["nyc taxi"]
    assert found("nyx", fuzziness="auto:4,8") == found("piza1", fuzziness="auto:5,8") == []
    assert found("piz tax", prefix=True) == ["nyc taxi"]


def test_a_write_condition_has_the_standard_analyzer(embedded):
    embedded.create_table("t", primary_key=ID)
    embedded.put("t", {"id": 1, "text": "Málaga"})
    embedded.write("t", [{"delete": {"id": 1}, "if": {"match": {"text": "MALAGA"}}}])
    assert not list(embedded.rows("t"))


@pytest.mark.parametrize("kind", ["most_fields", "cross_fields"])
def test_an_exact_word_comes_before_rare_words_like_it(embedded, kind):
    rows = [{"id": n, "title": "lamp" + " of sorts" * n} for n in range(1, 31)]
    fill(embedded, [{"id": 0, "title": "lump", "body": "limp"}, *rows], s=search(title="text", body="text"))
    where = {"multi_match": {"query": "lamp", "fields": ["title", "body"], "fuzziness": "auto", "type": kind}}
    assert ids(embedded.rows("t", where=where, sort=by("-_score"))) == [*range(1, 31), 0]


def test_a_typo_changes_little_in_the_ranking(embedded):
    texts = ["firefox web browser", *["browser"] * 20, *["firefox language pack"] * 10, *["text editor"] * 100]
    fill(embedded, ({"id": n, "text": text} for n, text in enumerate(texts)), s=search(text="text"))
    for typed in ("firefox browser", "firefx browser"):
        where = {"match": {"text": {"query": typed, "fuzziness": "auto"}}}
        assert ids(embedded.query("t", where=where, sort=by("-_score"), limit=1)["rows"]) == [0]
        assert ids(embedded.search("t", typed, limit=1)["rows"]) == [0]

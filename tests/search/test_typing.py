"""What a search finds while a text is only partly typed, and how other words bear on each."""

import pytest

from tests.support import fill, ids, search


def texts(db, *values, **field):
    rows = ({"id": n, "text": text, "n": 500 * n} for n, text in enumerate(values))
    fill(db, rows, s=search(text={"type": "text", **field}, n="long"))


@pytest.mark.parametrize("using", ["s", "table"])
def test_one_word_of_a_row_does_not_pass_for_two_of_the_text(embedded, using):
    texts(embedded, "java", "java jdk tools for linux", "bread maker", "break room with fresh bread", "jar java")
    assert sorted(ids(embedded.search("t", "java j", operator="and", using=using)["rows"])) == [1, 4]
    assert ids(embedded.search("t", "bread break ", operator="and", using=using)["rows"]) == [3]
    assert embedded.suggest("t", "java j")["completions"] == ["java jar", "java jdk"]


@pytest.mark.parametrize("word", ["パソコン", "ラーメン", "タワー", "スマートフォン", "กาแฟ", "อร่อย", "الكتاب"])
def test_every_keystroke_of_a_word_finds_it(embedded, word):
    texts(embedded, word, "other")
    for end in range(3 if word.startswith("ال") else 1, len(word) + 1):  # The article alone says nothing.
        for using in ("s", "table"):
            assert ids(embedded.search("t", word[:end], operator="and", using=using)["rows"]) == [0], word[:end]


def test_a_synonym_of_several_words_does_not_let_popularity_decide(embedded):
    texts(
        embedded, "gui toolkit", "gui " + "x " * 15 + "toolkit", "user interface", synonyms=[["gui", "user interface"]]
    )
    assert ids(embedded.search("t", "gui toolkit ", boost=[{"log": "n"}])["rows"])[:2] == [0, 1]


@pytest.mark.parametrize("gone", ["alpha", "beta", "gamma"])
def test_nearness_does_not_depend_on_which_word_deleted_rows_had(embedded, gone):
    texts(embedded, "alpha gamma x x beta", "beta x gamma alpha x", "alpha x x x beta", gone, gone, *["filler"] * 40)
    embedded.search("t", "alpha beta")
    embedded.write("t", [{"delete": {"id": n}} for n in (2, 3, 4)])
    page = embedded.search("t", "alpha beta gamma ")
    assert page["scores"][0] == page["scores"][1]


def test_a_long_run_of_marks_is_cut_short(embedded):
    texts(embedded, marked := "tea" + "\u0301\u0323" * 32_000)
    page = embedded.search("t", marked)
    assert (ids(page["rows"]), page["highlights"]) == ([0], [{"text": [f"<em>{marked}</em>"]}])


@pytest.mark.parametrize("typed", ["", '"', "-", "-tea"])
def test_a_text_with_nothing_to_score_has_no_scores_to_explain(embedded, typed):
    texts(embedded, "cup")
    assert embedded.search("t", typed, explain_scores=True)["scores"] == [0]

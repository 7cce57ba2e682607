import json
import os

import pytest

from polydex.cli.results import emphasised_rows


@pytest.fixture
def indexed(shop):
    shop.text("""table put orders '{"user": "u0", "id": 50, "seller": "s9", "title": "Green <em>teapot</em> & co"}'""")
    shop.text("index create orders find --fields title:text:english,seller:keyword")
    return shop


def test_rows_facets_and_the_total_are_readable(indexed):
    lines = indexed.lines("search orders 'grean tea' --facets seller --columns title")
    assert lines[0] == "user id title (score)"
    assert lines[2].startswith("u0 50 Green <em>teapot</em> & co ")
    assert "s9 1" in lines
    assert lines[-1].startswith("1 of 1 row, from search index find")


def test_matches_are_emphasised_and_the_rest_stays_text():
    row = {"title": "start [red]\x1b[2J <em> tea end"}
    (shown,) = emphasised_rows({"rows": [row], "highlights": [{"title": ["[red]\x1b[2J &lt;em&gt; <em>tea</em>"]}]})
    text = shown["title"]
    assert text.plain == "... [red]\\x1b[2J <em> tea ..."
    assert [text.plain[span.start : span.end] for span in text.spans] == ["tea"]


def test_flags_and_body_make_the_request(indexed):
    line = """search orders 'red 7' '{"operator": "and"}' --fields title:2.5 --where '{"term": {"seller": "s1"}}'"""
    page = indexed.json(line)
    assert [row["id"] for row in page["rows"]] == [7]
    query = indexed.text(f"{line} --explain").splitlines()[0]
    assert '"title":2.5' in query
    assert json.loads(query) == indexed.json(f"{line} --explain")["query"]
    assert indexed.json("query orders -", query.encode())["scores"] == page["scores"]
    assert "The score of row 1" in indexed.lines(f"{line} --explain-scores")


def test_pages(indexed):
    pages = [json.loads(line) for line in indexed.text("search orders hats --limit 5 --all --json").splitlines()]
    assert [len(page["rows"]) for page in pages] == [5, 5, 2]
    flag = indexed.lines("search orders hats --limit 5")[-1].split(" or ")[-1]
    assert flag.startswith("--token" if "POLYDEX_URL" in os.environ else "--offset")
    assert indexed.json(f"search orders hats --limit 5 {flag}")["rows"] == pages[1]["rows"]


@pytest.mark.parametrize(("text", "total"), [("-red", 1), ("-", 13), ("@green", 1), ("", 13)])
def test_the_text_is_never_a_flag_or_a_file(indexed, text, total):
    assert json.loads(indexed.text(f"search orders --json -- '{text}'"))["total"] == total


def test_suggest(indexed):
    assert indexed.lines("suggest orders 'grean te'") == ["green teapot", "Did you mean: green te"]
    assert indexed.json("suggest orders ha --fields title --limit 1") == {"completions": ["hat"], "did_you_mean": None}
    assert indexed.lines("suggest orders zzz") == ["No suggestions."]


def test_mistakes_are_named(indexed):
    for flags, words in [("--fields title:x", "NAME:BOOST"), ("--fields a,a", "twice"), ("--explain --all", "--all")]:
        assert words in indexed.error(f"search orders hat {flags}")["message"]


def test_a_language_and_its_word_lists_are_shown_briefly(shell):
    shell.text("table create t --key id:integer")
    assert "analyzer=french" in shell.text("index create t fr --fields name:text:french")
    field = {"type": "text", "stop_words": [f"w{n}" for n in range(200)], "synonyms": [["tv", "television"]]}
    line = shell.lines(f"index create t own '{json.dumps({'fields': {'body': field}})}'")[-1]
    assert "...] (200 in all)" in line
    assert "synonyms=[tv = television]" in line
    assert len(line) < 200
    assert len(shell.json("index show t own")["fields"]["body"]["stop_words"]) == 200

"""Ways in which tantivy and rocksdict go wrong silently, and that no other test would meet."""

import shutil

import polydex
from tests.support import by, eventually, fill, ids, on_every_path, search

COLUMNS = {"v": "integer"}


def test_files_of_a_commit_that_a_crash_cut_short_do_not_fail_its_replay(tmp_path, caplog):
    ahead, crashed = tmp_path / "ahead", tmp_path / "crashed"
    with polydex.open(ahead) as db:
        fill(db, [{"id": n, "v": n} for n in range(4)], columns=COLUMNS, s=search(v="long"))
        db._followers.close()
        db.delete("t", {"id": 1})
    shutil.copytree(ahead, crashed)
    with polydex.open(ahead) as db:
        on_every_path(db)
    # All of the commit but its last step.
    shutil.copytree(
        ahead / "search", crashed / "search", ignore=shutil.ignore_patterns("meta.json"), dirs_exist_ok=True
    )
    assert list(crashed.glob("search/*/0/*.del"))
    with polydex.open(crashed) as db:
        assert (on_every_path(db), caplog.text) == ([0, 2, 3], "")


def test_values_too_long_for_a_term_are_still_found_sorted_and_replaced(embedded):
    long = "x" * 70_000
    index = search({"presort": by("v")}, v="keyword", words={"type": "text", "source": "v"})
    fill(embedded, [{"id": 1, "v": long}, {"id": 2, "v": "y"}], columns={"v": "string"}, s=index)
    assert ids(embedded.rows("t", where={"term": {"v": long}})) == [1]
    assert ids(embedded.rows("t", sort=by("v"))) == [1, 2]
    assert embedded.compare("t", where={"match": {"words": long[:60_000]}})["agree"] and embedded.verify()["ok"]
    embedded.put("t", {"id": 1, "v": "z"})
    assert on_every_path(embedded, sort=by("v")) == [2, 1]


def test_distinct_values_are_counted_and_not_estimated(embedded):
    fill(embedded, ({"id": n, "v": n * 7919 % 5003} for n in range(6000)), columns=COLUMNS, s=search(v="long"))
    assert embedded.query("t", using="s", limit=0, aggs={"n": {"distinct": "v"}})["aggs"] == {"n": 5003}


def test_an_idle_writer_is_closed_and_opened_again(tmp_path, monkeypatch):
    monkeypatch.setattr("polydex.searchindex.shard._IDLE_SECONDS", 0)
    with polydex.open(tmp_path, purge_seconds=0.05) as db:
        fill(db, [{"id": 1, "v": 1}], columns=COLUMNS, s=search(v="long"))
        eventually(lambda: db._followers.all()[0].sink._shards[0]._writer is None)
        db.put("t", {"id": 2, "v": 2})
        assert on_every_path(db) == [1, 2]


def test_a_scan_shows_no_write_that_came_after_its_view(embedded):
    fill(embedded, [{"id": 1}, {"id": 3}])
    with embedded._store.view(embedded._store.table_id("t")) as view:
        before = list(view.scan_rows())
        embedded.write("t", [{"put": {"id": 2}}, {"delete": {"id": 3}}])
        assert list(view.scan_rows()) == before and len(before[0]) == 2

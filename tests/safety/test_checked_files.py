"""Opening trusts the search files that an earlier run has checked, but only for a moment."""

import pytest

import polydex
from polydex.searchindex import files
from tests.safety.test_damage import COLUMNS, ROWS, largest, overwrite
from tests.support import eventually, fill, on_every_path, search


def test_search_files_that_were_checked_and_not_touched_are_read_only_after_opening(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(files, "_WORTH_NOTING", 0)
    with polydex.open(tmp_path) as db:
        fill(db, ROWS, columns=COLUMNS, s=search(v="long"))
    polydex.open(tmp_path).close()
    file, read, check = largest(tmp_path, "search/*/0/*.term"), [], files._check

    def rotten(path):
        read.append(path)
        return int("damage") if path == file else check(path)

    monkeypatch.setattr(files, "_check", rotten)
    with monkeypatch.context() as patch:
        patch.setattr("polydex.searchindex.index.SearchIndex.tidy", lambda *_: False)
        with polydex.open(tmp_path) as db:
            assert on_every_path(db) == list(range(5)) and not read
    with polydex.open(tmp_path, purge_seconds=0.05) as db:
        eventually(lambda: f"{file.name} is damaged" in caplog.text and not file.exists())
        eventually(lambda: db.health()["status"] == "ok" and db.describe_index("t", "s")["state"] == "active")
        assert on_every_path(db) == list(range(5))


def test_a_search_file_that_was_touched_since_its_check_is_read_on_opening(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(files, "_WORTH_NOTING", 0)
    with polydex.open(tmp_path) as db:
        fill(db, ROWS, columns=COLUMNS, s=search(v="long"))
    polydex.open(tmp_path).close()
    overwrite(largest(tmp_path, "search/*/0/*.term"), 0.2)
    with polydex.open(tmp_path):
        assert "rebuilding search index" in caplog.text


def rot(folder, monkeypatch):
    """Damages a search file of a new table as a disk would, with no change of its time."""
    monkeypatch.setattr(files, "_WORTH_NOTING", 0)
    with polydex.open(folder) as db:
        fill(db, ROWS, columns=COLUMNS, s=search(v="long"))
    polydex.open(folder).close()
    overwrite(file := largest(folder, "search/*/0/*.term"), 0.2)
    files.note(file.parent, files.recall(file.parent) | {file.name: (file.stat().st_size, file.stat().st_ctime_ns)})
    monkeypatch.setattr("polydex.searchindex.index.SearchIndex.tidy", lambda *_: False)
    return file


def test_trusted_files_are_read_before_the_index_is_written_to(tmp_path, monkeypatch, caplog):
    file = rot(tmp_path, monkeypatch)
    with polydex.open(tmp_path) as db:
        db.put("t", {"id": 5, "v": 5})
        eventually(lambda: f"{file.name} is damaged" in caplog.text and not file.exists())
        eventually(lambda: db.health()["status"] == "ok" and db.describe_index("t", "s")["state"] == "active")
        assert on_every_path(db) == list(range(6))


@pytest.mark.parametrize("failure", [BaseException, IndexError])
def test_trusted_files_are_read_if_they_cannot_be_opened(tmp_path, monkeypatch, caplog, failure):
    def panic(_):
        raise failure

    file = rot(tmp_path, monkeypatch)
    monkeypatch.setattr("tantivy.Index.open", panic)
    with polydex.open(tmp_path):
        assert f"{file.name} is damaged" in caplog.text

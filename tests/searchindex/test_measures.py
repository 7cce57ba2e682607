"""What a shard has measured about itself outlives a clean stop, and is never taken for another commit's."""

import pytest

import polydex
from polydex.searchindex.view import ShardView
from tests.support import fill, on_every_path, search

WHERE = {"range": {"v": {"gte": 995}}}


@pytest.fixture
def file(tmp_path):
    with polydex.open(tmp_path) as db:
        fill(db, [{"id": n, "v": n} for n in range(1000)], columns={"v": "integer"}, s=search(id="long", v="long"))
    return next(tmp_path.glob("search/*/0/measures"))


def test_leaves_are_not_measured_again_after_a_clean_stop(tmp_path, file, monkeypatch):
    monkeypatch.delattr(ShardView, "_measure_leaves")
    with polydex.open(tmp_path) as db:
        db.put("t", {"id": 1000, "v": 5000})
        assert on_every_path(db, WHERE) == list(range(995, 1001))


@pytest.mark.parametrize("left", ["older", "cut", "zeros", "changed"])
def test_a_file_that_a_crash_left_is_ignored(tmp_path, file, left):
    older = file.read_bytes()
    with polydex.open(tmp_path) as db:
        db.put("t", {"id": 0, "v": 5000})
        db.query("t", using="s")
    data = file.read_bytes()
    changed = data[:-20] + bytes([data[-20] ^ 1]) + data[-19:]
    file.write_bytes({"older": older, "cut": data[:50], "zeros": bytes(4), "changed": changed}[left])
    with polydex.open(tmp_path) as db:
        assert on_every_path(db, {"range": {"v": {"gte": 2000}}}) == [0]

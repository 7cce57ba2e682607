from polydex.model import limits
from polydex.store import rocks
from tests.support import ID, fill, ids, on_every_path, refused, search
from tests.sync.test_followers import held_back


def test_an_index_that_is_behind_takes_rows_from_before_the_declaration(embedded):
    fill(embedded, [], s=search(at="date"))
    with held_back():
        embedded.put("t", {"id": 0})
        embedded.write("t", [{"put": {"id": n, "at": "junk"}} for n in range(2100)])
        embedded.write("t", [{"put": {"id": n, "at": "2024-01-01"}} for n in range(2100)])
        embedded.create_table("t", primary_key=ID, columns={"at": "timestamp"})
    assert embedded.query("t", where={"term": {"at": "2024-01-01"}}, count=True, using="s")["total"] == 2100


def test_the_planner_forgets_a_value_that_was_corrected_for_the_declaration(embedded):
    fill(embedded, [{"id": n, "v": "n/a" if n == 5 else n} for n in range(100)])
    embedded.query("t")
    embedded.put("t", {"id": 5, "v": 5})
    embedded.create_table("t", primary_key=ID, columns={"v": "integer"})
    assert ids(embedded.query("t", where={"term": {"v": 5}})["rows"]) == [5]


def test_a_name_that_an_index_reads_as_a_path_cannot_become_a_column(embedded):
    fill(embedded, [{"id": 1, "a": {"b": 5}}], s=search(**{"a.b": "long"}))
    with refused("index_exists", "path into a map"):
        embedded.create_table("t", primary_key=ID, columns={"a.b": "integer"})
    assert on_every_path(embedded, {"term": {"a.b": 5}}) == [1]


def test_wide_rows_are_converted_in_batches_that_fit(embedded, monkeypatch):
    fill(embedded, [{"id": n, "v": n, "text": "x" * 1000} for n in range(60)])
    monkeypatch.setattr(rocks, "CHUNK_BYTES", 8000)
    monkeypatch.setattr(limits, "BATCH_BYTES", 20_000)
    embedded.create_table("t", primary_key=ID, columns={"v": "double"})
    assert [repr(row["v"]) for row in embedded.rows("t")] == [f"{n}.0" for n in range(60)]

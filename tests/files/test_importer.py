import csv
import json

import pytest

from polydex import InvalidRequest, StorageError
from polydex.files import import_file


def test_the_first_row_of_a_key_stays_across_batches(load_anywhere, tmp_path):
    body = "".join(f"{n},first\n" for n in range(2500))
    report = load_anywhere(f"id,v\n{body}7,again\n,none\n2499,again\n", key=["id"], rejects=tmp_path / "r.jsonl")
    assert (report.imported, report.rejected, set(load_anywhere.column("v"))) == (2500, 3, {"first"})
    assert list(map(json.loads, (tmp_path / "r.jsonl").read_text().splitlines())) == [
        {"line": 2502, "reason": "duplicate key: line 9 has the same id", "text": "7,again"},
        {"line": 2503, "reason": "key column 'id' is missing", "text": ",none"},
        {"line": 2504, "reason": "duplicate key: line 2501 has the same id", "text": "2499,again"},
    ]


@pytest.mark.parametrize("keys", [("1500", "1.5E+3"), ("0.0", "-0.0"), ("2024-01-01T01:00+01:00", "2024-01-01T00:00Z")])
def test_keys_are_compared_by_value(load, keys):
    report = load("k\n" + "\n".join(keys), key=["k"])
    assert (report.imported, report.rejected) == (1, 1)


def test_keys_are_not_joined(load):
    assert load("a,b\nx#y,z\nx,y#z\n", key=["a", "b"]).imported == 2


def test_a_refused_row_does_not_take_its_batch_along(load_anywhere):
    report = load_anywhere(f"k\na\nb\n{'x' * 3000}\nc\n", key=["k"])
    assert load_anywhere.column("k") == ["a", "b", "c"]
    assert [reject.line for reject in report.first_rejects] == [4]


def test_a_second_file_is_numbered_after_the_first(load_anywhere):
    assert load_anywhere("v\na\nb\n").key == ["_row"]
    assert not load_anywhere("v\nc\n").created
    assert load_anywhere.rows() == [{"_row": 1, "v": "a"}, {"_row": 2, "v": "b"}, {"_row": 3, "v": "c"}]


def test_numbering_steps_over_another_writer(embedded, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("v\n" + ("x" * 100 + "\n") * 4000)
    taken = []

    def write_between(phase, done, total):
        if phase == "importing" and not taken:
            taken.append(embedded.describe_table("t")["rows"] + 1)
            embedded.put("t", {"_row": taken[0], "v": "other"})

    import_file(embedded, "t", path, progress=write_between)
    assert 1 < taken[0] < 4000
    assert embedded.get("t", {"_row": taken[0]})["v"] == "other"
    assert embedded.describe_table("t")["rows"] == 4001


def test_an_existing_table_rules(load_anywhere):
    load = load_anywhere
    load.db.create_table("t", primary_key=[{"name": "id", "type": "string"}], columns={"n": "integer"})
    load.db.put("t", {"id": "1", "old": True})
    report = load("id,n,more\n1,5,2\n2,x,3\n")
    assert (load.rows(), report.rejected) == ([{"id": "1", "n": 5, "more": 2}], 1)
    assert load.db.describe_table("t")["columns"] == {"n": "integer"}
    with pytest.raises(InvalidRequest, match="has the key id, not n"):
        load("id,n\n1,5\n", key=["n"])
    with pytest.raises(InvalidRequest, match="is integer; --type"):
        load("id,n\n1,5\n", types={"n": "string"})
    load("id,more\n3,4\n", types={"more": "integer"})
    assert load.db.describe_table("t")["columns"] == {"n": "integer", "more": "integer"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"key": ["ID"]}, "no key column 'ID'; did you mean 'id'"),
        ({"key": ["id", "id"]}, "different columns"),
        ({"types": {"zzz": "string"}}, "no column 'zzz' for --type; it has 'id', 'v'"),
        ({"types": {"v": "float"}}, "unknown type 'float'"),
        ({"key": ["v"], "types": {"v": "double"}}, "cannot be double"),
        ({"rejects": "/"}, "cannot write the rejects"),
    ],
)
def test_a_bad_request_leaves_no_table(load, arguments, message):
    with pytest.raises(InvalidRequest, match=message):
        load("id,v\n1,2\n", **arguments)
    assert load.db.list_tables() == []


def test_no_table_is_left_if_every_row_is_rejected(load_anywhere):
    report = load_anywhere("id\nx\n", key=["id"], types={"id": "integer"})
    assert (report.created, report.rejected, load_anywhere.db.list_tables()) == (False, 1, [])


@pytest.mark.parametrize(("good_writes", "message", "tables"), [(0, "full$", 0), (1, "2,000 rows were imported", 1)])
def test_a_failed_write(load, monkeypatch, good_writes, message, tables):
    write, allowed = load.db.write, iter(range(good_writes))

    def failing(table, ops):
        if next(allowed, None) is None:
            raise StorageError("storage_failed", "the disk is full")
        return write(table, ops)

    monkeypatch.setattr(load.db, "write", failing)
    with pytest.raises(StorageError, match=message):
        load("v\n" + "x\n" * 3000)
    assert len(load.db.list_tables()) == tables


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_rejects_never_overwrite_the_input(embedded, tmp_path, link):
    path, alias = tmp_path / "a.csv", tmp_path / "b.csv"
    path.write_text("v\n1\n")
    getattr(alias, link)(path)
    with pytest.raises(InvalidRequest, match="--rejects"):
        import_file(embedded, "t", path, rejects=alias)
    assert path.read_text() == "v\n1\n"


def test_a_csv_of_rejects_holds_no_formula(load, tmp_path):
    load("k,v\n=1+1,a\n=1+1,b\n", key=["k"], rejects=tmp_path / "r.csv")
    rows = list(csv.reader((tmp_path / "r.csv").read_text().splitlines()))
    assert rows == [["line", "reason", "text"], ["3", "duplicate key: line 2 has the same k", "'=1+1,b"]]

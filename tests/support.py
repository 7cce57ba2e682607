"""Small steps that the engine's tests share."""

import time
from contextlib import contextmanager

import pytest

import polydex
from polydex.model.types import timestamps

ID = [{"name": "id", "type": "integer"}]
USER_ID = [{"name": "user", "type": "string"}, {"name": "id", "type": "integer"}]


def fill(db, rows, key=ID, columns=None, table="t", **indexes):
    """Makes a table with these rows and active indexes."""
    db.create_table(table, primary_key=key, columns=columns or {})
    rows = list(rows)
    for start in range(0, len(rows), 2000):
        db.write(table, [{"put": row} for row in rows[start : start + 2000]])
    for name, spec in indexes.items():
        add_index(db, name, spec, table)


def add_index(db, name, spec, table="t"):
    db.create_index(table, name, **spec)
    return db.wait_for_index(table, name, timeout=60)


def search(options=None, /, **fields):
    specs = {name: {"type": field} if isinstance(field, str) else field for name, field in fields.items()}
    return {"kind": "search", "fields": specs, **(options or {})}


def secondary(*key, kind="global", **options):
    return {"kind": kind, "key": list(key), **options}


def by(*fields):
    """`by("a", "-b")` sorts by a ascending, then b descending."""
    return [{"field": field.lstrip("-"), "order": "desc" if field[0] == "-" else "asc"} for field in fields]


def ids(rows):
    return [row["id"] for row in rows]


def ranked(db, words="word", table="t", field="text"):
    """The sorted ids of the rows that have any of some words. The phrase makes the query read tantivy too."""
    where = {"or": [{"match": {field: words}}, {"phrase": {field: f"{words} {words}"}}]}
    return sorted(ids(db.rows(table, where=where, sort=by("-_score"), limit=5000)))


def reasons(db, table="t", **request):
    return {path["path"]: path["reason"] for path in db.explain(table, **request)["paths"]}


def on_every_path(db, where=None, *, paths=None, table="t", limit=2, **request):
    """The ids that a query gives, page by page, after checking that every path (or those named) gives the same."""
    request = {"where": where, "sort": by("id"), **request}
    paths = ["table", *(index["name"] for index in db.list_indexes(table))] if paths is None else paths
    first, *others = (list(db.rows(table, using=path, limit=limit, **request)) for path in paths)
    assert all(other == first for other in others)
    return ids(first)


def as_index_reads(db, index, where=None, *, table="t", **request):
    """The ids that a query of one index gives, after checking that a scan with its meanings gives the same."""
    request = {"where": where, "sort": by("id"), "using": index, **request}
    compared, rows = db.compare(table, **request, limit=100), list(db.rows(table, **request, limit=2))
    assert compared["agree"] and compared["paths"][0]["eligible"] and compared["result"]["rows"] == rows
    return ids(rows)


@contextmanager
def refused(code, words="", kind=polydex.PolydexError):
    with pytest.raises(kind) as caught:
        yield
    assert (caught.value.code, words in caught.value.message) == (code, True), caught.value.message


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not check():
        assert time.monotonic() < deadline, "it did not come true"
        time.sleep(0.01)


class Clock:
    """Stands still in place of the engine's clock."""

    def __init__(self, monkeypatch, seconds=1_700_000_000):
        self.seconds = seconds
        monkeypatch.setattr(timestamps, "now", lambda: self.seconds * 1_000_000)

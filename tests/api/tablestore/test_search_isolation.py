"""A search index made through Tablestore affects only the queries that name it."""

import shutil
from pathlib import Path

import pytest
import tablestore as ts

import polydex
from tests import support
from tests.api.tablestore.support import create, refused
from tests.support import add_index, by, ids, search

ROWS = {
    1: {"day": "05/01/2024", "at": 1000, "title": "a b,c", "n": 1, "zip": "7"},
    2: {"day": "pending", "at": 2000, "title": "c", "n": "two"},
}
COLUMNS = "id BIGINT PRIMARY KEY, day MEDIUMTEXT, `at` BIGINT, title MEDIUMTEXT, n BIGINT"
ON_INDEX = """ENGINE='searchindex', ENGINE_ATTRIBUTE='{"index_name": "find", "table_name": "t"}'"""
FIELDS = [
    ts.FieldSchema("day", ts.FieldType.DATE, date_formats=["dd/MM/yyyy"]),
    ts.FieldSchema("at", ts.FieldType.DATE, date_formats=["epoch_millis"]),
    ts.FieldSchema("title", ts.FieldType.TEXT, analyzer="split", analyzer_parameter=ts.SplitAnalyzerParameter(",")),
    ts.FieldSchema("n", ts.FieldType.LONG),
    ts.FieldSchema("code", ts.FieldType.LONG, is_virtual_field=True, source_fields=["zip"]),
]


@pytest.fixture
def indexed(ots):
    create(ots, "t", [("id", "INTEGER")], [])
    for key, columns in ROWS.items():
        ots.put_row("t", ts.Row([("id", key)], list(columns.items())))
    ots.create_search_index("t", "find", ts.SearchIndexMeta(FIELDS))
    return ots


def rows(ots, sql):
    return [tuple(value for _, value in row.attribute_columns) for row in ots.exe_sql_query(sql)[0]]


def test_native_queries_writes_and_sql_see_stored_values(indexed, remote):
    remote.wait_for_index("t", "find")
    no_day = {"not": {"exists": "day"}}
    with pytest.raises(polydex.ConditionFailed):
        remote.update("t", {"id": 2}, set={"day": "lost"}, condition=no_day)
    for where, plain, named in [(no_day, [], [2]), ({"match": {"title": "a"}}, [1], [])]:
        found = [ids(remote.rows("t", where=where, sort=by("id"), using=using)) for using in (None, "table", "find")]
        assert found == [plain, plain, named]
    assert remote.query("t", aggs={"least": {"min": "at"}})["aggs"] == {"least": 1000}
    assert remote.sql('SELECT sum("at"), count(*) FROM t WHERE day IS NOT NULL')["rows"] == [[3000, 2]]
    with support.refused("unknown_field", "index 'find' defines it only for queries that name it"):
        remote.query("t", where={"term": {"code": 7}})


def test_the_planner_uses_it_where_the_answer_is_the_same(indexed, remote):
    indexed.create_search_index("t", "words", ts.SearchIndexMeta([ts.FieldSchema("title", ts.FieldType.TEXT)]))
    remote.wait_for_index("t", "words")
    page = remote.query("t", where={"match": {"$words:title": "c"}}, sort=[{"field": "_score"}])
    assert (ids(page["rows"]), page["plan"]["path"]) == ([2, 1], "words")


def test_sql_query_sees_stored_values_through_every_mapping_and_hint(indexed):
    indexed.exe_sql_query(f"CREATE TABLE t ({COLUMNS})")
    indexed.exe_sql_query(f"CREATE TABLE m ({COLUMNS}) {ON_INDEX}")
    for source in ("t", "m", "t USE INDEX (find)"):
        assert rows(indexed, f"SELECT id FROM {source} WHERE day IS NULL OR n IS NULL") == []
        assert rows(indexed, f"SELECT id FROM {source} WHERE day = 'pending' AND text_match(title, 'c')") == [(2,)]
        assert rows(indexed, f"SELECT sum(`at`), max(day), count(n) FROM {source}") == [(3000, "pending", 2)]


def test_sql_query_keeps_the_oldest_analyzer_and_misses_a_dropped_virtual_column(indexed):
    indexed.exe_sql_query(f"CREATE TABLE t ({COLUMNS}, code BIGINT)")
    indexed.create_search_index("t", "a_newer", ts.SearchIndexMeta([ts.FieldSchema("title", ts.FieldType.TEXT)]))
    assert rows(indexed, "SELECT id FROM t WHERE text_match(title, 'a')") == []
    assert rows(indexed, "SELECT id FROM t USE INDEX (a_newer) WHERE text_match(title, 'a')") == [(1,)]
    assert rows(indexed, "SELECT id FROM t WHERE code = 7 AND text_match(title, 'a b')") == [(1,)]
    indexed.delete_search_index("t", "find")
    with refused("does not exist", "OTSObjectNotExist", 404):
        rows(indexed, "SELECT id FROM t WHERE code IS NULL")
    assert rows(indexed, "SELECT day FROM t WHERE id = 2") == [("pending",)]


def test_a_mapping_of_a_partial_index_shows_only_its_rows(ots, remote):
    create(ots, "t", [("id", "INTEGER")], [])
    remote.put("t", {"id": 1, "day": "2024-01-05", "title": "c"})
    add_index(remote, "find", search({"existing_rows": False}, day="date", title="text"))
    remote.put("t", {"id": 2, "day": "2024-01-05", "title": "c"})
    ots.exe_sql_query(f"CREATE TABLE m (id BIGINT, day MEDIUMTEXT, title MEDIUMTEXT) {ON_INDEX}")
    for condition in ("day = '2024-01-05'", "title = 'c'", "id < 9", "text_match(title, 'c')"):
        assert rows(ots, f"SELECT id FROM m WHERE {condition} ORDER BY id") == [(2,)], condition


def test_a_virtual_field_cannot_take_a_stored_columns_name(indexed):
    hiding = ts.FieldSchema("day", ts.FieldType.KEYWORD, is_virtual_field=True, source_fields=["zip"])
    with refused("would hide the stored column"):
        indexed.create_search_index("t", "other", ts.SearchIndexMeta([hiding]))


def test_an_index_from_an_earlier_release_affects_only_queries_that_name_it(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "store/formats/1-protocols.tar.gz", tmp_path)
    with polydex.open(tmp_path) as db:
        db.wait_for_index("orders", "find")
        asked = {"where": {"term": {"tags": "a"}}, "count": True}
        assert [db.query("orders", using=using, **asked)["total"] for using in (None, "find")] == [0, 3]

import pytest

from tests.support import USER_ID, add_index, by, fill, ids, on_every_path, reasons, refused, search, secondary

TASKS = [
    {"user": "u", "id": 1, "team": "x", "due": 3, "note": "a"},
    {"user": "u", "id": 2, "team": "x"},
    {"user": "u", "id": 3, "team": "x", "due": None},
]
COLUMNS = {"team": "string", "due": "integer"}


def test_missing_table_key_columns_are_appended(db):
    key = [{"name": "PK0", "type": "string"}, {"name": "PK1", "type": "integer"}]
    rows = [{"PK0": "b", "PK1": 1, "D0": 0.5}, {"PK0": "a", "PK1": 2, "D0": 0.5}, {"PK0": "a", "PK1": 1, "D0": 0.5}]
    fill(db, rows, key, {"D0": "double"}, i=secondary("D0", "PK1"))
    assert db.describe_index("t", "i")["full_key"] == ["D0", "PK1", "PK0"]
    assert db.range("t", index="i")["rows"] == [rows[2], rows[0], rows[1]]
    assert db.range("t", index="i", prefix={"D0": 0.5, "PK1": 1, "PK0": "b"})["rows"] == [rows[0]]


@pytest.mark.parametrize("spec", [secondary("team", "due"), secondary("user", "team", "due", kind="local")])
def test_a_sparse_index_answers_only_if_it_leaves_out_no_match(db, spec):
    fill(db, TASKS, USER_ID, COLUMNS, i=spec)
    team = {"term": {"team": "x"}}
    assert ids(db.range("t", index="i")["rows"]) == [1]
    assert ids(db.query("t", where=team)["rows"]) == [1, 2, 3]
    with refused("not_eligible", "2 rows without 'due'"):
        db.query("t", where=team, using="i")
    for unsafe in ({"not": {"term": {"due": 9}}}, {"or": [{"term": {"due": 3}}, team]}, {"not": {"exists": "due"}}):
        assert "sparse" in reasons(db, where={"and": [team, unsafe]})["i"]
    assert on_every_path(db, {"and": [team, {"exists": "due"}]}) == [1]
    db.write("t", [{"update": {"user": "u", "id": 2}, "set": {"due": 1}}, {"put": {"user": "u", "id": 3}}])
    assert on_every_path(db, team) == [1, 2]
    assert "1 row without 'team' and 'due'" in reasons(db)["i"]


def test_covering_reads_do_not_touch_the_table_and_others_say_so(db):
    rows = [TASKS[0], {"user": "u", "id": 2, "team": "x", "other": 1}]
    fill(db, rows, USER_ID, COLUMNS, i=secondary("team", include=["note"]))
    covered = db.query("t", where={"term": {"team": "x"}}, columns=["note"], using="i")
    assert covered["rows"] == [{"user": "u", "id": 1, "note": "a"}, {"user": "u", "id": 2}]
    assert (covered["plan"]["covering"], covered["plan"]["fetched"]) == (True, 0)
    for page in (db.query("t", columns=["other"], using="i"), db.range("t", index="i", columns=["other"])):
        assert (page["rows"][1]["other"], page["plan"]["covering"], page["plan"]["fetched"]) == (1, False, 2)


def test_an_index_serves_its_order_without_reading_the_rest(db):
    rows = ({"user": "u", "id": n, "team": "xy"[n % 2], "due": n // 4} for n in range(400))
    fill(db, rows, USER_ID, COLUMNS, i=secondary("team", "due"))
    request = {"where": {"term": {"team": "y"}}, "sort": by("-due"), "limit": 3, "using": "i"}
    first = db.query("t", **request)
    second = db.query("t", **request, token=first["next_token"])
    assert (ids(first["rows"]), ids(second["rows"])) == ([399, 397, 395], [393, 391, 389])
    assert first["plan"]["examined"] == second["plan"]["examined"] == 4
    assert db.query("t", **request, count=True)["plan"]["examined"] == 200


@pytest.mark.parametrize("spec", [secondary("due"), secondary("user", "due", kind="local"), search(due="long")])
def test_without_existing_rows_an_index_holds_those_last_written_after_it(db, spec):
    fill(db, [{"user": "u", "id": n, "due": n} for n in range(3)], USER_ID, COLUMNS, i=spec | {"existing_rows": False})
    db.write(
        "t", [{"update": {"user": "u", "id": 1}}, {"delete": {"user": "u", "id": 2}}, {"put": TASKS[0] | {"id": 7}}]
    )
    assert "without the existing rows" in reasons(db, where={"exists": "due"})["i"]
    named = db.query("t", where={"exists": "due"}, sort=by("due"), using="i")
    assert (ids(named["rows"]), named["plan"]["partial"], db.describe_index("t", "i")["rows"]) == ([1, 7], True, 2)


@pytest.mark.parametrize(
    ("spec", "code", "words"),
    [
        (secondary("team", kind="local"), "invalid_schema", "partition key 'user'"),
        (secondary("taem"), "unknown_field", "did you mean 'team'"),
        (secondary("team", "team"), "invalid_schema", "twice"),
        (secondary(), "invalid_request", "key"),
        ({"kind": "hash"}, "invalid_request", "kind"),
        (secondary("team", shards=2), "invalid_request", "shards"),
    ],
)
def test_a_bad_definition_is_refused(db, spec, code, words):
    fill(db, [], USER_ID, COLUMNS)
    with refused(code, words):
        db.create_index("t", "i", **spec)
    assert db.list_indexes("t") == []


def test_an_index_can_be_repeated_dropped_and_made_again(db):
    fill(db, TASKS, USER_ID, COLUMNS, i=secondary("due"))
    assert db.create_index("t", "i", **secondary("due"))["state"] == "active"
    with refused("index_exists", "replaces"):
        db.create_index("t", "i", **secondary("team"))
    with refused("unknown_table"):
        db.put("i", TASKS[0])
    db.drop_index("t", "i")
    with refused("unknown_index"):
        db.query("t", using="i")
    assert add_index(db, "i", secondary("team"))["rows"] == 3

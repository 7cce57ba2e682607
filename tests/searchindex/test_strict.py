"""Fields that treat unfit values as missing, or read JSON text."""

import json
import random

import pytest

from tests.support import Clock, add_index, as_index_reads, by, fill, ids, on_every_path, refused, search, secondary

ODD = [5, 5.0, 5.5, "5", True, b"5", "x" * 40_000, "1,2", {"a": 1}]


def strict(kind, **options):
    return {"type": kind, "strict": True, **options}


def text(kind, **options):
    return {"type": kind, "json": True, **options}


def rows(*values, column="v"):
    return [{"id": number, column: value} for number, value in enumerate(values)]


@pytest.mark.parametrize(
    ("kind", "present"),
    [("long", [0]), ("double", [1, 2]), ("number", [0, 1, 2]), ("boolean", [4]), ("keyword", [7, 3])],
)
def test_a_strict_field_takes_only_its_own_type(embedded, kind, present):
    fill(embedded, rows(*ODD), s=search(v=strict(kind)))
    assert as_index_reads(embedded, "s", {"exists": "v"}) == sorted(present)
    assert as_index_reads(embedded, "s", sort=by("v"), aggs={"g": {"group_by": "v"}})[: len(present)] == present
    assert embedded.describe_index("t", "s")["skipped"] == {"v": len(ODD) - len(present)}


@pytest.mark.parametrize(
    "field",
    [
        *map(strict, ("long", "double", "number", "boolean", "keyword", "text", "geo_point")),
        strict("vector", dimension=2, metric="cosine"),
        strict("nested", fields={"a": {"type": "keyword"}}),
    ],
    ids=lambda field: field["type"],
)
def test_a_strict_field_changes_no_query_that_does_not_name_its_index(embedded, field):
    name = "v.a" if "fields" in field else "v"
    asked = [
        *({"where": {"term": {name: value}}} for value in (5, 1, "5", True)),
        {"where": {"not": {"exists": name}}},
        {"where": {"range": {name: {"gt": 5}}}},
        {"sort": by("-" + name)},
        {"aggs": {"sum": {"sum": name, "missing": 100}}},
        {"aggs": {"groups": {"group_by": name}}},
    ]
    fill(embedded, [{"id": 0, "v": {"a": "5"}}], s=search(v=field))
    fill(embedded, [{"id": 0, "v": {"a": "5"}}], table="plain")
    for value in [*ODD, [5, "5"]]:
        for table in ("t", "plain"):
            embedded.put(table, {"id": 1, "v": value})
        for request in asked:
            found, expected = (embedded.compare(table, **request) for table in ("t", "plain"))
            assert (found["agree"], found["result"]) == (True, expected["result"]), request
    embedded.put("t", {"id": 1}, condition={"and": [{"term": {"v": 5}}, {"term": {"v": "5"}}]})


def test_strict_fields_serve_plain_queries_and_leave_secondary_indexes_their_use(embedded, monkeypatch):
    monkeypatch.setattr("polydex.searchindex.searching.top._FEW", 0)  # As in a large segment.
    given = [{"id": n, "v": f"v{n}", "n": -n} for n in range(3000)]
    fill(
        embedded, given, columns={"v": "string"}, s=search({"presort": by("n")}, v=strict("keyword"), n=strict("long"))
    )
    add_index(embedded, "g", secondary("v"))
    assert embedded.query("t", where={"term": {"v": "v7"}}, using="g")["plan"]["examined"] == 1
    page = embedded.query("t", sort=by("n"), limit=2)
    assert (ids(page["rows"]), page["plan"]["access"]) == ([2999, 2998], "search by presort")
    asked = {"where": {"or": [{"term": {"n": "x"}}, {"range": {"n": {"lt": -2996}}}]}, "limit": 2}
    assert (embedded.query("t", **asked)["plan"]["path"], ids(embedded.rows("t", **asked))) == ("s", [2999, 2998, 2997])


@pytest.mark.parametrize(
    ("field", "present"),
    [
        (strict("text"), [3, 6, 7]),
        (strict("geo_point"), [7]),
        (strict("vector", dimension=2, metric="cosine"), [9]),
        (strict("date", formats=["java:yyyy"]), [10]),
    ],
)
def test_exists_is_false_for_what_a_strict_field_cannot_take(embedded, field, present):
    fill(embedded, rows(*ODD, "[1, 2]", "2024"), s=search(v=field))
    assert as_index_reads(embedded, "s", {"exists": "v"}) == present + ([9, 10] if field["type"] == "text" else [])


def test_a_keyword_that_is_too_long_is_missing_in_a_declared_or_virtual_column_too(embedded):
    fields = {"v": strict("keyword"), "copy": strict("keyword", source="v"), "words": strict("text", source="v")}
    fill(embedded, rows("ab", "a" * 40_000), columns={"v": "string"}, s=search(**fields))
    assert [as_index_reads(embedded, "s", {"exists": name}) for name in fields] == [[0], [0], [0, 1]]
    assert as_index_reads(embedded, "s", {"prefix": {"v": "a"}}) == [0]


def test_arrays_in_json_text(db):
    values = [
        "[9, 1]",
        "[5]",
        "[]",
        "5",
        5,
        "[4, 6.5, null, [7]]",
        "[5",
        f'["5", {2**63}]',
        "[" * 5000 + "5" + "]" * 5000,
    ]
    fill(
        db, rows(*values), s=search(v=text("long"), real=text("double", source="v"), raw=strict("keyword", source="v"))
    )
    assert on_every_path(db, {"exists": "v"}) == [0, 1, 5]
    assert on_every_path(db, {"range": {"v": {"gt": 4, "lt": 8}}}) == [1, 5]
    assert on_every_path(db, sort=by("-v"))[:3] == [0, 5, 1]
    assert on_every_path(db, {"term": {"real": 6.5}}) == [5]
    assert on_every_path(db, {"term": {"raw": "[5"}}) == [6]
    assert db.query("t", where={"term": {"v": 9}}, using="s")["rows"] == [{"id": 0, "v": "[9, 1]"}]


def test_a_declared_string_can_hold_an_array(embedded):
    fields = {"v": text("keyword"), "words": text("text", source="v")}
    fill(embedded, rows('["red tea", "cup"]', '["tea cup"]', "cup"), columns={"v": "string"}, s=search(**fields))
    assert on_every_path(embedded, {"term": {"v": "cup"}}) == [0]
    assert on_every_path(embedded, {"phrase": {"words": "tea cup"}}) == [1]
    assert on_every_path(embedded, sort=by("-v")) == [1, 0, 2]


@pytest.mark.parametrize("kind", ["nested", "object"])
def test_objects_in_json_text(embedded, kind):
    values = ['[{"a": "x", "n": 1}, {"a": "y", "n": 2.5}]', '{"a": "x", "n": 2.5}', '[{"a": 3, "n": "1"}, 4]', "{", 7]
    field = text(kind, fields={"a": {"type": "keyword"}, "n": {"type": "double"}})
    fill(embedded, rows(*values), columns={}, s=search(v=field))
    both = {"and": [{"term": {"v.a": "x"}}, {"term": {"v.n": 2.5}}]}
    assert (on_every_path(embedded, both), on_every_path(embedded, {"exists": "v.n"})) == ([0, 1], [0, 1])
    assert on_every_path(embedded, sort=by("-v.a"))[:2] == [0, 1]
    paths = None if kind == "nested" else ["table"]
    assert on_every_path(embedded, {"nested": {"path": "v", "where": both}}, paths=paths) == [1]


def test_nesting_goes_on_inside_json_text(embedded):
    parts = {"type": "nested", "fields": {"n": {"type": "long"}, "m": {"type": "long"}}}
    field = text("nested", fields={"box": {"type": "object", "fields": {"parts": parts}}})
    values = [[{"box": {"parts": [{"n": 1, "m": 2}, {"n": 2, "m": 1}]}}], [{}, {"box": {"parts": {"n": 1, "m": 1}}}]]
    fill(embedded, rows(*map(json.dumps, values)), s=search(v=field))
    both = {"and": [{"term": {"v.box.parts.n": 1}}, {"term": {"v.box.parts.m": 1}}]}
    inner = {"nested": {"path": "v.box.parts", "where": both}}
    assert on_every_path(embedded, inner) == on_every_path(embedded, {"nested": {"path": "v", "where": inner}}) == [1]


def test_no_json_text_has_too_many_children_for_the_index(embedded):
    field, many = text("nested", fields={"n": {"type": "long"}}), json.dumps([{"n": 1}] * 6000)
    given = [{"id": 1, "a": many, "b": many}, {"id": 2, "a": json.dumps([{"n": 1}] * 10_001)}]
    fill(embedded, given, s=search(a=field, b=field))
    for path in "ab":
        assert on_every_path(embedded, {"nested": {"path": path, "where": {"term": {f"{path}.n": 1}}}}) == [1]


def test_several_points_in_a_row(embedded):
    rng = random.Random(5)
    points = [[f"{rng.uniform(-5, 5):.3f},{rng.uniform(-5, 5):.3f}" for _ in range(n % 4)] for n in range(60)]
    given = [row | {"child": {"n": 1}} for row in rows(*map(json.dumps, [*points, ["0,9", "9,0", "no"]]))]
    fill(embedded, given, s=search(v=text("geo_point"), child={"type": "nested", "fields": {"n": {"type": "long"}}}))
    box = {"geo_box": {"v": {"top_left": "2,-2", "bottom_right": "-2,2"}}}
    inside = [n for n, own in enumerate(points) if any(max(abs(float(x)) for x in it.split(",")) <= 2 for it in own)]
    assert on_every_path(embedded, box, limit=100) == inside
    circle = {"geo_distance": {"v": {"center": "9,0", "meters": 600_000}}}
    assert 60 in on_every_path(embedded, circle) and 60 not in on_every_path(embedded, {"not": circle}, limit=100)
    for order in ("asc", "desc"):
        assert (
            len(on_every_path(embedded, sort=[{"field": "v", "distance_from": "1,1", "order": order}], limit=7)) == 61
        )


@pytest.mark.parametrize(
    ("form", "value", "meant"),
    [
        ("java:yyyy-MM-dd", "2022-05-06", "2022-05-06"),
        ("java:yyyy-MM-dd", "2022-05-6", None),
        ("java:yyyy-MM-dd", "2022-02-30", None),
        ("java:d/M/yy h:mm a", "6/5/22 12:30 AM", "2022-05-06T00:30"),
        ("java:yyyyMMddHHmmssSSS", "20220506010203004", "2022-05-06T01:02:03.004"),
        ("java:yyyy-MM-dd'T'HH:mm:ss.SSSX", "2022-05-06T08:00:00.000+08", "2022-05-06"),
        ("java:yyyy-MM-dd HH:mm:ss.SSSSSSSSSXXX", "2022-05-06 00:00:00.123456789Z", "2022-05-06T00:00:00.123456"),
        ("java:EEE, dd MMM yyyy HH:mm Z", "Fri, 06 May 2022 00:00 -0130", "2022-05-06T01:30"),
        ("java:EEE, dd MMM yyyy", "Sat, 06 May 2022", None),
        ("java:yyyy-DDD[ HH 'o''clock'][ VV]", "2022-126 08 o'clock Asia/Shanghai", "2022-05-06"),
        ("epoch_ns", 1651795200_000_001_999, "2022-05-06T00:00:00.000001"),
    ],
)
def test_date_formats(embedded, form, value, meant):
    fill(embedded, rows(value), s=search(v={"type": "date", "formats": [form]}))
    assert on_every_path(embedded, {"term": {"v": meant}} if meant else {"not": {"exists": "v"}}) == [0]


def test_analyzer_options(embedded):
    fields = {
        "v": {"type": "text", "case_sensitive": True},
        "apart": {"type": "text", "source": "v", "split_digits": True},
        "pieces": {"type": "text", "source": "v", "analyzer": "split", "delimiter": "-", "case_sensitive": True},
        "grams": {"type": "text", "source": "v", "analyzer": "fuzzy", "min_chars": 2},
    }
    fill(embedded, rows("iPhone6 Max-Été", "iphone6 max-été"), s=search(**fields))
    asked = [("v", "Été", [0]), ("v", "iphone", []), ("apart", "IPHONE", [0, 1]), ("pieces", "été", [1])]
    for name, words, found in [*asked, ("grams", "p", []), ("grams", "ph", [0, 1])]:
        assert on_every_path(embedded, {"match": {name: words}}) == found
    assert on_every_path(embedded, {"phrase": {"apart": "6max"}}) == [0, 1]
    page = embedded.query("t", where={"match": {"apart": "6"}}, highlight={"fields": ["apart"]}, sort=by("id"))
    assert "iPhone<em>6</em> Max" in str(page)


@pytest.mark.parametrize(
    ("field", "words"),
    [
        (text("long", strict=False), "always strict"),
        (text("vector", dimension=2, metric="cosine"), "no option 'json'"),
        (text("long", source="n"), "is declared integer"),
        (text("nested", fields={"a": text("long")}), "inside JSON text"),
        ({"type": "object"}, "needs 'fields'"),
        ({"type": "text", "min_chars": 2}, "only the fuzzy analyzer"),
        ({"type": "text", "analyzer": "fuzzy", "min_chars": 3, "max_chars": 2}, "less than min_chars"),
        ({"type": "date", "formats": ["java:yyyy-QQ"]}, "cannot have 'QQ'"),
        ({"type": "date", "formats": ["java:MM-dd"]}, "no year"),
        ({"type": "date", "formats": ["java:yyyy[-MM"]}, "do not pair up"),
        ({"type": "date", "formats": ["java:yyyy dd dd"]}, "twice"),
        ({"type": "date", "formats": ["java:yyyy[d][d]"]}, "twice"),
    ],
)
def test_definitions_that_are_refused(embedded, field, words):
    fill(embedded, [], columns={"n": "integer"})
    with refused("invalid_schema", words):
        embedded.create_index("t", "s", **search(v=field))


def test_repeating_create_index_changes_the_ttl_and_labels(embedded, monkeypatch):
    clock, spec = Clock(monkeypatch), search(v=text("nested", fields={"n": {"type": "long"}}))
    fill(embedded, rows('{"n": 1}'), s=spec | {"labels": {"team": "a"}})
    clock.seconds += 100
    embedded.put("t", {"id": 1, "v": '{"n": 1}'})
    clock.seconds += 10
    for seconds, kept, rebuilt in ((500, [0, 1], False), (50, [1], False), (5, [], False), (60, [1], True)):
        before = embedded.row_access.table("t").index("s").id
        assert add_index(embedded, "s", spec | {"ttl": {"seconds": seconds}})["labels"] == {"team": "a"}
        assert ids(embedded.query("t", using="s")["rows"]) == kept
        assert (embedded.row_access.table("t").index("s").id != before) == rebuilt
    with refused("index_exists"):
        embedded.create_index("t", "s", **spec)
    assert add_index(embedded, "s", spec | {"ttl": None, "labels": {}})["labels"] == {}
    assert on_every_path(embedded) == [0, 1]

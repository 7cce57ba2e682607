import io
import json
from decimal import Decimal

import pytest

from polydex import InvalidRequest
from polydex.files import export_rows

LONG = Decimal("1234567890123456789.0123456789012345678")
STORED_TIME = "2024-01-02T12:00:00.000000Z"
ROWS = [{"id": 1, "v": "a]"}, {"id": 2, "v": "西湖"}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
AWKWARD = [
    *(2**63 - 1, -(2**63), 5, 5.0, 0.1 + 0.2, 1e22, 1e300, 5e-324, LONG, Decimal(5), Decimal("1.5"), None, True),
    *("", " NA ", "5", "a\u2028b\r\n\x00\x85", "2024-01-02T12:00:00+08:00", STORED_TIME, b"\0\xff", {"a"}, {b"a"}),
    *([1, 1.0, LONG, None, [b""]], {"$set": [1]}, {"a": {"$number": "x"}}, {}, []),
]


def exported(db, table="t", **request):
    out = io.BytesIO()
    assert export_rows(db, table, out, **request) == out.getvalue().count(b"\n")
    return out.getvalue()


def spelled(rows):
    """Unlike `==`, tells 5, 5.0 and Decimal(5) apart."""
    return [{name: repr(value) for name, value in row.items()} for row in rows]


def test_an_export_is_read_back_exactly(load_anywhere):
    db = load_anywhere.db
    key = [{"name": "k", "type": "binary"}, {"name": "n", "type": "number"}]
    columns = {"exact": "number", "real": "double", "at": "timestamp"}
    db.create_table("source", primary_key=key, columns=columns)
    rows = [
        {
            "k": b"k",
            "n": n,
            "mixed": value,
            f"own{n}": value,
            "exact": [LONG, 5, 1.5][n % 3],
            "real": 5,
            "at": "2024-01-02",
        }
        for n, value in enumerate(AWKWARD)
    ]
    db.write("source", [{"put": row} for row in rows])
    assert load_anywhere(exported(db, "source"), key=["k", "n"]).rejected == 0
    assert spelled(load_anywhere.rows()) == spelled(db.range("source")["rows"])
    copy = db.describe_table("t")
    assert copy["primary_key"] == key
    assert copy["columns"].items() >= columns.items()
    assert "mixed" not in copy["columns"]


def test_a_late_value_of_another_type_is_kept(load):
    load('{"v": 1}\n' * 3000 + '{"v": 1.0}\n{"v": "x"}\n')
    assert repr(load.column("v")[-3:]) == "[1, 1.0, 'x']"


def test_row_numbers_survive_an_export(load):
    load("v\na\nb\n")
    load.db.delete("t", {"_row": 1})
    data = exported(load.db)
    load.db.drop_table("t")
    load(data)
    assert load.rows() == [{"_row": 2, "v": "b"}]


def test_export_pages_and_filters(load_anywhere):
    load_anywhere("n\n" + "".join(f"{n}\n" for n in range(2600, 0, -1)), key=["n"])
    lines = exported(load_anywhere.db, where={"range": {"n": {"gt": 100}}}).splitlines()
    assert [json.loads(line)["n"] for line in lines] == list(range(101, 2601))


def test_plain_numbers_keep_their_digits(load):
    report = load(f'{{"a": {LONG}, "b": [{LONG}], "c": {2**70}}}\n{{"a": 1.5}}\n')
    assert report.types == {"a": "number", "b": "list", "c": "number"}
    assert load.rows()[0] == {"_row": 1, "a": LONG, "b": [LONG], "c": 2**70}


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + LINES.replace("\n", "\r\n \r\n"),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
    ],
    ids=["windows", "array", "indented array", "indented objects"],
)
def test_forms_of_json(load, content):
    assert load(content, name="data.txt", key=["id"]).rejected == 0
    assert load.rows() == ROWS


def test_a_long_array_on_one_line(load):
    rows = [{"id": n, "v": "x" * (200_000 if n == 9 else 50)} for n in range(3000)]
    report = load(json.dumps([*rows, {"id": 2999}]), key=["id"])
    assert (load.rows(), report.rejected) == (rows, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"a": 1},\n{"a": }\n]', "line 3: invalid JSON"),
        ('[{"a": 1}', "ends the array"),
        ('[{"a": 1}]\n[]', "line 2"),
    ],
)
def test_a_broken_array_imports_nothing(load, content, message):
    with pytest.raises(InvalidRequest, match=message):
        load(content)
    assert load.db.list_tables() == []


def test_bad_lines_are_reported(load):
    bad = ['{"id": 3', "7", '{"id": 4, "v": NaN}', '{"id": "x"}', '{"id": 5, "$v": 1}', '{"id": 6, "n": 1e999}', "{}"]
    report = load(LINES + "\n".join(bad), key=["id"])
    assert load.rows() == ROWS
    assert [(reject.line, reject.text) for reject in report.first_rejects] == list(enumerate(bad, 3))


def test_a_flag_converts_text(load):
    types = {"n": "integer", "at": "timestamp", "code": "string"}
    report = load('{"n": "12", "at": "2024-01-02 12:00", "code": 7}\n{"n": "1,234"}\n', types=types)
    assert load.rows() == [{"_row": 1, "n": 12, "at": STORED_TIME, "code": "7"}]
    assert "--decimal" in report.first_rejects[0].reason


@pytest.mark.parametrize("options", [{"delimiter": ";"}, {"decimal": ","}, {"time_zone": "+08:00"}])
def test_an_option_that_would_do_nothing_is_refused(load, options):
    with pytest.raises(InvalidRequest, match="--" + next(iter(options)).replace("_", "-")):
        load(LINES, **options)

from decimal import Decimal

import pytest

from polydex import InvalidRequest

NOON = "2024-01-02T12:00:00.000000Z"


def column(cells, delimiter=","):
    return f"id{delimiter}v\n" + "".join(f'{n}{delimiter}"{cell}"\n' for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "NA", "", "-3"], "integer", [1, None, None, -3]),
        (["US", "NA", "null"], "string", ["US", "NA", "null"]),
        (["NA", "NA"], None, ["NA", "NA"]),
        (["12345", "01234"], "string", ["12345", "01234"]),
        (["250.1", "001.9"], "string", ["250.1", "001.9"]),
        (["+4915112345678"], "string", ["+4915112345678"]),
        (["555 123 456"], "string", ["555 123 456"]),
        (["192.168.100.200"], "string", ["192.168.100.200"]),
        (["1_000", "１２"], "string", ["1_000", "１２"]),
        (["TRUE", "false", "N/A"], "boolean", [True, False, None]),
        (["1", "2.5", "1e3", ".5"], "double", [1.0, 2.5, 1000.0, 0.5]),
        (["1.234"], "double", [1.234]),
        (["1,234", "1,234,567"], "integer", [1234, 1234567]),
        (["1,234", "0,5"], "double", [1.234, 0.5]),
        (["9223372036854775807"], "integer", [2**63 - 1]),
        (["9223372036854775808"], "number", [Decimal(2**63)]),
        (["9007199254740993", "0.5"], "number", [Decimal(2**53 + 1), Decimal("0.5")]),
        (["0.12345678901234567890123"], "number", [Decimal("0.12345678901234567890123")]),
        (["1" * 39], "string", ["1" * 39]),
        (["1e999"], "string", ["1e999"]),
        (["2024-01-02T12:00:00Z", "2024-01-02 17:30+05:30"], "timestamp", [NOON, NOON]),
        (["2024-01-02"], "string", ["2024-01-02"]),
        (["2024-01-02T12:00:00.123456789Z"], "string", ["2024-01-02T12:00:00.123456789Z"]),
    ],
)
def test_inference(load, cells, kind, values):
    report = load(column(cells), key=["id"])
    assert (report.rejected, load.db.describe_table("t")["columns"].get("v")) == (0, kind)
    assert repr(load.column("v")) == repr(values)


@pytest.mark.parametrize(
    ("cell", "delimiter", "mark", "value"),
    [("1,234", ",", ".", 1234), ("1,234", ";", ",", 1.234), ("1.234", ";", ",", 1234), ("1.234", ";", ".", 1.234)],
)
def test_an_unclear_decimal_mark_is_not_guessed(load, cell, delimiter, mark, value):
    with pytest.raises(InvalidRequest, match=f"line 3: '{cell}' in column 'v'.*--decimal"):
        load(column(["5", cell], delimiter))
    load(column(["5", cell], delimiter), decimal=mark)
    assert load.column("v") == [5, value]


def test_another_column_settles_the_decimal_mark(load):
    load('a,b\n"1,234",0.5\n')
    assert load.column("a") == [1234]


@pytest.mark.parametrize(("late", "value"), [("2.6", 2.6), ("01234", "01234")])
def test_a_late_value_widens_the_type(load, late, value):
    assert load(column(["1"] * 5000 + [late]), key=["id"]).rejected == 0
    assert load.column("v")[-1] == value


def test_a_late_misfit_is_rejected(load):
    report = load(column(["1"] * 5000 + ["soon", "2"]), key=["id"])
    assert (report.imported, report.types["v"]) == (5001, "integer")
    ((line, text, reason),) = report.first_rejects
    assert (line, text) == (5002, '5000,"soon"')
    assert "'soon' is not a number" in reason
    assert "--type v=string" in reason


@pytest.mark.parametrize(
    ("cells", "advice"),
    [
        (["1", "#DIV/0!", "3"], "line 3 has '#DIV/0!'; --type v=integer"),
        (["01/02/2024"], "--date-format"),
        (["$5"], "unit"),
    ],
)
def test_a_column_that_stays_text_says_why(load, cells, advice):
    (note,) = load(column(cells)).notes
    assert advice in note
    assert load.column("v") == cells


@pytest.mark.parametrize(
    ("cell", "kind", "value"),
    [
        ("007", "integer", 7),
        ("12.0", "integer", 12),
        ("12", "string", "12"),
        ("0.10", "number", Decimal("0.1")),
        ("yes", "boolean", True),
        ("2024-01-02", "timestamp", "2024-01-02T00:00:00.000000Z"),
        ("AP8=", "binary", b"\0\xff"),
        ("[1, 2]", "list", [1, 2]),
        ("[1, 1]", "set", {1}),
    ],
)
def test_a_flag_sets_the_type(load, cell, kind, value):
    load(column([cell]), types={"v": kind})
    assert repr(load.column("v")) == repr([value])


def test_an_integer_column_never_rounds(load):
    report = load(column(["1", "2.6", str(2**63)]), types={"v": "integer"})
    assert (load.column("v"), report.rejected) == ([1], 2)


def test_date_format_and_time_zone(load):
    load(column(["02/01/2024 20:00", "2024-01-02 20:00"]), date_format="%d/%m/%Y %H:%M", time_zone="Asia/Shanghai")
    assert load.column("v") == [NOON, NOON]


def test_null_applies_to_text_and_numbers(load):
    load("a,b\nx,1\nNA,-999\n", null=["NA", "-999"])
    assert load.rows()[1] == {"_row": 2}


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "rot13"},
        {"delimiter": "::"},
        {"decimal": ";"},
        {"format": "xml"},
        {"time_zone": "Mars"},
        {"date_format": "%d%d"},
        {"header_line": 0},
        {"member": "a.csv"},
    ],
)
def test_a_bad_option_is_named(load, options):
    with pytest.raises(InvalidRequest, match="--" + next(iter(options)).replace("_", "-")):
        load("a\n1\n", **options)


@pytest.mark.parametrize(
    ("content", "kind"),
    [("k\n1.0\n2\n", "integer"), ('{"k": 1.0}', "integer"), ("k\n1.5\n", "number"), ("k\ntrue\n", "string")],
)
def test_a_key_gets_a_key_type(load, content, kind):
    report = load(content, key=["k"])
    assert (report.types, report.rejected) == ({"k": kind}, 0)


def test_a_date_format_of_digits_leaves_other_numbers_alone(load):
    report = load("day,n\n20240102,123456\n", date_format="%Y%m%d")
    assert report.types == {"day": "timestamp", "n": "integer"}


def test_a_decimal_column_says_why(load):
    (note,) = load(column(["1.5", "48.053808600000004"])).notes
    assert "line 3; --type v=double" in note

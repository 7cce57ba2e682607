"""Cells that look like escapes, numbers or times, and may not be."""

import pytest

from tests.support import refused


def test_an_escape_acts_only_where_it_is_needed(load):
    cells = [r"\N", r'"say \"hi\""', r"C:\temp\new", r"a\,b\\c", "two\\\nlines", r'"\d"']
    load("id,v\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)), escape="\\", null=[r"\N"])
    assert load.column("v") == [None, 'say "hi"', r"C:\temp\new", r"a,b\c", "two\nlines", r"\d"]


@pytest.mark.parametrize(
    ("cells", "values", "note"),
    [
        (["+0100", "-0530"], None, None),
        (["NA", "NaN"], None, None),
        (["+1", "-0.5"], [1, -0.5], None),
        (["12E3", "14E2"], [12000, 1400], "--type v=string"),
        (["1.1", "1.10"], [1.1, 1.1], "1.1 and 1.10 as the same number; --type v=string"),
        (["1.10", "1.20"], [1.1, 1.2], None),
        (["2024-01-01 10:00 PM", "2024-01-01 11:00 AM"], None, "--date-format"),
        (["2024-01-01T00:00:00.123456789Z", "2024-01-01T00:00:00.123456001Z"], None, "microsecond"),
    ],
)
def test_values_and_notes(load, cells, values, note):
    report = load(f"id,v\n1,{cells[0]}\n2,{cells[1]}\n")
    assert load.column("v") == (values or cells)
    assert [note in it for it in report.notes] == ([True] if note else [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"date_format": "%d/%m/%Y"}, "need a column of timestamps"),
        ({"time_zone": "Asia/Tokyo"}, "need a column of timestamps"),
        ({"date_format": "%Y-%m-%d %H:%M %Z"}, "%Z"),
    ],
)
def test_time_flags_that_would_be_ignored(load, options, words):
    with refused("invalid_request", words):
        load("id,t\n1,Jan 5 2024\n", **options)


def test_a_header_line_past_any_file(load):
    with refused("invalid_file", "nothing at or after"):
        load("id,v\n1,a\n", header_line=10**30)

import pytest

from polydex.model.types import date_math, timestamps
from tests.support import Clock, by, fill, ids, on_every_path, refused, search, secondary

NOW = 1_700_000_000  # Tuesday 2023-11-14, 22:13:20


@pytest.mark.parametrize(
    ("text", "zone", "down", "up"),
    [
        ("now-7d/d", "UTC", "2023-11-07", "2023-11-07T23:59:59.999999Z"),
        ("now/d", "Asia/Shanghai", "2023-11-14T16:00Z", "2023-11-15T15:59:59.999999Z"),
        ("now/h", "Asia/Kathmandu", "2023-11-14T21:15Z", "2023-11-14T22:14:59.999999Z"),
        ("now/w", "UTC", "2023-11-13", "2023-11-19T23:59:59.999999Z"),
        ("now+3M/M", "UTC", "2024-02-01", "2024-02-29T23:59:59.999999Z"),
        ("now/y", "UTC", "2023-01-01", "2023-12-31T23:59:59.999999Z"),
        ("now-13m-20s", "UTC", "2023-11-14T22:00Z", None),
        ("2024-01-31||+1M", "UTC", "2024-02-29", None),
        ("2024-02-29||-1y", "UTC", "2023-02-28", None),
        ("2023-11-05||/d", "America/New_York", "2023-11-05T04:00Z", "2023-11-06T04:59:59.999999Z"),
        ("2023-11-05||+1d", "America/New_York", "2023-11-06T05:00Z", None),
        ("2023-11-05||+24h", "America/New_York", "2023-11-06T04:00Z", None),
        ("2023-11-05T05:30Z||/h", "America/New_York", "2023-11-05T05:00Z", "2023-11-05T05:59:59.999999Z"),
        ("2023-11-05T06:30Z||/h", "America/New_York", "2023-11-05T06:00Z", "2023-11-05T06:59:59.999999Z"),
        ("2024-03-09T02:30||+1d/h", "America/New_York", "2024-03-10T07:00Z", "2024-03-10T07:59:59.999999Z"),
        ("2018-11-04T12:00||/d", "America/Sao_Paulo", "2018-11-04T03:00Z", "2018-11-05T01:59:59.999999Z"),
    ],
)
def test_steps_follow_the_calendar_of_the_zone(text, zone, down, up):
    found = [date_math.evaluate(text, NOW * 10**6, timestamps.zone(zone), is_up) for is_up in (False, True)]
    assert found == [timestamps.canonical(down), timestamps.canonical(up or down)]


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch, NOW)


@pytest.fixture
def days(clock, embedded):
    times = ["13T23:59:59.999999", "14T00:00:00", "14T23:59:59.999999", "15T00:00:00"]
    rows = ({"id": n, "at": f"2023-11-{time}Z", "text": "tea"} for n, time in enumerate(times))
    fill(embedded, rows, columns={"at": "timestamp"}, s=search(id="long", at="date", text="text"), g=secondary("at"))
    return embedded


def test_a_rounded_bound_takes_or_leaves_the_whole_unit_as_the_clock_moves(days, clock):
    def found(**bounds):
        return on_every_path(days, {"range": {"at": bounds}})

    assert [found(**{end: "now/d"}) for end in ("lt", "lte", "gte", "gt")] == [[0], [0, 1, 2], [1, 2, 3], [3]]
    assert found(gte="now/d", time_zone="Asia/Shanghai") == found(gte="2023-11-15", time_zone="+08:00") == [2, 3]
    clock.seconds += 86_400
    assert found(gte="now/d") == [3]


def test_later_pages_follow_when_the_clock_has_moved(days, clock):
    recent = {"range": {"at": {"gte": "now-7d"}}}
    for ask, request in [
        (days.query, {"where": recent, "sort": by("at")}),
        (days.search, {"q": "tea", "where": recent, "boost": [{"decay": "at", "half_life": "1d"}]}),
    ]:
        first = ask("t", **request, limit=2)
        clock.seconds += 5
        assert sorted(ids(first["rows"] + ask("t", **request, token=first["next_token"])["rows"])) == [0, 1, 2, 3]


def test_a_write_condition_reads_the_clock(days, clock):
    op = {"delete": {"id": 3}, "if": {"range": {"at": {"lt": "now-1h"}}}}
    with refused("condition_failed"):
        days.write("t", [op])
    clock.seconds += 86_400
    days.write("t", [op])
    assert days.get("t", {"id": 3}) is None


def test_mistakes_are_refused(days):
    for bounds in (
        *({"gte": it} for it in ("now-7", "now-7D", "now/", "now-1.5d", "soon||+1d", "now+9999y", "now-999999999w")),
        {"lte": "9999-12-31||/y+1d"},
        {"gte": "now", "time_zone": "Mars"},
        {"time_zone": "UTC"},
    ):
        with refused("invalid_request"):
            days.query("t", where={"range": {"at": bounds}})

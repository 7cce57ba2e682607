"""Date math: a time that is written relative to now or to a date, such as `now-7d/d` or `2024-01-31||+1M`."""

import calendar
import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from polydex.model import limits
from polydex.model.errors import invalid, over_limit, shown
from polydex.model.types import timestamps

_STEP = re.compile(r"(?:([+-][0-9]{1,9})|/)([yMwdhms])")
_RELATIVE = re.compile(r"now(?![^-+/])|.*\|\|")
_DURATION = re.compile(r"([0-9]{1,9})([wdhms])")
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_FIRST = {"month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0, "microsecond": 0}
_KEPT_PARTS = {"y": 0, "M": 1, "w": 2, "d": 2, "h": 3, "m": 4, "s": 5}
"""How many of the parts in `_FIRST` stay as they are when a time is rounded to each unit."""


def is_date_math(value: Any) -> bool:
    return type(value) is str and _RELATIVE.match(value) is not None


def evaluate(text: str, now: int, zone: tzinfo = UTC, round_up: bool = False) -> str:
    """The stored form of the time. Rounding goes to the unit's first microsecond in `zone`, or else to its last."""
    anchor, _, steps = ("", "", text[3:]) if text.startswith("now") else text.partition("||")
    if _STEP.sub("", steps):
        raise invalid(f"{shown(text)} is not date math, which has steps such as -7d or /d, in y, M, w, d, h, m or s")
    if len(parsed := _STEP.findall(steps)) > limits.DATE_MATH_STEPS:
        raise over_limit("steps in date math", limits.DATE_MATH_STEPS)
    try:
        start = timestamps.from_micros(now) if text.startswith("now") else timestamps.canonical(anchor, zone)
        moment = datetime.fromisoformat(start).astimezone(zone)
        for amount, unit in parsed:
            moment = _add(moment, int(amount), unit) if amount else _round(moment, unit, round_up)
        return timestamps.from_datetime(moment)
    except (ValueError, OverflowError) as error:
        raise invalid(f"{shown(text)} gives no date: {error}") from None


def duration(text: Any) -> int:
    """The microseconds of a length of time, such as `30d`."""
    if type(text) is not str or not (match := _DURATION.fullmatch(text)) or not int(match[1]):
        raise invalid(f"a length of time is a number above 0 and one of w, d, h, m and s, as in 30d; got {shown(text)}")
    return int(match[1]) * _SECONDS[match[2]] * 1_000_000


def _add(moment: datetime, amount: int, unit: str) -> datetime:
    """Days and longer units go by the calendar, so a day can have 23 or 25 hours. A short month ends the count."""
    if unit in "hms":
        return (moment.astimezone(UTC) + timedelta(seconds=amount * _SECONDS[unit])).astimezone(moment.tzinfo)
    if unit in "wd":
        return moment + timedelta(seconds=amount * _SECONDS[unit])
    year, month = divmod(moment.year * 12 + moment.month - 1 + amount * (12 if unit == "y" else 1), 12)
    return moment.replace(year, month + 1, min(moment.day, calendar.monthrange(year, month + 1)[1]))


def _round(moment: datetime, unit: str, up: bool) -> datetime:
    parts: dict[str, Any] = dict(list(_FIRST.items())[_KEPT_PARTS[unit] :])
    start = moment.replace(**parts, fold=moment.fold if unit in "hms" else 0)
    if unit == "w":
        start -= timedelta(days=start.weekday())
    return (_add(start, 1, unit).astimezone(UTC) - timedelta(microseconds=1)).astimezone(start.tzinfo) if up else start

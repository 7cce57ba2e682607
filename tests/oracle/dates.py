"""Date math, on the wall clock of a time zone."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from tests.oracle.values import EPOCH, Refused, read_date, stamp

_LENGTHS = {"w": timedelta(weeks=1), "d": timedelta(days=1), "h": timedelta(hours=1), "m": timedelta(minutes=1)}


def resolved(field, bounds):
    """The bounds of a range, with plain timestamps in place of date math."""
    bounds = dict(bounds)
    if field.convert != "date":
        if "time_zone" in bounds:
            raise Refused("wrong_type")
        return bounds
    zone = bounds.pop("time_zone", field.zone)
    for name, bound in bounds.items():
        if bound.startswith("now") or "||" in bound:
            anchor, steps = bound.replace("now", stamp(EPOCH + timedelta(microseconds=field.now)) + "||").split("||")
            moment = datetime.fromisoformat(read_date(anchor, zone=zone)).astimezone(ZoneInfo(zone))
            for amount, unit in re.findall(r"([-+]\d+|/)(.)", steps):
                moment = _moved(moment, int(amount), unit) if amount != "/" else _start(moment, unit)
                if amount == "/" and name in ("gt", "lte"):
                    moment = _moved(moment, 1, unit).astimezone(UTC) - timedelta(microseconds=1)
            bounds[name] = stamp(moment)
    return bounds


def _moved(moment, amount, unit):
    if unit in "hm":
        return (moment.astimezone(UTC) + amount * _LENGTHS[unit]).astimezone(moment.tzinfo)
    if unit in "wd":
        return moment + amount * _LENGTHS[unit]
    months = 12 * moment.year + moment.month - 1 + amount * (12 if unit == "y" else 1)
    first = moment.replace(year=months // 12, month=months % 12 + 1, day=1)
    return max(day for days in range(moment.day) if (day := first + timedelta(days)).month == first.month)


def _start(moment, unit):
    if unit in "hm":
        return moment.replace(minute=moment.minute if unit == "m" else 0, second=0, microsecond=0)
    days = {"d": 0, "w": moment.weekday(), "M": moment.day - 1, "y": moment.timetuple().tm_yday - 1}[unit]
    return datetime(moment.year, moment.month, moment.day, tzinfo=moment.tzinfo) - timedelta(days)

"""How values fall into the buckets of a histogram. Buckets tile the axis, so an index can count them as ranges."""

import decimal
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Any, TypeAlias

from polydex.model import timestamps
from polydex.model.values import KIND_OF, Number, exact

EXACT = decimal.Context(prec=1000)
"""Wide enough for any sum or quotient of stored numbers."""

_CLOCK_UNITS = {"second": 10**6, "minute": 60 * 10**6, "hour": 3600 * 10**6}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
DATE_UNITS = (*_CLOCK_UNITS, "day", "week", *_MONTHS)
_FIRST = timestamps.from_datetime(datetime.min)
_DAY = 86_400 * 10**6
_EARLY, _LATE = (timestamps.to_micros(f"{day}T00:00:00Z") for day in ("0001-01-03", "9999-12-29"))


@dataclass(frozen=True)
class NumberGrid:
    interval: Number

    def bucket(self, value: Any) -> tuple[Any, Any] | None:
        """The inclusive start and exclusive end of the value's bucket; None if it has none."""
        if KIND_OF.get(type(value)) != "number":
            return None
        step, number = exact(self.interval), exact(value)
        if type(step) is int and type(number) is int:
            return number - number % step, number - number % step + step
        start = EXACT.multiply(EXACT.divide(number, step).to_integral_value(decimal.ROUND_FLOOR), step)
        return start, EXACT.add(start, step)

    def key(self, start: Any) -> Any:
        if start == int(start):
            return int(start)
        return float(start) if type(self.interval) is float and exact(float(start)) == start else start


@dataclass(frozen=True)
class DateGrid:
    """Weeks start on Monday. Days and longer units follow the zone's calendar, daylight saving included."""

    unit: str
    time_zone: str

    def bucket(self, value: str) -> tuple[str, str | None]:
        if step := _CLOCK_UNITS.get(self.unit):
            start, end = _ticks_around(timestamps.to_micros(value), step, self.time_zone)
            return _instant(start) or _FIRST, _instant(end)
        # The local date is at most a day from the UTC one, so walk forward from the bucket of two days before.
        day = self._floor(date.fromordinal(max(1, date.fromisoformat(value[:10]).toordinal() - 2)))
        begins = self._midnight(day) or _FIRST
        if value < begins:
            return _FIRST, begins
        while (following := self._next(day)) and (ends := self._midnight(following)):
            if value < ends:
                return begins, ends
            day, begins = following, ends
        return begins, None

    def key(self, start: Any) -> Any:
        return start

    def _floor(self, day: date) -> date:
        if months := _MONTHS.get(self.unit):
            return day.replace(month=day.month - (day.month - 1) % months, day=1)
        return day - timedelta(day.weekday()) if self.unit == "week" else day

    def _next(self, day: date) -> date | None:
        days = 31 * _MONTHS[self.unit] if self.unit in _MONTHS else 7 if self.unit == "week" else 1
        return self._floor(day + timedelta(days)) if (date.max - day).days >= days else self._last(day)

    def _last(self, day: date) -> date | None:
        last = self._floor(date.max)
        return last if last > day else None

    def _midnight(self, day: date) -> str | None:
        try:
            return timestamps.from_datetime(datetime(day.year, day.month, day.day), timestamps.zone(self.time_zone))
        except ValueError:
            return None


def _ticks_around(micros: int, step: int, zone: str) -> tuple[int, int]:
    """The last time that the zone's clock showed a whole unit, and the next. Its offset may change by part of one."""
    offsets = _offsets_near(micros // _DAY, zone)
    ticks = [(micros - (micros + offset) % step, offset) for offset in offsets]
    if len(ticks) == 1:
        return ticks[0][0], ticks[0][0] + step
    near = ((tick + turn * step, offset) for tick, offset in ticks for turn in range(-2, 4))
    shown = [tick for tick, offset in near if _offset(tick, zone) == offset]
    return max(tick for tick in shown if tick <= micros), min(tick for tick in shown if tick > micros)


@lru_cache(maxsize=4096)
def _offsets_near(day: int, zone: str) -> frozenset[int]:
    return frozenset(_offset((day + later) * _DAY, zone) for later in range(-1, 3))


def _offset(micros: int, zone: str) -> int:
    # The first and last days are left out, as their local time may not be a date.
    moment = datetime.fromisoformat(timestamps.from_micros(max(_EARLY, min(_LATE, micros))))
    return (moment.astimezone(timestamps.zone(zone)).utcoffset() or timedelta()) // timedelta(microseconds=1)


def _instant(micros: int) -> str | None:
    try:
        return timestamps.from_micros(micros)
    except ValueError:
        return None


Grid: TypeAlias = NumberGrid | DateGrid

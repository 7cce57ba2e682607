"""How values fall into the buckets of a histogram. Buckets tile the axis, so an index can count them as ranges."""

import decimal
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, TypeAlias

from polydex.model import timestamps
from polydex.model.values import KIND_OF, Number, exact

EXACT = decimal.Context(prec=1000)
"""Wide enough for any sum or quotient of stored numbers."""

_CLOCK_UNITS = {"second": 10**6, "minute": 60 * 10**6, "hour": 3600 * 10**6}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
DATE_UNITS = (*_CLOCK_UNITS, "day", "week", *_MONTHS)
_FIRST = timestamps.from_datetime(datetime.min)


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
        return int(start) if start == int(start) else float(start) if type(self.interval) is float else start


@dataclass(frozen=True)
class DateGrid:
    """Weeks start on Monday. Days and longer units follow the zone's calendar, daylight saving included."""

    unit: str
    time_zone: str

    def bucket(self, value: str) -> tuple[str, str | None]:
        zone = timestamps.zone(self.time_zone)
        micros = timestamps.to_micros(value)
        if step := _CLOCK_UNITS.get(self.unit):
            # One fixed offset, so that hours in a zone such as +05:30 start on its clock's hour and never overlap.
            offset = zone.utcoffset(datetime(2020, 1, 1)) or timedelta()
            start = micros - (micros + offset // timedelta(microseconds=1)) % step
            return _instant(start) or _FIRST, _instant(start + step)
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


def _instant(micros: int) -> str | None:
    try:
        return timestamps.from_micros(micros)
    except ValueError:
        return None


Grid: TypeAlias = NumberGrid | DateGrid

"""Points and shapes, as the docs describe them."""

from fractions import Fraction
from functools import cache
from itertools import pairwise
from math import atan2, cos, hypot, radians, sin

from tests.oracle.values import is_number

RADIUS = 6_371_008.8


@cache
def _parsed(text):
    try:
        lat, lon = map(float, text.split(","))
    except ValueError:
        return None, None
    return lat, lon


def point(value):
    lat = lon = None
    if type(value) is str:
        lat, lon = _parsed(value)
    elif type(value) is dict:
        lat, lon = value.get("lat"), value.get("lon")
    if is_number(lat) and is_number(lon) and abs(lat) <= 90 and abs(lon) <= 180:
        return float(lat), float(lon)
    return None


def points(field, row):
    return [found for value in field.values(row) if (found := point(value))]


@cache
def _vector(lat, lon):
    """The same for every spelling of a pole, or of a place on the antimeridian."""
    if abs(lat) == 90:
        return 0, 0, lat / 90
    lat, lon = radians(lat), radians(180 if lon == -180 else lon)
    return cos(lat) * cos(lon), cos(lat) * sin(lon), sin(lat)


def meters(a, b):
    """Rounded, so that equal distances tie whatever the arithmetic."""
    (x, y, z), (u, v, w) = _vector(*a), _vector(*b)
    return round(RADIUS * atan2(hypot(y * w - z * v, z * u - x * w, x * v - y * u), x * u + y * v + z * w), 4)


def in_box(where, top_left, bottom_right):
    (lat, lon), (top, left), (bottom, right) = where, top_left, bottom_right
    spellings = (-180, 180) if abs(lon) == 180 else (lon,)
    across = (left <= lon <= right if left <= right else lon >= left or lon <= right for lon in spellings)
    return bottom <= lat <= top and (abs(lat) == 90 or any(across))


def in_polygon(where, corners):
    if not min(lat for lat, _ in corners) <= where[0] <= max(lat for lat, _ in corners):
        return False
    if abs(where[0]) == 90:
        return True  # A corner is there.
    ring = []
    for lat, lon in [*corners, corners[0]]:
        turns = round((ring[-1][1] - lon) / 360) if ring else 0
        ring.append((Fraction(lat), Fraction(lon) + 360 * turns))
    west, east = min(lon for _, lon in ring), max(lon for _, lon in ring)
    spellings = [Fraction(where[1]) + turn for turn in (-360, 0, 360)]
    return any(_in_ring(Fraction(where[0]), lon, ring) for lon in spellings if west <= lon <= east)


def _in_ring(y, x, ring):
    inside = False
    for (y1, x1), (y2, x2) in pairwise(ring):
        in_line = (x2 - x1) * (y - y1) == (y2 - y1) * (x - x1)
        if in_line and min(x1, x2) <= x <= max(x1, x2) and min(y1, y2) <= y <= max(y1, y2):
            return True
        if (y1 > y) != (y2 > y) and x < x1 + (y - y1) * (x2 - x1) / (y2 - y1):
            inside = not inside
    return inside

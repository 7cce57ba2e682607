"""Geo shapes on the BKD tree: blocks inside a shape are taken whole, and only those on its edge are looked into."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from operator import or_

import numpy as np

from polydex.model.types import geo
from polydex.searchindex.columns.arrays import Array, Docs, Mask, distinct
from polydex.searchindex.columns.points import BLOCK, PointColumn
from polydex.searchindex.searching.matchers import NOTHING, Costly, Matcher

TOLERANCE_METERS = 1.0  # More than numpy's and math's distances can differ, even between antipodes.
_TOLERANCE_DEGREES = 1e-6
_FEW_BLOCKS = 32
"""Testing the points of so many blocks against a box takes no longer than telling which blocks lie inside it."""


def within(total: int, column: PointColumn, shape: geo.Shape) -> Matcher:
    """The documents that have a point in the shape."""
    if not shape.boxes or not len(blocks := reduce(or_, map(column.touching, shape.boxes)).nonzero()[0]):
        return NOTHING

    def find() -> Docs:
        crossing, whole = blocks, []
        if len(blocks) > _FEW_BLOCKS or not isinstance(shape, geo.Rectangle):
            inside, outside = _sides(shape, [edges[blocks] for edges in column.boxes])
            inside &= blocks < len(column.docs) - 1  # The last block has its filling.
            crossing, whole = blocks[~(inside | outside)], [column.docs[blocks[inside]].ravel()]
        passes = _contains(shape, column.lats.take(crossing, 0).ravel(), column.lons.take(crossing, 0).ravel())
        docs = np.concatenate([column.docs.take(crossing, 0).take(passes.nonzero()[0]), *whole], dtype=np.intp)
        return docs if column.by_document.is_single else distinct(docs)

    def probe(docs: Docs) -> Mask:
        owners, ordinals = column.by_document.pairs(docs)
        passes = _contains(shape, *column.coordinates(ordinals))
        if owners is None:
            return passes
        mask = np.zeros(len(docs), np.bool_)
        mask[owners[passes]] = True
        return mask

    return Costly(total, len(blocks) * BLOCK, find, probe, len(blocks) * BLOCK // 4)


def _contains(shape: geo.Shape, lats: Array, lons: Array) -> Mask:
    """As `shape.contains` for each point. Only those very near a curved or slanting edge are tested one by one."""
    in_boxes = (
        (lats >= box.south) & (lats <= box.north) & (lons >= box.west) & (lons <= box.east) for box in shape.boxes
    )
    passes: Mask = reduce(or_, in_boxes)
    if not isinstance(shape, geo.Rectangle):
        places = passes.nonzero()[0]
        lats, lons = lats[places], lons[places]
        if isinstance(shape, geo.Ring):
            inside, outside = _ring_sides(shape, distances(shape.center, lats, lons), TOLERANCE_METERS)
        else:
            inside, outside = _polygon_sides(shape, (lats, lats, lons, lons))
        for at in np.flatnonzero(~(inside | outside)).tolist():
            inside[at] = shape.contains((float(lats[at]), float(lons[at])))
        passes[places] = inside
    return passes


def _sides(shape: geo.Shape, boxes: Sequence[Array]) -> tuple[Mask, Mask]:
    """Which blocks are surely inside a shape, and which surely outside."""
    south, north, west, east = boxes
    in_boxes = reduce(
        or_,
        ((south >= box.south) & (north <= box.north) & (west >= box.west) & (east <= box.east) for box in shape.boxes),
    )
    if isinstance(shape, geo.Rectangle):
        return in_boxes, np.zeros(len(south), np.bool_)
    if isinstance(shape, geo.Polygon):
        inside, outside = _polygon_sides(shape, boxes)
    else:
        lats, lons = (south + north) / 2, (west + east) / 2
        # No point of a block is further from its centre than the way along the parallel and then the meridian.
        reach = np.radians((north - south) / 2 + (east - west) / 2 * np.cos(np.radians(lats))) * geo.EARTH_METERS
        inside, outside = _ring_sides(shape, distances(shape.center, lats, lons), reach + TOLERANCE_METERS)
    return inside & in_boxes, outside


def distances(origin: geo.Point, lats: Array, lons: Array) -> Array:
    """Great-circle distances in meters, by the haversine formula."""
    lat, lats = np.radians(origin[0]), np.radians(lats)
    chord = np.sin((lats - lat) / 2) ** 2 + np.cos(lat) * np.cos(lats) * np.sin(np.radians(lons - origin[1]) / 2) ** 2
    meters: Array = 2 * geo.EARTH_METERS * np.arcsin(np.sqrt(np.minimum(chord, 1.0)))
    return meters


def _ring_sides(ring: geo.Ring, meters: Array, margin: Array | float) -> tuple[Mask, Mask]:
    """Which distances are surely inside a ring, and which surely outside, if each may be off by `margin`."""
    inside = (meters + margin <= ring.most) & ((meters - margin >= ring.least) | (ring.least == 0))
    return inside, (meters - margin > ring.most) | (meters + margin < ring.least)


def _polygon_sides(polygon: geo.Polygon, boxes: Sequence[Array]) -> tuple[Mask, Mask]:
    """Which boxes are surely inside a polygon, and which surely outside.

    A box is clear of an edge if their bounding boxes are apart, or if it lies wholly on one side of the edge's line.
    One that is clear of all edges is where its centre is, by the ray casting of `Polygon.contains`. Each edge is tried
    at each longitude shift of the polygon, which may cross the 180th meridian.
    """
    south, north, west, east = boxes
    lats, lons = (south + north) / 2, (west + east) / 2
    clear, inside = (south > -90) & (north < 90), np.zeros(len(lats), np.bool_)
    for shift in polygon.turns:
        is_odd = np.zeros(len(lats), np.bool_)
        for (lat_a, lon_a), (lat_b, lon_b) in pairwise(polygon.outline):
            apart = (north < min(lat_a, lat_b)) | (south > max(lat_a, lat_b))
            apart |= east + shift < min(lon_a, lon_b) - _TOLERANCE_DEGREES
            apart |= west + shift > max(lon_a, lon_b) + _TOLERANCE_DEGREES
            side = (lon_b - lon_a) * (lats - lat_a) - (lat_b - lat_a) * (lons + shift - lon_a)
            slack = abs(lon_b - lon_a) * (north - south) / 2 + abs(lat_b - lat_a) * (east - west) / 2
            clear &= apart | (np.abs(side) > slack + _TOLERANCE_DEGREES)
            is_odd ^= ((lat_a > lats) != (lat_b > lats)) & ((side > 0) == (lat_b > lat_a))
        inside |= is_odd
    return clear & inside, clear & ~inside

"""A column of geo points, as a block k-d (BKD) tree.

The points are halved by their wider axis again and again, down to blocks of `BLOCK`, and stored in that order with each
block's bounding box. numpy tests all the boxes in less time than Python would take to walk down to them, so the inner
nodes are not stored. A point's ordinal is its place in that order.
"""

import numpy as np

from polydex.model.types import geo
from polydex.searchindex.columns.arrays import Array, Mask
from polydex.searchindex.columns.file import ArrayReader, ArrayWriter
from polydex.searchindex.columns.values import ByDocument, write_by_document

BLOCK = 256


class PointColumn:
    """`lats`, `lons` and `docs` have a row for each block. The last one is filled up with NaN, which is in no shape."""

    def __init__(self, arrays: ArrayReader, name: str) -> None:
        self.lats, self.lons, self.docs = (
            arrays[f"{name}.{part}"].reshape(-1, BLOCK) for part in ("lats", "lons", "docs")
        )
        self.boxes = tuple(arrays[f"{name}.boxes"].reshape(4, -1))
        """The blocks' south, north, west and east edges."""
        size = self.lats.size - int(np.isnan(self.lats[-1]).sum())
        self.by_document = ByDocument(arrays, name, size, size)

    def touching(self, box: geo.Box) -> Mask:
        """Which blocks overlap a box."""
        south, north, west, east = self.boxes
        overlaps: Mask = (north >= box.south) & (south <= box.north) & (east >= box.west) & (west <= box.east)
        return overlaps

    def coordinates(self, ordinals: Array) -> tuple[Array, Array]:
        return self.lats.take(ordinals), self.lons.take(ordinals)


def write_points(writer: ArrayWriter, name: str, total: int, docs: Array, points: Array) -> None:
    """`points` has a row of latitudes and one of longitudes. It is reordered in place, and so is `docs`."""
    pending = [(0, len(docs))]
    while pending:
        start, end = pending.pop()
        if end - start > BLOCK:
            part, half = points[:, start:end], -(-(end - start) // BLOCK) // 2 * BLOCK
            sample = part[:, :: (end - start) // 64]
            order = part[(sample.max(axis=1) - sample.min(axis=1)).argmax()].argpartition(half)
            for array in (*part, docs[start:end]):
                array[:] = array.take(order)
            pending += (start, start + half), (start + half, end)
    padding, firsts = np.full(-len(docs) % BLOCK, np.nan), np.arange(0, len(docs), BLOCK)
    writer.add_chunks(f"{name}.lats", "<f8", (points[0], padding))
    writer.add_chunks(f"{name}.lons", "<f8", (points[1], padding))
    writer.add_chunks(f"{name}.docs", "<u4", (docs, np.zeros(len(padding))))
    edges = [edge.reduceat(axis, firsts) for axis in points for edge in (np.minimum, np.maximum)]
    writer.add_chunks(f"{name}.boxes", "<f8", edges)
    write_by_document(writer, name, len(docs), total, docs, np.arange(len(docs)))

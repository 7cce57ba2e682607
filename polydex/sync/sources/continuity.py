"""Whether a source's offsets still lead into its topic, and how it starts, or goes on after a loss."""

from msgspec.structs import replace

from polydex.sync.sources.notes import Cursor, Gap, Stop
from polydex.sync.sources.topic import Bounds

_GAPS = 100
_WAYS_ON = "reset the source to read the topic afresh, or resume it with skip to keep the rows as they are"


def begin(run: str, bounds: Bounds, start: str) -> Cursor:
    if start == "latest":
        return Cursor(run, bounds.topic_id, dict(bounds.end))
    gaps = [Gap(number, 0, first, "retention") for number, first in bounds.first.items() if first]
    return Cursor(run, bounds.topic_id, dict(bounds.first), gaps=gaps[-_GAPS:])


def _replaced(cursor: Cursor, bounds: Bounds) -> bool:
    return bool(cursor.topic_id and bounds.topic_id and cursor.topic_id != bounds.topic_id)


def problem(cursor: Cursor, bounds: Bounds) -> Stop | None:
    if _replaced(cursor, bounds):
        return Stop("topic_replaced", f"the topic was deleted and made again; {_WAYS_ON}")
    for number, first in bounds.first.items():
        offset, end = cursor.offsets.get(number, 0), bounds.end[number]
        if offset < first:
            lost = f"offsets {offset} to {first - 1} of partition {number} were deleted before they were read"
            return Stop("offsets_lost", f"{lost}; {_WAYS_ON}", number)
        if offset > end:
            lost = f"partition {number} now ends at offset {end}, but was read up to {offset}"
            return Stop("offsets_lost", f"{lost}; {_WAYS_ON}", number)
    return None


def diverged() -> Stop:
    return Stop("offsets_lost", f"the brokers lost records that were already read; {_WAYS_ON}")


def truncated(partition: int, offset: int) -> Stop:
    return Stop(
        "truncated",
        f"the source table was truncated (partition {partition}, offset {offset}), and records on other partitions "
        "cannot be ordered against that; reset the source to 'latest' and take a new snapshot, or resume it with "
        "skip to ignore the truncate",
        partition,
    )


def skip(cursor: Cursor, bounds: Bounds) -> Cursor:
    """Goes past a stop, and notes what that leaves out."""
    offsets, gaps = dict(cursor.offsets), list(cursor.gaps)
    if _replaced(cursor, bounds):
        fresh = begin(cursor.run, bounds, "earliest")
        return replace(cursor, topic_id=fresh.topic_id, offsets=fresh.offsets, gaps=fresh.gaps, stop=None)
    if cursor.stop and cursor.stop.code == "truncated" and (at := cursor.stop.partition) is not None:
        gaps.append(Gap(at, offsets[at], offsets[at] + 1, "truncate"))
        offsets[at] += 1
    shrunk = cursor.stop == diverged()
    for number, first in bounds.first.items():
        offset = offsets.get(number, 0)
        if offset < first:
            gaps.append(Gap(number, offset, first, "retention"))
        # A partition that has shrunk may hold other records at any offset, so it is read again.
        offsets[number] = offset if first <= offset <= bounds.end[number] and not shrunk else first
    return replace(cursor, offsets=offsets, gaps=gaps[-_GAPS:], stop=None)

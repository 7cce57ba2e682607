"""What a request read, for the slow-query log."""

from operator import attrgetter
from typing import Any, Protocol

_examined = attrgetter("examined")


class TracedRead(Protocol):
    examined: int

    def describe(self) -> dict[str, Any]:
        """Names, operators and counts, but never a value."""


class Trace:
    """Of a request's reads, it describes the one that examined the most rows."""

    table: str | None = None
    _reads: tuple[TracedRead, ...] = ()

    def add(self, read: TracedRead) -> None:
        """Call it as the read starts. The counts of earlier reads are final by then, so only the largest is kept."""
        self._reads = (max(self._reads, key=_examined), read) if self._reads else (read,)

    def end(self) -> None:
        """Lets go of the reads, which refer to this through their request's context."""
        self._reads = ()

    def describe(self) -> dict[str, Any]:
        return max(self._reads, key=_examined).describe() if self._reads else {}

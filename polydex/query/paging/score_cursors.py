"""Keeps rankings by `_score` between their pages.

Other queries resume from the last row's sort values. Scores shift with every commit, so resuming from a score would
repeat some rows and miss others. The server therefore keeps the ranking, and the page token names it.
"""

import secrets
import threading
import time
from collections import OrderedDict
from typing import TypeAlias

from polydex.query.paging import tokens
from polydex.searchindex import SearchSnapshot

_Source: TypeAlias = tuple[int, int, bool]
"""Tells snapshots apart: the index's id, its position, and whether the snapshot `has_text`."""

_MOST_SNAPSHOTS = 32
_MOST_HITS = 500_000


class Ranking:
    """The best matches found so far, with their scores.

    A reader extends it while holding `lock`. It is never reordered, so no row comes twice.
    """

    def __init__(self) -> None:
        self.name: str | None = None
        self.hits: list[tuple[float, bytes]] = []
        self.complete = False
        self.lock = threading.Lock()


class ScoreCursors:
    """Keeps rankings by name, and the index snapshots that they came from. Threads may share it.

    A ranking goes `seconds` after its last page, or sooner if all of them together have too many hits. An old snapshot
    holds index files on disk, so only the last few are kept. A ranking that has lost its snapshot goes on with the
    newest one, still without repeats.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._lock = threading.Lock()
        self._rankings: OrderedDict[str, tuple[Ranking, _Source, float, int]] = OrderedDict()
        """By name, least recently used first: the ranking, its snapshot's key, when it expires, and its size."""
        self._snapshots: OrderedDict[_Source, SearchSnapshot] = OrderedDict()
        self._hits = 0

    def keep(self, ranking: Ranking, index_id: int, snapshot: SearchSnapshot) -> str:
        """Keeps or renews a ranking, and gives its name."""
        ranking.name = name = ranking.name or secrets.token_urlsafe(9)
        source, size = (index_id, snapshot.progress.position, snapshot.has_text), len(ranking.hits) + 10
        with self._lock:
            self._hits += size - (self._rankings.pop(name)[3] if name in self._rankings else 0)
            self._rankings[name] = ranking, source, time.monotonic() + self._seconds, size
            self._snapshots[source] = snapshot
            self._snapshots.move_to_end(source)
            if len(self._snapshots) > _MOST_SNAPSHOTS:
                self._snapshots.popitem(last=False)
        self.expire()
        return name

    def find(self, name: str) -> tuple[Ranking, SearchSnapshot | None]:
        self.expire()
        with self._lock:
            if name not in self._rankings:
                raise tokens.expired("a ranking by _score is kept only for a while, and not across a restart")
            ranking, source, _, _ = self._rankings[name]
            return ranking, self._snapshots.get(source)

    def expire(self) -> None:
        with self._lock:
            while self._rankings:
                name, (_, _, expires, size) = next(iter(self._rankings.items()))
                if expires > time.monotonic() and (self._hits <= _MOST_HITS or len(self._rankings) == 1):
                    return
                del self._rankings[name]
                self._hits -= size
            self._snapshots.clear()

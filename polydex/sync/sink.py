"""What a follower needs of the index that it feeds."""

from collections.abc import Sequence
from typing import Protocol

from polydex.model.schema.catalog import Table
from polydex.store.records import Change
from polydex.store.table_state import Progress


class Sink(Protocol):
    """An index as its follower drives it. Applying a change twice is harmless."""

    def recover(self, table: Table, progress: Progress) -> Progress:
        """Drops all that is not stored, and returns the progress from which to go on."""

    def apply(self, table: Table, changes: Sequence[Change]) -> None: ...

    def save(self, table: Table, progress: Progress) -> None:
        """Shows what was applied to queries, and stores the progress with it or after it."""

    def empty(self, progress: Progress) -> object:
        """Deletes all that it holds, and stores `progress.emptied()`."""

    def close(self) -> None: ...

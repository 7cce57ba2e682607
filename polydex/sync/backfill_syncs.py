"""Keeps a backfill from piling up unsynced log. The next commit would have to sync it all, while its readers wait."""

import time

from polydex.store.store import Store

_SECONDS = 0.025


class BackfillSyncs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._due = 0.0

    def between_chunks(self) -> None:
        if time.monotonic() >= self._due:
            self._store.sync_derived()
            self._due = time.monotonic() + _SECONDS

"""Receipts of writes that a caller may send again. Each is stored by its write's own commit, so it outlives a crash.

They are filed by the period in which they were made, so that old ones go with one range deletion.
"""

from typing import NamedTuple

from polydex.model import timestamps
from polydex.store import keyspace
from polydex.store.batch import Batch
from polydex.store.store import Store

_KEPT = 600 * 1_000_000


class Receipt(NamedTuple):
    token: bytes
    digest: bytes
    """Of the request, to tell a repeat from another use of the token."""


class Receipts:
    """Use it under the writer's lock."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._trimmed = 0

    def digest(self, token: bytes) -> bytes | None:
        now = timestamps.now()
        for found in self._store.latest([_period(now) + token, _period(now - _KEPT) + token]):
            if found and int.from_bytes(found[:8]) > now - _KEPT:
                return found[8:]
        return None

    def add(self, batch: Batch, receipt: Receipt) -> None:
        now = timestamps.now()
        if now // _KEPT > self._trimmed:
            self._store.trim_receipts(_period(now - _KEPT))
            self._trimmed = now // _KEPT
        batch.put(_period(now) + receipt.token, now.to_bytes(8) + receipt.digest)


def _period(time: int) -> bytes:
    return keyspace.RECEIPTS + (time // _KEPT).to_bytes(4)

"""Pre-sorting. tantivy never stops a sorted search early, so each row has a term that sorts as the row does.

A search in that order reads a window of those terms, and widens it only if it holds too few matches. One row in
`STRIDE` repeats its term in a second field; that sample tells where a window of a given size ends. The sample only
sizes windows, so a stale one costs time and never a row.
"""

from collections.abc import Sequence
from typing import Any

from polydex.model import keys
from polydex.model.bounds import fit_value
from polydex.searchindex.columns import to_hex
from polydex.searchindex.layout import Layout

STRIDE = 32
LAST = "presort:last"
"""Flags rows without the first pre-sort field, which come after all others in both directions."""
IRREGULAR = "presort:irregular"
"""Flags other rows whose place does not mirror: a missing value is last, and a list sorts by either end."""

_LONGEST = 16_000


class OrderTerms:
    def __init__(self, layout: Layout) -> None:
        self.ordering = layout.presort
        self.columns = [column for sort in self.ordering.fields if (column := layout.rows.values(sort.field))]
        self._parts = [
            (column.value_type, keys.ENCODE[column.value_type], sort.descending)
            for column, sort in zip(self.columns, self.ordering.fields, strict=True)
        ]

    def prefix(self, values: Sequence[Any]) -> bytes | None:
        """What the terms of rows with these leading values start with; None if such rows have no term."""
        encoded = b""
        for value, (value_type, encode, descending) in zip(values, self._parts, strict=False):
            if (fitted := fit_value(value_type, value)) is None:
                return None
            encoded += keys.invert(encode(fitted)) if descending else encode(fitted)
        return encoded if len(encoded) < _LONGEST else None

    def term(self, values: Sequence[Any], key: bytes) -> str | None:
        prefix = self.prefix(values)
        return None if prefix is None else to_hex(prefix + (keys.invert(key) if self.ordering.descending else key))

"""A table as JSON Lines that an import reads back exactly."""

from typing import BinaryIO

from polydex.model import wire
from polydex.model.requests import Json
from polydex.verbs import Polydex

_PAGE_ROWS = 1000


def export_rows(db: Polydex, table: str, out: BinaryIO, *, where: Json | None = None) -> int:
    """Writes the rows in key order and returns their number. A row that does not change meanwhile comes once."""
    count, token = 0, None
    while True:
        page = db.range(table, where=where, limit=_PAGE_ROWS, token=token)
        # Declared decimals are tagged too: the file has no schema, so a plain 1.5 would come back as a double.
        out.writelines(wire.encode(wire.tag_row(row)) + b"\n" for row in page["rows"])
        count += len(page["rows"])
        if (token := page["next_token"]) is None:
            return count

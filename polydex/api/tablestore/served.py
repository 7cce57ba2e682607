"""Every operation that is served, by name."""

from typing import Any

from polydex.api.tablestore import (
    indexes,
    rows_reading,
    rows_writing,
    search,
    search_indexes,
    search_scans,
    sql,
    streams,
    tables,
)
from polydex.api.tablestore.operations import Operation

OPERATIONS: dict[str, Operation[Any]] = {
    **tables.OPERATIONS,
    **indexes.OPERATIONS,
    **rows_reading.OPERATIONS,
    **rows_writing.OPERATIONS,
    **search.OPERATIONS,
    **search_scans.OPERATIONS,
    **search_indexes.OPERATIONS,
    **sql.OPERATIONS,
    **streams.OPERATIONS,
}

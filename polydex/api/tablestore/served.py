"""Every operation that is served, by name."""

from polydex.api.tablestore import indexes, rows_reading, rows_writing, streams, tables

OPERATIONS = {
    **tables.OPERATIONS,
    **indexes.OPERATIONS,
    **rows_reading.OPERATIONS,
    **rows_writing.OPERATIONS,
    **streams.OPERATIONS,
}

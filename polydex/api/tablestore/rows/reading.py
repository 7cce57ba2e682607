"""GetRow, BatchGetRow and GetRange, on tables and secondary indexes."""

from collections.abc import Collection, Iterable
from contextlib import closing
from itertools import takewhile
from typing import Any, TypeAlias

from polydex.api.tablestore.errors import OtsError, invalid
from polydex.api.tablestore.messages import rows as pb
from polydex.api.tablestore.names import check_name, resolve
from polydex.api.tablestore.plainbuffer import CellTuple, Marker, decode_row, encode_cells, encode_rows
from polydex.api.tablestore.rows.filters import FilterCompiler
from polydex.api.tablestore.rows.values import (
    CAPACITY_UNIT_BYTES,
    MAX_COLUMNS,
    check_batch,
    check_key,
    check_transaction,
    consumed,
    failed_row,
    key_cells,
    shown_value,
    size_of,
)
from polydex.database import Database
from polydex.model import limits
from polydex.model.errors import InvalidRequest, over_limit
from polydex.model.row_access import KeyBound, KeyRange, RowSource
from polydex.model.schema.tables import KeyLayout
from polydex.model.types.cells import Cells, Version
from polydex.model.types.values import Row
from polydex.runtime import memory

_MAX_BATCH_ROWS = 100
_RANGE_ROWS = 5000
"""The most rows that a page of GetRange looks at, whether or not its filter keeps them."""
_RANGE_BYTES = 4 * 2**20
_ALL_TIMES = range(2**63)
_INFINITIES = {Marker.INF_MIN: -1, Marker.INF_MAX: 1}
"""How each sorts against an ordinary value, which counts as 0."""

_Read: TypeAlias = pb.GetRowRequest | pb.GetRangeRequest | pb.TableInBatchGetRowRequest
_SelectedRow: TypeAlias = tuple[list[CellTuple], list[CellTuple]]
"""A row's key cells and attribute cells, ready to be encoded."""


class _CellSelection:
    """The columns, versions and rows that a read asks for. Making it checks those parts of the request."""

    def __init__(self, request: _Read, filters: FilterCompiler) -> None:
        in_batch = isinstance(request, pb.TableInBatchGetRowRequest)
        if request.max_versions is None and request.time_range is None:
            raise invalid(f"No version condition is specified{' while querying row' if in_batch else ''}.")
        if request.max_versions is not None and request.max_versions <= 0:
            raise invalid("The maximum versions cannot be less than or equal to 0")
        if (count := len(request.columns_to_get)) > MAX_COLUMNS:
            limit = f"limit count: {MAX_COLUMNS}, column count: {count}."
            raise invalid(f"The number of columns from the request exceeds the limit, {limit}")
        if any(request.token) if isinstance(request.token, list) else request.token:
            raise invalid("Invalid token: rows are always returned whole, so none was given out.")
        self._names = {check_name(name, "column") for name in request.columns_to_get}
        self._start_column, self._end_column = request.start_column or "", request.end_column
        self._max_versions = request.max_versions
        self._times = _timestamp_range(request.time_range)
        self._predicate, self._column_page = filters.read_filter(request.filter)
        self._tested = filters.columns & self._names if self._names else filters.columns
        self._is_narrowed = bool(self._names or self._start_column or self._end_column or request.time_range)

    def apply(self, row: Cells | None) -> _SelectedRow | None:
        """The cells to return, or None if the row is left out.

        A row is left out if the request narrows its cells and none remains, unless the request names a key column. The
        filter sees only the selected cells. A native null counts as a missing cell, as it does in native conditions.
        """
        if row is None:
            return None
        if self._predicate and not self._predicate(row.key, self._versions(row, self._tested & row.columns.keys())):
            return None
        columns = self._versions(row, sorted(self._names & row.columns.keys() if self._names else row.columns))
        if not columns and self._is_narrowed and self._names.isdisjoint(row.key):
            return None
        page = list(columns)[self._column_page]
        cells: list[CellTuple] = [
            (name, shown_value(value), time, None) for name in page for time, value in columns[name]
        ]
        return [(name, shown_value(value), None, None) for name, value in row.key.items()], cells

    def _versions(self, row: Cells, names: Iterable[str]) -> dict[str, list[Version]]:
        """The selected versions of these columns, for those that have any."""
        stored, times, start, end = row.columns, self._times, self._start_column, self._end_column
        if start or end:
            names = [name for name in names if name >= start and not (end and name >= end)]
        columns = {}
        for name in names:
            if len(versions := stored[name]) > 1:
                versions = [(time, value) for time, value in versions if time in times and value is not None]
                versions = versions[: self._max_versions]
            if versions and versions[0][1] is not None and times.start <= versions[0][0] < times.stop:
                columns[name] = versions
        return columns


def _timestamp_range(time_range: pb.TimeRange | None) -> range:
    if time_range is None:
        return _ALL_TIMES
    start, end, exact = time_range.start_time, time_range.end_time, time_range.specific_time
    if exact is not None and start is None and end is None:
        start, end = exact, exact + 1
    elif exact is not None or start is None or end is None:
        raise invalid("A time range has either a specific time, or a start time and an end time.")
    if not 0 <= start < end:
        raise invalid("A time range starts at 0 or later, and before its end.")
    return range(start, end)


def _open_source(db: Database, name: str, transaction: str | None = None) -> tuple[RowSource, KeyLayout]:
    """The table or secondary index of this name, with its key columns."""
    target = resolve(db, name)
    table = db.row_access.table(target.table)
    is_global = target.index is not None and table.index(target.index).kind == "global"
    consistency = db.settings.index_reads if is_global else "strong"
    source = RowSource(table, target.index, consistency, check_transaction(transaction))
    return source, db.row_access.key_layout(source)


def _decode_key(data: bytes, layout: KeyLayout, markers: Collection[Marker] = ()) -> Row:
    row = decode_row(data)
    if row.cells or row.deleted:
        raise invalid("A primary key cannot have attribute columns or a delete marker.")
    return check_key(row.key, layout, markers)


def _row_response(row: _SelectedRow | None) -> pb.GetRowResponse:
    """A row's size is less than its encoding, so one that encodes within a capacity unit need not be measured."""
    encoded = encode_cells(*row) if row else b""
    size = sum(map(size_of, row)) if row and len(encoded) > CAPACITY_UNIT_BYTES else len(encoded)
    return pb.GetRowResponse(consumed(read=size), encoded)


def get_row(db: Database, request: pb.GetRowRequest) -> pb.GetRowResponse:
    selection = _CellSelection(request, FilterCompiler(db.context))
    source, layout = _open_source(db, request.table_name, request.transaction_id)
    (row,) = db.row_access.get(source, [layout.stored_values(_decode_key(request.primary_key, layout))], Cells)
    return _row_response(selection.apply(row))


def batch_get_row(db: Database, request: pb.BatchGetRowRequest) -> pb.BatchResponse:
    if not request.tables or not all(part.primary_key for part in request.tables):
        raise invalid("No row specified in the request of BatchGetRow.")
    row_count = sum(len(part.primary_key) for part in request.tables)
    check_batch([part.table_name for part in request.tables], row_count, _MAX_BATCH_ROWS)
    filters, sizes = FilterCompiler(db.context), list[int]()
    return pb.BatchResponse(
        [_get_table_rows(db, part, _CellSelection(part, filters), sizes) for part in request.tables]
    )


def _get_table_rows(
    db: Database, request: pb.TableInBatchGetRowRequest, selection: _CellSelection, sizes: list[int]
) -> pb.TableInBatchResponse:
    """One table's part of a batch. A key that does not fit the table fails alone; a malformed one fails the request.

    `sizes` has the sizes of the batch's rows so far, and is added to. A batch has no paging token, so a row that does
    not fit in the response fails too.
    """
    source, layout = _open_source(db, request.table_name)
    keys, results = {}, {}
    for position, data in enumerate(request.primary_key):
        try:
            keys[position] = layout.stored_values(_decode_key(data, layout))
        except (OtsError, InvalidRequest) as error:
            if isinstance(error, OtsError) and error.code != "OTSInvalidPK":
                raise
            results[position] = failed_row(error)
    for position, row in zip(keys, db.row_access.get(source, list(keys.values()), Cells), strict=True):
        response = _row_response(selection.apply(row))
        if (size := sum(sizes) + len(response.row)) > limits.ANSWER_BYTES:
            too_large = over_limit("bytes in a batch's rows; ask for this row again", limits.ANSWER_BYTES)
            results[position] = failed_row(too_large)
            continue
        sizes.append(len(response.row))
        db.context.reserve("rows", size * memory.COPIES)
        results[position] = pb.RowInBatchResponse(True, None, response.consumed, response.row)
    return pb.TableInBatchResponse(request.table_name, [results[position] for position in sorted(results)])


def _range_bound(data: bytes, layout: KeyLayout, is_start: bool, reverse: bool) -> tuple[KeyBound, list[Any]]:
    """One end of a GetRange as the engine's bound, and a sort key by which the two ends can be compared.

    The first INF_MIN or INF_MAX ends the bound, which then lies below or above all keys that start with its earlier
    columns. So a lower bound includes those keys if it ends with INF_MIN, and an upper bound if it ends with INF_MAX.
    """
    key = _decode_key(data, layout, _INFINITIES)
    values = dict(takewhile(lambda column: column[1] not in _INFINITIES, key.items()))
    inclusive = is_start
    if len(values) < len(key):
        is_lower = is_start != reverse
        inclusive = key[layout.names[len(values)]] is (Marker.INF_MIN if is_lower else Marker.INF_MAX)
    sort_key = [(_INFINITIES[value], 0) if value in _INFINITIES else (0, value) for value in key.values()]
    return KeyBound(layout.stored_values(values), inclusive), sort_key


def get_range(db: Database, request: pb.GetRangeRequest) -> pb.GetRangeResponse:
    """A page ends at its limit of rows, rows looked at, or bytes. The next page starts at the first row not taken."""
    if request.limit is not None and request.limit <= 0:
        raise invalid("The limit must be greater than 0.")
    reverse, limit = request.direction is pb.RangeDirection.BACKWARD, min(request.limit or _RANGE_ROWS, _RANGE_ROWS)
    selection = _CellSelection(request, FilterCompiler(db.context))
    source, layout = _open_source(db, request.table_name, request.transaction_id)
    start = _range_bound(request.inclusive_start_primary_key, layout, True, reverse)
    end = _range_bound(request.exclusive_end_primary_key, layout, False, reverse)
    (lower, lower_sort_key), (upper, upper_sort_key) = (end, start) if reverse else (start, end)
    if lower_sort_key >= upper_sort_key:
        raise invalid(f"Begin key must {'more' if reverse else 'less'} than end key in {request.direction.name}")
    rows: list[_SelectedRow] = []
    size, reserved, next_start = 0, 0, None
    keys = KeyRange(lower=lower, upper=upper, reverse=reverse)
    with closing(db.row_access.scan(source, keys, Cells, min(limit + 1, 256))) as scan:
        for scanned, (row, _) in enumerate(scan):
            if len(rows) == limit or scanned == _RANGE_ROWS or size >= _RANGE_BYTES:
                next_start = encode_cells(key_cells(row.key), ())
                break
            if selected := selection.apply(row):
                rows.append(selected)
            size += sum(map(size_of, selected)) if selected else size_of(key_cells(row.key))
            if size > reserved + memory.SMALL_BYTES:
                # Twice the usual allowance, because each cell is also held as a tuple.
                db.context.reserve("rows", (reserved := size) * 2 * memory.COPIES)
    return pb.GetRangeResponse(consumed(read=size), encode_rows(rows), next_start)

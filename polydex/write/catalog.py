"""Changes to tables and indexes. Each is a commit in the same sequence as the rows."""

import threading
from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from polydex.model import limits, timestamps
from polydex.model.errors import Conflict, InvalidRequest, NotFound, over_limit, shown
from polydex.model.meanings import define
from polydex.model.schema import Schema, check_name, invalid_schema
from polydex.model.specs import TABLE_OPTIONS, IndexSpec, SearchSpec, TableSpec, TenantFields
from polydex.model.values import Row
from polydex.searchindex import layout as search_layout
from polydex.searchindex import tenants
from polydex.secondaryindex import entries
from polydex.store import keyspace, records
from polydex.store.batch import Batch, Notes
from polydex.store.catalog import IndexDef, Progress, Stats, StreamStart, Table, TableState, Tenant
from polydex.store.cells import live_row
from polydex.write.operations import Operation
from polydex.write.writer import Writer

_DECLARE_ROWS = 500


class CatalogWriter:
    """Makes one change at a time. `changed` is called after each, once it is on disk."""

    def __init__(self, writer: Writer, changed: Callable[[], None]) -> None:
        self._writer = writer
        self._store = writer.store
        self._changed = changed
        self._lock = threading.Lock()

    def _commit(self, table_id: int, change: Callable[[Batch, TableState, int], Table | None]) -> None:
        """`change` gets the table's state and the commit's sequence, and returns the new table, or None to drop it."""
        with self._writer.exclusive(table_id):
            self._writer.check_writable()
            state, seq, batch = self._store.state(table_id), self._store.seq + 1, Batch(table_id)
            table = change(batch, state, seq)
            if table is None:
                batch.drop_table()
            else:
                batch.set_table(table)
                batch.set_stats(replace(state.stats, seq=seq))
            kept = {index.id for index in table.indexes.values()} if table else set()
            for index in state.table.indexes.values():
                if index.id not in kept:
                    batch.discard(keyspace.index(index.id))
            self._store.commit(batch, seq)
        self._changed()

    def _state(self, name: str) -> TableState:
        return self._store.state(self._store.table_id(name))

    def put_table(
        self, name: str, spec: TableSpec, given: Collection[str] = (), undeclare: Collection[str] = ()
    ) -> None:
        """A table that exists keeps the options that are not named in `given`."""
        if both := spec.columns.keys() & undeclare:
            raise invalid_schema(f"column {shown(min(both))} is both declared and undeclared")
        with self._lock:
            try:
                table = self._state(name).table
            except NotFound:
                self._create_table(name, spec)
            else:
                kept = {option: getattr(table.spec, option) for option in TABLE_OPTIONS if option not in given}
                self._alter_table(table, replace(spec, **kept), undeclare)

    def _create_table(self, name: str, spec: TableSpec) -> None:
        Schema(spec)
        with self._writer.exclusive(0):
            self._writer.check_writable()
            seq, batch = self._store.seq + 1, Batch(self._store.new_id())
            batch.set_table(_with_stream(Table(batch.table_id, name, spec), seq))
            batch.set_stats(Stats(seq))
            self._store.commit(batch, seq)
        self._changed()

    def _alter_table(self, table: Table, given: TableSpec, undeclare: Collection[str]) -> None:
        old = table.spec
        if given.primary_key != old.primary_key:
            key = ", ".join(f"{column.name} {column.type}" for column in old.primary_key)
            raise Conflict("table_exists", f"table {table.name!r} exists with another primary key: {key}")
        for column, declared in given.columns.items():
            if old.columns.get(column, declared) != declared:
                raise Conflict("table_exists", f"column {column!r} is already declared {old.columns[column]}")
        for column in undeclare:
            _check_unused(table, given, column)
        columns = {column: kind for column, kind in (old.columns | given.columns).items() if column not in undeclare}
        indexes = {name: _without(index, undeclare) for name, index in table.indexes.items()}
        altered = replace(table, spec=replace(given, columns=columns), indexes=indexes)
        if altered.spec == old:
            return
        source_before, source_after = (ttl and ttl.field and (ttl.field, ttl.unit) for ttl in (old.ttl, given.ttl))
        if table.indexes and given.ttl and source_before != source_after:
            raise Conflict("table_exists", "indexes keep each row's TTL time, so drop them before changing its source")
        if table.indexes and source_before and not given.ttl:
            # Their stamps would be wrong for a later TTL, and the catalog would no longer show that.
            raise Conflict("table_exists", "drop the indexes before removing a TTL by field, or just make it very long")
        schema = altered.schema  # Building it checks the new definition.
        for index in altered.indexes.values():
            _check_index(index.spec, schema)
            own = [define(tenant.fields, schema) for tenant in altered.tenants.get(index.id, {}).values()]
            fields = [
                found.field for defined in (*own, altered.definitions.get(index.name, {})) for found in defined.values()
            ]
            for column in {source for field in fields for source in field.sources if "." in source}:
                if column in schema.types and column not in table.schema.types:
                    raise Conflict(
                        "index_exists", f"index {index.name!r} reads {column!r} as a path into a map; drop it first"
                    )

        def change(_: Batch, __: TableState, seq: int) -> Table:
            del self._writer.declaring[table.id]  # Under the writer's lock, so the next write has the new options.
            return _with_stream(altered, seq)

        try:
            # The change may yet fail, so until its commit, writes meet the new columns and all that held before.
            self._declare(table, Schema(replace(old, columns=old.columns | given.columns), bool(table.indexes)))
            self._commit(table.id, change)
        finally:
            self._writer.declaring.pop(table.id, None)

    def _declare(self, table: Table, schema: Schema) -> None:
        """Checks stored rows against newly declared columns while writes go on, then converts those that need it."""
        added = [column for column in schema.types if column not in table.schema.types]
        with self._writer.exclusive(table.id):
            self._writer.check_writable()
            self._writer.declaring[table.id] = schema
        cursors: list[bytes] = []  # Where each chunk with a row to convert begins.
        with self._store.view(table.id) as view:
            added, cursor = [column for column in added if view.has_had_column(column)], b""
            while chunk := next(view.scan_rows(cursor, first=_DECLARE_ROWS), []) if added else []:
                if _converted(chunk, added, table.schema, schema):
                    cursors.append(cursor)
                cursor = chunk[-1][0]
            # The same view gives the same chunks again. Rows written since then already fit.
            for cursor in cursors:
                keys = [key for key, _ in next(view.scan_rows(cursor, first=_DECLARE_ROWS))]
                with self._writer.exclusive(table.id):
                    newest = self._writer.stored(table.id, keys).items()
                    self._writer.commit(
                        self._store.state(table.id), _converted(newest, added, table.schema, schema), "schema"
                    )

    def drop_table(self, name: str) -> None:
        with self._lock:
            table_id = self._store.table_id(name)
            self._commit(table_id, lambda *_: None)
            self._writer.forget(table_id)

    def set_sourced(self, name: str, sourced: bool, notes: Notes) -> None:
        """Hands a table over to an outside source, or takes it back."""

        def change(batch: Batch, state: TableState, _: int) -> Table:
            batch.set_notes(notes)
            return replace(state.table, sourced=sourced)

        with self._lock:
            self._commit(self._store.table_id(name), change)

    def put_index(self, table_name: str, name: str, spec: IndexSpec) -> None:
        with self._lock:
            table = self._state(table_name).table
            check_name(name, "index")
            if name == "table":
                raise InvalidRequest("invalid_name", "'table' names the table scan, so no index can have that name")
            if name in table.indexes:
                if table.indexes[name].spec == spec:
                    return
                raise Conflict(
                    "index_exists",
                    f"index {name!r} exists with another definition; to change it, create one with "
                    f'"replaces": "{name}" and switch to it',
                )
            if len(table.indexes) >= limits.INDEXES:
                raise over_limit("indexes on a table", limits.INDEXES)
            _check_index(spec, Schema(table.spec, indexed=True))
            if spec.replaces is not None:
                if table.index(spec.replaces).spec.replaces:
                    raise invalid_schema(f"index {spec.replaces!r} is itself a standby")
                if standby := table.standby_of(spec.replaces):
                    raise Conflict("index_exists", f"index {spec.replaces!r} has the standby {standby.name!r}; drop it")

            inherited = tenants.inherit(spec, table)

            def add(batch: Batch, state: TableState, seq: int) -> Table:
                filled = state.stats.rows > 0
                partial = filled and not spec.existing_rows
                index = IndexDef(self._store.new_id(), name, spec, seq, partial, table.spec.columns)
                cursor = b"" if filled and spec.existing_rows else None
                batch.set_progress(index.id, Progress(seq, state.stats.changes, cursor, mapped=seq))
                for key, tenant in inherited.items():
                    batch.set_tenant(index.id, key, tenant)
                all_tenants = {**table.tenants, index.id: inherited} if inherited else table.tenants
                return replace(table, indexes={**table.indexes, name: index}, tenants=all_tenants)

            self._commit(table.id, add)

    def put_tenant(self, table_name: str, name: str, request: TenantFields) -> None:
        """A standby gets the same fields, so that a switch loses none."""
        with self._lock:
            table = self._state(table_name).table
            key = tenants.key_of(table, request.tenant)
            live = table.index(table.index(name).spec.replaces or name)
            indexes = [index for index in (live, table.standby_of(live.name)) if index]
            wanted = {
                index.id: tenants.assign(index.spec, table, request.fields, table.tenants.get(index.id, {}).get(key))
                for index in indexes
                if index.name == name or tenants.has_pool(index.spec)
            }
            if all(tenants.fields_of(table, index_id, key) == request.fields for index_id in wanted):
                return

            def change(batch: Batch, _: TableState, seq: int) -> Table:
                changed = dict(table.tenants)
                for index_id, slots in wanted.items():
                    others = {other: found for other, found in changed.get(index_id, {}).items() if other != key}
                    changed[index_id] = others | {key: Tenant(request.fields, slots, seq)}
                    batch.set_tenant(index_id, key, changed[index_id][key])
                return replace(table, tenants=changed)

            self._commit(table.id, change)

    def drop_index(self, table_name: str, name: str) -> None:
        with self._lock:
            table = self._state(table_name).table
            if standby := table.standby_of(table.index(name).name):
                raise Conflict("index_exists", f"index {name!r} has the standby {standby.name!r}; drop that first")
            kept = {other: index for other, index in table.indexes.items() if other != name}
            mappings = {index.id: table.tenants[index.id] for index in kept.values() if index.id in table.tenants}
            self._commit(table.id, lambda *_: replace(table, indexes=kept, tenants=mappings))

    def switch_index(self, table_name: str, name: str) -> None:
        with self._lock:
            state = self._state(table_name)
            table, live = state.table, state.table.index(name)
            standby = table.standby_of(name)
            if standby is None:
                raise Conflict(
                    "no_standby", f'index {name!r} has no standby; create an index with "replaces": "{name}"'
                )
            if not state.progress[standby.id].active:
                raise Conflict("no_standby", f"the standby {standby.name!r} is still backfilling")
            swapped = {
                name: replace(standby, name=name, spec=replace(standby.spec, replaces=None)),
                standby.name: replace(live, name=standby.name, spec=replace(live.spec, replaces=name)),
            }
            self._commit(table.id, lambda *_: replace(table, indexes=table.indexes | swapped))


def _with_stream(table: Table, seq: int) -> Table:
    start = table.stream_start or StreamStart(seq, timestamps.now())
    return replace(table, stream_start=start if table.spec.stream else None)


def _without(index: IndexDef, undeclared: Collection[str]) -> IndexDef:
    """A tenant may use such a column later, when the index must no longer trust its type."""
    return replace(index, columns={column: kind for column, kind in index.columns.items() if column not in undeclared})


def _check_unused(table: Table, spec: TableSpec, column: str) -> None:
    if column in table.schema.key.names or (spec.ttl and spec.ttl.field == column):
        raise invalid_schema(f"column {column!r} stays declared, because the key or the TTL uses it")
    for index in table.indexes.values() if column in table.spec.columns else ():
        if isinstance(index.spec, SearchSpec):
            own = [define(tenant.fields, table.schema) for tenant in table.tenants.get(index.id, {}).values()]
            found = [it for defined in (*own, table.definitions[index.name]) for it in defined.values()]
            used = [*index.spec.routing, *(source for it in found for source in it.field.sources)]
        else:
            used = [name for name in index.spec.key if name not in index.spec.key_types]
            used += () if index.spec.include == "all" else index.spec.include
        if column in used:
            raise Conflict("index_exists", f"index {index.name!r} uses column {column!r}; drop it first")


def _check_index(spec: IndexSpec, schema: Schema) -> None:
    if isinstance(spec, SearchSpec):
        search_layout.Layout(spec, schema, schema.spec.columns)
    else:
        entries.check(spec, schema)


def _converted(
    stored: Iterable[tuple[bytes, bytes | None]], added: list[str], old: Schema, new: Schema
) -> list[Operation]:
    """Puts of the rows that declaring changes, and the removal of what has expired, which a longer TTL could revive."""
    operations = []
    for key, record in stored:
        row = live_row(record, old, timestamps.now())
        changed = _conversions(row, added, new) if row else {}
        if row is None or changed or (old.cell_seconds and record and len(row) < len(records.decode(record))):
            operations.append(Operation(key, row and row | changed))
    return operations


def _conversions(row: Row, columns: list[str], schema: Schema) -> Row:
    """The values among `columns` whose stored form changes once they are declared."""
    try:
        checked = schema.check_columns({column: row[column] for column in columns if column in row})
    except InvalidRequest as error:
        key = {column: row[column] for column in schema.key.names}
        raise Conflict("rows_do_not_fit", f"the row with the key {shown(key)} does not fit: {error}") from None
    return {
        column: value for column, value in checked.items() if (type(value), value) != (type(row[column]), row[column])
    }

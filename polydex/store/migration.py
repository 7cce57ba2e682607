"""Reads a table's stored definition, from a folder, a backup or Kafka's catalog topic.

A definition without the member `protocols` is an older one, in which the DynamoDB and Tablestore protocols kept their
metadata among the user's labels. Those labels are moved as it is read, and the next change stores the result. Likewise,
an index without `has_old_analyzers` is older than the `standard` analyzer, and gets the names of those that it has.
"""

import re
from collections.abc import Set
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from polydex.model.schema.catalog import IndexDef, PastStream, StreamStart, Table, Tenant
from polydex.model.schema.protocol_metadata import NAMED_ONLY, Protocols
from polydex.model.schema.specs import Stream, with_old_analyzers

_TABLE_LABELS = {
    "dynamodb": {"created", "id", "provisioned", "on_demand_since", "capacity", "indexes", "table_class"}
    | {"protected", "ttl_changed"},
    "tablestore": {"created", "read", "write", "increased", "decreased", "splits", "stream_columns"},
}
"""The members that each label could have. A label of that name with anything else in it is the user's own."""
_SEARCH_LABELS = {"tablestore": {"created", "traits", "sort", "weights"}}
_SECONDARY_LABELS = {"dynamodb": {"hashed", "non_key"}}
_STREAM_LABELS = {"dynamodb": {"view"}}
_MAPPING_MEMBERS = {"name", "table", "columns", "key", "index", "strong"}
_MAPPING_LABEL = re.compile(r"tablestore\.sql\.[0-9a-f]{32}")
_TAG = "dynamodb.tag."


class _IndexMembers(msgspec.Struct):
    has_old_analyzers: bool = True


class _Members(msgspec.Struct):
    protocols: Protocols | None = None
    indexes: dict[str, _IndexMembers] = {}


def decode_tenant(definition: bytes, index: IndexDef) -> Tenant:
    tenant = msgspec.json.decode(definition, type=Tenant)
    return replace(tenant, fields=with_old_analyzers(tenant.fields)) if index.has_old_analyzers else tenant


def decode_table(definition: bytes) -> Table:
    table, members = msgspec.json.decode(definition, type=Table), msgspec.json.decode(definition, type=_Members)
    if members.protocols is None:
        table = _migrate_table(table)
    for name, index in table.indexes.items():
        if members.indexes[name].has_old_analyzers:
            old = replace(index, has_old_analyzers=True)
            table.indexes[name] = replace(old, spec=old.as_meant(old.spec))
        # Tablestore's search indexes were stored without this flag at first, and known by their time of creation.
        if "created" in index.protocols.get("tablestore", ()):
            index.protocols[NAMED_ONLY] = True
    return table


def _migrate_table(table: Table) -> Table:
    labels, protocols = _split(table.spec.labels, _TABLE_LABELS)
    protected = protocols.get("dynamodb", {}).pop("protected", False) is True
    for name in list(labels):
        if name.startswith(_TAG):
            protocols.setdefault("dynamodb", {}).setdefault("tags", {})[name.removeprefix(_TAG)] = labels.pop(name)
        elif _MAPPING_LABEL.fullmatch(name) and (mapping := _parse(labels[name], _MAPPING_MEMBERS)):
            protocols.setdefault("tablestore_sql", {})[str(mapping.get("name")).lower()] = mapping
            del labels[name]
    stream, start = table.spec.stream, table.stream_start
    if stream and start:
        stream, start = _migrate_stream(stream, start)
    return replace(
        table,
        spec=replace(table.spec, labels=labels, stream=stream, deletion_protection=protected),
        protocols=protocols,
        indexes={name: _migrate_index(index) for name, index in table.indexes.items()},
        stream_start=start,
        past_streams=[PastStream(*_migrate_stream(past.spec, past.start), past.end) for past in table.past_streams],
    )


def _migrate_index(index: IndexDef) -> IndexDef:
    labels, protocols = _split(index.spec.labels, _SEARCH_LABELS if index.kind == "search" else _SECONDARY_LABELS)
    return replace(index, spec=replace(index.spec, labels=labels), protocols=protocols)


def _migrate_stream(stream: Stream, start: StreamStart) -> tuple[Stream, StreamStart]:
    labels, protocols = _split(stream.labels, _STREAM_LABELS)
    return replace(stream, labels=labels), replace(start, protocols=protocols)


def _split(labels: dict[str, str], known: dict[str, set[str]]) -> tuple[dict[str, str], Protocols]:
    """The user's labels, and the protocols' metadata."""
    parsed = {name: _parse(labels[name], members) for name, members in known.items() if name in labels}
    protocols = {name: value for name, value in parsed.items() if value is not None}
    return {name: text for name, text in labels.items() if name not in protocols}, protocols


def _parse(text: str, members: Set[str]) -> dict[str, Any] | None:
    with suppress(msgspec.DecodeError, RecursionError):
        if (value := msgspec.json.decode(text, type=dict[str, Any])).keys() <= members:
            return value
    return None

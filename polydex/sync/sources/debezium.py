"""The `debezium` format: change events as Kafka Connect's JsonConverter writes them, with or without schemas."""

import base64
import hashlib
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from polydex.model.errors import InvalidRequest, shown
from polydex.model.schema import Schema
from polydex.model.source_specs import SourceSpec
from polydex.model.values import ColumnType, Digits, Row
from polydex.sync.sources.connect_types import FieldSchema, bare_reading, reading
from polydex.sync.sources.events import Event, Format, Message, Truncate, not_json, read_object, undecodable

_ABSENT = Raw(b"")
_NO_HEAD = b"\xff"
_NO_HEADERS: dict[str, bytes | None] = {}
_CACHED_SCHEMAS = 64


class _Envelope(msgspec.Struct, gc=False):
    """An event, or the wrapper that gives it a schema."""

    op: str | None = None
    after: Any = None
    schema: Raw = _ABSENT
    payload: "_Envelope | msgspec.UnsetType | None" = msgspec.UNSET


class _Wrapper(msgspec.Struct, gc=False):
    schema: Raw = _ABSENT
    payload: Raw = _ABSENT


class _Layout(NamedTuple):
    columns: dict[str, ColumnType] | None
    converters: list[tuple[str, Callable[[Any], Any], frozenset[Any]]]


def _float(text: str) -> float:
    """With decimal.format=NUMERIC, a decimal is a JSON number whose every digit counts."""
    if len(text) <= 15 and "E" not in text and "e" not in text:
        return float(text)
    number = Digits(text)
    number.text = text
    return number


_envelope = msgspec.json.Decoder(_Envelope, float_hook=_float).decode
_wrapper = msgspec.json.Decoder(_Wrapper).decode
_field_schema = msgspec.json.Decoder(FieldSchema).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Debezium(Format):
    leaves_out_columns = True

    def __init__(self, spec: SourceSpec, schema: Schema | None) -> None:
        super().__init__(spec, schema)
        bare = {name: bare_reading(kind, spec.decimals_as_text) for name, kind in self.types.items()}
        self._bare = _Layout(None, [(name, one.convert, one.keeps) for name, one in bare.items() if one.convert])
        # The text before the last key's and value's payload. The schema is most of a message, and seldom changes.
        self._key_head = self._value_head = (_NO_HEAD, self._bare)
        self._layouts: dict[tuple[bytes, bool], _Layout] = {}
        self._placeholders = _placeholders(spec.unavailable_value)

    def decode(self, message: Message) -> Event | Truncate | None:
        event, layout = self._open(message.value)
        if event is None:
            return None if message.key is None else Event(self.key(message), None)
        if event.op == "t":
            return Truncate()
        if event.op == "m":
            return None
        if event.op not in ("r", "c", "u", "d"):
            raise undecodable(
                f"the record's op is {shown(event.op)}, so it is no Debezium change event; "
                "remove the connector's ExtractNewRecordState transform, or use the format json"
            )
        key, headers = self.key(message), dict(message.headers) if message.headers else _NO_HEADERS
        if event.op == "d":
            return Event(key, None, layout.columns, moved_to=self._new_key(message, headers.get("__debezium.newkey")))
        row, moved = self._row(event.after), "__debezium.oldkey" in headers
        unchanged = []
        if event.op == "u" or moved:
            unchanged = [name for name, value in row.items() if value in self._placeholders and name not in key]
            for name in unchanged:
                del row[name]
        _convert(row, layout)
        row.update(key)
        return Event(key, row, layout.columns, unchanged=unchanged, moved=moved)

    def key(self, message: Message) -> Row:
        if message.key is None:
            # A table without a primary key. Rows cannot be told apart safely by what its events hold.
            raise InvalidRequest("missing_key", "the record has no key; set the connector's message.key.columns")
        key, layout = self._open_key(message.key)
        return self.checked_key(_convert(key, layout))

    def _new_key(self, message: Message, header: bytes | None) -> Row | None:
        if header and message.key:
            # The header has no schema unless the worker's header converter adds one. The delete holds without it.
            with suppress(InvalidRequest):
                return self.checked_key(_convert(self._open_key(header)[0], self._open_key(message.key)[1]))
        return None

    def _open(self, value: bytes | None) -> tuple[_Envelope | None, _Layout]:
        if value is None:
            return None, self._bare
        head, layout = self._value_head
        if value.startswith(head) and value.endswith(b"}"):
            try:
                return _envelope(value[len(head) : -1]), layout
            except _UNREADABLE:
                pass  # Not just a payload after all.
        try:
            outer = _envelope(value)
        except _UNREADABLE as error:
            raise not_json(value, "value", error) from None
        if not len(outer.schema) or outer.payload is msgspec.UNSET:
            return outer, self._bare
        self._value_head = self._head(bytes(outer.schema), is_key=False)
        return outer.payload, self._value_head[1]

    def _open_key(self, data: bytes) -> tuple[Row, _Layout]:
        head, layout = self._key_head
        if data.startswith(head) and data.endswith(b"}"):
            try:
                return read_object(data[len(head) : -1], "key"), layout
            except InvalidRequest:
                pass
        if b'"payload"' in data:
            with suppress(*_UNREADABLE):
                outer = _wrapper(data)
                if len(outer.schema) and len(outer.payload):
                    self._key_head = self._head(bytes(outer.schema), is_key=True)
                    return read_object(bytes(outer.payload), "key"), self._key_head[1]
        return read_object(data, "key"), self._bare

    def _head(self, schema: bytes, is_key: bool) -> tuple[bytes, _Layout]:
        return b'{"schema":%b,"payload":' % schema, self._layout(schema, is_key)

    def _row(self, row: Any) -> Row:
        if type(row) is not dict:
            raise undecodable("the event's 'after' is not a row; only the relational connectors' events can be read")
        for name in self.spec.exclude:
            row.pop(name, None)
        return row

    def _layout(self, schema: bytes, is_key: bool) -> _Layout:
        if schema == b"null":
            return self._bare
        if found := self._layouts.get((schema, is_key)):
            return found
        try:
            fields = _field_schema(schema).fields
            if not is_key:
                fields = next((field.fields for field in fields if field.field == "after"), [])
            readings = {field.field: reading(field, self.types.get(field.field)) for field in fields}
        except (ValueError, RecursionError) as error:
            raise undecodable(f"the record's schema cannot be read: {str(error)[:200]}") from None
        if len(self._layouts) >= _CACHED_SCHEMAS:
            self._layouts.clear()
        found = self._layouts[schema, is_key] = _Layout(
            {name: one.type for name, one in readings.items() if one.type and name not in self.spec.exclude},
            [(name, one.convert, one.keeps) for name, one in readings.items() if one.convert],
        )
        return found


def _convert(row: Row, layout: _Layout) -> Row:
    name, value = "", None
    try:
        for name, convert, keeps in layout.converters:
            if type(value := row.get(name)) not in keeps:
                row[name] = convert(value)
    except InvalidRequest as error:
        raise InvalidRequest(error.code, f"column {shown(name)}: {error}") from None
    except (ArithmeticError, AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise undecodable(f"column {shown(name)}: {shown(value)} is malformed or out of range for its type") from None
    return row


def _placeholders(text: str) -> tuple[Any, ...]:
    """What stands for an unchanged large value in a column of text, bytes, hstore, or an array."""
    raw = text.encode()
    encoded = base64.b64encode(raw).decode()
    as_uuid = str(uuid.UUID(bytes=hashlib.md5(raw, usedforsecurity=False).digest(), version=3))
    pairs = {text: text}
    return text, encoded, msgspec.json.encode(pairs).decode(), pairs, [text], [encoded], [as_uuid], list(raw)

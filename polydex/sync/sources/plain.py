"""The `json` format: the value is a whole row, the message key is its key, and a null value deletes it."""

from polydex.model.errors import InvalidRequest, shown
from polydex.model.values import COERCE, Row
from polydex.sync.sources.events import Event, Format, Message, read_object, undecodable


class Plain(Format):
    def decode(self, message: Message) -> Event:
        if message.value is None:
            return Event(self.key(message), None)
        row = read_object(message.value, "value")
        key = self.key_within(row) if message.key is None else self.plain_key(message.key)
        for name, value in key.items():
            if row.setdefault(name, value) != value and not self._same(name, row[name], value):
                raise InvalidRequest(
                    "invalid_key", f"column {name!r} is {shown(row[name])}, but {shown(value)} in the message key"
                )
        for name in self.spec.exclude:
            row.pop(name, None)
        return Event(key, row)

    def _same(self, name: str, in_row: object, in_key: object) -> bool:
        if name not in self.types:
            return str(in_row) == in_key  # With no table yet, a bare key is read as text.
        coerce = COERCE[self.types[name]]
        return bool(coerce(in_row) == coerce(in_key))

    def key(self, message: Message) -> Row:
        if message.key is not None:
            return self.plain_key(message.key)
        if message.value is None:
            raise undecodable("the message has neither a key nor a value")
        return self.key_within(read_object(message.value, "value"))

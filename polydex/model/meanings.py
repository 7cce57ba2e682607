"""How a query's names are bound to the fields that search indexes define, before any path is chosen."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Protocol, TypeVar

from polydex.model.analyzers import Analyzer
from polydex.model.definitions import Definition
from polydex.model.errors import InvalidRequest, hint
from polydex.model.fields import Field, Nest
from polydex.model.schema import Schema, check_column_name
from polydex.model.vectors import Space

T = TypeVar("T")


class StoredColumns(Protocol):
    def has_had_column(self, name: str) -> bool: ...

    def column_names(self) -> list[str]: ...


class Scope:
    """Binds names: by the preferred index, else by the other search indexes, else as plain columns.

    With `stored`, a name that nothing declares and no row has ever had is refused: it is surely a typo.
    """

    def __init__(
        self,
        schema: Schema,
        indexes: Mapping[str, Mapping[str, Definition]],
        preferred: Mapping[str, Definition] | None = None,
        stored: StoredColumns | None = None,
    ) -> None:
        self.schema = schema
        self._indexes = indexes
        self._preferred = preferred or {}
        self._stored = stored
        self.strict = True
        """Whether the strict fields of the preferred index hide values. Those of other indexes never do."""

    def field(self, name: str, *, must_be_known: bool = True) -> Field:
        if self.strict and name in self._preferred:
            return self._preferred[name].whole
        return self._agreed(name, lambda found: found.loose or found.whole) or self._plain(name, must_be_known)

    def text(self, name: str) -> tuple[Field, Analyzer]:
        agreed = self._agreed(name, lambda found: (found.field, found.analyzer) if found.analyzer else None)
        return agreed or (self.field(name), Analyzer())

    def point(self, name: str) -> Field:
        if agreed := self._agreed(name, lambda found: found.field if found.type == "geo_point" else None):
            return agreed
        field = self.field(name)
        if field.convert or field.type not in (None, "string"):
            raise InvalidRequest("wrong_type", f"field {name!r} holds {field.type} values, not geo points")
        return replace(field, name=name, convert="geo_point", type="geo_point", only=None)

    def nest(self, path: str) -> Nest:
        check_column_name(path)
        return self._agreed(path, lambda found: found.nest) or Nest(path)

    def vector(self, name: str) -> tuple[Field, Space]:
        if agreed := self._agreed(name, lambda found: (found.field, found.space) if found.space else None):
            return agreed
        check_column_name(name)
        known = [own for defined in self._indexes.values() for own, found in defined.items() if found.space]
        message = f"knn needs a search index that defines {name!r} as a vector field{hint(name, known)}"
        raise InvalidRequest("unknown_field", message)

    def columns(self, names: list[str]) -> list[str]:
        """Checks the names of stored columns that a caller wants back."""
        for name in names:
            if name not in self.schema.types:
                check_column_name(name)
                self._check_stored(name, [name])
        return names

    def _plain(self, name: str, must_be_known: bool) -> Field:
        if name not in self.schema.types:
            check_column_name(name)
            if must_be_known:
                self._check_stored(name, [name, name.partition(".")[0]])
        return self.schema.field(name)

    def _check_stored(self, name: str, columns: list[str]) -> None:
        stored = self._stored
        if stored and not any(column in self.schema.types or stored.has_had_column(column) for column in columns):
            known = [*self.schema.types, *stored.column_names()]
            raise InvalidRequest("unknown_field", f"no row of this table has had a column {name!r}{hint(name, known)}")

    def _agreed(self, name: str, meaning: Callable[[Definition], T | None]) -> T | None:
        if name in self._preferred and (chosen := meaning(self._preferred[name])):
            return chosen
        first: tuple[str, T] | None = None
        for index, definitions in self._indexes.items():
            if name in definitions and (found := meaning(definitions[name])):
                if first and first[1] != found:
                    raise InvalidRequest(
                        "ambiguous_field",
                        f"indexes {first[0]!r} and {index!r} define field {name!r} differently; name one in 'using'",
                    )
                first = index, found
        return first[1] if first else None

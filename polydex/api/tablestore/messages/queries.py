"""The queries of a search, and its sorts."""

from enum import IntEnum
from typing import Annotated

from polydex.api.tablestore.protobuf import Message


class Query(Message):
    type: Annotated[int, 1]
    query: Annotated[bytes, 2] = b""


class SortOrder(IntEnum):
    ASC = 0
    DESC = 1


class SortMode(IntEnum):
    MIN = 0
    MAX = 1
    AVG = 2


class DistanceType(IntEnum):
    ARC = 0
    PLANE = 1


class NestedFilter(Message):
    path: Annotated[str, 1]
    filter: Annotated[Query, 2]


class FieldSort(Message):
    field_name: Annotated[str, 1]
    order: Annotated[SortOrder | None, 2] = None
    mode: Annotated[SortMode | None, 3] = None
    nested_filter: Annotated[NestedFilter | None, 4] = None
    missing_value: Annotated[bytes | None, 5] = None
    missing_field: Annotated[str | None, 6] = None


class GeoDistanceSort(Message):
    field_name: Annotated[str, 1]
    points: Annotated[list[str], 2] = []
    order: Annotated[SortOrder | None, 3] = None
    mode: Annotated[SortMode | None, 4] = None
    distance_type: Annotated[DistanceType | None, 5] = None
    nested_filter: Annotated[NestedFilter | None, 6] = None


class Direction(Message):
    order: Annotated[SortOrder | None, 1] = None


class Sorter(Message):
    field_sort: Annotated[FieldSort | None, 1] = None
    geo_distance_sort: Annotated[GeoDistanceSort | None, 2] = None
    score_sort: Annotated[Direction | None, 3] = None
    pk_sort: Annotated[Direction | None, 4] = None
    doc_sort: Annotated[Direction | None, 5] = None


class Sort(Message):
    sorters: Annotated[list[Sorter], 1] = []
    disable_default_pk_sorter: Annotated[bool | None, 2] = None

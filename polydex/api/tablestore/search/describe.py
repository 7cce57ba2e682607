"""Describes a search index's schema in the service's terms: the reverse of `fields.py`."""

from polydex.api.tablestore.messages import search_indexes as pb
from polydex.api.tablestore.messages.queries import Direction, FieldSort, Sort, Sorter, SortOrder
from polydex.api.tablestore.protobuf import encode
from polydex.api.tablestore.search.fields import EPOCHS
from polydex.api.tablestore.search.schema import SearchField, SearchIndexSchema
from polydex.model.text.analyzers import Analyzer
from polydex.model.types import java_dates

_FORMATS = {native: form for form, native in EPOCHS.items()} | {"iso8601": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX"}


def index_schema(index: SearchIndexSchema) -> pb.IndexSchema:
    """Without an index sort, the service reports the primary key's order, unless there is a nested field."""
    sort = index.metadata.sort or [(key.field, key.order == "desc") for key in index.spec.presort]
    sorters = [_sorter(*sorter) for sorter in sort or ([] if index.has_nested else [("", False)])]
    fields = [_field(index, index.fields[name], name) for name in index.spec.fields]
    return pb.IndexSchema(fields, pb.IndexSetting(index.spec.shards, index.spec.routing), Sort(sorters))


def _sorter(field: str, descending: bool) -> Sorter:
    order = SortOrder.DESC if descending else SortOrder.ASC
    return Sorter(field_sort=FieldSort(field, order)) if field else Sorter(pk_sort=Direction(order))


def _field(index: SearchIndexSchema, field: SearchField, short_name: str) -> pb.FieldSchema:
    spec, traits = field.spec, field.traits
    schema = pb.FieldSchema(
        field_name=short_name,
        field_type=pb.FieldType.FUZZY_KEYWORD if "fuzzy_keyword" in traits else field.kind,
        index_options=next((option for option in pb.IndexOptions if option.name in traits), None),
        index="unindexed" not in traits,
        sort_and_agg="sortable" in traits,
        store="stored" in traits,
        field_schemas=[_field(index, index.fields[f"{field.name}.{name}"], name) for name in spec.fields or ()],
        is_array=field.is_array,
        is_virtual_field=field.definition.virtual,
        source_field_names=[name for name in (spec.source, spec.lat, spec.lon) if name and field.definition.virtual],
        enable_highlighting="highlighted" in traits,
    )
    if "json" in traits or field.kind is pb.FieldType.JSON:
        schema.field_type, schema.json_type = pb.FieldType.JSON, pb.JsonType[spec.type.upper()]
    if field.kind is pb.FieldType.DATE:
        forms = spec.formats or ["iso8601"]
        schema.date_formats = [_FORMATS.get(form) or form.removeprefix(java_dates.PREFIX) for form in forms]
    if analyzer := field.definition.analyzer:
        schema.analyzer = analyzer.name
        schema.analyzer_parameter = _parameter(analyzer) if "parameter" in traits else None
    if space := field.definition.space:
        metric = pb.VectorMetric[space.metric.upper()]
        schema.vector_options = pb.VectorOptions(pb.VectorDataType.FLOAT_32, space.dimension, metric)
    return schema


def _parameter(analyzer: Analyzer) -> bytes | None:
    if analyzer.name == "single_word":
        return encode(pb.SingleWordParameter(analyzer.case_sensitive, analyzer.split_digits))
    if analyzer.name == "split":
        return encode(pb.SplitParameter(analyzer.delimiter, analyzer.case_sensitive or None))
    return encode(pb.FuzzyParameter(analyzer.min_chars, analyzer.max_chars)) if analyzer.name == "fuzzy" else None

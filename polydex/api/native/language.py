"""JSON schemas of rows, conditions and aggregates. The engine parses these itself, so no struct describes them."""

from polydex.model.histograms import DATE_UNITS
from polydex.model.requests import Json
from polydex.model.vectors import NEIGHBOURS


def ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(required: Json, optional: Json | None = None) -> Json:
    properties = required | (optional or {})
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _form(name: str, description: str, operand: Json, /, **options: Json) -> Json:
    return {"title": name, "description": description} | _object({name: operand}, options)


def _grouping(name: str, description: str, operand: Json, required: Json, /, **options: Json) -> Json:
    heading = {"title": name, "description": f"{description} The result is a list of `{{key, count, aggs}}`."}
    return heading | _object({name: operand} | required, options | {"aggs": ref("Aggregates")})


def _by_field(operand: Json) -> Json:
    return {"type": "object", "additionalProperties": operand, "minProperties": 1, "maxProperties": 1}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


_TEXT = {"type": "string"}
_NUMBER = {"type": "number"}
_INTEGER = {"type": "integer"}
_VALUE, _POINT, _CONDITION = ref("Value"), ref("Point"), ref("Condition")
_MATCH_OPTIONS: Json = {
    "operator": {"enum": ["or", "and"], "default": "or"},
    "minimum_should_match": {"type": "integer", "minimum": 1},
    "fuzziness": {"enum": [0, 1, 2, "auto"], "default": 0, "description": "Typos allowed in each word."},
}
_BOOSTED_FIELDS = {"anyOf": [_list(_TEXT), {"type": "object", "additionalProperties": _NUMBER}]}
_VECTOR = {"description": "Numbers, a JSON array of them as text, or binary little-endian float32."} | _VALUE
_KNN_OPTIONS: Json = {
    "k": {"type": "integer", "minimum": 1, "maximum": NEIGHBOURS, "default": 10},
    "filter": _CONDITION,
    "min_score": _NUMBER,
}
_RANGES = _list(_object({}, {"key": _TEXT, "from": _VALUE, "to": _VALUE}))

_VALUES = [
    {"type": ["null", "boolean", "number", "string"]},
    _list(_VALUE),
    _form("$binary", "Bytes, in base64.", _TEXT),
    _form("$number", "A decimal of up to 38 digits.", _TEXT),
    _form("$set", "A set of strings, of numbers or of binary values.", _list(_VALUE)),
    _form("$map", "A map whose only name is one of these tags.", ref("Row")),
    {"type": "object", "additionalProperties": _VALUE},
]

_CONDITIONS = [
    _form("and", "All of these hold.", _list(_CONDITION)),
    _form("or", "Any of these holds.", _list(_CONDITION)),
    _form("not", "This does not hold, also where its field is missing.", _CONDITION),
    _form("term", "The whole value equals this.", _by_field(_VALUE)),
    _form("terms", "The whole value equals one of these.", _by_field(_list(_VALUE))),
    _form(
        "range",
        "The value lies within these bounds.",
        _by_field(_object({}, dict.fromkeys(("gt", "gte", "lt", "lte"), _VALUE))),
    ),
    _form("prefix", "The whole value starts with this.", _by_field(_VALUE)),
    _form("wildcard", "The whole value fits this pattern of `*` and `?`.", _by_field(_TEXT)),
    _form(
        "match",
        "The text has any of these words, or as many as the options ask for.",
        _by_field({"anyOf": [_TEXT, _object({"query": _TEXT}, _MATCH_OPTIONS | {"boost": _NUMBER})]}),
    ),
    _form(
        "multi_match",
        "A `match` on any of several fields, each with an optional boost.",
        _object({"query": _TEXT, "fields": _BOOSTED_FIELDS}, _MATCH_OPTIONS),
    ),
    _form("phrase", "The text has these words next to each other, in order.", _by_field(_TEXT)),
    _form("exists", "The field has a value other than null.", _TEXT),
    _form("geo_box", "The point lies in this box.", _by_field(_object({"top_left": _POINT, "bottom_right": _POINT}))),
    _form("geo_distance", "The point lies in this circle.", _by_field(_object({"center": _POINT, "meters": _NUMBER}))),
    _form("geo_polygon", "The point lies in this polygon.", _by_field(_object({"points": _list(_POINT)}))),
    _form("nested", "One child under `path` meets the whole condition.", _object({"path": _TEXT, "where": _CONDITION})),
    _form(
        "knn",
        "The row is among the `k` nearest to `vector` of those that pass `filter`, and scores at least `min_score`.",
        _by_field(_object({"vector": _VECTOR}, _KNN_OPTIONS)),
    ),
]

_AGGREGATE_FORMS = [
    _form("min", "The least value, or null.", _TEXT),
    _form("max", "The greatest value, or null.", _TEXT),
    _form("sum", "The sum, or 0. Exact for integers and decimals.", _TEXT),
    _form("avg", "The mean, or null.", _TEXT),
    _form("count", "How many rows have the field.", _TEXT),
    _form("distinct", "How many different values there are.", _TEXT),
    _form("percentiles", "The values at these percents; 50, 95 and 99 by default.", _TEXT, percents=_list(_NUMBER)),
    _form(
        "top_rows",
        "The first `rows` in an order of fields.",
        _object({}, {"sort": _list(ref("SortKey")), "size": _INTEGER, "columns": _list(_TEXT)}),
    ),
    _grouping("group_by", "The `size` largest groups, by count and then key.", _TEXT, {}, size=_INTEGER),
    _grouping("group_by_range", "A group for each range; `to` is exclusive.", _TEXT, {"ranges": _RANGES}),
    _grouping(
        "group_by_filter",
        "A group for each named condition.",
        {"type": "object", "additionalProperties": _CONDITION},
        {},
    ),
    _grouping("group_by_distance", "A group for each range of metres.", _TEXT, {"center": _POINT, "ranges": _RANGES}),
    _grouping("histogram", "Groups of numbers, of equal width.", _TEXT, {"interval": _NUMBER}),
    _grouping(
        "date_histogram", "Groups by calendar unit.", _TEXT, {"interval": {"enum": list(DATE_UNITS)}}, time_zone=_TEXT
    ),
]

SCHEMAS: Json = {
    "Value": {"description": "Plain JSON, or one tag for what JSON cannot say.", "anyOf": _VALUES},
    "Row": {"description": "Values by column name.", "type": "object", "additionalProperties": _VALUE},
    "Point": {
        "description": "`lat,lon` as text, or an object.",
        "anyOf": [_TEXT, _object({"lat": _NUMBER, "lon": _NUMBER})],
        "examples": ["30.25,120.16"],
    },
    "Condition": {
        "description": "One operator. It holds for a list if it holds for any element.",
        "anyOf": _CONDITIONS,
    },
    "Aggregate": {"description": "One aggregate over the rows that match.", "anyOf": _AGGREGATE_FORMS},
    "Aggregates": {
        "description": "Aggregates, under names of the caller's choice.",
        "type": "object",
        "additionalProperties": ref("Aggregate"),
    },
}

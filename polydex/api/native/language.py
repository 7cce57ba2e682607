"""JSON schemas of rows, conditions and aggregates. The engine parses these itself, so no struct describes them."""

from polydex.model.requests import Json


def ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(required: Json, optional: Json | None = None) -> Json:
    properties = required | (optional or {})
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _form(name: str, description: str, operand: Json, /, **options: Json) -> Json:
    return {"title": name, "description": description} | _object({name: operand}, options)


def _by_field(operand: Json) -> Json:
    return {"type": "object", "additionalProperties": operand, "minProperties": 1, "maxProperties": 1}


def _list(item: Json) -> Json:
    return {"type": "array", "items": item}


_TEXT = {"type": "string"}
_NUMBER = {"type": "number"}
_INTEGER = {"type": "integer"}
_POINT = {"type": "string", "description": "`lat,lon`", "examples": ["30.25,120.16"]}
_VALUE, _CONDITION, _AGGREGATES = ref("Value"), ref("Condition"), ref("Aggregates")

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
    _form("match", "The text has any of these words.", _by_field(_TEXT)),
    _form("phrase", "The text has these words next to each other, in order.", _by_field(_TEXT)),
    _form("exists", "The field has a value other than null.", _TEXT),
    _form("geo_box", "The point lies in this box.", _by_field(_object({"top_left": _POINT, "bottom_right": _POINT}))),
    _form("geo_distance", "The point lies in this circle.", _by_field(_object({"center": _POINT, "meters": _NUMBER}))),
    _form("geo_polygon", "The point lies in this polygon.", _by_field(_list(_POINT))),
    _form("nested", "One child of the field meets the whole condition.", _by_field(_CONDITION)),
]

_AGGREGATE_FORMS = [
    _form("min", "The least value, or null.", _TEXT),
    _form("max", "The greatest value, or null.", _TEXT),
    _form("sum", "The sum, or 0. Exact for integers and decimals.", _TEXT),
    _form("avg", "The mean, or null.", _TEXT),
    _form("count", "How many rows have the field.", _TEXT),
    _form("distinct", "How many different values there are.", _TEXT),
    _form("group_by", "A list of `{key, count, aggs}`, by count and then key.", _TEXT, size=_INTEGER, aggs=_AGGREGATES),
]

SCHEMAS: Json = {
    "Value": {"description": "Plain JSON, or one tag for what JSON cannot say.", "anyOf": _VALUES},
    "Row": {"description": "Values by column name.", "type": "object", "additionalProperties": _VALUE},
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

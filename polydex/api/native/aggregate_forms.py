"""The JSON schema of each aggregate."""

from polydex.api.native.forms import INTEGER, NUMBER, TEXT, form, list_of, object_of, ref
from polydex.model.histograms import DATE_UNITS
from polydex.model.requests import Json


def _grouping(name: str, description: str, operand: Json, required: Json, /, **options: Json) -> Json:
    heading = {"title": name, "description": f"{description} The result is a list of `{{key, count, aggs}}`."}
    return heading | object_of({name: operand} | required, options | {"aggs": ref("Aggregates")})


_VALUE, _POINT, _CONDITION = ref("Value"), ref("Point"), ref("Condition")
_RANGES = list_of(object_of({}, {"key": TEXT, "from": _VALUE, "to": _VALUE}))

AGGREGATE_FORMS = [
    form("min", "The least value, or null.", TEXT),
    form("max", "The greatest value, or null.", TEXT),
    form("sum", "The sum, or 0. Exact for integers and decimals.", TEXT),
    form("avg", "The mean, or null.", TEXT),
    form("count", "How many rows have the field.", TEXT),
    form("distinct", "How many different values there are.", TEXT),
    form("percentiles", "The values at these percents; 50, 95 and 99 by default.", TEXT, percents=list_of(NUMBER)),
    form(
        "top_rows",
        "The first `rows` in an order of fields.",
        object_of({}, {"sort": list_of(ref("SortKey")), "size": INTEGER, "columns": list_of(TEXT)}),
    ),
    _grouping("group_by", "The `size` largest groups, by count and then key.", TEXT, {}, size=INTEGER),
    _grouping("group_by_range", "A group for each range; `to` is exclusive.", TEXT, {"ranges": _RANGES}),
    _grouping(
        "group_by_filter",
        "A group for each named condition.",
        {"type": "object", "additionalProperties": _CONDITION},
        {},
    ),
    _grouping("group_by_distance", "A group for each range of metres.", TEXT, {"center": _POINT, "ranges": _RANGES}),
    _grouping("histogram", "Groups of numbers, of equal width.", TEXT, {"interval": NUMBER}),
    _grouping(
        "date_histogram", "Groups by calendar unit.", TEXT, {"interval": {"enum": list(DATE_UNITS)}}, time_zone=TEXT
    ),
]

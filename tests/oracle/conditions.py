"""Conditions and sort orders. `meaning` turns a name into a `Field`, or refuses it before any row is read."""

import operator

from tests.oracle import dates, geo, text
from tests.oracle.values import Record, lookup

_BOUNDS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def predicate(condition, meaning):
    """A function that tells whether the condition holds for a record."""
    if condition is None:
        return lambda record: True
    [(kind, body)] = condition.items()
    if kind in ("and", "or"):
        parts, join = [predicate(part, meaning) for part in body], all if kind == "and" else any
        return lambda record: join(part(record) for part in parts)
    if kind in ("at_least", "best_of"):
        parts = [predicate(part, meaning) for part in body["of"]]
        needed = text.count_of(body.get("count", 1), len(parts))
        return lambda record: sum(part(record) for part in parts) >= needed
    if kind == "rrf":
        return predicate({"or": body["of"]}, meaning)
    if kind == "chosen":  # The model puts this in place of a `knn`.
        return lambda record: record.key in body
    if kind == "score":
        return predicate(body["where"], meaning)
    if kind == "not":
        inner = predicate(body, meaning)
        return lambda record: not inner(record)
    if kind == "exists":
        field = meaning(body, may_be_unknown=True)
        return lambda record: bool(field.values(record.row))
    if kind == "nested":
        inner = predicate(body["where"], meaning)
        return lambda record: any(inner(Record(child)) for child in _children(record.row, body["path"]))
    if kind == "multi_match" and body.get("type") == "cross_fields":
        fields = [meaning(name, as_text=True) for name in body["fields"]]
        holds = text.matcher_across(fields, body)
        return lambda record: holds([_strings(field, record) for field in fields])
    if kind == "multi_match":
        options = {name: value for name, value in body.items() if name != "fields"}
        return predicate({"or": [{"match": {name: options}} for name in body["fields"]]}, meaning)
    [(name, operand)] = body.items()
    if kind in ("match", "phrase", "token"):
        return _on_text(kind, meaning(name, as_text=True), operand)
    field = meaning(name)
    if kind.startswith("geo_"):
        inside = _shape(kind, operand)
        return lambda record: any(map(inside, geo.points(field, record.row)))
    if kind == "wildcard":
        return lambda record: any(text.fits(operand, value) for value in _strings(field, record))
    holds = value_test(kind, field, operand)
    return lambda record: any(map(holds, record.ranks(field)))


def _children(row, path):
    """For each map at the path, a row that has only that one there."""
    for child in lookup(row, path):
        if type(child) is dict:
            for name in reversed(path.split(".")):
                child = {name: child}
            yield child


def _strings(field, record):
    return [value for value in field.values(record.row) if type(value) is str]


def _on_text(kind, field, operand):
    options = operand if type(operand) is dict else {"query": operand}
    if kind != "match":
        holds = text.has_phrase if kind == "phrase" else text.has_token
        return lambda record: any(holds(field, value, options) for value in _strings(field, record))
    matches = text.matcher(field, options)
    return lambda record: matches(_strings(field, record))


def _shape(kind, body):
    if kind == "geo_box":
        corners = geo.point(body["top_left"]), geo.point(body["bottom_right"])
        return lambda where: geo.in_box(where, *corners)
    if kind == "geo_distance":
        center = geo.point(body["center"])
        return lambda where: geo.meters(center, where) <= body["meters"]
    ring = [geo.point(corner) for corner in body["points"]]
    return lambda where: geo.in_polygon(where, ring)


def value_test(kind, field, operand):
    """A test of one ranked value."""
    if kind == "range":
        bounds = [(_BOUNDS[name], field.operand(bound)) for name, bound in dates.resolved(field, operand).items()]
        return lambda value: all(value[0] == bound[0] and holds(value, bound) for holds, bound in bounds)
    if kind == "prefix":
        start = field.operand(operand)
        return lambda value: value[0] == start[0] and value[1].startswith(start[1])
    wanted = {field.operand(value) for value in {"term": [operand], "terms": operand}[kind]}
    return wanted.__contains__


def _sort_value(key, meaning):
    """A function that gives the value that a record sorts by, or None."""
    fields, origin = [meaning(name) for name in (key["field"], *key.get("fallback", []))], key.get("distance_from")
    choose = {"min": min, "max": max}[key.get("mode", "max" if key.get("order") == "desc" else "min")]
    nested = key.get("nested")
    counts = nested and predicate(nested["where"], meaning)

    def values(field, record):
        if origin is None:
            return record.ranks(field)
        return [geo.meters(geo.point(origin), where) for where in geo.points(field, record.row)]

    def value(record):
        holders = list(filter(counts, map(Record, _children(record.row, nested["path"])))) if nested else [record]
        for field in fields:
            if found := [it for holder in holders for it in values(field, holder)]:
                return choose(found)
        return fields[0].operand(key["missing"]) if "missing" in key else None

    return value


def sorter(sort, meaning, ties=None):
    """A function that puts records in order: stable sorts, from the least significant key up."""
    keys = [(_sort_value(key, meaning), key.get("order") == "desc", key.get("missing_first")) for key in sort]

    def in_order(records):
        backwards = ties == "desc" if ties else bool(keys) and keys[-1][1]
        records = sorted(records, key=lambda record: record.key, reverse=backwards)
        for value, descending, missing_first in reversed(keys):
            valued = [(value(record), record) for record in records]
            present = sorted((it for it in valued if it[0] is not None), key=operator.itemgetter(0), reverse=descending)
            missing = [it for it in valued if it[0] is None]
            records = [record for _, record in (missing + present if missing_first else present + missing)]
        return records

    return in_order


def collapsed(records, field):
    """Only a row that is shown hides later ones."""
    seen, kept = set(), []
    for record in records:
        values = set(record.ranks(field)) or {None}
        if not values & seen:
            kept.append(record)
            seen |= values
    return kept

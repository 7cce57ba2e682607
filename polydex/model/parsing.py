"""A caller's JSON condition into the query tree, with every limit checked on the way."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from polydex.model import geo, limits, operands, vectors
from polydex.model.bounds import Bound
from polydex.model.conditions import (
    EVERYTHING,
    NOTHING,
    TOKEN,
    AtLeast,
    BestOf,
    Condition,
    Exists,
    HasToken,
    Knn,
    Match,
    Nested,
    Not,
    Phrase,
    Prefix,
    Range,
    Rescored,
    Terms,
    Wildcard,
    Within,
    all_of,
    any_of,
    factors,
    leaves,
)
from polydex.model.errors import InvalidRequest, hint, invalid, over_limit, shown
from polydex.model.fields import Field
from polydex.model.meanings import Scope
from polydex.model.schema import check_column_name
from polydex.model.specs import parse
from polydex.model.values import KIND_OF, KIND_OF_COLUMN, clean, to_double, wrong_type

T = TypeVar("T")
_PATTERN_ITEM = re.compile(r"\\.|.", re.DOTALL)


def options(operator: str, body: Any, shape: type[T]) -> T:
    try:
        return parse(body, shape)
    except InvalidRequest as error:
        raise invalid(f"{operator}: {error}") from None


def geometry(build: Callable[..., T], *points: Any) -> T:
    try:
        return build(*points)
    except ValueError:
        got = shown(points[0] if len(points) == 1 else points)
        raise invalid(f"a point is 'lat,lon', within ±90 and ±180; got {got}") from None


def comparable(field: Field, user: str) -> Field:
    if field.type == "geo_point":
        raise wrong_type(f"{user} cannot use field {field.name!r}, which holds geo points")
    return field


def make_range(field: Field, lower: Bound | None, upper: Bound | None) -> Range:
    if lower and upper and KIND_OF[type(lower.value)] != KIND_OF[type(upper.value)]:
        raise wrong_type(f"the bounds of the range on {field.name!r} are of different types")
    return Range(field, lower, upper)


class ConditionParser:
    """One parser serves all the conditions of a request, so that the limits hold for their sum."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._clauses = self._terms = self._tokens = 0
        self._takes_knn = False
        self.nearest: list[Knn] = []
        self.lists_children = False

    def parse(self, body: Any, *, takes_knn: bool = False) -> Condition:
        self._takes_knn = takes_knn
        return EVERYTHING if body is None or body == {} else self._node(body, 1)

    def _node(self, body: Any, depth: int) -> Condition:
        self._count_clause()
        if depth > limits.CONDITION_DEPTH:
            raise over_limit("levels of nesting in a condition", limits.CONDITION_DEPTH)
        if type(body) is not dict or len(body) != 1:
            raise invalid(f"a condition is an object with one operator (join several with 'and'); got {shown(body)}")
        ((operator, operand),) = body.items()
        if operator in _ON_VALUES or operator in _ON_FIELD:
            if type(operand) is not dict or len(operand) != 1:
                raise invalid(f"{operator} takes an object with one field, as {{field: operand}}; got {shown(operand)}")
            ((name, given),) = operand.items()
            if operator in _ON_FIELD:
                return _ON_FIELD[operator](self, name, given)
            return _ON_VALUES[operator](self, self.scope.field(name), given)
        if operator in ("and", "or"):
            if not isinstance(operand, list | tuple):
                raise invalid(f"{operator} takes a list of conditions; got {shown(operand)}")
            parts = [self._node(part, depth + 1) for part in operand]
            return all_of(parts) if operator == "and" else any_of(parts)
        if operator == "not":
            return Not(self._node(operand, depth + 1))
        if operator == "exists":
            if type(operand) is not str:
                raise invalid(f"exists takes a field name; got {shown(operand)}")
            return Exists(self.scope.field(operand, must_be_known=False))
        if operator == "multi_match":
            return self._multi_match(operand)
        if compound := _COMPOUND.get(operator):
            return compound(self, operand, depth)
        raise InvalidRequest("unknown_operator", f"unknown operator {shown(operator)}{hint(str(operator), OPERATORS)}")

    def _count_clause(self) -> None:
        self._clauses += 1
        if self._clauses > limits.CLAUSES:
            raise over_limit("clauses in a query", limits.CLAUSES)

    def _nested(self, body: Any, depth: int) -> Condition:
        given = options("nested", body, operands.NestedOptions)
        check_column_name(given.path)
        part = self._without_knn(given.where, depth + 1) if given.where else EVERYTHING
        for field in (*(leaf.field for leaf in leaves(part)), *factors(part)):
            if not field.name.startswith(given.path + "."):
                raise invalid(f"inside nested {given.path!r}, write field {field.name!r} with its full dotted name")
        self.lists_children |= given.hits is not None
        return Nested(self.scope.nest(given.path), part, given.score, given.hits)

    def _at_least(self, body: Any, depth: int) -> Condition:
        given = options("at_least", body, operands.AtLeastOptions)
        parts = tuple(self._node(part, depth + 1) for part in given.of)
        needed = operands.count_of(given.count, len(parts))
        if needed < 2:
            return any_of(parts if needed else (*parts, EVERYTHING))
        return all_of(parts) if needed == len(parts) else AtLeast(parts, needed)

    def _best_of(self, body: Any, depth: int) -> Condition:
        given = options("best_of", body, operands.BestOfOptions)
        share = _weight("tie_breaker", given.tie_breaker, 1)
        return BestOf(tuple(self._node(part, depth + 1) for part in given.of), share)

    def _score(self, body: Any, depth: int) -> Condition:
        given = options("score", body, operands.ScoreOptions)
        factor = None if given.times is None else self.scope.field(given.times)
        if factor and factor.type not in (None, "integer", "double"):
            raise wrong_type(f"a score cannot be multiplied by {given.times!r}, which holds {factor.type} values")
        constant = None if given.constant is None else _weight("constant", given.constant)
        part = self._node(given.where, depth + 1) if given.where else EVERYTHING
        return Rescored((part,), constant, factor, _weight("boost", given.boost))

    def _without_knn(self, body: Any, depth: int) -> Condition:
        before, self._takes_knn = self._takes_knn, False
        condition = self._node(body, depth)
        self._takes_knn = before
        return condition

    def _knn(self, operand: Any, depth: int) -> Condition:
        if not self._takes_knn:
            raise invalid("knn belongs in a query's 'where', and not inside 'nested' or another knn's 'filter'")
        if type(operand) is not dict or len(operand) != 1:
            raise invalid("knn takes an object with one field, as {field: {'vector': [...], 'k': 10}}")
        if len(self.nearest) >= vectors.KNN_CLAUSES:
            raise over_limit("knn clauses in a query", vectors.KNN_CLAUSES)
        ((name, body),) = operand.items()
        given, (field, space) = options("knn", body, operands.KnnOptions), self.scope.vector(name)
        if given.k > vectors.NEIGHBOURS:
            raise over_limit("neighbours (k) in a knn", vectors.NEIGHBOURS)
        try:
            vector = space.pack(given.vector)
        except ValueError as error:
            raise wrong_type(f"the vector does not fit field {name!r}: {error}") from None
        least = 0 if given.min_score is None else clean(given.min_score)
        if KIND_OF.get(type(least)) != "number":
            raise invalid(f"min_score is a number; got {shown(least)}")
        passing = self._without_knn(given.filter, depth + 1) if given.filter else EVERYTHING
        self.nearest.append(Knn(field, space, vector, given.k, passing, float(least)))
        return self.nearest[-1]

    def _term(self, field: Field, value: Any) -> Terms:
        return Terms(comparable(field, "term"), (field.operand(value),))

    def _terms_of(self, field: Field, values: Any) -> Terms:
        if not isinstance(values, list | tuple | set):
            raise invalid(f"terms on {shown(field.name)} takes a list of values; got {shown(values)}")
        self._terms += len(values)
        if self._terms > limits.TERMS:
            raise over_limit("terms in a query", limits.TERMS)
        return Terms(comparable(field, "terms"), tuple(map(field.operand, values)))

    def _range(self, field: Field, body: Any) -> Range:
        name = comparable(field, "range").name
        if type(body) is not dict or not body or not body.keys() <= {"gt", "gte", "lt", "lte"}:
            raise invalid(f"range on {name!r} takes the bounds gt, gte, lt and lte; got {shown(body)}")
        bounds = []
        for strict, loose in (("gt", "gte"), ("lt", "lte")):
            if strict in body and loose in body:
                raise invalid(f"range on {name!r} has both {strict} and {loose}")
            given = loose if loose in body else strict
            bounds.append(Bound(field.operand(body[given]), given == loose) if given in body else None)
        return make_range(field, *bounds)

    def _check_text(self, operator: str, field: Field, value: Any, kinds: tuple[str, ...] = ("string",)) -> Any:
        value = clean(value)
        kind = KIND_OF.get(type(value))
        if kind not in kinds:
            raise wrong_type(f"{operator} on {field.name!r} takes text; got {shown(value)}")
        if field.type and KIND_OF_COLUMN.get(field.type) != kind:
            raise wrong_type(f"{operator} cannot use field {field.name!r}, which holds {field.type} values")
        return value

    def _prefix(self, field: Field, value: Any) -> Prefix:
        return Prefix(field, self._check_text("prefix", field, value, ("string", "binary")))

    def _wildcard(self, field: Field, value: Any) -> Wildcard:
        pattern = self._check_text("wildcard", field, value)
        if len(pattern) > limits.PATTERN_CHARS:
            raise over_limit("characters in a wildcard pattern", limits.PATTERN_CHARS)
        parts: list[list[str | None]] = [[]]
        for item in _PATTERN_ITEM.findall(pattern):
            if item == "*":
                parts.append([])
            else:
                parts[-1].append(None if item == "?" else item[-1])
        return Wildcard(field, tuple(map(tuple, parts)))

    def _analyze(self, operator: str, name: str, text: Any) -> Phrase:
        field, analyzer = self.scope.text(name)
        text = self._check_text(operator, field, text)
        if len(text) > limits.QUERY_TEXT_CHARS:
            raise over_limit("characters in the text of a query", limits.QUERY_TEXT_CHARS)
        terms = analyzer.query_terms(text, phrase=operator == "phrase")
        self._tokens += sum(len(term) for _, term in terms) if analyzer.finds_substrings else len(terms)
        if self._tokens > limits.QUERY_TOKENS:
            raise over_limit("tokens in a query", limits.QUERY_TOKENS)
        return Phrase(field, analyzer, tuple(terms))

    def _phrase(self, name: str, body: Any) -> Condition:
        given = options("phrase", body, operands.PhraseOptions) if type(body) is dict else operands.PhraseOptions(body)
        phrase = self._analyze("phrase", name, given.query)
        if given.slop and phrase.analyzer.finds_substrings:
            raise invalid(f"field {name!r} finds substrings (the fuzzy analyzer), so it takes no slop")
        return replace(phrase, slop=given.slop if phrase.terms[1:] else 0) if phrase.terms else NOTHING

    def _token(self, name: str, body: Any) -> Condition:
        if type(body) is not dict or len(body) != 1 or not body.keys() <= _ON_VALUES.keys():
            raise invalid(f"token on {shown(name)} takes one of {', '.join(_ON_VALUES)}; got {shown(body)}")
        ((operator, operand),) = body.items()
        field, analyzer = self.scope.text(name)
        self._check_text("token", field, "")
        test = _ON_VALUES[operator](self, Field(name, (TOKEN,), type="string", single=True), operand)
        if not analyzer.finds_substrings:
            return HasToken(field, analyzer, test)
        if isinstance(test, Range | Wildcard):
            raise invalid(f"field {name!r} finds substrings (the fuzzy analyzer), so its tokens take no {operator}")
        grams = test.values if isinstance(test, Terms) else (test.value,)
        return any_of(self._phrase(name, gram) for gram in grams if analyzer.is_gram(gram))

    def _match(self, name: str, body: Any) -> Condition:
        given = options("match", body, operands.MatchOptions) if type(body) is dict else operands.MatchOptions(body)
        return self._match_field(name, given, given.boost)

    def _multi_match(self, body: Any) -> Condition:
        given = options("multi_match", body, operands.MultiMatchOptions)
        boosts = given.fields if isinstance(given.fields, dict) else dict.fromkeys(given.fields, 1.0)
        if not boosts:
            raise invalid("multi_match needs at least one field")
        for _ in boosts:
            self._count_clause()
        return any_of([self._match_field(name, given, boost) for name, boost in boosts.items()])

    def _match_field(self, name: str, given: operands.TextOptions, boost: Any) -> Condition:
        found = self._analyze("match", name, given.query)
        if KIND_OF.get(type(clean(boost))) != "number" or not 0 < boost <= 1e6:
            raise invalid(f"a boost is a number above 0 and at most 1,000,000; got {shown(boost)}")
        if given.operator == "and" and given.minimum_should_match:
            raise invalid("minimum_should_match cannot be used with the operator 'and'")
        if given.fuzziness and found.analyzer.finds_substrings:
            raise invalid(f"field {name!r} finds substrings (the fuzzy analyzer), so it takes no fuzziness")
        terms = tuple(dict.fromkeys(term for _, term in found.terms))
        if given.fuzziness and len(terms) > limits.FUZZY_TOKENS:
            raise over_limit("tokens in a match with fuzziness", limits.FUZZY_TOKENS)
        least = max(1, operands.count_of(given.minimum_should_match or 1, len(terms)))
        needed = len(terms) if given.operator == "and" else least
        if not 0 < needed <= len(terms):
            return NOTHING
        edits = tuple(min(2, len(term) // 3) if given.fuzziness == "auto" else given.fuzziness for term in terms)
        return Match(found.field, found.analyzer, terms, edits, needed, float(boost))

    def _geo_box(self, name: str, body: Any) -> Condition:
        given = options("geo_box", body, operands.BoxOptions)
        shape = geometry(geo.Rectangle.parse, given.top_left, given.bottom_right)
        if shape.top_left[0] < shape.bottom_right[0]:
            raise invalid("geo_box: top_left lies south of bottom_right")
        return Within(self.scope.point(name), shape)

    def _geo_distance(self, name: str, body: Any) -> Condition:
        given = options("geo_distance", body, operands.DistanceOptions)
        return Within(self.scope.point(name), geo.Ring(geometry(geo.to_point, given.center), meters(given.meters)))

    def _geo_polygon(self, name: str, body: Any) -> Condition:
        given = options("geo_polygon", body, operands.PolygonOptions)
        if len(given.points) > limits.POLYGON_POINTS:
            raise over_limit("points in a polygon", limits.POLYGON_POINTS)
        return Within(self.scope.point(name), geometry(geo.Polygon.parse, given.points))


def meters(value: Any) -> float:
    if KIND_OF.get(type(clean(value))) != "number" or value < 0:
        raise invalid(f"a distance is a number of metres, at least 0; got {shown(value)}")
    return to_double(float(value))


def _weight(name: str, value: Any, most: int = 10**6) -> float:
    if KIND_OF.get(type(clean(value))) != "number" or not 0 <= value <= most:
        raise invalid(f"{name} is a number from 0 to {most:,}; got {shown(value)}")
    return float(value)


_ON_VALUES: dict[str, Callable[[ConditionParser, Field, Any], Terms | Range | Prefix | Wildcard]] = {
    "term": ConditionParser._term,
    "terms": ConditionParser._terms_of,
    "range": ConditionParser._range,
    "prefix": ConditionParser._prefix,
    "wildcard": ConditionParser._wildcard,
}
_ON_FIELD: dict[str, Callable[[ConditionParser, str, Any], Condition]] = {
    "match": ConditionParser._match,
    "phrase": ConditionParser._phrase,
    "token": ConditionParser._token,
    "geo_box": ConditionParser._geo_box,
    "geo_distance": ConditionParser._geo_distance,
    "geo_polygon": ConditionParser._geo_polygon,
}
_COMPOUND: dict[str, Callable[[ConditionParser, Any, int], Condition]] = {
    "at_least": ConditionParser._at_least,
    "best_of": ConditionParser._best_of,
    "score": ConditionParser._score,
    "nested": ConditionParser._nested,
    "knn": ConditionParser._knn,
}
OPERATORS = ("and", "or", "not", "exists", "multi_match", *_COMPOUND, *_ON_VALUES, *_ON_FIELD)

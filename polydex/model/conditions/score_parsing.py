"""Parses the options that shape scores: factors, curves and the weights of a fusion."""

from typing import Any

from polydex.model.conditions import operands, tree
from polydex.model.conditions.curves import Curve
from polydex.model.conditions.tree import Condition
from polydex.model.conditions.value_parsing import ValueParser
from polydex.model.errors import invalid, shown
from polydex.model.schema.fields import Field
from polydex.model.types import date_math, timestamps
from polydex.model.types.values import clean, is_number, wrong_type

_CURVE_OPTIONS = {"log": (), "saturation": ("pivot",), "decay": ("half_life", "origin")}


def weight(name: str, value: Any, most: int = 10**6) -> float:
    if not is_number(clean(value)) or not 0 <= value <= most:
        raise invalid(f"{name} is a number from 0 to {most:,}; got {shown(value)}")
    return float(value)


def rescored(part: Condition, options: operands.ScoreOptions, values: ValueParser) -> Condition:
    factor = None if options.times is None else _numeric(values.scope.field(options.times))
    constant = None if options.constant is None else weight("constant", options.constant)
    condition = tree.Rescored((part,), constant, factor, weight("boost", options.boost))
    for own in options.by:
        field, curve = _curve(own, values)
        condition = tree.Rescored((condition,), factor=field, curve=curve)
    return condition


def fusion(parts: tuple[Condition, ...], options: operands.FusionOptions) -> Condition:
    weights = [1] * len(parts) if options.weights is None else options.weights
    if len(weights) != len(parts):
        raise invalid(f"rrf has {len(parts)} parts, so it needs as many weights; got {len(weights)}")
    return tree.Fusion(parts, tuple(weight("a weight", own) for own in weights), options.window, options.k)


def _numeric(field: Field) -> Field:
    if field.type not in (None, "integer", "double"):
        raise wrong_type(f"a score cannot be multiplied by {field.name!r}, which holds {field.type} values")
    return field


def _curve(options: operands.CurveOptions, values: ValueParser) -> tuple[Field, Curve]:
    if len(names := [name for name in _CURVE_OPTIONS if getattr(options, name) is not None]) != 1:
        raise invalid("a curve has exactly one of log, saturation and decay, which names its field")
    name, field = names[0], values.scope.field(getattr(options, names[0]))
    for option in ("pivot", "half_life", "origin"):
        if getattr(options, option) is not None and option not in _CURVE_OPTIONS[name]:
            raise invalid(f"a {name} curve has no {option}")
    own_weight = weight("weight", options.weight)
    if name == "decay" and field.type == "timestamp":
        origin = timestamps.to_micros(values.date(field, "now" if options.origin is None else options.origin))
        return field, Curve(name, own_weight, date_math.duration(options.half_life), origin)
    _numeric(field)
    if name == "decay":
        return field, Curve(name, own_weight, _scale("half_life", options.half_life), _number("origin", options.origin))
    return field, Curve(name, own_weight, _scale("pivot", options.pivot) if name == "saturation" else 1.0)


def _number(name: str, value: Any) -> float:
    if not is_number(clean(value)):
        raise invalid(f"the curve needs a number as its {name}; got {shown(value)}")
    return float(value)


def _scale(name: str, value: Any) -> float:
    if (number := _number(name, value)) <= 0:
        raise invalid(f"the curve needs a {name} above 0; got {shown(value)}")
    return number

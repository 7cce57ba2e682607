"""Rules out rows by their stored bytes, which costs far less than decoding them.

A *clue* is text that the record of every matching row contains. It may also be found in other records, such as in a map
or in an older cell version, so the rows that have it are still decoded and tested. Clues rely on two things. Every
record's JSON comes from `wire.encode` (see `store/records.py`), and a declared column holds only its own type.
"""

import ctypes
import math
import re
from collections.abc import Callable, Iterator
from itertools import compress, count
from os.path import commonprefix
from typing import Any, TypeAlias

from polydex.model.conditions import tree
from polydex.model.schema.fields import Field
from polydex.model.types import wire
from polydex.model.types.bounds import fit_value

Clue: TypeAlias = tuple[bytes | str, ...]
"""Alternatives, of which a matching row's record has at least one. A `str` is a regular expression."""

_MAX_ALTERNATIVES = 3
"""Each takes a pass over the bytes, so with more it is faster to decode the column."""
_MAX_TERMS = 32
"""Up to this many values of one column are looked for in a single pass, by a regular expression."""
_MAX_CHARS = 64
"""Of a longer value only the start is looked for, as a long pattern is slow to compile."""
_MAX_CLUES = 4
_BLOCK_RECORDS = 64
_MAX_BOUND = 10**15
"""A double holds every integer up to this, so its digits compare with such an integer as its value does."""
_needs_escape: Callable[[str], object] = re.compile(r'["\\\x00-\x1f\x7f]').search

# On JSON, the C library's search is over twice as fast as that of `bytes`. `PyDLL` keeps the GIL during a call.
_memmem = ctypes.PyDLL(None).memmem
_memmem.argtypes, _memmem.restype = [ctypes.c_char_p, ctypes.c_size_t] * 2, ctypes.c_void_p


def clues(condition: tree.Condition) -> list[Clue]:
    """The clues of a condition, with those first that are the fastest to look for."""
    return sorted(_clues(condition), key=lambda clue: sum(1 if type(it) is bytes else 3 for it in clue))[:_MAX_CLUES]


def containing(clue: Clue, records: list[bytes]) -> list[int]:
    """The positions of the records that have the clue. A block is searched as one text first, as most have none."""
    found: set[int] = set()
    for wanted in clue:
        search = re.compile(wanted.encode()).search if isinstance(wanted, str) else None
        for first in range(0, len(records), _BLOCK_RECORDS):
            block = records[first : first + _BLOCK_RECORDS]
            text = b"".join(block)
            if search and search(text):
                found.update(compress(count(first), map(search, block)))
            elif isinstance(wanted, bytes) and _memmem(text, len(text), wanted, len(wanted)):
                found.update([at for at, record in enumerate(block, first) if wanted in record])
    return sorted(found)


def _clues(condition: tree.Condition) -> Iterator[Clue]:
    alternatives: list[Any] = [None]
    match condition:
        case tree.And(parts):
            for part in parts:
                yield from _clues(part)
        case tree.Or(parts) if len(parts) <= _MAX_ALTERNATIVES:
            alternatives = [it for part in parts for it in next(_clues(part), [None])]
        case tree.Terms(field, values) if len(values) <= _MAX_TERMS:
            alternatives = [_equal_to(field, value) for value in values]
            if len(values) > _MAX_ALTERNATIVES and all(alternatives) and _label(field):
                alternatives = ["|".join(re.escape(text.decode()) for text in alternatives)]
        case tree.Prefix(field, str(start)):
            alternatives = [_starting_with(field, start)]
        case tree.Range(field, lower, upper) if condition.kind == "number":
            yield from _between(field, lower and lower.value, upper and upper.value)
        case tree.Range(field, lower, upper) if condition.kind == "string" and lower and upper:
            alternatives = [_starting_with(field, _common_start(lower.value, upper.value))]
        case tree.Exists(field):
            alternatives = [_label(field)]
    if all(alternatives) and 0 < len(alternatives) <= _MAX_ALTERNATIVES:
        yield tuple(alternatives)


def _label(field: Field) -> bytes:
    """What comes just before the value of a declared scalar column. Empty for other fields, which may be in a list."""
    return b'"%b":' % field.column.encode() if field.column and not _needs_escape(field.column) else b""


def _equal_to(field: Field, value: Any) -> bytes | None:
    if type(value) is str:
        start = _starting_with(field, value)
        return start + b'"' if start and len(value) <= _MAX_CHARS else start
    if field.type in ("integer", "boolean") and (label := _label(field)):
        return label + wire.encode(fit_value(field.type, value))
    return None  # Other numbers have several spellings.


def _starting_with(field: Field, start: str) -> bytes | None:
    if not start or field.convert or field.only or field.json or _needs_escape(start[:_MAX_CHARS]):
        return None
    return _label(field) + b'"' + start[:_MAX_CHARS].encode()


def _between(field: Field, lower: Any, upper: Any) -> Iterator[Clue]:
    """The clues of a range of numbers. They look only at the digits before the point."""
    if field.type not in ("integer", "double") or not (label := _label(field)):
        return
    least = math.floor(min(lower, _MAX_BOUND)) if lower is not None and lower >= 1 else None
    most = math.floor(max(upper, 0)) if upper is not None and upper < _MAX_BOUND else None
    if field.type == "integer" and least and most and len(str(least)) == len(str(most)):
        yield (label + _common_start(str(least), str(most)).encode(),)
    tests = (f"(?={_at_least(least)})" if least else "") + ("" if most is None else f"(?!{_at_least(most + 1)})")
    if tests:  # With an exponent, the digits say nothing.
        yield (re.escape(label.decode()) + (f"(?:{tests}|[-.0-9]*+[eE])" if field.type == "double" else tests),)


def _common_start(lower: str, upper: str) -> str:
    """What every text between the two starts with."""
    return commonprefix([lower, upper])  # noqa: RUF071


def _at_least(number: int) -> str:
    """A pattern for the start of a numeral that has as many digits and is not less, or has more digits."""
    digits, not_less = str(number), ""
    for digit in map(int, reversed(digits)):
        not_less = f"9{not_less}" if digit == 9 else f"(?:{digit}{not_less}|[{digit + 1}-9])"
    return f"(?=[0-9]{{{len(digits)}}})(?:{not_less}|[0-9]{{{len(digits) + 1}}})"

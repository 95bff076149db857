"""How metadata values are compared: for equality by their terms, and for order by their ordinals.

A term is the JSON of `[key, value]`, one for each value of a list. It is an unambiguous string whatever the
key holds. An ordinal is an int64 on one of three scales, which keeps the order of the values on that scale.
"""

import math
import re
import struct
from datetime import UTC, date, datetime, time, timedelta
from json.encoder import encode_basestring
from typing import Any, NamedTuple

from ragward.model.checks import INT64_MAX, INT64_MIN

INTEGER, FLOAT, TIME = "i", "f", "t"  # the scales. FLOAT has the numbers that are no int64

_ISO_8601 = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d([.,]\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?", re.ASCII)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_DOUBLE, _INT64 = struct.Struct("d"), struct.Struct("q")


class Interval(NamedTuple):
    """The ordinals of one scale from `low` to `high`, both included."""

    scale: str
    low: int = INT64_MIN
    high: int = INT64_MAX


def items_of(value: Any) -> list[Any]:
    return value if type(value) is list else [value]


def term_of(key: str, value: Any) -> str:
    """Returns the term of a checked value. Equal numbers have the same one."""
    return term_start(key) + term_end(value)


def term_start(key: str) -> str:
    return f"[{encode_basestring(key)},"


def term_end(value: Any) -> str:
    if isinstance(value, str):
        text = encode_basestring(value)
    elif isinstance(value, bool):
        text = "true" if value else "false"
    else:
        text = str(int(value)) if isinstance(value, int) or value.is_integer() else repr(float(value))
    return f"{text}]"


def ordinal_of(value: Any) -> tuple[str, int] | None:
    """Returns the scale and the ordinal of a stored number or time. Any other value has no order."""
    if type(value) is str:
        ordinal = time_of(value) if value[4:5] == "-" else None
        return None if ordinal is None else (TIME, ordinal)
    if type(value) is int:
        return INTEGER, value
    if type(value) is not float:
        return None
    is_int64 = value.is_integer() and INT64_MIN <= value <= INT64_MAX
    return (INTEGER, int(value)) if is_int64 else (FLOAT, _float_ordinal(value))


def time_of(value: object) -> int | None:
    """Returns a time in microseconds since 1970, or None if it is no time. Without a zone it is in UTC."""
    if isinstance(value, str) and _ISO_8601.fullmatch(value):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            return None
    if not isinstance(value, date) or value != value:  # a data frame's missing time is unequal to itself
        return None
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return (moment - (_NAIVE_EPOCH if moment.utcoffset() is None else _EPOCH)) // _MICROSECOND


def numbers_beyond(bound: float, is_lower: bool, is_strict: bool) -> list[Interval]:
    """Returns exactly the numbers on the inner side of a bound, which may be an int that no float equals."""
    nearest, step = float(bound), 1 if is_lower else -1
    whole = math.ceil(bound) if is_lower else math.floor(bound)
    is_outside = nearest < bound if is_lower else nearest > bound
    fraction = _float_ordinal(nearest) + step * (is_outside or (is_strict and nearest == bound))
    return [
        beyond(INTEGER, whole, is_lower, is_strict and whole == bound),
        beyond(FLOAT, fraction, is_lower, False),
    ]


def beyond(scale: str, bound: int, is_lower: bool, is_strict: bool) -> Interval:
    """Returns the ordinals on the inner side of a bound. Its `low` is above its `high` if there are none."""
    if is_lower:
        return Interval(scale, low=max(bound + is_strict, INT64_MIN))
    return Interval(scale, high=min(bound - is_strict, INT64_MAX))


def _float_ordinal(number: float) -> int:
    bits: int = _INT64.unpack(_DOUBLE.pack(number))[0]
    return bits if bits >= 0 else bits ^ INT64_MAX

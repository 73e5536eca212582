"""What a setting accepts, and how its value is read from text and checked."""

import dataclasses
import math
import numbers
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from qjax.errors import InputError, import_object, unknown
from qjax.schedules import Schedule
from qjax.types import Tree

MAX_COUNT = 2_000_000_000  # counters are int32
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_TRUTHS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}


@dataclasses.dataclass(frozen=True)
class Rule:
    """What a field accepts.

    Attributes:
        needs: The (setting, value) without which it has no effect.
        auto: Whether it may be `auto`, or None, and so be left to qjax.
    """

    kind: str
    doc: str = ""
    static: bool = False
    low: float = -math.inf
    high: float = math.inf
    positive: bool = False
    choices: tuple[str, ...] = ()
    needs: tuple[str, Any] | None = None
    auto: bool = False


def is_traced(tree: Tree) -> bool:
    """Whether any of its numbers is unknown until the program runs."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def coerce(name: str, rule: Rule, value: Any) -> Any:
    """`value` in the field's own type, or an `InputError` that names the field."""
    if rule.auto and (value is None or isinstance(value, str) and value.strip().lower() == "auto"):
        return None
    if is_traced(value):
        return value
    return _READERS[rule.kind](name, rule, value)


def _read_number(name: str, rule: Rule, value: Any) -> float:
    try:
        if isinstance(value, bool):
            raise TypeError
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be a number, got {value!r}") from None
    if not abs(result) <= _FLOAT32_MAX:
        raise InputError(f"{name} must be a finite number, got {value}")
    if rule.positive and np.float32(result) <= 0:
        raise InputError(f"{name} must be above 0, got {value}")
    if not rule.low <= result <= rule.high:
        bounded = f"between {rule.low:,} and {rule.high:,}"
        wanted = f"at least {rule.low:,}" if rule.high == math.inf else bounded
        raise InputError(f"{name} must be {wanted}, got {value}")
    return result


def _read_rate(name: str, rule: Rule, value: Any) -> float | Schedule:
    try:
        if isinstance(value, str) and "(" in value:
            value = Schedule.parse(value)
        if isinstance(value, Schedule):
            value = dataclasses.replace(
                value,
                start=_read_number("its start", rule, value.start),
                end=_read_number("its end", rule, value.end),
                length=_read_number("its length", Rule("number", positive=True), value.length),
                delay=value.delay and _read_number("its delay", Rule("number", low=0), value.delay),
            )
            value.check()
            return value
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return _read_number(name, rule, value)


def _read_count(name: str, rule: Rule, value: Any) -> int:
    result = _read_number(name, rule, value)
    if result != int(result):
        raise InputError(f"{name} must be a whole number, got {value}")
    if rule.high == math.inf and abs(result) > MAX_COUNT:
        raise InputError(f"{name} must be at most {MAX_COUNT:,}, got {value}")
    return int(result)


def _read_flag(name: str, rule: Rule, value: Any) -> bool:
    if str(value).strip().lower() not in _TRUTHS:
        raise InputError(f"{name} must be true or false, got {value!r}")
    return _TRUTHS[str(value).strip().lower()]


def _read_sizes(name: str, rule: Rule, value: Any) -> tuple[int, ...]:
    if isinstance(value, str):
        value = [part for part in re.split(r"[\sx,()\[\]]+", value) if part]
    items = value if isinstance(value, list | tuple | np.ndarray) else [value]
    return tuple(_read_count(name, rule, item) for item in items)


def _read_text(name: str, rule: Rule, value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(f"{name} must be text, got {value!r}")
    if rule.choices and value.strip().lower() not in rule.choices:
        raise unknown(name, value, rule.choices)
    return value.strip().lower() if rule.choices else value


def _read_object(name: str, rule: Rule, value: Any) -> Any:
    if isinstance(value, str):
        if ":" in value:
            value = import_object(value)
        elif rule.choices:
            value = _read_text(name, rule, value)
        else:
            raise InputError(f"{name} must be an object or 'module:name', got {value!r}")
    elif isinstance(value, numbers.Number):
        raise InputError(f"{name} cannot be a number, got {value}")
    try:
        hash(value)
    except TypeError as error:
        raise InputError(f"{name} must be hashable; use tuples, not lists ({error})") from None
    return value


def _read_array(name: str, rule: Rule, value: Any) -> Any:
    if value is None:
        return None
    try:
        result = np.asarray(value)
        finite = np.isfinite(result).all()
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of numbers") from None
    if not finite:
        raise InputError(f"{name} must be finite")
    return result


def _read_array_or_function(name: str, rule: Rule, value: Any) -> Any:
    value = import_object(value) if isinstance(value, str) and ":" in value else value
    if callable(value):  # as a pytree with no leaves, it can stand where an array does
        return value if isinstance(value, jax.tree_util.Partial) else jax.tree_util.Partial(value)
    return _read_array(name, rule, value)


_READERS: dict[str, Callable[[str, Rule, Any], Any]] = {
    "number": _read_number,
    "rate": _read_rate,
    "count": _read_count,
    "flag": _read_flag,
    "sizes": _read_sizes,
    "text": _read_text,
    "object": _read_object,
    "array": _read_array,
    "array or function": _read_array_or_function,
}


def with_part(key: str, rule: Rule, current: Any, value: Any) -> Schedule:
    """The rate `current` with the `start`, `end` or `length` that `key` names set to `value`."""
    name, _, part = key.partition(".")
    if rule.kind != "rate":
        raise InputError(f"unknown setting {key!r}: {name} cannot follow a schedule")
    if part not in ("start", "end", "length"):
        raise unknown("setting", key, [f"{name}.{option}" for option in ("start", "end", "length")])
    if current is None:
        raise InputError(f"{name} is auto here, so give its whole schedule in place of {key}")
    schedule = current if isinstance(current, Schedule) else Schedule(current, current, 100, "%")
    return coerce(name, rule, dataclasses.replace(schedule, **{part: value}))

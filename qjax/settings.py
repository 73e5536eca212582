"""Frozen pytrees of settings: how fields are declared, read from text and checked.

Numbers are traced leaves, so a grid over them shares one compile. Static fields change the program.
"""

import dataclasses
import inspect
import math
import numbers
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, dataclass_transform

import jax
import numpy as np

from qjax.errors import InputError, import_object, unknown
from qjax.schedules import Schedule

MAX_COUNT = 2_000_000_000  # counters are int32
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_TRUTHS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}


@dataclasses.dataclass(frozen=True)
class Rule:
    """What a field accepts. `needs` is the (field, value) without which it has no effect."""

    kind: str
    doc: str = ""
    static: bool = False
    low: float = -math.inf
    high: float = math.inf
    positive: bool = False
    choices: tuple[str, ...] = ()
    needs: tuple[str, Any] | None = None


def _field(default: Any, rule: Rule) -> Any:
    return dataclasses.field(default=default, metadata={"rule": rule, "static": rule.static})


def _kind_of(default: Any) -> str:
    kinds = {bool: "flag", int: "count", float: "number", tuple: "sizes", str: "text"}
    return kinds.get(type(default), "object")


def number(default: float, doc: str = "", **limits: Any) -> Any:
    """A traced float."""
    return _field(default, Rule("number", doc, **limits))


def rate(default: float | Schedule, doc: str = "", **limits: Any) -> Any:
    """A traced float that may also be a `Schedule`."""
    return _field(default, Rule("rate", doc, **limits))


def count(default: int, doc: str = "", low: int = 0, **limits: Any) -> Any:
    """A traced whole number."""
    return _field(default, Rule("count", doc, low=low, **limits))


def array(doc: str = "") -> Any:
    """A traced array, or None."""
    return _field(None, Rule("array", doc))


def static(default: Any, doc: str = "", kind: str = "", **limits: Any) -> Any:
    """A hashable value that shapes the program: each distinct one compiles by itself."""
    return _field(default, Rule(kind or _kind_of(default), doc, static=True, **limits))


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """Subclasses become frozen dataclasses and pytrees.

    A plain field annotated `float` or as an array is traced, and any other is static. Assigning
    to an inherited field changes its default and keeps its rule.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    _plain_float: ClassVar[str] = "number"

    def __init_subclass__(cls) -> None:
        annotations = dict(inspect.get_annotations(cls))
        for name, inherited in getattr(cls, "__dataclass_fields__", {}).items():
            if name in vars(cls) and "rule" in inherited.metadata:
                annotations.setdefault(name, inherited.type)
                if not isinstance(vars(cls)[name], dataclasses.Field):
                    setattr(cls, name, _field(vars(cls)[name], inherited.metadata["rule"]))
        for name, annotation in annotations.items():
            default = vars(cls).get(name, dataclasses.MISSING)
            if not isinstance(default, dataclasses.Field) and "ClassVar" not in str(annotation):
                setattr(cls, name, _field(default, cls._plain_rule(annotation, default)))
        cls.__annotations__ = annotations
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        jax.tree_util.register_dataclass(cls)

    @classmethod
    def _plain_rule(cls, annotation: Any, default: Any) -> Rule:
        if annotation in (float, "float"):
            return Rule(cls._plain_float)
        if "array" in str(annotation).lower():
            return Rule("array")
        return Rule(_kind_of(default), static=True)

    def replace(self, **changes: Any) -> Self:
        """A copy with other values, unchecked, so that it also works on tracers."""
        return dataclasses.replace(self, **changes)

    def is_built_in(self) -> bool:
        """Whether this is one of qjax's own classes, which need no checking."""
        return type(self).__module__.startswith("qjax.")

    def rules(self) -> dict[str, Rule]:
        """The rule of each setting that users may change."""
        fields = dataclasses.fields(self)
        return {field.name: field.metadata["rule"] for field in fields if "rule" in field.metadata}

    def accepts(self, key: str) -> bool:
        """Whether `key` names a setting, or a part of a scheduled one."""
        return key.partition(".")[0] in self.rules()

    def in_use(self, key: str) -> bool:
        """Whether the setting `key` has any effect, given the others."""
        rule = self.rules().get(key.partition(".")[0])
        return rule is None or rule.needs is None or getattr(self, rule.needs[0]) == rule.needs[1]

    def configure(self, changes: Mapping[str, Any]) -> Self:
        """A checked copy with `changes` applied. Values may be text, as on the command line."""
        rules = self.rules()
        for key in changes:
            if not self.accepts(key):
                raise unknown("setting", key, rules)
        values = {name: changes.get(name, getattr(self, name)) for name in rules}
        values = {name: coerce(name, rules[name], value) for name, value in values.items()}
        for key, value in changes.items():
            name, _, part = key.partition(".")
            if part:
                values[name] = _with_part(key, rules[name], values[name], value)
        configured = self.replace(**values)
        if not is_traced(configured):
            configured.check()
        return configured

    def check(self) -> None:
        """Raise `InputError` if the settings contradict each other."""


def _with_part(key: str, rule: Rule, current: Any, value: Any) -> Schedule:
    name, _, part = key.partition(".")
    if rule.kind != "rate":
        raise InputError(f"unknown setting {key!r}: {name} cannot follow a schedule")
    if part not in ("start", "end", "length"):
        raise unknown("setting", key, [f"{name}.{option}" for option in ("start", "end", "length")])
    schedule = current if isinstance(current, Schedule) else Schedule(current, current, 100, "%")
    return coerce(name, rule, dataclasses.replace(schedule, **{part: value}))


def is_traced(tree: Any) -> bool:
    """Whether any of its numbers is unknown until the program runs."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def coerce(name: str, rule: Rule, value: Any) -> Any:
    """`value` in the field's own type, or an `InputError` that names the field."""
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


_READERS: dict[str, Callable[[str, Rule, Any], Any]] = {
    "number": _read_number,
    "rate": _read_rate,
    "count": _read_count,
    "flag": _read_flag,
    "sizes": _read_sizes,
    "text": _read_text,
    "object": _read_object,
    "array": _read_array,
}


def as_arrays(tree: Any) -> Any:
    """The same pytree with 32-bit NumPy leaves, so that 1 and 1.0 never compile apart."""

    def narrow(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array):
            return leaf
        leaf = np.asarray(leaf)
        wide = leaf.dtype.itemsize == 8
        return leaf.astype(np.float32 if leaf.dtype.kind == "f" else np.int32) if wide else leaf

    return jax.tree.map(narrow, tree)

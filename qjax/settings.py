"""Frozen pytrees of settings, and how their fields are declared.

Numbers are traced leaves, so a grid over them shares one compile. Static fields change the program.
"""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeAliasType, dataclass_transform

import jax
import numpy as np

from qjax.errors import unknown
from qjax.rules import Rule, coerce, is_traced, with_part
from qjax.schedules import Schedule
from qjax.types import Tree


def field_of(default: Any, rule: Rule) -> Any:
    """A dataclass field that keeps `rule`."""
    return dataclasses.field(default=default, metadata={"rule": rule, "static": rule.static})


def _kind_of(default: Any) -> str:
    kinds = {bool: "flag", int: "count", float: "number", tuple: "sizes", str: "text"}
    return kinds.get(type(default), "object")


def number(default: float | None, doc: str = "", **limits: Any) -> Any:
    """A traced float."""
    return field_of(default, Rule("number", doc, **limits))


def rate(default: float | Schedule | None, doc: str = "", **limits: Any) -> Any:
    """A traced float that may also be a `Schedule`."""
    return field_of(default, Rule("rate", doc, **limits))


def count(default: int | None, doc: str = "", low: int = 0, **limits: Any) -> Any:
    """A traced whole number."""
    return field_of(default, Rule("count", doc, low=low, **limits))


def array(doc: str = "") -> Any:
    """A traced array, or None."""
    return field_of(None, Rule("array", doc))


def static(default: Any, doc: str = "", kind: str = "", **limits: Any) -> Any:
    """A hashable value that shapes the program: each distinct one compiles by itself."""
    return field_of(default, Rule(kind or _kind_of(default), doc, static=True, **limits))


def hidden(default: Any) -> Any:
    """A static field that is no setting: qjax fills it in."""
    return dataclasses.field(default=default, repr=False, metadata={"static": True})


def is_built_in(value: Any) -> bool:
    """Whether a class or a function is qjax's own."""
    return str(getattr(value, "__module__", "")).startswith("qjax.")


def own_annotations(cls: type) -> dict[str, Any]:
    """Those in its body. They may use a name that is defined later, or only for type checkers."""
    try:
        return dict(inspect.get_annotations(cls))
    except NameError:
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """Subclasses become frozen dataclasses and pytrees.

    A plain field annotated `float` or as an array is traced, and any other is static. Assigning
    to an inherited field changes its default and keeps its rule.
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    _plain_float: ClassVar[str] = "number"

    def __init_subclass__(cls) -> None:
        annotations = own_annotations(cls)
        for name, inherited in getattr(cls, "__dataclass_fields__", {}).items():
            if name in vars(cls) and "rule" in inherited.metadata:
                annotations.setdefault(name, inherited.type)
                if not isinstance(vars(cls)[name], dataclasses.Field):
                    setattr(cls, name, field_of(vars(cls)[name], inherited.metadata["rule"]))
        for name, annotation in annotations.items():
            default = vars(cls).get(name, dataclasses.MISSING)
            if not isinstance(default, dataclasses.Field) and "ClassVar" not in str(annotation):
                setattr(cls, name, field_of(default, cls._plain_rule(annotation, default)))
        cls.__annotations__ = annotations
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        jax.tree_util.register_dataclass(cls)

    @classmethod
    def _plain_rule(cls, annotation: Any, default: Any) -> Rule:
        while isinstance(annotation, TypeAliasType):
            annotation = annotation.__value__
        if annotation in (float, "float"):
            return Rule(cls._plain_float)
        if "array" in str(annotation).lower():
            return Rule("array")
        return Rule(_kind_of(default), static=True)

    def replace(self, **changes: Any) -> Self:
        """A copy with other values, unchecked, so that it also works on tracers."""
        return dataclasses.replace(self, **changes)

    def rules(self) -> dict[str, Rule]:
        """The rule of each setting that users may change."""
        fields = dataclasses.fields(self)
        return {field.name: field.metadata["rule"] for field in fields if "rule" in field.metadata}

    def accepts(self, key: str) -> bool:
        """Whether `key` names a setting, or a part of a scheduled one."""
        return key.partition(".")[0] in self.rules()

    def in_use(self, key: str) -> bool:
        """Whether the setting `key` has any effect, given the others."""
        return self._has_effect(key, self.rules().get(key.partition(".")[0]))

    def _has_effect(self, key: str, rule: Rule | None) -> bool:
        return rule is None or rule.needs is None or getattr(self, rule.needs[0]) == rule.needs[1]

    def settings_in_use(self) -> dict[str, Any]:
        """The settings that have an effect, as `configure` takes them."""
        rules = {name: rule for name, rule in self.rules().items() if self._has_effect(name, rule)}
        values = {name: getattr(self, name) for name in rules}
        unset = {name: "auto" for name, rule in rules.items() if rule.auto and values[name] is None}
        return {name: value for name, value in (values | unset).items() if value is not None}

    def has_own_code(self) -> bool:
        """Whether any of it is the user's: its class, or a function among its settings."""
        objects = [x for x in self.settings_in_use().values() if not isinstance(x, Schedule)]
        return not is_built_in(type(self)) or any(map(callable, objects))

    def configure(self, changes: Mapping[str, Any]) -> Self:
        """A checked copy with `changes` applied. Values may be text, as on the command line."""
        configured = self.replace(**self._read(changes, self.rules()))
        if not is_traced(configured):
            configured.check()
        return configured

    def _read(self, changes: Mapping[str, Any], rules: dict[str, Rule]) -> dict[str, Any]:
        """The value of each setting in `rules` after `changes`."""
        for key in changes:
            if key.partition(".")[0] not in rules:
                raise unknown("setting", key, self.rules())
        values = {name: changes.get(name, getattr(self, name)) for name in rules}
        values = {name: coerce(name, rules[name], value) for name, value in values.items()}
        for key, value in changes.items():
            name, _, part = key.partition(".")
            if part:
                values[name] = with_part(key, rules[name], values[name], value)
        return values

    def check(self) -> None:
        """Raise `InputError` if the settings contradict each other."""


def as_arrays(tree: Tree) -> Tree:
    """The same pytree with 32-bit NumPy leaves, so that 1 and 1.0 never compile apart."""

    def narrow(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array):
            return leaf
        leaf = np.asarray(leaf)
        wide = leaf.dtype.itemsize == 8
        return leaf.astype(np.float32 if leaf.dtype.kind == "f" else np.int32) if wide else leaf

    return jax.tree.map(narrow, tree)

"""Settings as plain data, to save with a result and to label its runs."""

import dataclasses
import functools
import sys
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from qjax.core import Environment
from qjax.schedules import Schedule
from qjax.settings import Settings


def reference(target: Any) -> str:
    """`module:name` for what can be imported again; else a description in angle brackets."""
    name, module = getattr(target, "__qualname__", ""), getattr(target, "__module__", "")
    if name and getattr(sys.modules.get(module), name, None) is target:
        return f"{module}:{name}"
    return f"<{_description(target)}>"


def _description(value: Any) -> str:
    if isinstance(value, functools.partial):
        arguments = [
            *map(_description, value.args),
            *(f"{k}={_description(v)}" for k, v in value.keywords.items()),
        ]
        return f"{_description(value.func)}({', '.join(arguments)})"
    if hasattr(value, "__name__") and isinstance(value.__name__, str):
        return value.__name__.strip("<>")
    if dataclasses.is_dataclass(value):
        fields = [f for f in dataclasses.fields(value) if f.repr and f.name != "name"]
        changed = {
            f.name: getattr(value, f.name)
            for f in fields
            if getattr(value, f.name) is not f.default
        }
        listed = ", ".join(f"{k}={_description(v)}" for k, v in changed.items())
        return f"{type(value).__name__}({listed})"
    is_plain = value is None or isinstance(value, bool | int | float | str | tuple)
    return str(plain(value)) if is_plain else type(value).__name__


def plain(value: Any) -> Any:
    """A setting's value in the types of JSON and TOML, and in the form that it is read from."""
    if value is None or isinstance(value, bool | int | float | str):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, jax.tree_util.Partial) and not (value.args or value.keywords):
        return plain(value.func)
    return str(value) if isinstance(value, Schedule) else reference(value)


def source_of(settings: Settings) -> Any:
    """What builds an agent or an environment again, before its settings."""
    return plain(settings.origin() if isinstance(settings, Environment) else type(settings))

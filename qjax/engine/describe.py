"""Settings as plain data, to save with a result and to tell two studies apart."""

import dataclasses
import functools
import hashlib
import sys
import types
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from qjax.envs.gymnasium import Gymnasium
from qjax.schedules import Schedule
from qjax.settings import Settings

_LIBRARIES = ("qjax", "jax", "flax", "optax", "gymnasium", "numpy", "builtins", "typing")


def reference(target: Any) -> str:
    """`module:name` for a class or function that can be imported again; else `<name>`."""
    name = getattr(target, "__qualname__", type(target).__name__)
    module = getattr(target, "__module__", "")
    importable = getattr(sys.modules.get(module), name, None) is target
    return f"{module}:{name}" if importable else f"<{name.rpartition('.')[2].strip('<>')}>"


def plain(value: Any) -> Any:
    """A setting's value in the types of JSON and TOML, and in the form that it is read from."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    return str(value) if isinstance(value, Schedule) else reference(value)


def values_of(settings: Settings) -> dict[str, Any]:
    """The settings that have an effect."""
    values = {name: getattr(settings, name) for name in settings.rules() if settings.in_use(name)}
    values |= dict(settings.options) if isinstance(settings, Gymnasium) else {}
    return {name: value for name, value in values.items() if value is not None}


def _essence(value: Any, seen: set[int]) -> Any:
    """All that decides what `value` does, down to the code of users' classes and functions."""
    if value is None or isinstance(value, bool | int | float | str | bytes):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.shape, hashlib.sha256(np.asarray(value, float).tobytes()).hexdigest()
    if isinstance(value, Mapping):
        return [(str(key), _essence(item, seen)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [_essence(item, seen) for item in value]
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, _essence(value.co_consts, seen)
    if isinstance(value, functools.partial):
        return _essence((value.func, value.args, value.keywords), seen)
    if isinstance(value, property):
        return _essence(value.fget, seen)
    if isinstance(value, Settings):
        source = getattr(value, "source", None) if isinstance(value, Gymnasium) else None
        return _essence((type(value), source, values_of(value)), seen)
    if not isinstance(value, type | types.FunctionType):
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        return _essence((type(value), [getattr(value, field.name) for field in fields]), seen)
    if id(value) in seen or value.__module__.partition(".")[0] in _LIBRARIES:
        return value.__qualname__
    seen = seen | {id(value)}
    if isinstance(value, type):
        own = {
            k: v for k, v in vars(value).items() if k in ("__call__", "__init__") or k[:2] != "__"
        }
        return _essence((value.__bases__, own), seen)
    if hasattr(value, "__wrapped__"):
        return _essence(value.__wrapped__, seen)
    closed = [cell.cell_contents for cell in value.__closure__ or ()]
    used = [value.__globals__.get(name) for name in value.__code__.co_names]
    return _essence((value.__code__, value.__defaults__, closed, used), seen)


def fingerprint(*values: Any) -> str:
    """A digest that changes when a setting, or the user's own code behind it, does."""
    return hashlib.sha256(repr(_essence(values, set())).encode()).hexdigest()[:16]

"""Digests of the Python code and data that an object depends on, place by place.

JAX code is identified by what it traces to. This is for what cannot be traced: it follows the
user's functions and classes to every global, closure and attribute that they can reach.
"""

import contextlib
import dis
import enum
import functools
import hashlib
import importlib.util
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

Places = dict[str, str]
CHANGING = "~"  # in place of a digest: it changes by itself, as a counter does
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_ATOMS = (
    type(None),
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    Path,
    enum.Enum,
    np.dtype,
)
_DEEPEST = 40


def digest(*values: Any) -> str:
    """A short hash of bytes, and of other values' `repr`."""
    state = hashlib.sha256()
    for value in values:
        state.update(value if isinstance(value, bytes) else repr(value).encode())
        state.update(b"\0")
    return state.hexdigest()[:16]


def array_digest(array: Any) -> str:
    """Of an array of any dtype, keys and text included."""
    if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return digest(str(array.dtype), array_digest(jax.random.key_data(array)))
    array = np.asarray(array)
    return digest(
        array.dtype.name, array.shape, array.tolist() if array.dtype.hasobject else array.tobytes()
    )


def is_installed(path: Any) -> bool:
    """Whether a file belongs to Python or to an installed package."""
    return str(path).startswith(_INSTALLED) or "site-packages" in str(path)


def is_users(module: str | None) -> bool:
    """Whether a module is the user's own: not qjax, installed or built into Python."""
    name = str(module).partition(".")[0]
    if name == "qjax" or name in sys.stdlib_module_names and name != "__main__":
        return False
    file = getattr(sys.modules.get(str(module)), "__file__", None)
    return name == "__main__" or not file or not is_installed(file)


def file_digest(path: str | Path) -> str:
    """Of a file's contents."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _imported_by(code: types.CodeType) -> Iterator[types.ModuleType]:
    """The user's modules that a function imports when it runs."""
    steps = (step for each in _nested(code) for step in dis.get_instructions(each))
    for name in [step.argval for step in steps if step.opname == "IMPORT_NAME" and step.argval]:
        with contextlib.suppress(ImportError, ValueError):
            found = importlib.util.find_spec(name.partition(".")[0])
            if (
                found
                and found.has_location
                and found.name != "qjax"
                and not is_installed(found.origin)
            ):
                yield importlib.import_module(name)


class _Walk:
    def __init__(self) -> None:
        self.places: Places = {}
        self.seen: dict[int, tuple[Any, str]] = {}

    def note(self, place: str, value: Any) -> None:
        found = digest(self.outline(value, 0))
        earlier = self.places.get(place)  # two things of one name must both count
        self.places[place] = digest(earlier, found) if earlier not in (None, "", found) else found

    def outline(self, value: Any, depth: int) -> Any:
        """Plain data that stands for `value`. Code gets places of its own."""
        if isinstance(value, _ATOMS):
            return repr(value)
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return array_digest(value)
        if id(value) in self.seen or depth > _DEEPEST:
            return self.seen.get(id(value), (None, "…"))[1]
        if isinstance(value, types.FunctionType | type | types.ModuleType):
            return self.code(value)
        self.seen[id(value)] = value, "itself"
        try:
            return [self.outline(part, depth + 1) for part in self.contents(value, depth)]
        finally:
            del self.seen[id(value)]

    def contents(self, value: Any, depth: int) -> Iterator[Any]:
        if isinstance(value, Mapping):
            yield from (part for pair in value.items() for part in pair)
        elif isinstance(value, set | frozenset):
            yield from sorted(repr(self.outline(item, depth + 1)) for item in value)
        elif isinstance(value, list | tuple) or type(value).__name__ == "deque":
            yield from value
        elif isinstance(value, types.CodeType):
            yield from (value.co_code, value.co_names, value.co_consts, value.co_exceptiontable)
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, property | functools.cached_property):
            yield getattr(value, "fget", None) or getattr(value, "func", None)
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif callable(value) and hasattr(value, "__wrapped__") or isinstance(value, classmethod):
            yield value.__wrapped__
        else:
            yield type(value)
            yield from self.fields(value)

    def fields(self, value: Any) -> Iterator[Any]:
        """Of a library's object only the plain data: the rest is its caches and its machinery."""
        fields = getattr(value, "__dict__", None) or {}
        slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
        is_own, kind = is_users(type(value).__module__), type(value).__module__.partition(".")[0]
        if kind in ("logging", "threading", "_io", "io", "random", "typing"):
            return
        for name, field in (dict(fields) | slots).items():
            if is_own or not name.startswith("_") or kind == "pandas":
                yield from (name, field) if kind != "pandas" else ()
        if kind == "pandas" and hasattr(value, "to_numpy"):
            yield value.to_numpy()

    def code(self, value: Any) -> str:
        is_module = isinstance(value, types.ModuleType)
        module = value.__name__ if is_module else getattr(value, "__module__", None)
        name = str(module) if is_module else f"{module}.{value.__qualname__}"
        is_wrapper = not is_module and not isinstance(value, type) and hasattr(value, "__wrapped__")
        if not is_users(module) or module == "__main__" and is_module:
            closed = getattr(value, "__closure__", None) and "<locals>" in name and not is_wrapper
            self.seen[id(value)] = value, name
            return digest(name, self.outline(_cells(value), 1)) if closed else name
        taken = {label for _, label in self.seen.values()}
        name = next(
            x for x in (name, *(f"{name}#{n}" for n in range(2, len(taken) + 3))) if x not in taken
        )
        self.seen[id(value)] = value, name
        if isinstance(value, types.FunctionType):
            self.function(name, value)
            return name
        if is_module and not str(getattr(value, "__file__", None) or ".py").endswith(".py"):
            self.places[name] = file_digest(value.__file__)
        for key, member in list(vars(value).items()):
            is_bookkeeping = key.startswith("__") and not callable(member) or key == "_abc_impl"
            if not is_bookkeeping and key != "__annotate_func__":
                self.note(f"{name}.{key}=", member)
        if not is_module:
            self.note(name, value.__bases__)
        return name

    def function(self, name: str, function: types.FunctionType) -> None:
        code = function.__code__
        if hasattr(function, "__wrapped__") and is_installed(code.co_filename):
            return self.note(name, function.__wrapped__)
        self.note(name, (code, function.__defaults__, function.__kwdefaults__))
        for key, value in _cells(function).items():
            self.note(f"{name}:{key}", value)
        for key in dict.fromkeys(x for each in _nested(code) for x in each.co_names):
            place = f"{function.__module__}.{key}="
            if key in function.__globals__ and place not in self.places and key[:2] != "__":
                self.places[place] = ""
                self.note(place, function.__globals__[key])
        for module in _imported_by(code):
            self.outline(module, 0)
        return None


def _cells(function: Any) -> dict[str, Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            cells[name] = cell.cell_contents
    return cells


def places_of(values: Mapping[str, Any]) -> Places:
    """A digest for each of `values`, and for each piece of the user's code and data behind them."""
    walk = _Walk()
    for name, value in values.items():
        walk.note(name, value)
    return walk.places


def steady(*readings: Places) -> Places:
    """The places of several readings, with those that differ between them marked as changing."""
    names = sorted({name for reading in readings for name in reading})
    values = {name: {reading.get(name) for reading in readings} for name in names}
    return {name: str(seen.pop()) if len(seen) == 1 else CHANGING for name, seen in values.items()}


def first_change(before: Places, after: Places) -> str | None:
    """The name of a place that differs, if any does."""
    pairs = {name: (before.get(name), after.get(name)) for name in before | after}
    changed = [name for name, pair in pairs.items() if pair[0] != pair[1] and CHANGING not in pair]
    return min(changed, key=lambda name: None in pairs[name]).rstrip("=") if changed else None

"""The one error that means "the input is wrong", and helpers that raise it."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """An error for a name that is not in `known`, suggesting the nearest one."""
    names = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1)
    if nearest:
        return InputError(f"unknown {kind} {name!r}; did you mean {names[nearest[0]]!r}?")
    return InputError(f"unknown {kind} {name!r}; choose from {', '.join(names.values())}")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{module} is not available ({error});"
            f' in the qjax checkout run: pip install ".[{extra}]"'
        ) from error


def import_object(reference: str) -> Any:
    """The object that `module:name` refers to."""
    module, _, name = reference.partition(":")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError, SyntaxError) as error:
        raise InputError(f"cannot import {reference!r}: {error}") from error

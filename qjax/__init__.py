"""Value-based reinforcement learning in JAX: many seeds, intervals and exact ground truth.

Names load at first use, so importing qjax changes no JAX setting and starts no backend.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qjax import exact as exact
    from qjax import testing as testing
    from qjax.analysis import stats as stats
    from qjax.api import Result as Result
    from qjax.api import cache_compilations as cache_compilations
    from qjax.api import load as load
    from qjax.api import sweep as sweep
    from qjax.api import train as train
    from qjax.core import Agent as Agent
    from qjax.core import Env as Env
    from qjax.core import Spec as Spec
    from qjax.core import TimeStep as TimeStep
    from qjax.core import Transition as Transition
    from qjax.engine.recommended import make_agent as make_agent
    from qjax.envs.finite import FiniteMDP as FiniteMDP
    from qjax.envs.registry import make_env as make_env
    from qjax.errors import InputError as InputError
    from qjax.exact import solve as solve
    from qjax.schedules import Clock as Clock
    from qjax.schedules import Schedule as Schedule
    from qjax.settings import static as static

_NAMES = {
    "api": "Result cache_compilations load sweep train",
    "core": "Agent Env Spec TimeStep Transition",
    "engine.recommended": "make_agent",
    "envs.finite": "FiniteMDP",
    "envs.registry": "make_env",
    "errors": "InputError",
    "exact": "solve",
    "schedules": "Clock Schedule",
    "settings": "static",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
_MODULES = {"exact": "exact", "stats": "analysis.stats", "testing": "testing"}
__all__ = sorted([*_HOMES, *_MODULES])


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"qjax.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"qjax.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'qjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

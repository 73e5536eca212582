"""Value-based reinforcement learning in JAX: many seeds, intervals and exact ground truth.

Names load at first use, so importing qjax changes no JAX setting and starts no backend.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qjax import exact as exact
    from qjax import testing as testing
    from qjax.agents.deep import DeepAgent as DeepAgent
    from qjax.agents.dqn import DQN as DQN
    from qjax.agents.drqn import DRQN as DRQN
    from qjax.agents.pqn import PQN as PQN
    from qjax.agents.stable_dqn import StableDQN as StableDQN
    from qjax.agents.tabular import Tabular as Tabular
    from qjax.analysis import stats as stats
    from qjax.analysis.animation import animate as animate
    from qjax.analysis.drawing import draw as draw
    from qjax.api import cache_compilations as cache_compilations
    from qjax.api import load as load
    from qjax.api import sweep as sweep
    from qjax.core import Agent as Agent
    from qjax.core import Env as Env
    from qjax.core import Recommended as Recommended
    from qjax.core import TimeStep as TimeStep
    from qjax.core import Transition as Transition
    from qjax.envs.finite import FiniteMDP as FiniteMDP
    from qjax.envs.registry import make_env as make_env
    from qjax.errors import InputError as InputError
    from qjax.exact import solve as solve
    from qjax.parts.bootstraps import Bootstrap as Bootstrap
    from qjax.parts.explorations import Exploration as Exploration
    from qjax.parts.heads import Head as Head
    from qjax.parts.replays import Replay as Replay
    from qjax.parts.target_rules import TargetRule as TargetRule
    from qjax.result import Result as Result
    from qjax.schedules import Clock as Clock
    from qjax.schedules import Schedule as Schedule
    from qjax.settings import count as count
    from qjax.settings import number as number
    from qjax.settings import rate as rate
    from qjax.settings import static as static
    from qjax.spec import Spec as Spec
    from qjax.stepper import Stepper as Stepper
    from qjax.study.defaults import make_agent as make_agent
    from qjax.training import train as train
    from qjax.tuning import tune as tune

_NAMES = {
    "agents.deep": "DeepAgent",
    "agents.dqn": "DQN",
    "agents.pqn": "PQN",
    "agents.drqn": "DRQN",
    "agents.stable_dqn": "StableDQN",
    "agents.tabular": "Tabular",
    "analysis.drawing": "draw",
    "analysis.animation": "animate",
    "api": "cache_compilations load sweep",
    "core": "Agent Env Recommended TimeStep Transition",
    "envs.finite": "FiniteMDP",
    "envs.registry": "make_env",
    "errors": "InputError",
    "exact": "solve",
    "parts.bootstraps": "Bootstrap",
    "parts.explorations": "Exploration",
    "parts.heads": "Head",
    "parts.replays": "Replay",
    "parts.target_rules": "TargetRule",
    "result": "Result",
    "schedules": "Clock Schedule",
    "settings": "count number rate static",
    "spec": "Spec",
    "stepper": "Stepper",
    "study.defaults": "make_agent",
    "training": "train",
    "tuning": "tune",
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

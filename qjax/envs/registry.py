"""Environments by name."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from qjax.core import Env
from qjax.envs import grid, gymnax, textbook
from qjax.envs.acrobot import Acrobot
from qjax.envs.cartpole import CartPole
from qjax.envs.gymnasium import Atari, Gymnasium
from qjax.envs.maps import read_map
from qjax.envs.mountain_car import MountainCar
from qjax.envs.taxi import taxi
from qjax.errors import InputError, import_object, unknown

_LAKE_8X8 = "SFFFFFFF FFFFFFFF FFFHFFFF FFFFFHFF FFFHFFFF FHHFFFHF FHFFHFHF FFFHFFFG"
ENVS: dict[str, Callable[[], Env]] = {
    "CliffWalking-v1": grid.cliff_walking,
    "CliffWalkingSlippery-v1": lambda: grid.cliff_walking(slip=2 / 3),
    "FrozenLake-v1": lambda: grid.frozen_lake("SFFF FHFH FFFH HFFG", time_limit=100),
    "FrozenLake8x8-v1": lambda: grid.frozen_lake(_LAKE_8X8, time_limit=200),
    "WindyGrid-v0": grid.windy_grid,
    "GridWorld": grid.GridWorld,
    "Taxi-v4": taxi,
    "RandomWalk5-v0": lambda: textbook.random_walk(5, left_reward=0.0),
    "RandomWalk19-v0": lambda: textbook.random_walk(19, left_reward=-1.0),
    "MaximizationBias-v0": textbook.maximization_bias,
    "Baird-v0": textbook.baird,
    "CartPole-v1": CartPole,
    "Acrobot-v1": Acrobot,
    "MountainCar-v0": MountainCar,
}


def is_map_file(source: Any) -> bool:
    """Whether `source` names a file and not an environment."""
    if not isinstance(source, str) or source in ENVS:
        return isinstance(source, Path)
    is_reference = ":" in source and not Path(source).is_absolute()
    return Path(source).is_file() or not is_reference and ("." in source or "/" in source)


def _from_name(name: str) -> Any:
    library, _, rest = name.partition(":")
    if library == "gymnasium":
        return (Atari if rest.startswith("ALE/") else Gymnasium)(source=rest)
    if library == "gymnax":
        return gymnax.make(rest)
    if rest:
        return import_object(name)
    if name not in ENVS:
        raise unknown("environment", name, ENVS)
    return ENVS[name]()


def _is_gymnasium(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("gymnasium"), "Env", ()))


def find_env(source: Any) -> Env:
    """The environment that `source` stands for, before any settings."""
    if is_map_file(source):
        layout = read_map(Path(source))
        try:
            return grid.GridWorld().configure({"layout": layout})
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
    found = _from_name(source) if isinstance(source, str) else source
    if _is_gymnasium(found):
        raise InputError(
            "each seed needs its own Gymnasium environment: pass a function that makes one"
        )
    try:
        built = found() if callable(found) and not isinstance(found, Env) else found
    except TypeError as error:
        raise InputError(f"cannot build {source} without arguments: {error}") from error
    if _is_gymnasium(built):
        built.close()
        return Gymnasium(source=found)
    if not isinstance(built, Env):
        raise InputError(f"{source!r} is not a qjax.Env or a Gymnasium environment")
    return built


def make_env(source: Any, **settings: Any) -> Env:
    """An environment with checked settings.

    Args:
        source: A built-in id, a map file, `gymnax:ID`, `gymnasium:ID`, `module:name`, an `Env`,
            or a function that returns an `Env` or a Gymnasium environment.
    """
    return find_env(source).configure(settings)

"""Environments by name. A new built-in world is a file beside this one and a line in `ENVS`."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import Any

from qjax.core import Environment, Recommended
from qjax.envs.maps import read_map
from qjax.errors import InputError, import_object, require, unknown

ENVS = {
    "CliffWalking-v1": "grid_worlds:CliffWalking",
    "CliffWalkingSlippery-v1": "grid_worlds:SlipperyCliffWalking",
    "FrozenLake-v1": "grid_worlds:FrozenLake",
    "FrozenLake8x8-v1": "grid_worlds:FrozenLake8x8",
    "WindyGrid-v0": "grid_worlds:WindyGrid",
    "DynaMaze-v0": "grid_worlds:DynaMaze",
    "GridWorld": "grid:GridWorld",
    "Taxi-v4": "taxi:taxi",
    "Blackjack-v1": "blackjack:blackjack",
    "RandomWalk5-v0": "textbook:short_walk",
    "RandomWalk19-v0": "textbook:long_walk",
    "MaximizationBias-v0": "textbook:maximization_bias",
    "Baird-v0": "textbook:baird",
    "CartPole-v1": "cartpole:CartPole",
    "Acrobot-v1": "acrobot:Acrobot",
    "MountainCar-v0": "mountain_car:MountainCar",
}
LIBRARIES = ("gymnasium", "gymnax", "pgx")
_ATARI = re.compile(r"(ale_py:)?(ALE/\w+-v\d+|\w+(NoFrameskip|Deterministic)-v[04])")


def _built_in(name: str) -> Environment:
    return import_object(f"qjax.envs.{ENVS[name]}")()


def is_map_file(source: Any) -> bool:
    """Whether `source` names a file and not an environment."""
    if not isinstance(source, str) or source in ENVS:
        return isinstance(source, Path)
    is_reference = ":" in source and not os.path.isabs(source)
    return os.path.isfile(source) or not is_reference and ("." in source or "/" in source)


def _is_atari(name: str) -> bool:
    """By its id, or else by where Gymnasium says that it comes from."""
    if _ATARI.fullmatch(name):
        return "-ram" not in name
    registry = require("gymnasium", "gymnasium").registry
    if name.removeprefix("ale_py:") not in registry and name.endswith(("-v0", "-v4")):
        with contextlib.suppress(ImportError):
            import ale_py  # noqa: F401  # registers its games
    entry = registry.get(name.removeprefix("ale_py:"))
    return "ale_py" in str(getattr(entry, "entry_point", "")) and "-ram" not in name


def _from_name(name: str) -> Any:
    library, _, rest = name.partition(":")
    if library not in LIBRARIES:
        if not rest and name not in ENVS:
            raise unknown("environment", name, ENVS)
        return import_object(name) if rest else _built_in(name)
    twin = _built_in(rest).recommended if rest in ENVS else Recommended()
    if library == "gymnasium":
        kind = import_object(f"qjax.envs.gymnasium:{'Atari' if _is_atari(rest) else 'Gymnasium'}")
        return kind(source=rest, twin=twin)
    make = import_object(f"qjax.envs.{library}:make")
    return make(rest, twin) if library == "gymnax" else make(rest)


def find_env(source: Any) -> Environment:
    """The environment that `source` stands for, before any settings."""
    if is_map_file(source):
        layout = read_map(Path(source))
        try:
            return _built_in("GridWorld").configure({"layout": layout})
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
    found = _from_name(source) if isinstance(source, str) else source
    hosted: Any = getattr(sys.modules.get("gymnasium"), "Env", ())
    if isinstance(found, hosted):
        raise InputError(
            "each seed needs its own Gymnasium environment: pass a function that makes one"
        )
    is_hosted = isinstance(found, type) and issubclass(found, hosted)
    built: Any = found
    if callable(found) and not (is_hosted or isinstance(found, Environment)):
        try:
            built = found()
        except TypeError as error:
            # Only a Gymnasium factory takes the settings as its arguments.
            is_hosted = hosted != () and not isinstance(found, type) and "required" in str(error)
            if not is_hosted:
                raise InputError(f"cannot build {source} without arguments: {error}") from error
    hosted = getattr(sys.modules.get("gymnasium"), "Env", ())  # the factory may have imported it
    if isinstance(built, hosted):
        built.close()
        is_hosted = True
    if is_hosted:
        return import_object("qjax.envs.gymnasium:Gymnasium")(source=found)
    if not isinstance(built, Environment):
        raise InputError(f"{source!r} is not a qjax.Env or a Gymnasium environment")
    return built


def make_env(source: Any, **settings: Any) -> Any:
    """An environment with checked settings.

    Args:
        source: A built-in id, a map file, `gymnasium:ID`, `gymnax:ID`, `pgx:ID`, `module:name`, an
            `Env`, or a function that returns an `Env` or a Gymnasium environment.
    """
    return find_env(source).configure(settings)

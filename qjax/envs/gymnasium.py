"""Gymnasium environments, whose state lives in Python. The engine steps one copy for each seed."""

import ast
import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from qjax.core import Env, Model, Spec
from qjax.envs.finite import FiniteMDP
from qjax.errors import InputError, require
from qjax.settings import static

_MOST_STATES = 10_000_000


class Codec(NamedTuple):
    """How one environment's observations and actions map to the agent's."""

    spec: Spec
    encode: Callable[[Any], Any]
    first_action: int


def _digits(space: Any) -> list[tuple[int, int]] | None:
    """The size and lowest value of each digit of a finite space; None for any other."""
    spaces = require("gymnasium", "gymnasium").spaces
    if isinstance(space, spaces.Discrete):
        return [(int(space.n), int(space.start))]
    if isinstance(space, spaces.MultiDiscrete):
        return list(zip(space.nvec.ravel().tolist(), space.start.ravel().tolist(), strict=True))
    if isinstance(space, spaces.MultiBinary):
        return [(2, 0)] * math.prod(space.shape)
    if not isinstance(space, spaces.Tuple | spaces.Dict):
        return None
    parts = [
        _digits(part) for part in (space.values() if isinstance(space, spaces.Dict) else space)
    ]
    return None if None in parts else [digit for part in parts if part for digit in part]


def _values(space: Any, obs: Any) -> list[int]:
    """The digits of an observation, in the order of `_digits`."""
    if isinstance(obs, Mapping):
        return [value for key in space for value in _values(space[key], obs[key])]
    if hasattr(space, "spaces"):
        return [value for pair in zip(space, obs, strict=True) for value in _values(*pair)]
    return np.ravel(obs).tolist()


def _state_number(space: Any, digits: list[tuple[int, int]], obs: Any) -> int:
    number = 0
    values = [obs] if isinstance(obs, int | np.integer) else _values(space, obs)
    for value, (size, lowest) in zip(values, digits, strict=True):
        if not 0 <= value - lowest < size:
            raise InputError(f"the environment gave {obs!r}, which is outside its space {space}")
        number = number * size + int(value) - lowest
    return number


def _codec(env: Any, frame_stack: int) -> Codec:
    spaces = require("gymnasium", "gymnasium").spaces
    actions, space = env.action_space, env.observation_space
    if not isinstance(actions, spaces.Discrete):
        kind = "continuous actions" if isinstance(actions, spaces.Box) else "actions"
        raise InputError(f"value-based agents need Discrete actions, not the {kind} {actions}")
    count, first, digits = int(actions.n), int(actions.start), _digits(space)
    sizes = tuple(size for size, _ in digits or ())
    if digits and math.prod(sizes) <= _MOST_STATES:
        spec = Spec(count, num_states=math.prod(sizes), factors=sizes if len(sizes) > 1 else ())
        return Codec(spec, functools.partial(_state_number, space, digits), first)
    if isinstance(space, spaces.Box):
        dtype = space.dtype.name if space.dtype.itemsize == 1 else "float32"
        return Codec(Spec(count, space.shape, dtype, frame_stack=frame_stack), np.asarray, first)
    if not space.is_np_flattenable:
        raise InputError(f"observations of no fixed size are not supported: {space}")
    spec = Spec(count, (spaces.flatdim(space),), "float32")
    return Codec(spec, functools.partial(spaces.flatten, space), first)


def _literal(value: Any) -> Any:
    """A keyword argument that may have come as text from the command line."""
    if not isinstance(value, str):
        return tuple(value) if isinstance(value, list) else value
    try:
        return _literal(
            ast.literal_eval(value.capitalize() if value in ("true", "false") else value)
        )
    except (ValueError, SyntaxError):
        return value


class Gymnasium(Env):
    """An id for `gymnasium.make`, or a function that builds an environment.

    Any setting but `time_limit` is passed on to it as a keyword argument.
    """

    source: Any = static(None, kind="object")
    options: Any = static((), kind="object")

    def rules(self) -> dict[str, Any]:
        return {"time_limit": super().rules()["time_limit"]}

    def accepts(self, key: str) -> bool:
        return True

    def configure(self, changes: Mapping[str, Any]) -> Self:
        own = {key: value for key, value in changes.items() if key in self.rules()}
        extra = {key: _literal(value) for key, value in changes.items() if key not in own}
        options = tuple(sorted((dict(self.options) | extra).items()))
        return Env.configure(self.replace(options=options), own)

    def check(self) -> None:
        self.codec()

    def _build(self, **options: Any) -> Any:
        gymnasium = require("gymnasium", "gymnasium")
        if isinstance(self.source, str):
            return gymnasium.make(self.source, disable_env_checker=True, **options)
        return self.source(**options)

    def open(self) -> Any:
        """A new copy of the environment."""
        options = dict(self.options)
        if self.time_limit and isinstance(self.source, str):
            options["max_episode_steps"] = -1  # ours replaces the registered limit
        return self._build(**options)

    def _frame_stack(self) -> int:
        return 0

    def codec(self) -> Codec:
        """The mapping between the environment's spaces and the agent's arrays."""
        return _inspect(self)[0]

    def spec(self) -> Spec:
        return self.codec().spec

    @property
    def num_actions(self) -> int:
        return self.spec().num_actions

    @property
    def num_states(self) -> int:
        return self.spec().num_states

    @property
    def episode_limit(self) -> int:
        """The time limit in force, ours or Gymnasium's own; 0 if there is none."""
        return self.time_limit or _inspect(self)[2]

    def model(self) -> Model | None:
        return _inspect(self)[1]


@functools.lru_cache(maxsize=64)
def _inspect(wrapper: Gymnasium) -> tuple[Codec, Model | None, int]:
    gymnasium = require("gymnasium", "gymnasium")
    try:
        with warnings.catch_warnings(action="ignore"):
            env = wrapper.open()
    except InputError:
        raise
    except (gymnasium.error.Error, ImportError, TypeError, ValueError, KeyError) as error:
        raise InputError(f"cannot make {wrapper.source}: {' '.join(str(error).split())}") from error
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{wrapper.source} must give a Gymnasium environment, got {type(env)}")
    with env:
        codec, inner, model = _codec(env, wrapper._frame_stack()), env.unwrapped, None
        # A factory's wrappers, or Taxi's fickle passenger, would make `P` a wrong model.
        plain = isinstance(wrapper.source, str) and not getattr(inner, "fickle_passenger", False)
        if plain and hasattr(inner, "P") and hasattr(inner, "initial_state_distrib"):
            model = FiniteMDP.from_table(inner.P, inner.initial_state_distrib).model()
        return codec, model, getattr(env.spec, "max_episode_steps", None) or 0


class Atari(Gymnasium):
    """An ALE game as the 2015 paper saw it: 84 × 84 grey, every fourth frame, four stacked."""

    def _build(self, **options: Any) -> Any:
        gymnasium = require("gymnasium", "atari")
        ale = require("ale_py", "atari")
        require("cv2", "atari")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
        game = super()._build(**{"frameskip": 1, "repeat_action_probability": 0.0} | options)
        wrappers = gymnasium.wrappers
        return wrappers.FrameStackObservation(
            wrappers.AtariPreprocessing(game), self._frame_stack()
        )

    def _frame_stack(self) -> int:
        return 4

    @property
    def episode_limit(self) -> int:
        return self.time_limit or 27_000  # ALE's own 108,000 frames

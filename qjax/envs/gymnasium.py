"""Gymnasium environments, whose state lives in Python. The loop steps one copy for each seed."""

import ast
import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from qjax.core import Habits, HostEnv, Model, Recommended
from qjax.envs import gymnasium_trials
from qjax.envs.gymnasium_copy import GymnasiumCopy, layers_of, tells_legal_actions
from qjax.envs.spaces import Codec, Leaf, leaves_of
from qjax.errors import InputError, require
from qjax.settings import count, hidden
from qjax.spec import Spec
from qjax.types import Json

_FEW_PAIRS = 5000  # of states and actions: a table covers them within the default budget


def _literal(value: Any) -> Any:
    """A keyword argument that may have come as text from the command line."""
    if not isinstance(value, str):
        return value
    try:
        return ast.literal_eval(value.capitalize() if value in ("true", "false", "none") else value)
    except (ValueError, SyntaxError):
        return value


def _with_option(options: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    """`options` with a value under a dotted key, which reaches into dicts."""
    name, _, rest = key.partition(".")
    inner = options.get(name)
    nested = _with_option(inner if isinstance(inner, dict) else {}, rest, value) if rest else value
    return options | {name: nested}


class _Outline(NamedTuple):
    leaves: tuple[Leaf, ...]
    num_actions: int
    first_action: int
    masked: bool
    own_limit: int
    left_out: tuple[str, ...]


class Gymnasium(HostEnv):
    """An id for `gymnasium.make`, or a function that builds an environment.

    Any setting but `time_limit` is passed on to it as a keyword argument.
    """

    time_limit: int = count(
        None, "steps after which an episode is cut short; auto keeps its own, 0 lifts it", auto=True
    )
    source: Any = hidden(None)
    options: Any = hidden(())
    twin: Recommended = hidden(Recommended())  # of the built-in world with the same id
    counts_boxes: bool = hidden(False)

    def accepts(self, key: str) -> bool:
        return True

    def configure(self, changes: Mapping[str, Any]) -> Self:
        options = dict(self.options)
        for key, value in changes.items():
            if key not in self.rules():
                options = _with_option(options, key, _literal(value))
        own = {key: value for key, value in changes.items() if key in self.rules()}
        return HostEnv.configure(self.replace(options=tuple(sorted(options.items()))), own)

    def settings_in_use(self) -> dict[str, Any]:
        limit = {} if self.time_limit is None else {"time_limit": self.time_limit}
        return limit | dict(self.options)

    def origin(self) -> Any:
        return f"gymnasium:{self.source}" if isinstance(self.source, str) else self.source

    def has_own_code(self) -> bool:
        return True

    def check(self) -> None:
        self.spec()

    def _make(self, **options: Any) -> Any:
        gymnasium = require("gymnasium", "gymnasium")
        if isinstance(self.source, str):
            return gymnasium.make(self.source, disable_env_checker=True, **options)
        return self.source(**options)

    def build(self, **more: Any) -> Any:
        """A new Gymnasium environment."""
        gymnasium = require("gymnasium", "gymnasium")
        try:
            with warnings.catch_warnings(action="ignore"):
                env = self._make(**dict(self.options) | more)
        except InputError:
            raise
        except (gymnasium.error.Error, ImportError, TypeError, ValueError, KeyError) as error:
            name = getattr(self.source, "__name__", self.source)
            raise InputError(f"cannot make {name}: {' '.join(str(error).split())}") from error
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{self.source} must give a Gymnasium environment, got {type(env)}")
        return env

    def open(self, rendering: bool = False) -> GymnasiumCopy:
        env = None
        if rendering:
            with contextlib.suppress(InputError):  # a factory need not take the keyword
                env = self.build(render_mode="rgb_array")
        env = self.build() if env is None else env
        return GymnasiumCopy(env, self.codec, self._outline.masked, self.time_limit)

    @functools.cached_property
    def _outline(self) -> _Outline:
        spaces = require("gymnasium", "gymnasium").spaces
        with contextlib.closing(self.build()) as env:
            actions, space = env.action_space, env.observation_space
            if not isinstance(actions, spaces.Discrete):
                kind = "continuous actions" if isinstance(actions, spaces.Box) else "actions"
                raise InputError(
                    f"value-based agents need Discrete actions, not the {kind} {actions}"
                )
            found = list(leaves_of(space))
            leaves = tuple(leaf for leaf in found if isinstance(leaf, Leaf) and leaf.size)
            if not leaves:
                raise InputError(
                    f"observations of size 0 or no fixed size are not supported: {space}"
                )
            limits = [
                x._max_episode_steps for x in layers_of(env) if hasattr(x, "_max_episode_steps")
            ]
            left_out = tuple("/".join(map(str, x)) for x in found if not isinstance(x, Leaf))
            codec = Codec(leaves, int(actions.n), int(actions.start))
            masked = tells_legal_actions(GymnasiumCopy(env, codec, False, None))
            limit = min((limit for limit in limits if limit), default=0)
        return _Outline(leaves, int(actions.n), int(actions.start), masked, int(limit), left_out)

    @functools.cached_property
    def codec(self) -> Codec:
        """The mapping between the environment's spaces and the agent's arrays."""
        return Codec(*self._outline[:3], self.counts_boxes)

    def spaces(self) -> Json:
        return self.codec.to_json()

    def notes(self) -> list[str]:
        parts = ", ".join(self._outline.left_out)
        return [f"the agent does not see {parts}, which is no array"] if parts else []

    def spec(self) -> Spec:
        return dataclasses.replace(self.codec.spec, masked=self._outline.masked)

    def as_states(self) -> Self:
        counted = self.replace(counts_boxes=True)
        vars(counted)["_outline"] = self._outline
        return counted if counted.num_states and not self.num_states else self

    @property
    def num_actions(self) -> int:
        return self.codec.num_actions

    @property
    def num_states(self) -> int:
        return self.codec.spec.num_states

    @property
    def episode_limit(self) -> int:
        return self._outline.own_limit if self.time_limit is None else self.time_limit

    @property
    def recommended(self) -> Recommended:
        is_small = 0 < self.as_states().num_states * self.num_actions <= _FEW_PAIRS
        return self.twin._replace(agent="q-learning") if is_small else self.twin

    @functools.cached_property
    def _trials(self) -> tuple[Habits, Model | None]:
        habits = gymnasium_trials.habits_of(self.open, {"the factory": (self.source, self.options)})
        return habits, None if habits.drawn else gymnasium_trials.checked_model(self.open)

    def habits(self) -> Habits:
        return self._trials[0]

    def model(self) -> Model | None:
        return self._trials[1] if self.num_states else None


class Atari(Gymnasium):
    """An ALE game as the 2015 paper saw it: 84 × 84 grey, every fourth frame, four stacked."""

    def _make(self, **options: Any) -> Any:
        wrappers = require("gymnasium", "atari").wrappers
        ale = require("ale_py", "atari")
        require("cv2", "atari").setNumThreads(0)
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
        # ALE's own sticky actions draw from a generator that only reloading the game can seed.
        sticky = options.pop("repeat_action_probability", 0.0)
        usual = {"frameskip": 1, "repeat_action_probability": 0.0, "obs_type": "grayscale"}
        usual |= {} if self.time_limit is None else {"max_num_frames_per_episode": None}
        game = super()._make(**usual | options)
        game = wrappers.StickyAction(game, sticky) if sticky else game
        return wrappers.FrameStackObservation(wrappers.AtariPreprocessing(game), 4)

    def spec(self) -> Spec:
        return dataclasses.replace(super().spec(), frame_stack=4)

    @property
    def episode_limit(self) -> int:
        return 27_000 if self.time_limit is None else self.time_limit  # ALE's own 108,000 frames

    @property
    def recommended(self) -> Recommended:
        return Recommended(deep_steps=10_000_000, agent="nature-dqn")

"""One instance of a Gymnasium environment, in the agent's terms."""

import copy
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from qjax.core import Sighting
from qjax.envs.spaces import Codec
from qjax.errors import InputError
from qjax.sources import Places, is_users, places_of

_DATA = (type(None), bool, int, float, str, bytes, np.ndarray, np.generic)
_MASK = "action_mask"


def layers_of(env: Any) -> Iterator[Any]:
    """The wrappers from the outside in, and the environment itself."""
    yield env
    while env is not env.unwrapped:
        yield (env := env.env)


def _is_data(value: Any, depth: int = 0) -> bool:
    """Whether it is numbers and text throughout, with no handle on anything outside."""
    if isinstance(value, _DATA) or depth > 8:
        return depth <= 8
    if isinstance(value, Mapping | list | tuple | set | frozenset | deque):
        items = value.values() if isinstance(value, Mapping) else value
        return all(_is_data(item, depth + 1) for item in items)
    kind = type(value)
    is_record = is_users(kind.__module__) or kind.__name__ == "RunningMeanStd"
    is_record &= (
        hasattr(value, "__dict__") and not callable(value) and not hasattr(value, "unwrapped")
    )
    return is_record and _is_data(vars(value), depth + 1)


class GymnasiumCopy:
    """With a `time_limit`, that replaces any of the environment's own; 0 lifts them."""

    def __init__(self, env: Any, codec: Codec, masked: bool, time_limit: int | None) -> None:
        self.env, self.codec, self.masked, self.time_limit = env, codec, masked, time_limit
        self.elapsed, self.has_game = 0, False
        self.masks = next(
            (x.action_masks for x in layers_of(env) if hasattr(type(x), "action_masks")), None
        )
        for layer in layers_of(env):
            if time_limit is not None and hasattr(layer, "_max_episode_steps"):
                layer._max_episode_steps = sys.maxsize

    def mask_in(self, obs: Any, info: Mapping[str, Any]) -> Any:
        """The legal actions as the environment gives them, or None."""
        if _MASK in info:
            return info[_MASK]
        if self.masks is not None:
            return self.masks()
        return obs.get(_MASK) if isinstance(obs, dict) else None

    def _legal(self, obs: Any, info: Mapping[str, Any]) -> np.ndarray:
        mask, actions = self.mask_in(obs, info), self.codec.num_actions
        legal = np.ones(actions, bool) if mask is None else np.asarray(mask, bool)
        if legal.shape != (actions,):
            raise InputError(f"the action mask must have shape ({actions},), got {legal.shape}")
        return legal

    def raw_reset(self, seed: int) -> tuple[Any, Mapping[str, Any]]:
        """The environment's own observation and info."""
        self.elapsed, inner = 0, self.env.unwrapped
        if hasattr(inner, "ale"):  # a seed makes ALE load its game again
            if not self.has_game:
                self.env.reset(seed=0)
            self.has_game, inner.np_random = True, np.random.default_rng(seed)
        first = self.env.reset(seed=None if self.has_game else seed)
        if not isinstance(first, tuple) or len(first) != 2 or not isinstance(first[1], Mapping):
            raise InputError("the environment's reset must return (observation, info)")
        return first

    def reset(self, seed: int) -> Sighting:
        obs, info = self.raw_reset(seed)
        return Sighting(self.codec.encode(obs), self._legal(obs, info) if self.masked else None)

    def raw_step(self, action: int) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        """The environment's own five values, checked."""
        outcome = self.env.step(action + self.codec.first_action)
        try:
            obs, reward, terminated, truncated, info = outcome
        except (TypeError, ValueError):
            raise InputError(
                "the environment's step must return five values:"
                " (observation, reward, terminated, truncated, info)"
            ) from None
        try:
            paid = reward if type(reward) is float else float(np.asarray(reward).item() + 0)
        except (TypeError, ValueError):
            raise InputError(
                f"the environment's reward must be one number, got {reward!r}"
            ) from None
        self.elapsed += 1
        return obs, paid, bool(terminated), bool(truncated) or self.elapsed == self.time_limit, info

    def step(self, action: int) -> Sighting:
        obs, reward, terminated, truncated, info = self.raw_step(action)
        legal = self._legal(obs, info) if self.masked else None
        try:
            seen = self.codec.encode(obs)
        except InputError:
            if not terminated:  # nothing is ever read from a terminal observation
                raise
            seen = self.codec.spec.blank_obs()
        return Sighting(seen, legal, reward, terminated, truncated, info)

    def _data(self) -> Iterator[tuple[Any, str, Any]]:
        for layer in layers_of(self.env):
            for name, value in list(vars(layer).items()):
                if name != "_np_random_seed" and _is_data(value):
                    yield layer, name, value

    def contents(self) -> Places:
        data = self._data()
        return places_of({f"{type(x).__name__}().{name}": value for x, name, value in data})

    def mirror(self, other: "GymnasiumCopy") -> None:
        twins = dict(zip(map(id, layers_of(other.env)), layers_of(self.env), strict=True))
        memo: dict[int, Any] = {}
        for layer, name, value in other._data():
            if vars(twins[id(layer)]).get(name) is not value:
                vars(twins[id(layer)])[name] = copy.deepcopy(value, memo)

    def render(self) -> np.ndarray:
        inner = self.env.unwrapped
        inner.render_mode = inner.render_mode or "rgb_array"
        try:
            picture = self.env.render()
        except NotImplementedError:
            picture = None
        except sys.modules["gymnasium"].error.Error as error:
            raise InputError(f"cannot draw the environment: {error}") from error
        if not isinstance(picture, np.ndarray):
            raise InputError("the environment cannot be drawn: its render gives no rgb_array")
        return picture

    def close(self) -> None:
        self.env.close()


def tells_legal_actions(trial: GymnasiumCopy) -> bool:
    """Whether the environment tells its legal actions, at its reset or at its first step."""
    if trial.mask_in(*trial.raw_reset(0)) is not None:
        return True
    obs, *_, info = trial.raw_step(0)
    return trial.mask_in(obs, info) is not None

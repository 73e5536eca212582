"""gymnax 1.x environments inside the compiled sweep."""

import dataclasses
import functools
import importlib.metadata
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from qjax.core import Env, Recommended, TimeStep
from qjax.errors import InputError, require, unknown
from qjax.settings import array, number, static
from qjax.types import Array, Key, Observation, World

_LIMIT = "max_steps_in_episode"


class Gymnax(Env):
    """Wraps one gymnax environment. Each has a subclass whose settings are its parameters."""

    inner: ClassVar[Any]
    twin: ClassVar[Recommended]  # of the built-in world with the same id

    def _params(self) -> Any:
        values = {name: getattr(self, name) for name in self.rules() if name != "time_limit"}
        values = {name: value for name, value in values.items() if value is not None}
        # Some observations hold the time as a share of the limit.
        limit = jnp.where(self.time_limit > 0, self.time_limit, np.iinfo(np.int32).max)
        return self.inner.default_params.replace(**values, **{_LIMIT: limit})

    @property
    def num_actions(self) -> int:
        return self.inner.num_actions

    @property
    def num_states(self) -> int:
        return int(getattr(self._space(), "n", 0))

    @property
    def recommended(self) -> Recommended:
        return self.twin

    def origin(self) -> str:
        return f"gymnax:{type(self).__name__}"

    def has_own_code(self) -> bool:
        return True  # another library's, which may change

    def _space(self) -> Any:
        return self.inner.observation_space(self.inner.default_params)

    def observation_bounds(self) -> tuple[Any, Any] | None:
        space = self._space()
        return (space.low, space.high) if hasattr(space, "low") else None

    def _shown(self, obs: Observation) -> Observation:
        return jnp.reshape(obs, ()).astype(jnp.int32) if self.num_states else obs

    def reset(self, key: Key) -> tuple[World, Observation]:
        obs, state = self.inner.reset_env(key, self._params())
        return state, self._shown(obs)

    def step(self, key: Key, state: World, action: Array) -> tuple[World, TimeStep]:
        params = self._params()
        obs, state, reward, terminated, _ = self.inner.step_env(key, state, action, params)
        scalars = reward, terminated, self.inner.is_truncated(state, params)
        reward, terminated, truncated = (jnp.reshape(x, ()) for x in scalars)
        return state, TimeStep(self._shown(obs), reward, terminated, truncated)


def _setting(default: Any) -> Any:
    if isinstance(default, float):
        return number(default)
    return static(default) if isinstance(default, bool | int) else array()


@functools.cache
def make(name: str, twin: Recommended) -> Gymnax:
    """The environment that `gymnax.make(name)` gives."""
    gymnax = require("gymnax", "gymnax")
    version = importlib.metadata.version("gymnax")
    if version.startswith("0."):
        raise InputError(
            f"gymnax {version} cannot tell a time limit from an ending;"
            ' run: pip install --upgrade "gymnax>=1"'
        )
    if name not in gymnax.registered_envs:
        raise unknown("gymnax environment", name, gymnax.registered_envs)
    inner, params = gymnax.make(name)
    if not isinstance(inner.action_space(params), gymnax.environments.spaces.Discrete):
        raise InputError(f"{name} has continuous actions; value-based agents need discrete ones")
    defaults = {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    limit = int(defaults.pop(_LIMIT))
    members = {name: _setting(default) for name, default in defaults.items()}
    members |= {"__annotations__": dict.fromkeys(defaults, Any), "__module__": __name__}
    return type(name, (Gymnax,), members | {"inner": inner, "twin": twin, "time_limit": limit})()

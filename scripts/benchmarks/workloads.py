"""Environments and networks as a user would write them. Release 0.1.0 can load them too."""

import time
from typing import Any

import flax.linen as nn
import gymnasium
import jax
import pgx

import qjax

_BREAKOUT, _POLE = pgx.make("minatar-breakout"), qjax.make_env("CartPole-v1")


class Breakout(qjax.Env):
    """Pgx's game through a plain adapter."""

    num_actions, time_limit = 3, 10_000

    def reset(self, key: jax.Array) -> Any:
        state = _BREAKOUT.init(key)
        return state, state.observation

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Any:
        state = _BREAKOUT.step(state, action, key)
        return state, qjax.TimeStep(state.observation, state.rewards[0], state.terminated)


class Pole(qjax.Env):
    """The built-in CartPole as a user's own class."""

    num_actions, time_limit = 2, 500

    def reset(self, key: jax.Array) -> Any:
        return _POLE.reset(key)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Any:
        return _POLE.step(key, state, action)


class Laboured(gymnasium.Wrapper):
    """Half a millisecond of work in each step."""

    def step(self, action: int) -> Any:
        until = time.thread_time() + 5e-4
        while time.thread_time() < until:
            sum(range(1000))
        return self.env.step(action)


def slow_pole() -> gymnasium.Env:
    return Laboured(gymnasium.make("CartPole-v1"))


class Plain(nn.Module):
    """The built-in network's arithmetic."""

    outputs: int
    hidden: tuple[int, ...]
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def activate(x: jax.Array) -> jax.Array:
            return nn.relu(nn.LayerNorm()(x) if self.layer_norm else x)

        if x.ndim == 4:
            x = activate(nn.Conv(16, (3, 3), padding="VALID")(x)).reshape(len(x), -1)
        for width in self.hidden:
            x = activate(nn.Dense(width)(x))
        return nn.Dense(self.outputs)(x)

"""MountainCar-v0 (Moore, 1990), with Gymnasium's constants."""

import jax
import jax.numpy as jnp

from qjax.core import Env, TimeStep
from qjax.parts import random
from qjax.settings import number

LEFT_END, RIGHT_END, GOAL = -1.2, 0.6, 0.5
_TOP_SPEED = 0.07


class MountainCar(Env):
    """Rock a weak car out of a valley. The state is position and velocity."""

    time_limit = 200
    force: float = number(0.001, "the engine's pull", low=0)
    gravity: float = number(0.0025, "the hill's pull", low=0)

    num_actions = 3

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jnp.stack([0.2 * random.uniform(key) - 0.6, jnp.float32(0)])
        return state, state

    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, TimeStep]:
        position, velocity = state
        velocity += jnp.float32(action - 1) * self.force - jnp.cos(3 * position) * self.gravity
        velocity = jnp.clip(velocity, -_TOP_SPEED, _TOP_SPEED)
        position = jnp.clip(position + velocity, LEFT_END, RIGHT_END)
        velocity = jnp.where((position <= LEFT_END) & (velocity < 0), 0, velocity)
        state = jnp.stack([position, velocity])
        return state, TimeStep(state, jnp.float32(-1), (position >= GOAL) & (velocity >= 0))

"""MountainCar-v0 (Moore, 1990), with Gymnasium's constants."""

import math

import jax.numpy as jnp
import numpy as np

from qjax.core import Env, Recommended, TimeStep
from qjax.envs.drawing import BLUE, GREEN, HEIGHT, INK, WIDTH, Canvas
from qjax.parts import random
from qjax.settings import number
from qjax.types import Array, Key

LEFT_END, RIGHT_END, GOAL = -1.2, 0.6, 0.5
_TOP_SPEED = 0.07


class MountainCar(Env):
    """Rock a weak car out of a valley. The state is position and velocity."""

    time_limit = 200
    force: float = number(0.001, "the engine's pull", low=0)
    gravity: float = number(0.0025, "the hill's pull", low=0)

    num_actions = 3
    recommended = Recommended(deep_steps=120_000)
    frame_milliseconds = 20
    action_names = ("left", "coast", "right")
    observation_names = ("Position", "Velocity")

    def reset(self, key: Key) -> tuple[Array, Array]:
        state = jnp.stack([0.2 * random.uniform(key) - 0.6, jnp.float32(0)])
        return state, state

    def step(self, key: Key, state: Array, action: Array) -> tuple[Array, TimeStep]:
        position, velocity = state
        velocity += jnp.float32(action - 1) * self.force - jnp.cos(3 * position) * self.gravity
        velocity = jnp.clip(velocity, -_TOP_SPEED, _TOP_SPEED)
        position = jnp.clip(position + velocity, LEFT_END, RIGHT_END)
        velocity = jnp.where((position <= LEFT_END) & (velocity < 0), 0, velocity)
        state = jnp.stack([position, velocity])
        return state, TimeStep(state, jnp.float32(-1), (position >= GOAL) & (velocity >= 0))

    def observation_bounds(self) -> tuple[list[float], list[float]]:
        return [LEFT_END, -_TOP_SPEED], [RIGHT_END, _TOP_SPEED]

    def render(self, state: Array) -> np.ndarray:
        def place(position: float) -> tuple[float, float]:
            across = (position - LEFT_END) / (RIGHT_END - LEFT_END)
            return 15 + across * (WIDTH - 30), HEIGHT * (0.57 - 0.38 * math.sin(3 * position))

        canvas, (x, y) = Canvas(), place(GOAL)
        canvas.pen.line([place(at) for at in np.linspace(LEFT_END, RIGHT_END, 100)], INK, 2)
        canvas.pen.line((x, y, x, y - 40), INK, 2)
        canvas.pen.polygon((x, y - 40, x + 22, y - 32, x, y - 24), GREEN)
        x, y = place(float(state[0]))
        canvas.disc(x, y - 12, 12, BLUE)
        return canvas.pixels()

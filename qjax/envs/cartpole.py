"""CartPole-v1 (Barto, Sutton and Anderson, 1983), with Gymnasium's constants."""

import math

import jax.numpy as jnp
import numpy as np

from qjax.core import Env, Recommended, TimeStep
from qjax.envs.drawing import BLUE, HEIGHT, INK, ORANGE, WIDTH, Canvas
from qjax.parts import random
from qjax.settings import number
from qjax.types import Array, Key

TRACK_LIMIT = 2.4
ANGLE_LIMIT = math.radians(12)


class CartPole(Env):
    """Push a cart left or right to keep its pole up. The state is x, ẋ, θ, θ̇."""

    time_limit = 500
    gravity: float = number(9.8, "m/s²")
    cart_mass: float = number(1.0, "kg", positive=True)
    pole_mass: float = number(0.1, "kg", positive=True)
    half_length: float = number(0.5, "half the pole's length, m", positive=True)
    force: float = number(10.0, "strength of a push, N", low=0)
    dt: float = number(0.02, "seconds in a step", positive=True)

    num_actions = 2
    recommended = Recommended(deep_steps=30_000)  # the article's
    frame_milliseconds = 20
    action_names = ("left", "right")

    def reset(self, key: Key) -> tuple[Array, Array]:
        state = 0.1 * random.uniform(key, (4,)) - 0.05
        return state, state

    def step(self, key: Key, state: Array, action: Array) -> tuple[Array, TimeStep]:
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        mass, moment = self.cart_mass + self.pole_mass, self.pole_mass * self.half_length
        push = (jnp.where(action == 1, self.force, -self.force) + moment * spin**2 * sin) / mass
        inertia = self.half_length * (4 / 3 - self.pole_mass * cos**2 / mass)
        spin_rate = (self.gravity * sin - cos * push) / inertia
        acceleration = push - moment * spin_rate * cos / mass
        state = state + self.dt * jnp.stack([speed, acceleration, spin, spin_rate])
        fell = (jnp.abs(state[0]) > TRACK_LIMIT) | (jnp.abs(state[2]) > ANGLE_LIMIT)
        return state, TimeStep(state, jnp.float32(1), fell)

    def render(self, state: Array) -> np.ndarray:
        canvas, scale = Canvas(), WIDTH / (2 * TRACK_LIMIT + 0.6)
        x, y, angle = WIDTH / 2 + float(state[0]) * scale, 0.75 * HEIGHT, float(state[2])
        reach = 2 * self.half_length * scale
        canvas.pen.line((0.3 * scale, y + 14, WIDTH - 0.3 * scale, y + 14), INK, 2)
        canvas.pen.rectangle((x - 26, y - 12, x + 26, y + 12), BLUE)
        canvas.pen.line((x, y, x + reach * math.sin(angle), y - reach * math.cos(angle)), ORANGE, 7)
        return canvas.pixels()

"""Acrobot-v1 (Sutton, 1996), with the book's equations and Gymnasium's constants."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from qjax.core import Env, TimeStep
from qjax.envs.drawing import BLUE, GREEN, HEIGHT, ORANGE, WIDTH, Canvas
from qjax.parts import random
from qjax.settings import number
from qjax.types import Array, Key

_TOP_SPINS = np.array([4 * math.pi, 9 * math.pi], np.float32)


def _observe(state: Array) -> Array:
    upper, lower, upper_spin, lower_spin = state
    angles = [jnp.cos(upper), jnp.sin(upper), jnp.cos(lower), jnp.sin(lower)]
    return jnp.stack([*angles, upper_spin, lower_spin])


class Acrobot(Env):
    """Swing two links of 1 m over the bar by turning their joint. The state is θ₁, θ₂, θ̇₁, θ̇₂."""

    time_limit = 500
    gravity: float = number(9.8, "m/s²")
    upper_mass: float = number(1.0, "kg", positive=True)
    lower_mass: float = number(1.0, "kg", positive=True)
    torque: float = number(1.0, "strength of the motor, N·m", low=0)
    dt: float = number(0.2, "seconds in a step", positive=True)

    num_actions = 3
    frame_milliseconds = 80

    def reset(self, key: Key) -> tuple[Array, Array]:
        state = 0.2 * random.uniform(key, (4,)) - 0.1
        return state, _observe(state)

    def _rates(self, state: Array, torque: Array) -> Array:
        """The state's derivative, for links with their mass at the middle and unit inertia."""
        upper, lower, upper_spin, lower_spin = state
        arm = self.lower_mass / 2
        swing, bend = arm * jnp.sin(lower), arm * jnp.cos(lower)
        lower_inertia = self.lower_mass / 4 + 1
        shared_inertia = lower_inertia + bend
        whole_inertia = self.upper_mass / 4 + 1 + self.lower_mass + lower_inertia + 2 * bend
        lower_pull = arm * self.gravity * jnp.sin(upper + lower)
        upper_pull = (self.upper_mass / 2 + self.lower_mass) * self.gravity * jnp.sin(upper)
        upper_pull += lower_pull - swing * lower_spin * (lower_spin + 2 * upper_spin)
        coupling = shared_inertia / whole_inertia
        lower_rate = torque + coupling * upper_pull - swing * upper_spin**2 - lower_pull
        lower_rate /= lower_inertia - coupling * shared_inertia
        upper_rate = -(shared_inertia * lower_rate + upper_pull) / whole_inertia
        return jnp.stack([upper_spin, lower_spin, upper_rate, lower_rate])

    def step(self, key: Key, state: Array, action: Array) -> tuple[Array, TimeStep]:
        torque = jnp.float32(action - 1) * self.torque

        def runge_kutta(slope: Array, reach: Array) -> tuple[Array, Array]:
            slope = self._rates(state + reach * self.dt * slope, torque)
            return slope, slope

        reaches = jnp.array([0, 0.5, 0.5, 1], jnp.float32)
        first, second, third, fourth = jax.lax.scan(runge_kutta, jnp.zeros_like(state), reaches)[1]
        state = state + self.dt / 6 * (first + 2 * second + 2 * third + fourth)
        angles = (state[:2] + math.pi) % (2 * math.pi) - math.pi
        state = jnp.concatenate([angles, jnp.clip(state[2:], -_TOP_SPINS, _TOP_SPINS)])
        over = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, TimeStep(_observe(state), jnp.float32(over) - 1, over)

    def observation_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        highest = np.array([1, 1, 1, 1, *_TOP_SPINS], float)
        return -highest, highest

    def render(self, state: Array) -> np.ndarray:
        canvas, scale, x, y = Canvas(), HEIGHT / 4.4, WIDTH / 2, HEIGHT / 2
        canvas.pen.line((x - 2.2 * scale, y - scale, x + 2.2 * scale, y - scale), GREEN, 2)
        for angle in (state[0], state[0] + state[1]):
            tip = x + scale * math.sin(angle), y + scale * math.cos(angle)
            canvas.pen.line((x, y, *tip), BLUE, 9)
            canvas.disc(x, y, 7, ORANGE)
            x, y = tip
        return canvas.pixels()

"""What a run has seen of its rewards, so that its network need not work in the user's units.

Nothing here has a constant of its own, so rewards times a power of two give the same bits.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp

from qjax.parts.sums import Sum
from qjax.parts.targets import discount_of
from qjax.types import Array, Real


class Units(NamedTuple):
    """A value in the user's units is `shift + scale × output`."""

    shift: Real = 0.0
    scale: Real = 1.0


class RewardStatistics(NamedTuple):
    """The size of the rewards so far, and the range of their discounted sums."""

    seen: Array
    mean_square: Sum
    running: Array  # [E] discounted sums of the latest rewards
    low: Array
    high: Array

    @classmethod
    def empty(cls, envs: int) -> Self:
        """Before the first reward."""
        zero = jnp.float32(0)
        return cls(jnp.int32(0), Sum.starting_at(0.0), jnp.zeros(envs, jnp.float32), zero, zero)

    def update(self, reward: Array, terminated: Array, gamma: Real) -> Self:
        """Count a step `[E]` of each environment."""
        seen = self.seen + 1
        mean_square = self.mean_square.plus((jnp.mean(reward**2) - self.mean_square.value) / seen)
        sums = reward + self.running
        low, high = jnp.minimum(self.low, sums.min()), jnp.maximum(self.high, sums.max())
        return type(self)(seen, mean_square, discount_of(terminated, gamma) * sums, low, high)

    @property
    def scale(self) -> Array:
        """The root mean square of the rewards: 0 until one is not."""
        return jnp.sqrt(self.mean_square.value)


def divided(value: Real, scale: Real) -> Array:
    """`value / scale`, or `value` if the scale is 0."""
    return value / jnp.where(scale > 0, scale, 1)

"""A wide sum tree for drawing slots in proportion to their priority.

Parents are summed afresh from their children at every change, so float32 sums cannot drift.
"""

from typing import NamedTuple, Self

import chex
import jax.numpy as jnp

from qjax.types import Array

_WIDTH = 16  # children of a node


class SumTree(NamedTuple):
    """Levels from the root down, each `[nodes, 16]`. The last holds the slots' own values."""

    levels: tuple[Array, ...]

    @classmethod
    def empty(cls, capacity: int) -> Self:
        """A tree of `capacity` zeros."""
        levels: list[Array] = []
        while capacity > 1 or not levels:
            capacity = -(-capacity // _WIDTH)
            levels.insert(0, jnp.zeros((capacity, _WIDTH), jnp.float32))
        return cls(tuple(levels))

    @property
    def total(self) -> Array:
        """The sum of all slots."""
        return jnp.sum(self.levels[0])

    def set(self, slots: Array, values: Array) -> Self:
        """Give `slots [B]` new values. A repeated slot takes one of its values."""
        chex.assert_equal_shape([slots, values])
        levels = []
        for level in reversed(self.levels):
            slots, places = slots >> 4, slots & (_WIDTH - 1)
            levels.append(level.at[slots, places].set(values))
            values = jnp.sum(levels[-1][slots], 1)
        return type(self)(tuple(reversed(levels)))

    def find(self, shares: Array) -> tuple[Array, Array]:
        """The slots at `shares [B]` of the total, and their values; never an empty slot."""
        remaining, nodes = shares * self.total, jnp.zeros(shares.shape, jnp.int32)
        for level in self.levels:
            children = level[nodes]
            before = children @ jnp.tri(_WIDTH, k=-1, dtype=jnp.float32).T
            reached = (before <= remaining[:, None]) & (children > 0)
            places = jnp.max(jnp.where(reached, jnp.arange(_WIDTH, dtype=jnp.int32)[None], 0), 1)
            remaining = remaining - before[jnp.arange(len(places)), places]
            nodes = nodes * _WIDTH + places
        return nodes, self.levels[-1][nodes >> 4, places]

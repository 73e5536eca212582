"""A wide sum tree for drawing slots in proportion to their priority.

Parents are summed afresh from their children at every change, so float32 sums cannot drift.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qjax.parts.control import rows
from qjax.parts.matmul import dot, transposed

_WIDTH = 16  # a node's children fill one cache line
_BEFORE = np.tri(_WIDTH, k=-1, dtype=np.float32)


def _children(level: jax.Array, nodes: jax.Array) -> jax.Array:
    """`[16, B]`: with the batch last, sums and maxima over children are whole-vector operations."""
    return transposed(rows(level, nodes))


class SumTree(NamedTuple):
    """Levels from the root down, each `[nodes, 16]`. The last holds the slots' own values."""

    levels: tuple[jax.Array, ...]

    @classmethod
    def empty(cls, capacity: int) -> Self:
        """A tree of `capacity` zeros."""
        levels: list[jax.Array] = []
        while capacity > 1 or not levels:
            capacity = -(-capacity // _WIDTH)
            levels.insert(0, jnp.zeros((capacity, _WIDTH), jnp.float32))
        return cls(tuple(levels))

    @property
    def total(self) -> jax.Array:
        """The sum of all slots."""
        return jnp.sum(self.levels[0])

    def set(self, slots: jax.Array, values: jax.Array) -> Self:
        """Give `slots [B]` new values. A repeated slot takes one of its values."""
        levels = []
        for level in reversed(self.levels):
            nodes, places = slots >> 4, slots & (_WIDTH - 1)
            level = level.at[nodes, places].set(
                values, mode="promise_in_bounds", wrap_negative_indices=False
            )
            levels.append(level)
            slots, values = nodes, jnp.sum(_children(level, nodes), 0)
        return type(self)(tuple(reversed(levels)))

    def find(self, shares: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The slots at `shares [B]` of the total, and their values; never an empty slot."""
        remaining, nodes = shares * self.total, jnp.zeros(shares.shape, jnp.int32)
        for level in self.levels:
            children = _children(level, nodes)
            before = dot(_BEFORE, children)
            reached = (before <= remaining[None]) & (children > 0)
            places = jnp.max(jnp.where(reached, lax.iota(jnp.int32, _WIDTH)[:, None], 0), 0)
            remaining = remaining - jnp.max(jnp.where(reached, before, 0), 0)
            nodes = nodes * _WIDTH + places
        chosen = lax.iota(jnp.int32, _WIDTH)[:, None] == places[None]
        return nodes, jnp.max(jnp.where(chosen, children, 0), 0)

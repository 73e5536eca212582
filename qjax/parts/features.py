"""Sparse features of one observation, as the rows of the weights that it switches on."""

import math

import jax.numpy as jnp
import numpy as np

from qjax.spec import Spec
from qjax.types import Array


def digits(spec: Spec, state: Array) -> list[tuple[Array, int]]:
    """Each factor of a finite state, with the number of values that it can take."""
    if not spec.factors:
        return [(state, spec.num_states)]
    sizes = spec.factors
    return [(state // math.prod(sizes[i + 1 :]) % size, size) for i, size in enumerate(sizes)]


def hot_rows(spec: Spec, state: Array) -> tuple[list[Array], int]:
    """Where a state's one-hot features are 1, and how many features there are."""
    rows, first = [], 0
    for digit, size in digits(spec, state):
        rows.append(first + digit)
        first += size
    return rows, first


def tile_rows(spec: Spec, obs: Array, tilings: int, tiles: int) -> tuple[Array, int]:
    """The tile that holds `obs` in each of `tilings` grids, and how many tiles there are.

    Each grid has `tiles` cells across the bounds, and one to spare. The grids are shifted by the
    first odd numbers, so that they do not line up on a diagonal (Sutton and Barto, section 9.5.4).
    """
    low, high = (end.ravel() for end in spec.bounds())
    shares = jnp.clip((jnp.ravel(obs) - low) / np.where(high > low, high - low, 1), 0, 1)
    shifts = np.outer(range(tilings), range(1, 2 * len(low), 2)) % tilings / tilings
    cells = (tiles * shares[None] + np.float32(shifts)).astype(jnp.int32)
    strides, size = (tiles + 1) ** np.arange(len(low)), (tiles + 1) ** len(low)
    within = jnp.sum(cells * strides.astype(np.int32)[None], 1, dtype=jnp.int32)
    return size * jnp.arange(tilings, dtype=jnp.int32) + within, tilings * size

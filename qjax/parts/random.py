"""Cheap counter-based random numbers, drawn from ordinary JAX keys.

One Threefry block costs more than a whole tabular step, so the loop and the built-in parts hash a
key's two words instead. Keys made here are ordinary keys: `jax.random` takes them too.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qjax.types import Array, Key, Real, Whole

_GOLDEN = np.uint32(0x9E3779B9)


@jax.jit
def _mix(word: Array) -> Array:
    """A bijection of 32-bit words; the constants are from Chris Wellons's hash prospector."""
    word = (word ^ (word >> 16)) * np.uint32(0x21F0AAAD)
    word = (word ^ (word >> 15)) * np.uint32(0x735A2D97)
    return word ^ (word >> 15)


def _hash(key: Key, counter: Any) -> tuple[Array, Array]:
    """One Feistel round. A draw from a folded key has been through two or more."""
    words = jax.random.key_data(key)
    mixed = _mix(words[1] + (jnp.asarray(counter).astype(jnp.uint32) + 1) * _GOLDEN)
    return mixed, words[0] + mixed


def from_words(words: Any) -> Array:
    """The key whose data are these two uint32 words."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@jax.jit
def fold(key: Key, data: Whole) -> Array:
    """A new key for each integer `data`, like `jax.random.fold_in`."""
    return from_words(jnp.stack(_hash(key, data)))


def split(key: Key, number: int) -> Array:
    """The keys `fold(key, 0)` to `fold(key, number - 1)`."""
    return jax.vmap(fold, (None, 0))(key, jnp.arange(number))


def bits(key: Key, shape: tuple[int, ...] = ()) -> Array:
    """Uniform uint32 words. One key serves a scalar draw, an array draw and `fold` at once."""
    if not shape:
        return _hash(key, np.uint32(2**31))[1]
    counters = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    return _hash(key, counters + np.uint32(2**31 + 1))[1]


def _top_bits(key: Key, shape: tuple[int, ...] = ()) -> Array:
    return (bits(key, shape) >> 8).astype(jnp.int32)


def uniform(key: Key, shape: tuple[int, ...] = ()) -> Array:
    """Floats in [0, 1)."""
    return _top_bits(key, shape).astype(jnp.float32) * np.float32(2**-24)


def happens(key: Key, chance: Real) -> Array:
    """`uniform(key) < chance`, in integers, so that a branch on it is settled sooner."""
    return _top_bits(key) < jnp.ceil(jnp.float32(chance) * 2**24).astype(jnp.int32)


def below(key: Key, limit: Whole, shape: tuple[int, ...] = ()) -> Array:
    """Integers in [0, limit). The bias of any one is under limit / 2³²."""
    return lax.rem(bits(key, shape), jnp.asarray(limit).astype(jnp.uint32)).astype(jnp.int32)


def normal(key: Key, shape: tuple[int, ...] = ()) -> Array:
    """Standard normal floats."""
    return math.sqrt(2) * lax.erf_inv(2 * uniform(key, shape) - 1 + np.float32(2**-24))


def choice(key: Key, weights: Array) -> Array:
    """An index drawn in proportion to `weights`; never one of weight 0."""
    if weights.shape == (1,):
        return jnp.int32(0)
    totals = jnp.cumsum(weights)
    reached = (totals - weights <= uniform(key) * totals[-1]) & (weights > 0)
    return jnp.max(jnp.where(reached, lax.iota(jnp.int32, len(weights)), 0))


def shuffled_rows(key: Key, rows: int, columns: int) -> Array:
    """The integers below rows × columns, dealt at random into that shape, without a sort.

    Each round turns every column, and then every row, by an amount of its own.
    """
    row, column = jnp.indices((rows, columns), jnp.int32)
    for turn in range(3):
        row = (row + below(fold(key, 2 * turn), rows, (columns,))[column]) % rows
        column = (column + below(fold(key, 2 * turn + 1), columns, (rows,))[row]) % columns
    return row * columns + column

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

_GOLDEN = np.uint32(0x9E3779B9)


@jax.jit
def _mix(word: jax.Array) -> jax.Array:
    """A bijection of 32-bit words; the constants are from Chris Wellons's hash prospector."""
    word = (word ^ (word >> 16)) * np.uint32(0x21F0AAAD)
    word = (word ^ (word >> 15)) * np.uint32(0x735A2D97)
    return word ^ (word >> 15)


def _hash(key: jax.Array, counter: Any) -> tuple[jax.Array, jax.Array]:
    """One Feistel round. A draw from a folded key has been through two or more."""
    words = jax.random.key_data(key)
    mixed = _mix(words[1] + (jnp.asarray(counter).astype(jnp.uint32) + 1) * _GOLDEN)
    return mixed, words[0] + mixed


def from_words(words: Any) -> jax.Array:
    """The key whose data are these two uint32 words."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@jax.jit
def fold(key: jax.Array, data: Any) -> jax.Array:
    """A new key for each integer `data`, like `jax.random.fold_in`."""
    return from_words(jnp.stack(_hash(key, data)))


def split(key: jax.Array, number: int) -> jax.Array:
    """The keys `fold(key, 0)` to `fold(key, number - 1)`."""
    return jax.vmap(fold, (None, 0))(key, jnp.arange(number))


def bits(key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
    """Uniform uint32 words. One key serves a scalar draw, an array draw and `fold` at once."""
    if not shape:
        return _hash(key, np.uint32(2**31))[1]
    counters = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    return _hash(key, counters + np.uint32(2**31 + 1))[1]


def uniform(key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
    """Floats in [0, 1)."""
    return (bits(key, shape) >> 8).astype(jnp.int32).astype(jnp.float32) * np.float32(2**-24)


def below(key: jax.Array, limit: Any, shape: tuple[int, ...] = ()) -> jax.Array:
    """Integers in [0, limit). The bias of any one is under limit / 2³²."""
    return lax.rem(bits(key, shape), jnp.asarray(limit).astype(jnp.uint32)).astype(jnp.int32)


def normal(key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
    """Standard normal floats."""
    return math.sqrt(2) * lax.erf_inv(2 * uniform(key, shape) - 1 + np.float32(2**-24))


def choice(key: jax.Array, weights: jax.Array) -> jax.Array:
    """An index drawn in proportion to `weights`; never one of weight 0."""
    if weights.shape == (1,):
        return jnp.int32(0)
    totals = jnp.cumsum(weights)
    reached = (totals - weights <= uniform(key) * totals[-1]) & (weights > 0)
    return jnp.max(jnp.where(reached, lax.iota(jnp.int32, len(weights)), 0))

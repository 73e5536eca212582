"""From action values `[A]` to actions. A value of −inf marks an action that is not on offer."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qjax.parts import random

_FEW = 18


def top(q: jax.Array) -> jax.Array:
    """The highest value, skipping NaN: a quarter of the instructions of `jnp.max`."""
    return lax.reduce(q, np.float32(-np.inf), lambda a, b: lax.select(b > a, b, a), (0,))


def _best(q: jax.Array) -> jax.Array:
    """Which actions share the top value. If all are NaN, none is preferred."""
    return ~(q < top(q))


def _evenly(chosen: jax.Array) -> jax.Array:
    return chosen.astype(jnp.float32) / jnp.sum(chosen, dtype=jnp.float32)


def _draw(key: jax.Array, chosen: jax.Array) -> jax.Array:
    """One of the chosen indices, each as likely as the next."""
    if len(chosen) > _FEW:
        return random.choice(key, chosen.astype(jnp.float32))
    # Plain additions: a reduction compiles to branches that the processor cannot predict.
    counts = list(itertools.accumulate(chosen[i].astype(jnp.uint32) for i in range(len(chosen))))
    rank = ((random.bits(key, (1,))[0] >> 8) * counts[-1]) >> 24
    return sum(((count <= rank).astype(jnp.int32) for count in counts[:-1]), jnp.int32(0))


def greedy_probabilities(q: jax.Array) -> jax.Array:
    """All the probability on the best action, shared evenly among ties."""
    return _evenly(_best(q))


def epsilon_greedy_probabilities(q: jax.Array, epsilon: Any) -> jax.Array:
    """The random action is drawn from all actions, the best included."""
    return (1 - epsilon) * greedy_probabilities(q) + epsilon * _evenly(q != -jnp.inf)


def softmax_probabilities(q: jax.Array, temperature: Any) -> jax.Array:
    """Boltzmann exploration."""
    return jax.nn.softmax((q - jnp.max(q)) / temperature)


def greedy(key: jax.Array, q: jax.Array) -> jax.Array:
    """A best action, drawn evenly among ties."""
    return _draw(key, _best(q))


def epsilon_greedy(key: jax.Array, q: jax.Array, epsilon: Any) -> jax.Array:
    """An action drawn from `epsilon_greedy_probabilities`."""
    explore = random.uniform(key, (2,))[1] < epsilon

    def draw() -> jax.Array:
        return _draw(key, _best(q) | (explore & (q != -jnp.inf)))

    if len(q) > _FEW:
        return draw()
    # Most steps have one clear best action, which a single pass finds.
    best, highest, tied = jnp.int32(0), q[0], jnp.bool_(False)
    for action in range(1, len(q)):
        higher = q[action] > highest
        tied = ~higher & (tied | ~(q[action] < highest))
        best, highest = jnp.where(higher, action, best), jnp.where(higher, q[action], highest)
    return lax.cond(explore | tied, draw, lambda: best)


def softmax(key: jax.Array, q: jax.Array, temperature: Any) -> jax.Array:
    """An action drawn from `softmax_probabilities`."""
    return random.choice(key, softmax_probabilities(q, temperature))

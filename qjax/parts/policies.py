"""From action values `[A]` to actions. A value of −inf marks an illegal action."""

import jax
import jax.numpy as jnp
from jax import lax

from qjax.parts import random
from qjax.types import Array, Key, Legal, Real


def masked(q: Array, legal: Legal) -> Array:
    """`q` with the illegal actions at −inf."""
    return q if legal is None else jnp.where(legal, q, -jnp.inf)


def _offered(q: Array) -> Array:
    return q != -jnp.inf


def _best(q: Array) -> Array:
    """Which actions share the top value. If any is NaN, none is preferred."""
    return ~(q < jnp.max(q)) & _offered(q)


def _evenly(chosen: Array) -> Array:
    return chosen.astype(jnp.float32) / jnp.sum(chosen, dtype=jnp.float32)


def _any_of(key: Key, chosen: Array) -> Array:
    """One of the chosen indices, each as likely as the next."""
    counts = jnp.cumsum(chosen, dtype=jnp.int32)
    rank = (random.uniform(key, (1,))[0] * counts[-1]).astype(jnp.int32)
    return jnp.sum(counts[:-1] <= rank, dtype=jnp.int32)


def has_one_best(q: Array) -> Array:
    """Whether the greedy action needs no draw."""
    return jnp.sum(q == jnp.max(q), dtype=jnp.int32) == 1


def greedy_probabilities(q: Array) -> Array:
    """All the probability on the best action, shared evenly among ties."""
    return _evenly(_best(q))


def epsilon_greedy_probabilities(q: Array, epsilon: Real) -> Array:
    """The random action is drawn from all legal actions, the best included."""
    return (1 - epsilon) * greedy_probabilities(q) + epsilon * _evenly(_offered(q))


def softmax_probabilities(q: Array, temperature: Real) -> Array:
    """Boltzmann exploration."""
    return jax.nn.softmax((q - jnp.max(q)) / temperature)


def greedy(key: Key, q: Array) -> Array:
    """A best action, drawn evenly among ties."""
    return _any_of(key, _best(q))


def epsilon_greedy(key: Key, q: Array, epsilon: Real) -> Array:
    """An action drawn from `epsilon_greedy_probabilities`."""

    def explore() -> Array:
        anyone = random.below(key, len(q))
        return lax.cond(_offered(q[anyone]), lambda: anyone, lambda: _any_of(key, _offered(q)))

    def exploit() -> Array:
        return lax.cond(
            has_one_best(q), lambda: lax.argmax(q, 0, jnp.int32), lambda: greedy(key, q)
        )

    return lax.cond(random.happens(key, epsilon), explore, exploit)


def softmax(key: Key, q: Array, temperature: Real) -> Array:
    """An action drawn from `softmax_probabilities`."""
    return random.choice(key, softmax_probabilities(q, temperature))

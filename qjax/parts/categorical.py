"""Distributions of returns on evenly spaced atoms: C51 (Bellemare et al., 2017).

Inside these functions the batch is the last axis, so that sums over atoms are vector operations.
"""

import jax
import jax.numpy as jnp
from jax import lax

from qjax.parts.matmul import transposed


def _batch_last(logits: jax.Array) -> jax.Array:
    flat = lax.optimization_barrier(transposed(logits.reshape(len(logits), -1)))
    return flat.reshape(*logits.shape[1:], len(logits))


def _odds(logits: jax.Array) -> jax.Array:
    """Unnormalised probabilities of `[…, N, B]` logits."""
    return jnp.exp(logits - lax.stop_gradient(jnp.max(logits, -2, keepdims=True)))


def means(atoms: jax.Array, logits: jax.Array) -> jax.Array:
    """Action values `[B, A]` of logits `[B, A, N]`."""
    odds = _odds(_batch_last(logits))
    return (jnp.sum(odds * atoms[None, :, None], 1) / jnp.sum(odds, 1)).T


def project(
    atoms: jax.Array, probabilities: jax.Array, reward: jax.Array, discount: jax.Array
) -> jax.Array:
    """The distribution `[N, B]` of r + γ Z, for Z with `probabilities [N, B]`, on the same atoms.

    Each shifted atom spreads over its neighbours by a triangle, so there is no index to round.
    """
    top = len(atoms) - 1
    shifted = reward[None] + discount[None] * atoms[:, None]
    places = jnp.clip((shifted - atoms[0]) * (top / (atoms[-1] - atoms[0])), 0, top)
    targets = lax.iota(jnp.float32, top + 1)[:, None]

    def spread(total: jax.Array, source: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        place, mass = source
        return total + mass[None] * jnp.maximum(1 - jnp.abs(place[None] - targets), 0), None

    return lax.scan(spread, jnp.zeros_like(places), (places, probabilities), unroll=17)[0]


def target(
    atoms: jax.Array, logits: jax.Array, chosen: jax.Array, reward: jax.Array, discount: jax.Array
) -> jax.Array:
    """The target `[N, B]` from next logits `[B, A, N]` and the one-hot actions `[B, A]` chosen."""
    odds = _odds(jnp.sum(chosen.T[:, None] * _batch_last(logits), 0))
    return lax.stop_gradient(project(atoms, odds / jnp.sum(odds, 0)[None], reward, discount))


def cross_entropy(logits: jax.Array, wanted: jax.Array) -> jax.Array:
    """The losses `[B]` of logits `[B, N]` against a target `[N, B]`."""
    return -jnp.sum(wanted * jax.nn.log_softmax(_batch_last(logits), 0), 0)

"""What a deep agent logs about its updates, as moving averages over about 100 of them."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import optax

from qjax.types import Array, Real, Tree

_SPAN = 100
_EVERY = 20  # updates between measurements that need a pass over the gradient


def action_gap(q: Array) -> Array:
    """The mean lead of the best action over the next, for `[B, A]` values with −inf if illegal."""
    is_best = jnp.arange(q.shape[1])[None] == jnp.argmax(q, 1)[:, None]
    second = jnp.max(jnp.where(is_best, -jnp.inf, q), 1)
    has_choice = second != -jnp.inf
    return jnp.sum(jnp.where(has_choice, jnp.max(q, 1) - second, 0)) / jnp.maximum(
        has_choice.sum(), 1
    )


class Diagnostics(NamedTuple):
    """The loss of every update, and the gradient's norm and the action gap of some."""

    loss: Array
    gradient_norm: Array
    action_gap: Array
    measured: Array

    @classmethod
    def empty(cls) -> Self:
        """Before the first update."""
        return cls(jnp.float32(0), jnp.float32(0), jnp.float32(0), jnp.int32(0))

    @staticmethod
    def is_due(updates: Array) -> Array:
        """Whether to `measure` the update that follows that many."""
        return updates % _EVERY == 0

    def with_loss(self, loss: Array, updates: Array) -> Self:
        """Count the loss of the update that follows that many."""
        return self._replace(
            loss=self.loss + (loss - self.loss) / (jnp.minimum(updates, _SPAN - 1) + 1)
        )

    def measure(self, grads: Tree, q: Array) -> Self:
        """Count an update's gradient, before any clipping, and its batch's action values."""
        share = 1 / jnp.minimum(self.measured + 1, _SPAN // _EVERY).astype(jnp.float32)
        norm, gap = jnp.float32(optax.tree.norm(grads)), jnp.float32(action_gap(q))
        return self._replace(
            gradient_norm=self.gradient_norm + share * (norm - self.gradient_norm),
            action_gap=self.action_gap + share * (gap - self.action_gap),
            measured=self.measured + 1,
        )

    def averages(self) -> dict[str, Real]:
        """By their columns' names; NaN before the first update."""
        values = zip(self._fields[:3], self[:3], strict=True)
        return {name: jnp.where(self.measured > 0, value, jnp.nan) for name, value in values}

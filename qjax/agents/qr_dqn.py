"""Quantile regression DQN (Dabney et al., 2018): a head of its own, on public names alone."""

import jax.numpy as jnp
import optax

from qjax import DQN, Head, static
from qjax.types import Array


class Quantiles(Head, name="quantile"):
    """Evenly spaced quantiles of each action's return. Their mean is its value."""

    quantiles: int = static(32, "how many describe an action's return", low=1, high=1000)

    @property
    def size(self) -> int:
        return self.quantiles

    def losses(self, outputs: Array, targets: Array) -> Array:
        """The quantile Huber loss, summed over our quantiles and averaged over the target's."""
        errors = targets[:, :, None] - outputs[:, None, :]
        levels = (jnp.arange(self.quantiles, dtype=jnp.float32) + 0.5) / self.quantiles
        weights = jnp.abs(levels[None, None] - (errors < 0))
        return jnp.sum(jnp.mean(weights * optax.huber_loss(errors), 1), 1)


class QRDQN(DQN):
    """The article's DQN with that head."""

    head = Quantiles()

"""Munchausen DQN (Vieillard et al., 2020): a bootstrap rule of its own, on public names alone."""

import jax
import jax.numpy as jnp

from qjax import DQN, Bootstrap, rate
from qjax.types import Array


class Munchausen(Bootstrap, name="munchausen"):
    """A soft policy values the next state, and the reward loses the action's own log-policy."""

    entropy_temperature: float = rate(0.03, "τ of the soft policy", positive=True)
    munchausen_weight: float = rate(0.9, "α, the share of the log-policy", low=0, high=1)
    munchausen_floor: float = rate(-1.0, "the lowest that τ log π may count as", high=0)

    widens_gaps = True

    def chances(self, next_q: Array) -> Array:
        return jax.nn.softmax(next_q / self.entropy_temperature)

    def reward_bonus(self, q: Array, action: Array) -> Array:
        log_policy = jax.nn.log_softmax(q / self.entropy_temperature)[action]
        scaled = jnp.maximum(self.entropy_temperature * log_policy, self.munchausen_floor)
        return self.munchausen_weight * scaled

    def value_bonus(self, next_q: Array) -> Array:
        """τ times the soft policy's entropy."""
        return self.entropy_temperature * jnp.sum(jax.scipy.special.entr(self.chances(next_q)))


class MunchausenDQN(DQN):
    """The article's DQN with that rule."""

    bootstrap = Munchausen()

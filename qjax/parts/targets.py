"""Learning targets, each for one transition or one trajectory. Callers vmap them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def td_target(reward: Any, discount: Any, next_value: Any) -> jax.Array:
    """r + γ V(s'), where `discount` is 0 after a terminal state. No gradient flows through it."""
    return lax.stop_gradient(reward + discount * next_value)


def td_update(value: Any, target: Any, learning_rate: Any) -> Any:
    """Move `value` towards `target` (Sutton, 1988)."""
    return value + learning_rate * (target - value)


def discount_of(terminated: Any, gamma: Any) -> jax.Array:
    """γ, or 0 after a terminal state. A time limit does not count."""
    return jnp.where(terminated, jnp.float32(0), gamma)


def expected_value(q: jax.Array, probabilities: jax.Array) -> jax.Array:
    """The mean of action values `[A]` under a policy, skipping actions that it never takes."""
    return jnp.sum(jnp.where(probabilities == 0, 0, q) * probabilities)


def best_action(chooser_q: jax.Array) -> jax.Array:
    """The greedy bootstrap rule, as next-action probabilities `[A]`."""
    return jax.nn.one_hot(jnp.argmax(chooser_q), len(chooser_q), dtype=jnp.float32)


def double_value(chooser_q: jax.Array, judge_q: jax.Array) -> jax.Array:
    """One estimate picks the action and another values it (van Hasselt, 2010)."""
    return expected_value(judge_q, best_action(chooser_q))


def n_step_return(
    reward: jax.Array, terminated: jax.Array, done: jax.Array, gamma: Any
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Fold `[n]` consecutive steps into one, stopping at the first end of an episode.

    Returns:
        The discounted reward, the discount to bootstrap with, and the index of the last step used.
    """
    total, discount, last, going = jnp.float32(0), jnp.float32(1), jnp.int32(0), jnp.bool_(True)

    def extend(carry: Any, step: Any) -> tuple[Any, None]:
        total, discount, last, going = carry
        reward, terminated, done, index = step
        total = jnp.where(going, total + discount * reward, total)
        discount = jnp.where(going, discount * discount_of(terminated, gamma), discount)
        return (total, discount, jnp.where(going, index, last), going & ~done), None

    steps = (reward, terminated, done, lax.iota(jnp.int32, len(reward)))
    return lax.scan(extend, (total, discount, last, going), steps)[0][:3]


def lambda_returns(
    reward: jax.Array, discount: jax.Array, next_value: jax.Array, done: jax.Array, decay: Any
) -> jax.Array:
    """Peng's Q(λ) targets along `[T]` steps. `next_value[t]` is the value of step t's successor."""

    def back(later: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
        reward, discount, value, done = step
        blend = jnp.where(done, value, (1 - decay) * value + decay * later)
        target = td_target(reward, discount, blend)
        return target, target

    return lax.scan(back, next_value[-1], (reward, discount, next_value, done), reverse=True)[1]

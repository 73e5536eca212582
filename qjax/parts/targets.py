"""Learning targets, each for one transition or one trajectory. Callers vmap them."""

import jax
import jax.numpy as jnp
from jax import lax

from qjax.types import Array, Flag, Real, Tree


def td_target(reward: Real, discount: Real, next_value: Real) -> Array:
    """r + γ V(s'), where `discount` is 0 after a terminal state. No gradient flows through it."""
    return lax.stop_gradient(jnp.asarray(reward + discount * next_value))


def td_update(value: Real, target: Real, learning_rate: Real) -> Real:
    """Move `value` towards `target` (Sutton, 1988)."""
    return value + learning_rate * (target - value)


def discount_of(terminated: Flag, gamma: Real) -> Array:
    """γ, or 0 after a terminal state. A time limit does not count."""
    return jnp.where(terminated, jnp.float32(0), gamma)


def expected_value(q: Array, probabilities: Array) -> Array:
    """The mean of action values `[A]` under a policy, skipping actions that it never takes."""
    return jnp.sum(jnp.where(probabilities == 0, 0, q) * probabilities)


def best_action(chooser_q: Array) -> Array:
    """The greedy bootstrap rule, as next-action probabilities `[A]`."""
    return jax.nn.one_hot(jnp.argmax(chooser_q), len(chooser_q), dtype=jnp.float32)


def double_value(chooser_q: Array, judge_q: Array) -> Array:
    """One estimate picks the action and another values it (van Hasselt, 2010)."""
    return expected_value(judge_q, best_action(chooser_q))


def n_step_return(
    reward: Array, terminated: Array, done: Array, gamma: Real
) -> tuple[Array, Array, Array]:
    """Fold `[n]` consecutive steps into one, stopping at the first that is `done`.

    Returns:
        The discounted reward, the discount to bootstrap with, and the index of the last step used.
    """

    def extend(sofar: Tree, step: Tree) -> tuple[Tree, None]:
        (total, discount, last, going), (reward, terminated, done) = sofar, step
        total = jnp.where(going, total + discount * reward, total)
        discount = jnp.where(going, discount * discount_of(terminated, gamma), discount)
        return (total, discount, last + going, going & ~done), None

    nothing = jnp.float32(0), jnp.float32(1), jnp.int32(-1), jnp.bool_(True)
    total, discount, last, _ = lax.scan(extend, nothing, (reward, terminated, done))[0]
    return total, discount, last


def lambda_returns(
    reward: Array, discount: Array, next_value: Array, done: Array, decay: Real
) -> Array:
    """Peng's Q(λ) targets along `[T]` steps. `next_value[t]` is the value of step t's successor."""

    def back(later: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, discount, value, done = step
        blend = jnp.where(done, value, (1 - decay) * value + decay * later)
        target = td_target(reward, discount, blend)
        return target, target

    return lax.scan(back, next_value[-1], (reward, discount, next_value, done), reverse=True)[1]

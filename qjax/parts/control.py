"""Branches and repetitions over pytrees."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from qjax.types import AnyArray, Array, Flag, Whole


def repeat[Carried](
    times: Whole, change: Callable[[Array, Carried], Carried], state: Carried
) -> Carried:
    """Apply `change(i, state)` a traced number of times."""
    return lax.fori_loop(jnp.int32(0), jnp.asarray(times, jnp.int32), change, state)


def when[Carried](condition: Flag, change: Callable[[Carried], Carried], state: Carried) -> Carried:
    """`change(state)` if `condition`, else `state`."""
    return lax.cond(condition, change, lambda same: same, state)


def select[Carried](condition: Flag, chosen: Carried, other: Carried) -> Carried:
    """`jnp.where` over two pytrees, with a scalar condition."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def pick[Carried](tree: Carried, index: AnyArray | slice) -> Carried:
    """`leaf[index]` for every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def stacked_zeros[Carried](example: Carried, *lead: int) -> Carried:
    """Zeros shaped like `example`, behind the axes `lead`."""
    return jax.tree.map(lambda like: jnp.zeros(lead + like.shape, like.dtype), example)


def crossings(before: Whole, advance: int, period: Whole) -> Array:
    """How many multiples of `period` a counter reaches on its way from `before` by `advance`."""
    period = jnp.asarray(period, jnp.int32)
    return lax.div(lax.rem(jnp.asarray(before, jnp.int32), period) + advance, period)

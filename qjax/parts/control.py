"""Indexing and branching in the forms that XLA compiles without copying the arrays."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

State = TypeVar("State")
_LARGE_BYTES, _JUDGES_BY_SIZE = 2**16, jax.__version_info__ >= (0, 12, 2)


def repeat(times: Any, change: Callable[[Any, State], State], state: State) -> State:
    """Apply `change(i, state)` a traced number of times."""
    return lax.fori_loop(jnp.int32(0), jnp.asarray(times).astype(jnp.int32), change, state)


def when(condition: Any, change: Callable[[State], State], state: State) -> State:
    """`change(state)` if `condition`, else `state`. Unlike `lax.cond`, it works in place."""
    return repeat(condition, lambda _, current: change(current), state)


def select(condition: Any, chosen: State, other: State) -> State:
    """`jnp.where` over two pytrees, with a scalar condition."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def crossings(before: Any, advance: int, period: Any) -> jax.Array:
    """How many multiples of `period` a counter reaches on its way from `before` by `advance`."""
    period = jnp.asarray(period, jnp.int32)
    return lax.div(lax.rem(jnp.asarray(before, jnp.int32), period) + advance, period)


def _apart(look_up: Callable[..., jax.Array], array: Any, index: Any) -> jax.Array:
    """`look_up(array, index)`, in a call of its own if the array is large.

    XLA takes any operation on a large array for a long one. From jax 0.12.2, two in one loop body
    make it give up the single kernel to run them in parallel, at fifty times the cost.
    """
    if array.nbytes < _LARGE_BYTES or not _JUDGES_BY_SIZE or jax.default_backend() != "cpu":
        return look_up(array, index)
    with set_xla_metadata(inlineable="false"):
        return jax.jit(look_up)(array, index)


def _corner(array: Any, index: tuple[Any, ...]) -> list[jax.Array]:
    return [jnp.asarray(i).astype(jnp.uint32) for i in index + (0,) * (array.ndim - len(index))]


def _slice(array: Any, index: tuple[Any, ...]) -> jax.Array:
    rest = array.shape[len(index) :]
    sizes = (1,) * len(index) + rest
    piece = lax.dynamic_slice(array, _corner(array, index), sizes, allow_negative_indices=False)
    return piece.reshape(rest)


def _gather(array: jax.Array, index: jax.Array) -> jax.Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def read(array: Any, *index: Any) -> jax.Array:
    """`array[index]` for scalar indices that are known to be in range."""
    return _apart(_slice, array, index)


def write(array: jax.Array, value: Any, *index: Any) -> jax.Array:
    """`array.at[index].set(value)` for scalar indices that are known to be in range."""
    piece = jnp.asarray(value, array.dtype).reshape((1,) * len(index) + array.shape[len(index) :])
    corner = _corner(array, index)
    return lax.dynamic_update_slice(array, piece, corner, allow_negative_indices=False)


def rows(array: jax.Array, index: jax.Array) -> jax.Array:
    """`array[index]` for an array of indices that are known to be in range."""
    return _apart(_gather, array, index)

"""Reductions in the forms that XLA's CPU compiler is fastest on.

A reduction of a few items compiles to a loop with branches, and one along the last axis is not
vectorised. The first is written out here, and the second becomes a product or runs down columns.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from qjax.backends.cpu.kernel import ELEMENTWISE, held
from qjax.backends.cpu.products import in_blocks, transposed
from qjax.tracing.graph import Value
from qjax.types import Array

FEW = 18
FOLDS: dict[str, Callable[[Any, Any], Array]] = {
    "reduce_sum": lax.add,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}


def items_of(array: Array, axis: int) -> list[Array]:
    """Its slices along `axis`."""
    return [
        lax.index_in_dim(array, index, axis, keepdims=False) for index in range(array.shape[axis])
    ]


def _tournament(items: list[Any], match: Callable[[Any, Any], Any]) -> Any:
    """Pairs in rounds, so that the result waits for log n of them and not for n."""
    while len(items) > 1:
        items = [
            match(*items[i : i + 2]) if i + 1 < len(items) else items[i]
            for i in range(0, len(items), 2)
        ]
    return items[0]


def _any_nan(items: list[Array]) -> Array:
    return _tournament([lax.ne(item, item) for item in items], lax.bitwise_or)


def fold(name: str, items: list[Array]) -> Array:
    """A reduction of a few items."""
    if name not in ("reduce_max", "reduce_min") or items[0].dtype.kind != "f":
        return functools.reduce(FOLDS[name], items)
    # One test for NaN at the end is cheaper than `lax.max`'s at every step.
    beats = lax.gt if name == "reduce_max" else lax.lt
    extreme = _tournament(items, lambda a, b: lax.select(beats(a, b), a, b))
    return lax.select(_any_nan(items), jnp.full_like(extreme, np.nan), extreme)


def argmax(items: list[Array], dtype: Any) -> Array:
    """The first highest of a few items, or the first NaN."""

    def match(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
        later = lax.gt(second[0], first[0])
        return lax.select(later, second[0], first[0]), lax.select(later, second[1], first[1])

    places = [jnp.full(item.shape, index, dtype) for index, item in enumerate(items)]
    best = _tournament(list(zip(items, places, strict=True)), match)[1]
    if items[0].dtype.kind != "f":
        return best
    first_nan = places[-1]
    for item, place in zip(items[-2::-1], places[-2::-1], strict=True):
        first_nan = lax.select(lax.ne(item, item), place, first_nan)
    return lax.select(_any_nan(items), first_nan, best)


def cumsum(items: list[Array]) -> list[Array]:
    """The running sums of a few items."""
    return list(itertools.accumulate(items, lax.add))


def row_sums(array: Array) -> Array:
    """A float32 sum along the last axis."""
    matrix = held(array).reshape(-1, array.shape[-1])
    return in_blocks(matrix, jnp.ones((array.shape[-1], 1), jnp.float32)).reshape(array.shape[:-1])


def column_sums(array: Array, axes: int) -> Array:
    """A float32 sum over the first `axes` axes."""
    matrix = held(array).reshape(math.prod(array.shape[:axes]), -1)
    return in_blocks(jnp.ones((1, len(matrix)), jnp.float32), matrix).reshape(array.shape[axes:])


def down_columns(name: str, array: Array) -> Array:
    """Any other reduction along the last axis."""
    columns = held(transposed(array.reshape(-1, array.shape[-1])).reshape(-1)).reshape(
        array.shape[-1], -1
    )
    return held(fold(name, items_of(columns, 0))).reshape(array.shape[:-1])


def sources_of(value: Value) -> dict[Value, None] | None:
    """The much smaller arrays that `value` is an elementwise function of; None if it is not."""
    found: dict[Value, None] = {}
    todo = [value]
    while todo:
        each = todo.pop()
        if 8 * each.aval.size <= value.aval.size:
            found[each] = None
        elif op := each.made_by("broadcast_in_dim", *ELEMENTWISE):
            todo += op.inputs
        else:
            return None
    return found


def sum_in_turn(value: Value, axis: int, sources: dict[Value, Array]) -> Array:
    """The sum of such a function along `axis`, so that it is never whole in memory."""

    def add(turn: Array, total: Array) -> Array:
        @functools.cache
        def sliced(each: Value, along: int | None) -> Array:
            if each in sources:
                array = sources[each]
                is_whole = along is None or not each.shape or each.shape[along] == 1
                return array if is_whole else lax.dynamic_slice_in_dim(array, turn, 1, along)  # type: ignore[arg-type]
            op: Any = each.maker
            if op.name != "broadcast_in_dim":
                return op.primitive.bind(*(sliced(x, along) for x in op.inputs), **op.params)
            axes = op.params["broadcast_dimensions"]
            shape = [1 if place == along else size for place, size in enumerate(each.shape)]
            inner = sliced(op.inputs[0], axes.index(along) if along in axes else None)
            return lax.broadcast_in_dim(inner, shape, axes)

        return total + sliced(value, axis)

    zeros = jnp.zeros((*value.shape[:axis], 1, *value.shape[axis + 1 :]), jnp.float32)
    return lax.fori_loop(jnp.uint32(0), jnp.uint32(value.shape[axis]), add, zeros)

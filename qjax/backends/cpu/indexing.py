"""Reads and writes in the forms that XLA inlines and does in place."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax

from qjax.backends.cpu import kernel
from qjax.tracing.graph import Op
from qjax.tracing.ranges import Ranges
from qjax.types import Array

_COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "scatter": lambda old, new: new,
    "scatter-add": jnp.add,
    "scatter-sub": jnp.subtract,
    "scatter-mul": jnp.multiply,
    "scatter-min": jnp.minimum,
    "scatter-max": jnp.maximum,
}
SCATTERS = tuple(_COMBINE)


def gather_flat(op: Op, array: Array, indices: Array, lead: Any = None) -> Array:
    """A gather whose whole trailing axes are one, so that it copies long rows.

    With `lead`, it reads that row of a stack of arrays.
    """
    numbers = op.params["dimension_numbers"]
    sizes = op.params["slice_sizes"]
    shape = op.inputs[0].shape
    picked = (
        *numbers.start_index_map,
        *numbers.collapsed_slice_dims,
        *numbers.operand_batching_dims,
    )
    first, rank = max(picked, default=-1) + 1, len(op.outputs[0].shape)
    whole = len(shape) - first
    is_last = numbers.offset_dims[-whole:] == tuple(range(rank - whole, rank))
    if whole > 1 and is_last and sizes[first:] == shape[first:] and op.outputs[0].aval.size:
        array = array.reshape(*array.shape[: array.ndim - whole], -1)
        numbers = numbers._replace(offset_dims=numbers.offset_dims[: 1 - whole])
        sizes = (*sizes[:first], array.shape[-1])
    if lead is not None:
        numbers = numbers._replace(
            collapsed_slice_dims=(0, *(axis + 1 for axis in numbers.collapsed_slice_dims)),
            start_index_map=(0, *(axis + 1 for axis in numbers.start_index_map)),
        )
        rows = jnp.full((*indices.shape[:-1], 1), lead, indices.dtype)
        indices, sizes = jnp.concatenate([rows, indices], -1), (1, *sizes)
    options = {name: op.params[name] for name in ("mode", "fill_value")}
    rows = lax.gather(array, indices, numbers, sizes, **options)
    # Fused with its users, it would keep them from being vectorised.
    return (kernel.held(rows) if rows.size >= 256 else rows).reshape(op.outputs[0].shape)


def is_simple_scatter(op: Op) -> bool:
    """Whether `scatter_in_turn` can do it."""
    return op.name in SCATTERS and (op.name != "scatter" or op.params["update_jaxpr"] is None)


def scatter_in_turn(
    op: Op, operand: Array, indices: Array, updates: Array, ranges: Ranges, lead: Any = ()
) -> Array:
    """A scatter as a loop of slices. With `lead`, into that row of a stack of operands."""
    numbers, shape = op.params["dimension_numbers"], op.inputs[0].shape
    window_axes = numbers.update_window_dims
    batch_shape = indices.shape[:-1]
    order = [axis for axis in range(updates.ndim) if axis not in window_axes] + list(window_axes)
    sizes = iter(updates.shape[axis] for axis in window_axes)
    single = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    window = (1,) * len(lead) + tuple(
        1 if axis in single else next(sizes) for axis in range(len(shape))
    )
    drops = op.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    kind = jnp.uint32 if drops or ranges(op.inputs[1])[0] >= 0 else jnp.int32  # clamped at one end
    pieces = jnp.transpose(updates, order).reshape(-1, *window)
    columns = dict(
        zip(numbers.scatter_dims_to_operand_dims, jnp.moveaxis(indices, -1, 0), strict=True)
    )
    for axis, batch_axis in zip(
        numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True
    ):
        columns[axis] = lax.broadcasted_iota(indices.dtype, batch_shape, batch_axis)
    columns = {axis: column.reshape(-1).astype(kind) for axis, column in columns.items()}

    def put(array: Array, corner: list[Array], new: Array, inside: Any) -> Array:
        old = lax.dynamic_slice(array, corner, window, allow_negative_indices=False)
        new = (
            jnp.where(inside, _COMBINE[op.name](old, new), old)
            if drops
            else _COMBINE[op.name](old, new)
        )
        return lax.dynamic_update_slice(array, new, corner, allow_negative_indices=False)

    def write(turn: Any, array: Array) -> Array:
        def item(stack: Array) -> Array:
            return (
                stack[0]
                if len(stack) == 1
                else lax.dynamic_index_in_dim(stack, turn, 0, False, allow_negative_indices=False)
            )

        starts, inside = {axis: item(column) for axis, column in columns.items()}, jnp.bool_(True)
        for axis, start in starts.items():
            inside &= start.astype(jnp.uint32) <= shape[axis] - window[len(lead) + axis]
        corner = [*map(kind, lead), *(starts.get(axis, kind(0)) for axis in range(len(shape)))]
        return kernel.apart(put, array, corner, item(pieces), inside)

    if len(pieces) <= 1:
        return write(0, operand) if len(pieces) else operand
    return lax.fori_loop(jnp.int32(0), jnp.int32(len(pieces)), write, operand)

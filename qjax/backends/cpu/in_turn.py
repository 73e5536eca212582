"""One call that takes a step of each of several runs in turn, and copies no large array."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from qjax.backends.cpu import indexing, kernel
from qjax.backends.cpu.rewrites import Rewriter
from qjax.parts.control import repeat
from qjax.tracing.graph import Op, Value
from qjax.types import Array, Tree

_LARGE_BYTES = 2**15


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Row:
    """`stack[index]`, left where it is."""

    stack: Array
    index: Array
    owner: int = dataclasses.field(metadata={"static": True})  # which stack it came from

    def copy(self) -> Array:
        """As an array."""
        return kernel.apart(
            functools.partial(lax.dynamic_index_in_dim, keepdims=False), self.stack, self.index
        )

    def holding(self, value: Any) -> "Row":
        """This row of this stack, with `value` in it."""
        if isinstance(value, Row) and value.owner == self.owner:
            return value
        write = functools.partial(lax.dynamic_update_index_in_dim, axis=0)
        return dataclasses.replace(
            self, stack=kernel.apart(write, self.stack, _array(value), self.index)
        )


def _array(value: Any) -> Any:
    return value.copy() if isinstance(value, Row) else value


class RowRewriter(Rewriter):
    """Slices of a `Row` go to its stack. Anything else gets a copy."""

    def is_value(self, node: Any) -> bool:
        return isinstance(node, Row)

    def carried(self, new: Any, old: Any) -> Any:
        return old.holding(new) if isinstance(old, Row) else _array(new)

    def emit(self, op: Op, inputs: list[Any]) -> Any:
        if op.name == "while":
            return super().emit(op, inputs)
        row, rest = inputs[0] if inputs else None, list(map(_array, inputs[1:]))
        if not isinstance(row, Row):
            return super().emit(op, inputs[:1] + rest)
        if op.name == "dynamic_slice":
            corner, sizes = [row.index, *map(jnp.int32, rest)], (1, *op.params["slice_sizes"])
            return [
                kernel.apart(
                    lambda x, at: lax.dynamic_slice(x, at, sizes, allow_negative_indices=False),
                    row.stack,
                    corner,
                )[0]
            ]
        if op.name == "gather" and not op.params["dimension_numbers"].operand_batching_dims:
            return [
                kernel.apart(
                    functools.partial(indexing.gather_flat, op), row.stack, rest[0], row.index
                )
            ]
        if indexing.is_simple_scatter(op):
            stack = indexing.scatter_in_turn(
                op, row.stack, jnp.asarray(rest[0]), jnp.asarray(rest[1]), self.ranges, (row.index,)
            )
            return [dataclasses.replace(row, stack=stack)]
        return super().emit(op, [row.copy(), *rest])


def is_only_sliced(value: Value) -> bool:
    """Whether a graph's input is large, and never read whole."""
    slices = ("dynamic_slice", "gather", "while", *indexing.SCATTERS)
    users = [user for user in value.users if user is not None]
    is_sliced = all(user.name in slices for user in users) and any(
        user.name != "while" for user in users
    )
    return value.nbytes >= _LARGE_BYTES and is_sliced


def in_turn(
    function: Callable[[Tree, Tree], Tree],
    fixed: Tree,
    carry: Tree,
    rows: Array,
    count: Array,
    in_place: set[int],
) -> Tree:
    """For each of `rows[:count]`, `function` of that row of two stacks gives the row of `carry`.

    The leaves of `carry` that are numbered in `in_place` are given as a `Row`.
    """
    structure: Any
    stacks, structure = jax.tree.flatten(carry)

    def one(turn: Array, stacks: list[Array]) -> list[Array]:
        index = rows[turn]
        own = [Row(stack, index, number) for number, stack in enumerate(stacks)]
        given = [row if row.owner in in_place else kernel.held(row.copy()) for row in own]
        inputs = jax.tree.map(lambda stack: kernel.held(Row(stack, index, -1).copy()), fixed)
        after = structure.flatten_up_to(function(inputs, jax.tree.unflatten(structure, given)))
        after = [new if isinstance(new, Row) else kernel.held(jnp.asarray(new)) for new in after]
        return [row.holding(new).stack for row, new in zip(own, after, strict=True)]

    return jax.tree.unflatten(structure, repeat(count, one, stacks))

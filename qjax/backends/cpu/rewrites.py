"""The pass that runs plain code in the forms that XLA's CPU compiler is fastest on.

Each replacement gives the same values, up to the rounding of sums in another order.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from qjax.backends.cpu import convolutions, holding, indexing, kernel, products, reductions
from qjax.parts.control import repeat
from qjax.tracing.emitter import Emitter
from qjax.tracing.graph import Op, Value, reads
from qjax.tracing.ranges import Ranges
from qjax.types import Array

_FEW_IN_A_BATCH = 6


class Rewriter(Emitter):
    """Emits a graph for a CPU."""

    def __init__(self, known: dict[Value, Any] | None = None, ranges: Ranges | None = None) -> None:
        super().__init__(known)
        self.ranges = ranges or Ranges()

    def run_ops(self, ops: Sequence[Op]) -> None:
        """Unless every read of an array is sure to come before its write, XLA copies the array.

        So each such read is held, and the write waits for them.
        """
        writes = {value: op for op in ops for value in holding.overwritten(op)}
        waiting: dict[Op, list[Value]] = {}
        for op in ops:
            if earlier := waiting.pop(op, None):
                tied = list(
                    dict.fromkeys(
                        [*earlier, *(x for x in holding.overwritten(op) if x.constant is None)]
                    )
                )
                self.known.update(
                    zip(tied, kernel.held([self.known[x] for x in tied]), strict=True)
                )
            super().run_ops([op])
            for value in filter(holding.has_short_rows, op.outputs):
                self.known[value] = kernel.lengthened(self.known[value])
            for value in filter(holding.is_worth_holding, op.outputs):
                self.known[value] = kernel.held(self.known[value])
            later = {
                writes[value] for value in reads(op) if value in writes and writes[value] is not op
            }
            if later and op.outputs[0] not in self.given:
                self.known.update(
                    zip(op.outputs, kernel.held([self.known[x] for x in op.outputs]), strict=True)
                )
                for write in later:
                    waiting.setdefault(write, []).extend(op.outputs)
            writes = {value: write for value, write in writes.items() if write is not op}

    def emit(self, op: Op, inputs: list[Any]) -> Any:
        if (
            op.name in reductions.FOLDS
            and (folded := self._reduce(op, jnp.asarray(inputs[0]))) is not None
        ):
            return [folded]
        if op.name in (*kernel.ELEMENTWISE, "broadcast_in_dim"):
            pairs = zip(inputs, op.inputs, strict=True)
            inputs = [kernel.held(x) if holding.is_spread(value, op) else x for x, value in pairs]
        if indexing.is_simple_scatter(op):
            array, indices, updates = map(jnp.asarray, inputs)
            return [indexing.scatter_in_turn(op, array, indices, updates, self.ranges)]
        return super().emit(op, inputs)

    def emit_dot_general(self, op: Op, left: Array, right: Array) -> Any:
        sizes = products.product_of(op)
        contracted = op.params["dimension_numbers"][0]
        if sizes is None or not products.is_small(op):
            is_backward = sizes and contracted == ((1,), (1,)) and left.ndim == right.ndim == 2
            if is_backward and 16 * len(left) <= len(right):  # the library copies its right operand
                flipped = products.transposed(self.plain(op, right, left))
                return kernel.held(flipped.ravel()).reshape(flipped.shape)
            if sizes and sizes.layers > 1 and contracted[1] == (0,):
                first = products.as_matrix(jnp.asarray(left), contracted[0], sizes.depth)
                whole = products.in_layers(first, jnp.reshape(right, (sizes.depth, -1)))
                return whole.reshape(op.outputs[0].shape)
            return NotImplemented
        first, second = (
            products.as_matrix(jnp.asarray(x), axes, sizes.depth)
            for x, axes in zip((left, right), contracted, strict=True)
        )
        (result,), users = op.outputs, op.outputs[0].users
        if len(result.shape) == 2 == left.ndim == right.ndim and all(
            x and x.name == "transpose" for x in users
        ):
            return products.multiply(first, second.flipped(), sizes, True).T  # the two cancel
        return products.multiply(first, second.flipped(), sizes, False).reshape(result.shape)

    def emit_conv_general_dilated(self, op: Op, left: Array, right: Array) -> Any:
        order = range(left.ndim)
        if turned := op.inputs[0].made_by("transpose"):
            left, order = self.read(turned.inputs[0]), turned.params["permutation"]
        found = convolutions.convolve(op, jnp.asarray(left), order, jnp.asarray(right))
        return NotImplemented if found is None else found

    def emit_gather(self, op: Op, array: Any, indices: Any) -> Any:
        return kernel.apart(functools.partial(indexing.gather_flat, op), array, indices)

    def emit_dynamic_slice(self, op: Op, *inputs: Any) -> Any:
        """XLA clamps an unsigned index at one end only."""
        first = len(inputs) - len(op.inputs[0].shape)
        if all(self.ranges(index)[0] >= 0 for index in op.inputs[first:]):
            inputs = (*inputs[:first], *map(jnp.uint32, inputs[first:]))
        return kernel.apart(functools.partial(self.plain, op), *inputs)

    emit_dynamic_update_slice = emit_dynamic_slice

    def emit_reshape(self, op: Op, array: Array) -> Any:
        """Fused with its maker, a reshape that joins rows costs a division for each number."""
        before, after = ([size for size in x.shape if size > 1] for x in (*op.inputs, *op.outputs))
        is_computed = op.inputs[0].made_by(*kernel.ELEMENTWISE) and before[-1:] < after[-1:]
        if is_computed and op.inputs[0].aval.size >= holding.WORTH_HOLDING:
            return self.plain(op, kernel.held(array))
        return NotImplemented

    def emit_select_n(self, op: Op, flag: Any, *options: Any) -> Any:
        """An index that cannot be negative need not wrap round."""
        return options[0] if self.ranges.is_false(op.inputs[0]) else NotImplemented

    def emit_cond(self, op: Op, index: Any) -> Any:
        """A branch copies what it passes through. A loop of zero or one turn works in place."""
        if len(op.bodies) != 2 or op.bodies[0].ops or sum(x.nbytes for x in op.outputs) < 256:
            return super().emit_cond(op, index)
        before = op.bodies[0].outputs
        if len(set(before)) < len(before):
            return super().emit_cond(op, index)
        kept = {value: self.known[value] for value in before if value.constant is None}

        def turn(_: Any, carry: list[Any]) -> list[Any]:
            self.known.update((x, now) for x, now in zip(before, carry, strict=True) if x in kept)
            return list(map(self.carried, self.run(op.bodies[1], ()), carry))

        after = repeat(jnp.clip(index, 0, 1), turn, [self.read(x) for x in before])
        self.known.update(kept)
        return after

    def _reduce(self, op: Op, array: Array) -> Array | None:
        if op.name == "reduce_sum" and (negated := op.inputs[0].made_by("neg")):
            inner = dataclasses.replace(op, inputs=negated.inputs)
            return -self.emit(inner, [self.read(negated.inputs[0])])[0]
        axes = tuple(axis for axis in op.params["axes"] if array.shape[axis] != 1)
        shape = op.outputs[0].shape
        if not axes or not array.size:
            return None
        length = math.prod(array.shape[axis] for axis in axes)
        is_last = math.prod(array.shape[axes[0] :])
        is_last, is_sum = is_last == length, op.name == "reduce_sum" and array.dtype == jnp.float32
        if len(axes) == 1 and length <= (
            reductions.FEW if length == array.size else _FEW_IN_A_BATCH
        ):
            return reductions.fold(op.name, reductions.items_of(array, axes[0])).reshape(shape)
        if is_sum and not is_last and len(axes) == 1 and array.size >= holding.LARGE:
            sources = reductions.sources_of(op.inputs[0])
            if sources is not None:
                given = {x: kernel.held(self.read(x)) if x.shape else self.read(x) for x in sources}
                return reductions.sum_in_turn(op.inputs[0], axes[0], given).reshape(shape)
        if is_sum and is_last:
            return reductions.row_sums(array.reshape(-1, length)).reshape(shape)
        if is_sum and math.prod(array.shape[: axes[-1] + 1]) == length:
            return reductions.column_sums(array, axes[-1] + 1).reshape(shape)
        if is_last and length <= 128 and array.size >= 8 * length:
            return reductions.down_columns(op.name, array.reshape(-1, length)).reshape(shape)
        return None

    def emit_argmax(self, op: Op, array: Array) -> Any:
        (axis,) = op.params["axes"]
        if array.shape[axis] > reductions.FEW:
            return NotImplemented
        return reductions.argmax(
            reductions.items_of(jnp.asarray(array), axis), op.params["index_dtype"]
        )

    def emit_cumsum(self, op: Op, array: Array) -> Any:
        if array.ndim != 1 or not 0 < len(array) <= reductions.FEW or op.params["reverse"]:
            return NotImplemented
        return jnp.stack(reductions.cumsum(reductions.items_of(jnp.asarray(array), 0)))

    def emit_div(self, op: Op, top: Array, bottom: Array) -> Any:
        """One division and many products, in place of many divisions."""
        (result,) = op.outputs
        if (
            result.aval.dtype != jnp.float32
            or result.aval.size < 64
            or 16 * np.size(bottom) > result.aval.size
        ):
            return NotImplemented
        return lax.mul(top, kernel.held(1 / jnp.asarray(bottom)))

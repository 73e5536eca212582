"""Matrix products, laid out for XLA's CPU compiler.

It emits a small product of untransposed operands inline, near the processor's peak, and a loop with
no library call in it becomes one kernel. Autodiff's transposed products would lose both.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from qjax.backends.cpu.kernel import held
from qjax.tracing.graph import Op
from qjax.types import Array

_BLOCK, _SPAN = 32, 128
_NARROW = 16  # fewer columns than this waste most of a vector
_MOST_BLOCKS = 16
_COLUMNS_ONE_BY_ONE = 3
_DEEP, _LAYER = 1024, 256


class Product(NamedTuple):
    """`[height, depth] @ [depth, width]`."""

    height: int
    depth: int
    width: int

    @property
    def blocks(self) -> int:
        """How many inline products it takes."""
        if min(self.height, self.width) == 1:
            return 1
        rows = _SPAN if self.width <= _BLOCK else _BLOCK
        return -(-self.height // rows) * -(-self.depth // _SPAN) * -(-self.width // _SPAN)

    @property
    def layers(self) -> int:
        """Into how many to cut its depth, so that the library's copy of each stays in the cache."""
        height, depth, width = self
        each = max(size for size in range(1, _LAYER + 1) if not depth % size)
        has_small_result = 2 * height * width <= each * (height + width)
        pays = depth > _DEEP and 4 * each >= _LAYER and min(height, width) >= _NARROW
        return depth // each if pays and has_small_result else 1


def product_of(op: Op) -> Product | None:
    """The sizes of a float32 `dot_general` with no batch axes; None for any other."""
    (contracted, _), (batch, _) = op.params["dimension_numbers"]
    if batch or any(value.aval.dtype != jnp.float32 for value in (*op.inputs, *op.outputs)):
        return None
    depth = math.prod(op.inputs[0].shape[axis] for axis in contracted)
    left, right = (value.aval.size // max(depth, 1) for value in op.inputs)
    return Product(left, depth, right) if min(left, depth, right) else None


def is_small(op: Op) -> bool:
    """Whether a `dot_general` is better inline than in a library."""
    product = product_of(op)
    return product is not None and product.blocks <= _MOST_BLOCKS and math.prod(product) <= 2**21


def transposed(matrix: Array) -> Array:
    """`matrix.T` as a plain copy; fused with whatever computed the matrix, it is much slower."""
    return matrix.reshape(matrix.shape[::-1]) if 1 in matrix.shape else held(matrix).T


def in_blocks(left: Array, right: Array) -> Array:
    """`left @ right`, cut into products that XLA inlines."""
    height, (depth, width) = len(left), right.shape
    if (
        1 in (height, width)
        or Product(height, depth, width).blocks == 1
        and width > _COLUMNS_ONE_BY_ONE
    ):
        return lax.dot(left, right)
    if width <= _COLUMNS_ONE_BY_ONE:
        left, columns = held(left), transposed(right)
        return jnp.stack([lax.dot(left, column) for column in columns], 1)
    if depth > _SPAN:
        return in_blocks(left[:, :_SPAN], right[:_SPAN]) + in_blocks(left[:, _SPAN:], right[_SPAN:])
    if width > _SPAN:
        return jnp.concatenate(
            [in_blocks(left, right[:, i : i + _SPAN]) for i in range(0, width, _SPAN)], 1
        )
    rows = _SPAN if width <= _BLOCK else _BLOCK
    return jnp.concatenate(
        [lax.dot(left[first : first + rows], right) for first in range(0, height, rows)]
    )


class Matrix(NamedTuple):
    """An operand as it lies in memory, and whether the product wants its transpose."""

    stored: Array
    is_flipped: bool

    def upright(self) -> Array:
        """As the product wants it."""
        return transposed(self.stored) if self.is_flipped else self.stored

    def padded(self, rows: int, columns: int) -> "Matrix":
        """With that many more of zeros."""
        stored = self.stored
        for axis, more in enumerate((columns, rows) if self.is_flipped else (rows, columns)):
            if more:
                zeros = np.zeros(
                    (more, stored.shape[1]) if axis == 0 else (len(stored), more), np.float32
                )
                stored = jnp.concatenate([stored, zeros], axis)
        return Matrix(stored, self.is_flipped)

    def flipped(self) -> "Matrix":
        """Its transpose."""
        return Matrix(self.stored, not self.is_flipped)

    @property
    def copied(self) -> int:
        """How many numbers `upright` moves."""
        return self.stored.size if self.is_flipped and 1 not in self.stored.shape else 0


def as_matrix(array: Array, contracted: tuple[int, ...], depth: int) -> Matrix:
    """An operand as `[free, depth]`."""
    if contracted == tuple(range(len(contracted))) and len(contracted) < array.ndim:
        return Matrix(array.reshape(depth, -1), True)
    free = [axis for axis in range(array.ndim) if axis not in contracted]
    return Matrix(jnp.transpose(array, [*free, *contracted]).reshape(-1, depth), False)


def in_layers(left: Matrix, right: Array) -> Array:
    """`left @ right` by the library, as a sum over `Product.layers`."""
    (depth, width), height = right.shape, left.stored.shape[left.is_flipped]
    count = Product(height, depth, width).layers
    if count == 1:
        return jnp.tensordot(left.stored, right, (int(not left.is_flipped), 0))
    rights = right.reshape(count, -1, width)
    if left.is_flipped:
        parts = jnp.einsum("ldh,ldw->lhw", left.stored.reshape(count, -1, height), rights)
    else:
        lefts = held(left.stored.reshape(height, count, -1).swapaxes(0, 1))
        parts = jnp.einsum("lhd,ldw->lhw", lefts, rights)
    return held(parts).sum(0)


def _lacking(size: int) -> int:
    """To fill its last vector, since a product is much slower on a part of one."""
    return -size % _NARROW if size > _NARROW and size % _NARROW > 2 else 0


def multiply(left: Matrix, right: Matrix, sizes: Product, wants_transpose: bool) -> Array:
    """`left @ right`, or its transpose, by whichever of AB and (BᵀAᵀ)ᵀ is less work."""
    height, depth, width = sizes

    def cost(rows: int, columns: int, copied: int, turns_result: bool) -> float:
        lanes = -(-columns // _NARROW) if columns > 1 else 1 / _NARROW
        is_copy = turns_result and min(rows, columns) > 1
        return rows * depth * lanes + copied + is_copy * rows * columns

    direct = cost(height, width, left.copied + right.copied, wants_transpose)
    swapped = cost(
        width, height, left.flipped().copied + right.flipped().copied, not wants_transpose
    )
    if swapped < direct:
        left, right, wants_transpose = right.flipped(), left.flipped(), not wants_transpose
        height, width = width, height
    deeper, wider = (_lacking(size) * (min(height, width) >= _NARROW) for size in (depth, width))
    result = in_blocks(left.padded(0, deeper).upright(), right.padded(deeper, wider).upright())
    result = held(result)[:, :width] if wider else result
    return transposed(result) if wants_transpose else result

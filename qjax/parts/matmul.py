"""The matrix product of a dense layer, with a backward pass laid out for XLA's CPU compiler.

XLA emits a small product of untransposed operands inline, near the processor's peak, and a loop
with no library call in it becomes one kernel. Autodiff's transposed products would lose both.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

_BLOCK, _SPAN = 32, 128
_NARROW = 16  # fewer columns than this waste most of a vector


def full_precision() -> str:
    """The precision that means float32: a GPU would use TF32, and a CPU slows if it is asked."""
    return "default" if jax.default_backend() == "cpu" else "highest"


def dot(left: Any, right: Any) -> jax.Array:
    """`left @ right` in full float32."""
    return jnp.matmul(left, right, precision=full_precision())


def inlines(height: int, depth: int, width: int) -> bool:
    """Whether XLA emits a `[height, depth] @ [depth, width]` product without a library call."""
    return max(height, depth, width) <= _SPAN and min(height, width) <= _BLOCK


def _in_blocks(left: jax.Array, right: jax.Array) -> jax.Array:
    """`left @ right`, cut into as many row blocks as XLA needs to inline it."""
    height, (depth, width) = len(left), right.shape
    if inlines(height, depth, width):
        return dot(left, right)
    blocks = jnp.pad(left, ((0, -height % _BLOCK), (0, 0))).reshape(-1, _BLOCK, depth)
    product = dot(blocks, jnp.broadcast_to(right, (len(blocks), depth, width)))
    return product.reshape(-1, width)[:height]


def _transposed(matrix: jax.Array) -> jax.Array:
    # The barrier keeps the transpose a plain copy, apart from whatever computed the matrix.
    return lax.optimization_barrier(matrix).T


@jax.custom_vjp
def _small(inputs: jax.Array, kernel: jax.Array) -> jax.Array:
    return _in_blocks(inputs, kernel)


def _small_backward(saved: tuple[jax.Array, jax.Array], grad: jax.Array) -> tuple[jax.Array, ...]:
    inputs, kernel = saved
    if kernel.shape[1] < _NARROW:
        kernel_grad = _transposed(_in_blocks(grad.T, inputs))
    else:
        kernel_grad = _in_blocks(_transposed(inputs), grad)
    return _in_blocks(grad, _transposed(kernel)), kernel_grad


_small.defvjp(lambda inputs, kernel: (_small(inputs, kernel), (inputs, kernel)), _small_backward)


def matmul(inputs: jax.Array, kernel: jax.Array) -> jax.Array:
    """`inputs [B, I] @ kernel [I, O]` in full float32."""
    if jax.default_backend() == "cpu" and max(len(inputs), *kernel.shape) <= _SPAN:
        return _small(inputs, kernel)
    return dot(inputs, kernel)

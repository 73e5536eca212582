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
    """`left @ right`, cut into row blocks if that lets XLA inline it."""
    height, (depth, width) = len(left), right.shape
    if inlines(height, depth, width) or max(height, depth, width) > _SPAN:
        return dot(left, right)
    blocks = [left[first : first + _BLOCK] for first in range(0, height, _BLOCK)]
    return jnp.concatenate([dot(block, right) for block in blocks])


def transposed(matrix: jax.Array) -> jax.Array:
    """`matrix.T` as a plain copy; fused with whatever computed the matrix, it is much slower."""
    return lax.optimization_barrier(matrix).T


@jax.custom_vjp
def _on_cpu(inputs: jax.Array, kernel: jax.Array) -> jax.Array:
    return _in_blocks(inputs, kernel)


def _backward(saved: tuple[jax.Array, jax.Array], grad: jax.Array) -> tuple[jax.Array, ...]:
    inputs, kernel = saved
    if kernel.shape[1] < _NARROW:
        kernel_grad = transposed(_in_blocks(grad.T, inputs))
    else:
        kernel_grad = _in_blocks(transposed(inputs), grad)
    if kernel.size > 2 * (inputs.size + grad.size):  # transpose whichever is smaller
        return transposed(_in_blocks(kernel, transposed(grad))), kernel_grad
    return _in_blocks(grad, transposed(kernel)), kernel_grad


_on_cpu.defvjp(lambda inputs, kernel: (_on_cpu(inputs, kernel), (inputs, kernel)), _backward)


def matmul(inputs: jax.Array, kernel: jax.Array) -> jax.Array:
    """`inputs [B, I] @ kernel [I, O]` in full float32."""
    if jax.default_backend() == "cpu" and len(inputs) <= _SPAN:
        return _on_cpu(inputs, kernel)
    return dot(inputs, kernel)

"""The built-in Q-network and its layers, as Flax Linen modules over batches."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from qjax.parts import random
from qjax.parts.matmul import dot, matmul

# Filters, window and stride of each layer.
CONVOLUTIONS: dict[str, tuple[tuple[int, int, int], ...]] = {
    "none": (),
    "minatar": ((16, 3, 1),),
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
}


def _lecun_normal(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Flax's default, a normal cut at two deviations with variance 1/fan_in, by the cheap hash."""
    edge = math.erf(math.sqrt(2))
    cut_normal = math.sqrt(2) * lax.erf_inv(edge * (2 * random.uniform(key, shape) - 1))
    return cut_normal / (0.87962566103423978 * math.sqrt(shape[0]))


def _plain_normal(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return random.normal(key, shape) / math.sqrt(shape[0])


# How kernels start, and the bias of a layer that a ReLU follows.
INITIALIZERS: dict[str, tuple[Callable[..., jax.Array], float]] = {
    "lecun": (_lecun_normal, 0.0),
    "convnetjs": (_plain_normal, 0.1),
}


def _filled(value: Any) -> Callable[..., jax.Array]:
    return lambda _, shape: jnp.full(shape, value, jnp.float32)


class Dense(nn.Module):
    """A dense layer; with a `noise_scale`, one with factorised noise (Fortunato et al., 2018)."""

    features: int
    kernel_init: Callable[..., jax.Array] = _lecun_normal
    bias: float = 0.0
    noise_scale: Any = None

    @nn.compact
    def __call__(self, inputs: jax.Array, noise_key: jax.Array | None = None) -> jax.Array:
        """`[B, I]` to `[B, features]`. Without a key, the noise is off."""
        fan_in = inputs.shape[-1]
        kernel = self.param("kernel", self.kernel_init, (fan_in, self.features))
        bias = self.param("bias", _filled(self.bias), (self.features,))
        if self.noise_scale is not None:
            start = _filled(self.noise_scale / math.sqrt(fan_in))
            kernel_spread = self.param("kernel_spread", start, kernel.shape)
            bias_spread = self.param("bias_spread", start, bias.shape)
            if noise_key is not None:
                noise = random.normal(noise_key, (fan_in + self.features,))
                noise = lax.optimization_barrier(jnp.sign(noise) * jnp.sqrt(jnp.abs(noise)))
                kernel = kernel + kernel_spread * jnp.outer(noise[:fan_in], noise[fan_in:])
                bias = bias + bias_spread * noise[fan_in:]
        return matmul(inputs, kernel) + bias[None]


class LayerNorm(nn.Module):
    """`flax.linen.LayerNorm` over `[B, F]`, at a fraction of its cost on a CPU.

    Row means are products, which vectorise, and barriers keep XLA from computing each
    intermediate again for every sum that uses it.
    """

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        features = inputs.shape[-1]
        scale = self.param("scale", _filled(1), (features,))
        bias = self.param("bias", _filled(0), (features,))
        return lax.optimization_barrier(_standardize(inputs) * scale[None] + bias[None])


def _row_means(matrix: jax.Array) -> jax.Array:
    width = matrix.shape[1]
    return dot(lax.optimization_barrier(matrix), jnp.full((width, 1), 1 / width, jnp.float32))


def _standardize_forward(inputs: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    centred = inputs - _row_means(inputs)
    inverse_spread = lax.rsqrt(_row_means(centred * centred) + 1e-6)
    outputs = lax.optimization_barrier(centred * inverse_spread)
    return outputs, (outputs, inverse_spread)


def _standardize_backward(saved: tuple[jax.Array, jax.Array], grad: jax.Array) -> tuple[jax.Array]:
    outputs, inverse_spread = saved
    projected = grad - _row_means(grad) - outputs * _row_means(grad * outputs)
    return (lax.optimization_barrier(inverse_spread * projected),)


@jax.custom_vjp
def _standardize(inputs: jax.Array) -> jax.Array:
    return _standardize_forward(inputs)[0]


_standardize.defvjp(_standardize_forward, _standardize_backward)


def patches(images: jax.Array, window: int, stride: int) -> jax.Array:
    """Each unpadded window of `[B, H, W, C]` images as a row: `[B, H', W', window² · C]`."""
    for axis in (2, 1):
        reach = images.shape[axis] - window + 1
        shifts = [lax.slice_in_dim(images, i, i + reach, stride, axis) for i in range(window)]
        images = jnp.concatenate(shifts, -1)
    return images


def dueling(value: jax.Array, advantage: jax.Array) -> jax.Array:
    """V + A − mean A (Wang et al., 2016), for `[B, 1, …]` values and `[B, A, …]` advantages."""
    return value + advantage - jnp.mean(advantage, 1, keepdims=True)


class QNetwork(nn.Module):
    """Convolutions, then ReLU layers, then one row of `atoms` outputs for each action."""

    num_actions: int
    hidden: tuple[int, ...] = (64, 64)
    convolutions: tuple[tuple[int, int, int], ...] = ()
    atoms: int = 1
    dueling: bool = False
    layer_norm: bool = False
    noise_scale: Any = None
    initializer: str = "lecun"

    @nn.compact
    def __call__(self, inputs: jax.Array, noise_key: jax.Array | None = None) -> jax.Array:
        """`[B, …]` to `[B, A, atoms]`."""
        kernel_init, relu_bias = INITIALIZERS[self.initializer]
        batch = len(inputs)

        def activate(values: jax.Array) -> jax.Array:
            return nn.relu(LayerNorm()(values) if self.layer_norm else values)

        def dense(values: jax.Array, features: int, bias: float, layer: int) -> jax.Array:
            key = None if noise_key is None else random.fold(noise_key, layer)
            return Dense(features, kernel_init, bias, self.noise_scale)(values, key)

        for filters, window, stride in self.convolutions:
            windows = patches(inputs, window, stride)
            flat = Dense(filters, kernel_init, relu_bias)(windows.reshape(-1, windows.shape[-1]))
            inputs = activate(flat).reshape(*windows.shape[:-1], filters)
        values = inputs.reshape(batch, -1)
        for layer, features in enumerate(self.hidden):
            values = activate(dense(values, features, relu_bias, layer))
        # The value stream is one more row of the last layer, so both streams are one product.
        outputs = dense(values, (self.num_actions + self.dueling) * self.atoms, 0, len(self.hidden))
        outputs = outputs.reshape(batch, -1, self.atoms)
        return dueling(outputs[:, :1], outputs[:, 1:]) if self.dueling else outputs

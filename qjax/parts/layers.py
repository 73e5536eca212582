"""The built-in Q-network, as Flax Linen modules over batches."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from qjax.parts import random
from qjax.types import Array, Key, Real, Tree

Convolutions = tuple[tuple[int, int, int], ...]  # filters, window and stride of each layer
Initializers = Callable[[int, bool], dict[str, Any]]  # from the fan-in, and whether a ReLU follows


def _flax_default(fan_in: int, has_relu: bool) -> dict[str, Any]:
    return {"kernel_init": nn.initializers.lecun_normal(), "bias_init": nn.initializers.zeros}


def _convnetjs(fan_in: int, has_relu: bool) -> dict[str, Any]:
    bias = nn.initializers.constant(0.1 * has_relu)
    return {"kernel_init": nn.initializers.normal(fan_in**-0.5), "bias_init": bias}


def _uniform(fan_in: int, has_relu: bool) -> dict[str, Any]:
    """Kernels and biases within ±1/√fan-in, as in the 2015 paper's Torch."""

    def draw(key: Key, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
        return jax.random.uniform(key, shape, dtype, -(fan_in**-0.5), fan_in**-0.5)

    return {"kernel_init": draw, "bias_init": draw}


INITIALIZERS: dict[str, Initializers] = {
    "lecun": _flax_default,
    "convnetjs": _convnetjs,
    "uniform": _uniform,
}


class NoisyDense(nn.Module):
    """A dense layer with factorised noise on its weights (Fortunato et al., 2018)."""

    features: int
    noise_scale: Any
    kernel_init: Callable[..., Array] = nn.initializers.lecun_normal()
    bias_init: Callable[..., Array] = nn.initializers.zeros

    @nn.compact
    def __call__(self, inputs: Array, key: Key | None = None) -> Array:
        """`[B, I]` to `[B, features]`. Without a key, the noise is off."""
        fan_in = inputs.shape[-1]
        spread = nn.initializers.constant(self.noise_scale / math.sqrt(fan_in))
        kernel = self.param("kernel", self.kernel_init, (fan_in, self.features), jnp.float32)
        bias = self.param("bias", self.bias_init, (self.features,), jnp.float32)
        kernel_spread = self.param("kernel_spread", spread, kernel.shape, jnp.float32)
        bias_spread = self.param("bias_spread", spread, bias.shape, jnp.float32)
        if key is not None:
            noise = random.normal(key, (fan_in + self.features,))
            noise = jnp.sign(noise) * jnp.sqrt(jnp.abs(noise))
            kernel = kernel + kernel_spread * jnp.outer(noise[:fan_in], noise[fan_in:])
            bias = bias + bias_spread * noise[fan_in:]
        return inputs @ kernel + bias[None]


class QNetwork(nn.Module):
    """Convolutions on each picture among the inputs, then ReLU layers on all of them together."""

    outputs: int
    hidden: tuple[int, ...] = (64, 64)
    convolutions: tuple[Convolutions, ...] = ((),)  # for each leaf of the inputs
    layer_norm: bool = False
    initializer: str = "lecun"
    noise_scale: Real | None = None

    @nn.compact
    def __call__(self, inputs: Tree, noise_key: Key | None = None) -> Array:
        """`[B, …]` to `[B, outputs]`."""
        initial = INITIALIZERS[self.initializer]

        def activate(x: Array) -> Array:
            return nn.relu(nn.LayerNorm()(x) if self.layer_norm else x)

        def convolve(x: Array, layers: Convolutions) -> Array:
            for filters, window, stride in layers:
                start = initial(window**2 * x.shape[-1], True)
                x = activate(nn.Conv(filters, (window, window), stride, "VALID", **start)(x))
            return x.reshape(len(x), -1)

        def dense(x: Array, features: int, layer: int) -> Array:
            start = initial(x.shape[-1], layer < len(self.hidden))
            if self.noise_scale is None:
                return nn.Dense(features, **start)(x)
            key = None if noise_key is None else random.fold(noise_key, layer)
            return NoisyDense(features, self.noise_scale, **start)(x, key)

        x = jnp.concatenate(list(map(convolve, jax.tree.leaves(inputs), self.convolutions)), -1)
        for layer, features in enumerate(self.hidden):
            x = activate(dense(x, features, layer))
        return dense(x, self.outputs, len(self.hidden))

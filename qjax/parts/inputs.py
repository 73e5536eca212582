"""From stored observations to a network's float inputs."""

import math
from typing import NamedTuple, Self

import chex
import jax
import jax.numpy as jnp

from qjax.parts.features import digits
from qjax.parts.sums import Sum
from qjax.spec import Spec
from qjax.types import Array

_LEAST_GREY_SIDE = 8  # a smaller matrix of floats is more likely a table than a picture


def encode(spec: Spec, obs: Array) -> Array:
    """A batch of one array as floats: states one-hot, and bytes as shares of their upper bound."""
    chex.assert_shape(obs, (None, *spec.obs_shape))
    if spec.num_states:
        hot = [jax.nn.one_hot(digit, size, dtype=jnp.float32) for digit, size in digits(spec, obs)]
        return jnp.concatenate(hot, -1)
    inputs = obs.astype(jnp.float32)
    if obs.dtype == jnp.uint8:
        highest = spec.bounds()[1].clip(1)[None] if len(spec.high) > 1 else None
        inputs /= max((*spec.high, 1) if spec.high else (255,)) if highest is None else highest
    if spec.frame_stack:
        inputs = jnp.moveaxis(inputs, 1, -1)
    is_grey_image = inputs.ndim == 3 and obs.dtype == jnp.uint8
    return inputs[..., None] if inputs.ndim == 1 or is_grey_image else inputs


def side_by_side(stack: Array) -> Array:
    """`[B, N, …, C]` as `[B, …, N·C]`."""
    moved = jnp.moveaxis(stack, 1, -2)
    return moved.reshape(*moved.shape[:-2], -1)


def channels_last(inputs: Array, channels: str) -> Array:
    """A batch of pictures, grey or coloured, single or stacked, as `[B, H, W, C]`.

    With `auto`, the channels are the axis beside two equal sides, or else the shorter end.
    """
    if inputs.ndim == 3 and min(inputs.shape[1:]) >= _LEAST_GREY_SIDE and channels == "auto":
        return inputs[..., None]
    if inputs.ndim not in (4, 5):
        return inputs
    first, middle, last = inputs.shape[-3:]
    if (
        channels == "first"
        or channels == "auto"
        and first != middle
        and (middle == last or first < last)
    ):
        inputs = jnp.moveaxis(inputs, -3, -1)
    return side_by_side(inputs) if inputs.ndim == 5 and channels != "last" else inputs


def is_image(spec: Spec) -> bool:
    """Whether the observations, or a part of them, are pictures."""
    if spec.parts:
        return any(map(is_image, spec.parts))
    inputs = jax.eval_shape(lambda obs: channels_last(encode(spec, obs), "auto"), spec.blank_obs(1))
    return inputs.ndim == 4 and math.prod(inputs.shape[1:3]) >= 9 and min(inputs.shape[1:3]) >= 3


class Normalizer(NamedTuple):
    """The running mean and variance of every input seen so far."""

    seen: Array
    mean: Sum
    variance: Sum

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        """Before the first input."""
        return cls(jnp.int32(0), *(Sum.starting_at(jnp.zeros(shape)) for _ in range(2)))

    def update(self, batch: Array) -> Self:
        """Merge a batch in (Chan et al., 1979)."""
        seen = self.seen + len(batch)
        share = len(batch) / seen.astype(jnp.float32)
        shift = jnp.mean(batch, 0) - self.mean.value
        excess = jnp.var(batch, 0) - self.variance.value + (1 - share) * shift**2
        return type(self)(seen, self.mean.plus(share * shift), self.variance.plus(share * excess))

    def __call__(self, batch: Array) -> Array:
        """Standard scores, cut at ±10 because a rare input has a tiny variance.

        An input that has not varied yet gives 0, whatever its units.
        """
        mean, variance = self.mean.value, self.variance.value
        varies = variance > 0
        stretch = jnp.where(varies, jax.lax.rsqrt(jnp.where(varies, variance, 1)), 0)
        return jnp.clip((batch - mean[None]) * stretch[None], -10, 10)

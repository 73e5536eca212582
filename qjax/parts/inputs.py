"""From stored observations to a network's float inputs."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from qjax.core import Spec


def digits(spec: Spec, state: Any) -> list[tuple[Any, int]]:
    """Each factor of a finite state, with the number of values that it can take."""
    sizes = spec.factors or (spec.num_states,)
    return [(state // math.prod(sizes[i + 1 :]) % size, size) for i, size in enumerate(sizes)]


def encode(spec: Spec, obs: jax.Array) -> jax.Array:
    """A batch as floats: states one-hot, bytes in [0, 1], images with channels last."""
    if spec.num_states:
        hot = [jax.nn.one_hot(digit, size, dtype=jnp.float32) for digit, size in digits(spec, obs)]
        return jnp.concatenate(hot, -1)
    if spec.frame_stack:
        obs = jnp.moveaxis(obs, 1, -1)
    inputs = obs.astype(jnp.float32)
    if obs.dtype == jnp.uint8:
        inputs = inputs / 255
    is_grey_image = obs.ndim == 3 and obs.dtype == jnp.uint8
    return inputs[..., None] if obs.ndim == 1 or is_grey_image else inputs


class Normalizer(NamedTuple):
    """The running mean and variance of every input seen so far."""

    seen: jax.Array
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        """Leaves inputs unchanged until it has seen one."""
        return cls(jnp.int32(0), jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32))

    def update(self, batch: jax.Array) -> Self:
        """Merge a batch in (Chan et al., 1979)."""
        seen = self.seen + len(batch)
        share = len(batch) / seen.astype(jnp.float32)
        shift = jnp.mean(batch, 0) - self.mean
        variance = self.variance + share * (jnp.var(batch, 0) - self.variance)
        variance = variance + share * (1 - share) * shift**2
        return type(self)(seen, self.mean + share * shift, variance)

    def __call__(self, batch: jax.Array) -> jax.Array:
        """Standard scores, cut at ±10 because a rare input has a tiny variance."""
        return jnp.clip(
            (batch - self.mean[None]) * jax.lax.rsqrt(self.variance + 1e-10)[None], -10, 10
        )

"""Stacked frames stored once each. The replay then holds frame numbers in place of images."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from qjax.core import Spec, Transition
from qjax.parts.control import rows, write


class Frames(NamedTuple):
    """A ring of flattened frames, and the numbers of those in the current observation.

    An episode's first observation must be its first frame repeated, as Gymnasium pads it.
    """

    ring: jax.Array
    added: jax.Array
    current: jax.Array  # −1 before an episode's first step

    @classmethod
    def empty(cls, spec: Spec, transitions: int) -> Self:
        """Room for `transitions` steps and the first frames of episodes of 32 steps or more."""
        slots = transitions + transitions // 32 + 2 * spec.frame_stack
        ring = jnp.zeros((slots, spec.blank_obs()[0].size), spec.obs_dtype)
        return cls(ring, jnp.int32(0), jnp.full(spec.frame_stack, -1, jnp.int32))

    def add(self, transition: Transition) -> tuple[Self, Transition]:
        """Store the new frames, and return the transition with frame numbers as observations."""
        begins = self.current[0] < 0
        before = jnp.where(begins, self.added, self.current)
        newest = before[-1] + 1
        after = jnp.append(before[1:], newest)
        # Within an episode the first write repeats what is there, which is cheaper than a branch.
        ring = write(self.ring, transition.obs[-1], before[-1] % len(self.ring))
        ring = write(ring, transition.next_obs[-1], newest % len(ring))
        frames = type(self)(ring, newest + 1, jnp.where(transition.done, -1, after))
        return frames, transition._replace(obs=before, next_obs=after)

    def stack(self, spec: Spec, numbers: jax.Array) -> jax.Array:
        """The observations that `[B, frame_stack]` frame numbers stand for."""
        return rows(self.ring, numbers % len(self.ring)).reshape(-1, *spec.obs_shape)

    def holds(self, numbers: jax.Array) -> jax.Array:
        """Which of those observations have not been overwritten."""
        return numbers[:, 0] >= self.added - len(self.ring)

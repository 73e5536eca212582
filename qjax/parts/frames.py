"""Wraps a replay so that stacked frames are stored once each, and it holds their numbers."""

from typing import NamedTuple

import jax.numpy as jnp

from qjax.core import Transition
from qjax.parts.replays import Sample
from qjax.parts.windows import Window, Windows
from qjax.types import Array, Key, Whole


class Frames(NamedTuple):
    """A ring of frames, the numbers of those in the current observation, and the replay."""

    ring: Array
    added: Array  # unsigned, since an episode adds one more frame than it has steps
    current: Array
    begins: Array  # whether the next step is an episode's first
    window: Window


class StoredFrames(NamedTuple):
    """For one environment, whose first observation in an episode is its first frame repeated."""

    inner: Windows

    def init(self, example: Transition, batch_size: int) -> Frames:
        """Room for the replay's steps, and for the first frames of their episodes."""
        depth, *shape = example.obs.shape
        numbers = jnp.zeros(depth, jnp.uint32)
        window = self.inner.init(example._replace(obs=numbers, next_obs=numbers), batch_size)
        steps = window.ring.capacity + self.inner.n
        spare = steps // 32 + min(steps, 10_000) + 2 * depth
        ring = jnp.zeros((steps + spare, *shape), example.obs.dtype)
        return Frames(ring, jnp.uint32(0), numbers, jnp.bool_(True), window)

    def stored_after(self, steps: Whole) -> Whole:
        """How many experiences the replay has been given after that many environment steps."""
        return self.inner.stored_after(steps)

    def add(self, frames: Frames, step: Transition, strayed: Array, before: Whole) -> Frames:
        """Take one step, with a leading axis of 1."""
        old = jnp.where(frames.begins, frames.added, frames.current)
        new = jnp.append(old[1:], old[-1] + 1)
        # Within an episode the first write repeats what is there.
        ring = frames.ring.at[old[-1] % len(frames.ring)].set(step.obs[0, -1])
        ring = ring.at[new[-1] % len(ring)].set(step.next_obs[0, -1])
        numbered = step._replace(obs=old[None], next_obs=new[None])
        window = self.inner.add(frames.window, numbered, strayed, before)
        return Frames(ring, new[-1] + 1, new, step.done[0], window)

    def sample(self, frames: Frames, key: Key, number: int) -> Sample:
        """A batch of `Experience`. An item whose frames were overwritten has no weight."""
        items, slots, weights = self.inner.sample(frames.window, key, number)
        is_whole = frames.added - items.obs[:, 0] <= len(frames.ring)
        obs, next_obs = (frames.ring[x % len(frames.ring)] for x in (items.obs, items.next_obs))
        return Sample(items._replace(obs=obs, next_obs=next_obs), slots, weights * is_whole)

    def prioritize(self, frames: Frames, slots: Array, errors: Array) -> Frames:
        """Take note of the errors that the items in `slots` had."""
        return frames._replace(window=self.inner.prioritize(frames.window, slots, errors))

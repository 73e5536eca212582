"""Wraps a replay so that it takes single steps and stores n-step experiences."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from qjax.core import Transition
from qjax.parts.control import pick, stacked_zeros
from qjax.parts.replays import Experience, Replay, Ring, Sample
from qjax.parts.targets import n_step_return
from qjax.types import Array, Key, Real, Tree, Whole


class Window(NamedTuple):
    """The latest `[E, n]` steps, and the replay that they go on to."""

    steps: Transition
    strayed: Array  # whether a step's action must not be counted for the steps before it
    ring: Ring


def slide(window: Tree, newest: Tree) -> Tree:
    """Drop the oldest of `[n]` items and append `newest`."""
    return jax.tree.map(lambda old, new: jnp.concatenate([old[1:], new[None]]), window, newest)


def first_experience(steps: Transition, strayed: Array, gamma: Real) -> Experience:
    """What follows from the oldest of `[n]` steps, up to its episode's end or a stray action."""
    stops = steps.done | jnp.append(strayed[1:], True)
    reward, discount, last = n_step_return(steps.reward, steps.terminated, stops, gamma)
    oldest, newest = pick(steps, 0), pick(steps, last)
    return Experience(
        oldest.obs,
        oldest.action,
        reward,
        discount,
        newest.next_obs,
        oldest.legal,
        newest.next_legal,
    )


class Windows(NamedTuple):
    """`replay` behind a window of `n` steps for each of `envs` environments."""

    replay: Replay
    n: int
    envs: int
    gamma: Real

    def init(self, example: Transition, batch_size: int) -> Window:
        """No steps yet. They will be shaped like `example`."""
        steps = stacked_zeros(example, self.envs, self.n)
        strayed = jnp.zeros((self.envs, self.n), bool)
        item = first_experience(pick(steps, 0), strayed[0], 1.0)
        return Window(steps, strayed, self.replay.init(item, max(batch_size, self.envs)))

    def stored_after(self, steps: Whole) -> Whole:
        """How many experiences the replay has been given after that many environment steps."""
        return steps - (self.n - 1) * self.envs

    def add(self, window: Window, step: Transition, strayed: Array, before: Whole) -> Window:
        """Take one step `[E]` of each environment, which follows `before` others in all."""
        steps, strayed = jax.vmap(slide)(window[:2], (step, strayed))
        items = jax.vmap(first_experience, (0, 0, None))(steps, strayed, self.gamma)
        is_full = self.n == 1 or self.stored_after(before) >= 0
        return Window(steps, strayed, self.replay.add(window.ring, items, is_full))

    def sample(self, window: Window, key: Key, number: int) -> Sample:
        """A batch of `Experience`."""
        return self.replay.sample(window.ring, key, number)

    def prioritize(self, window: Window, slots: Array, errors: Array) -> Window:
        """Take note of the errors that the items in `slots` had."""
        return window._replace(ring=self.replay.prioritize(window.ring, slots, errors))

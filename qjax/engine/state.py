"""What a run is given, and what it carries."""

import dataclasses
import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qjax.core import Agent, Env
from qjax.engine.budget import Budget
from qjax.parts import random
from qjax.parts.control import write

RECENT = 100  # episodes behind `train_return`
_RING = 128  # a power of two, with room for the episode under way


class Stream(enum.IntEnum):
    """The independent uses of a run's seed."""

    INIT, FIRST_RESET, ACT, STEP, RESET, OBSERVE, EVALUATE, FINAL = range(8)


class Truth(NamedTuple):
    """The exact action values `[S, A]`, and each one's share in the error."""

    q: Any
    weights: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Task:
    """Everything about a run but its seed."""

    agent: Agent
    env: Env
    budget: Budget = dataclasses.field(metadata={"static": True})
    truth: Truth | None = None


class Tally(NamedTuple):
    """Training episodes: those under way, and a ring of the latest finished ones."""

    total: jax.Array  # of the episode in each environment
    length: jax.Array
    episodes: jax.Array
    recent: jax.Array  # [128, 2] returns and lengths

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> "Tally":
        """No episodes yet, in environments of `shape`."""
        recent = jnp.zeros((_RING, 2), jnp.float32)
        return cls(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.int32), jnp.int32(0), recent)

    def add(self, reward: jax.Array, done: jax.Array) -> "Tally":
        """Count one step of each environment."""
        total, length = self.total + reward, self.length + 1
        episodes = self.episodes + jnp.sum(done, dtype=jnp.int32)
        entry = jnp.stack([total, length.astype(jnp.float32)], -1)
        if done.ndim:
            number = self.episodes + jnp.cumsum(done, dtype=jnp.int32) - 1
            slots = jnp.where(done & (number >= episodes - RECENT), number % _RING, _RING)
            recent = self.recent.at[slots].set(entry, mode="drop")
        else:
            recent = write(self.recent, entry, self.episodes & (_RING - 1))
        return Tally(jnp.where(done, 0, total), jnp.where(done, 0, length), episodes, recent)

    def mean(self, latest: Any) -> jax.Array:
        """Mean return and length of up to `latest` finished episodes; NaN if there are none."""
        age = (self.episodes - 1 - jnp.arange(_RING)) % _RING
        used = age < jnp.minimum(jnp.minimum(latest, RECENT), self.episodes)
        values = jnp.where(used[:, None], self.recent, 0)
        return jnp.sum(values, 0) / jnp.sum(used, dtype=jnp.float32)


class Live(NamedTuple):
    """The part of a run that changes at every step."""

    step: jax.Array
    agent: Any
    world: Any
    obs: Any
    tally: Tally


class Log(NamedTuple):
    """The part of a run that changes at each evaluation. Its size does not depend on the steps."""

    evaluations: jax.Array
    curves: dict[str, jax.Array]  # each [budget.evaluations]
    params: Any
    best_params: Any
    best_score: jax.Array
    recent: jax.Array  # mean return and length of the latest training episodes
    diverged: jax.Array


class Run(NamedTuple):
    """The whole state of one run: what a checkpoint holds."""

    seed: jax.Array  # two uint32 words
    live: Live
    log: Log


# `vmap` axes for runs that advance together: unbatched clocks keep a branch on them a branch.
LOCKSTEP: Any = Run._make([0, Live._make([None, 0, 0, 0, 0]), Log._make([None, 0, 0, 0, 0, 0, 0])])


def stream(seed: jax.Array, use: Stream, index: Any = 0) -> jax.Array:
    """A key that depends only on the seed, its use, and the step or evaluation `index`."""
    return random.fold(random.fold(random.from_words(seed), int(use)), index)

"""What a run is given, and what it carries."""

import enum
from typing import NamedTuple, Self

import jax.numpy as jnp

from qjax.core import Agent, Env
from qjax.loop.budget import Budget
from qjax.parts import random
from qjax.parts.control import when
from qjax.parts.sums import Sum
from qjax.types import Array, Key, Legal, Memory, Params, State, Whole, World

RECENT = 100  # episodes behind `train_return`
_RING = 128  # a power of two, at least that


class Stream(enum.IntEnum):
    """The independent uses of a run's seed."""

    INIT, FIRST_RESET, ACT, STEP, RESET, OBSERVE, EVALUATE, FINAL = range(8)


def stream(seed: Array, use: Whole, index: Whole = 0) -> Key:
    """A key that depends only on the seed, its use, and the step or evaluation `index`."""
    return random.fold(random.fold(random.from_words(seed), jnp.int32(use)), index)


class Truth(NamedTuple):
    """What the exact model says."""

    q: Array  # [S, A]
    weights: Array  # each one's share in the error
    sure_loop: Whole  # so many greedy steps with no tie prove that an episode never ends


class Task(NamedTuple):
    """Everything about a run but its seed."""

    agent: Agent
    env: Env  # for a hosted one, a bare `Env` with its time limit
    budget: Budget
    truth: Truth | None = None


class Tally(NamedTuple):
    """Training episodes: those under way, and a ring of the latest finished ones."""

    total: Sum  # of the episode in each environment
    length: Array
    episodes: Array
    recent: Array  # [128, 2] returns and lengths

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        """No episodes yet, in environments of `shape`."""
        total, recent = Sum.starting_at(jnp.zeros(shape)), jnp.zeros((_RING, 2), jnp.float32)
        return cls(total, jnp.zeros(shape, jnp.int32), jnp.int32(0), recent)

    def add(self, reward: Array, done: Array) -> Self:
        """Count one step of each environment."""
        counted = self._replace(total=self.total.plus(reward), length=self.length + 1)
        return when(jnp.any(done), lambda tally: tally._without(done), counted)

    def _without(self, done: Array) -> Self:
        episodes = self.episodes + jnp.sum(done, dtype=jnp.int32)
        slots = self.episodes & (_RING - 1)
        if done.ndim:
            number = self.episodes + jnp.cumsum(done, dtype=jnp.int32) - 1
            slots = jnp.where(done & (number >= episodes - RECENT), number % _RING, _RING)
        recent = self.recent.at[slots].set(self._under_way(), mode="drop")
        total = Sum(*(jnp.where(done, 0, part) for part in self.total))
        return type(self)(total, jnp.where(done, 0, self.length), episodes, recent)

    def _under_way(self) -> Array:
        return jnp.stack([self.total.value, self.length.astype(jnp.float32)], -1)

    def mean(self, latest: Whole) -> Array:
        """Mean return and length of the `latest` finished episodes, or else of those under way."""
        age = (self.episodes - 1 - jnp.arange(_RING)) % _RING
        used = age < jnp.minimum(jnp.minimum(latest, RECENT), self.episodes)
        means = jnp.sum(jnp.where(used[:, None], self.recent, 0), 0) / jnp.sum(
            used, dtype=jnp.float32
        )
        return jnp.where(self.episodes > 0, means, jnp.mean(self._under_way().reshape(-1, 2), 0))


class Live(NamedTuple):
    """The part of a run that changes at every step."""

    step: Array
    agent: State
    world: World
    memory: Memory
    legal: Legal
    tally: Tally
    stuck: Array | None  # an episode has gone on with no legal action
    offered: Array | None  # [S, A]: the actions that have been legal, for a saved policy


class Score(NamedTuple):
    """Means over greedy episodes; every episode counts once, whatever its length."""

    total: Array
    discounted: Array
    length: Array
    unfinished: Array  # the share that had to be stopped
    start_value: Array  # the learned value of the first observations
    one_action: Array  # whether every step took the same action
    stuck: Array
    info: dict[str, Array]


class Log(NamedTuple):
    """The part of a run that changes at each evaluation. Its size does not depend on the steps.

    After the budget's own evaluations come two more: of the last policy, and of the best.
    """

    evaluations: Array  # how many are done
    waiting: Array  # the next one's row is begun, and `params` is the policy to score
    curves: dict[str, Array]  # each [budget.evaluations]
    params: Params
    best_params: Params
    best_score: Array
    best_is_last: Array
    recent: Array  # mean return and length of the latest training episodes
    patience: Array  # how long a greedy episode may go on
    diverged: Array
    faults: dict[str, Array]
    final: Score
    best_return: Array
    q: Array | None  # [S, A] of `params`, where the exact solver can judge it
    offered: Array | None
    snapshots: Params  # `params` at each evaluation, if asked for


class Run(NamedTuple):
    """The whole state of one run: what a checkpoint holds."""

    seed: Array  # two uint32 words
    live: Live
    log: Log

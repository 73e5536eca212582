"""The one greedy episode, which evaluations and playback share.

With no time limit, an episode may loop. So it plays on past a cap only for as long as there is
reason to hope, and if it has not ended by then it counts as it stood at the cap.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from qjax.core import Agent, TimeStep
from qjax.errors import InputError
from qjax.loop.state import Score, Task
from qjax.loop.steps import View, allowed, as_strong, never_empty, reset_env, step_env
from qjax.parts import policies, random
from qjax.parts.sums import Sum
from qjax.schedules import Clock
from qjax.types import Array, Key, Legal, Memory, Params, World

_END = Clock(2**31 - 1, 2**31 - 1, 1.0)


def trained(agent: Agent) -> Agent:
    """The agent with its schedules at their ends."""
    return agent.at(_END)


def episode_cap(task: Task) -> Array:
    """The time limit, or else the length at which an episode that never ends is scored."""
    states, limit = task.agent.spec.num_states, task.env.time_limit
    return jnp.where(limit > 0, limit, max(1000, 2 * states) if states else 10_000)


class Episode(NamedTuple):
    """A greedy episode so far."""

    memory: Memory
    legal: Legal
    length: Array
    total: Sum
    discounted: Sum
    discount: Array
    at_cap: tuple[Array, Array]  # those two sums, up to the cap
    start_value: Array
    actions: tuple[Array, Array]  # the lowest and the highest taken
    certain: Array  # steps since a choice was left to chance
    ended: Array
    stuck: Array
    info: dict[str, Array]


def begin(task: Task, params: Params, view: View, info_names: tuple[str, ...] = ()) -> Episode:
    """An episode that faces its first observation."""
    whole, real, nothing = jnp.int32(0), jnp.float32(0), Sum.starting_at(0.0)
    return Episode(
        memory=as_strong(trained(task.agent).first_memory(params, view.obs)),
        legal=never_empty(view.legal),
        length=whole,
        total=nothing,
        discounted=nothing,
        discount=jnp.float32(1),
        at_cap=(real, real),
        start_value=real,
        actions=(jnp.int32(task.agent.spec.num_actions), whole),
        certain=whole,
        ended=jnp.bool_(False),
        stuck=jnp.bool_(False) if view.legal is None else ~jnp.any(view.legal),
        info=dict.fromkeys(info_names, real),
    )


def choose(task: Task, params: Params, key: Key, episode: Episode) -> tuple[Episode, Array]:
    """The first half of a step: the best legal action, with ties broken at random."""
    q = jnp.asarray(trained(task.agent).q_values(params, episode.memory))
    actions = task.agent.spec.num_actions
    if q.shape != (actions,):
        raise InputError(f"q_values must return {actions} values, got shape {q.shape}")
    q, epsilon = policies.masked(q.astype(jnp.float32), episode.legal), task.budget.eval_epsilon
    action = policies.epsilon_greedy(random.fold(random.fold(key, 1), episode.length), q, epsilon)
    chosen = episode._replace(
        start_value=jnp.where(episode.length == 0, jnp.max(q), episode.start_value),
        certain=jnp.where(policies.has_one_best(q) & (epsilon == 0), episode.certain + 1, 0),
    )
    return chosen, allowed(action, episode.legal)


def account(
    task: Task, params: Params, episode: Episode, action: Array, seen: TimeStep, legal: Legal
) -> Episode:
    """The second half: add up what was `seen`, and remember it."""
    agent, ended = trained(task.agent), seen.terminated | seen.truncated
    total = episode.total.plus(seen.reward)
    discounted = episode.discounted.plus(episode.discount * seen.reward)
    memory = agent.next_memory(params, episode.memory, action, seen.obs)
    within = episode.length < episode_cap(task)
    sums = zip((total.value, discounted.value), episode.at_cap, strict=True)
    first, second = (jnp.where(within, new, old) for new, old in sums)
    return episode._replace(
        memory=jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), memory, episode.memory),
        legal=never_empty(legal),
        length=episode.length + 1,
        total=total,
        discounted=discounted,
        discount=episode.discount * agent.gamma,
        at_cap=(first, second),
        actions=(jnp.minimum(episode.actions[0], action), jnp.maximum(episode.actions[1], action)),
        ended=ended,
        stuck=episode.stuck if legal is None else episode.stuck | ~(ended | jnp.any(legal)),
        info=jax.tree.map(jnp.asarray, dict(seen.info)),
    )


def is_over(task: Task, episode: Episode, patience: Array) -> Array:
    """Whether to stop playing it."""
    hopeless = (task.env.time_limit > 0) | (episode.length >= patience)
    if task.truth is not None:
        hopeless |= episode.certain >= task.truth.sure_loop
    return episode.ended | episode.stuck | (episode.length >= episode_cap(task)) & hopeless


def reset(task: Task, params: Params, key: Key) -> tuple[World, Episode]:
    """A new episode in a JAX environment."""
    env, spec = task.env, task.agent.spec
    world, view = reset_env(env, spec, random.fold(key, 0))
    names = jax.eval_shape(lambda: step_env(env, spec, key, world, jnp.int32(0))[1].info)
    return world, begin(task, params, view, tuple(names))


def play(
    task: Task, params: Params, key: Key, world: World, episode: Episode
) -> tuple[World, Episode]:
    """One step of it."""
    episode, action = choose(task, params, key, episode)
    chance = random.fold(random.fold(key, 2), episode.length)
    world, seen, legal = step_env(task.env, task.agent.spec, chance, world, action)
    return world, account(task, params, episode, action, seen, legal)


class Exam(NamedTuple):
    """The episodes of one evaluation that are over."""

    episodes: Array
    sums: Sum  # of return, discounted return, length, being stopped, start value, and each info
    actions: tuple[Array, Array]
    stuck: Array
    patience: Array

    @classmethod
    def empty(cls, infos: int, patience: Array) -> Self:
        """Before the first."""
        actions = jnp.int32(2**31 - 1), jnp.int32(0)
        return cls(
            jnp.int32(0), Sum.starting_at(jnp.zeros(5 + infos)), actions, jnp.bool_(False), patience
        )

    def add(self, task: Task, episode: Episode) -> Self:
        """Count one more. After one that had to be stopped, the rest stop at the cap."""
        is_late = episode.length > jnp.maximum(episode_cap(task), self.patience)  # if side by side
        stopped = (~episode.ended | is_late) & (task.env.time_limit == 0)
        whole = episode.total.value, episode.discounted.value, episode.length
        capped = zip((*episode.at_cap, episode_cap(task)), whole, strict=True)
        values = [*(jnp.where(stopped, a, b) for a, b in capped), stopped, episode.start_value]
        values += [episode.info[name] for name in sorted(episode.info)]
        lowest, highest = zip(self.actions, episode.actions, strict=True)
        return type(self)(
            self.episodes + 1,
            self.sums.plus(jnp.stack([jnp.float32(value) for value in values])),
            (jnp.minimum(*lowest), jnp.maximum(*highest)),
            self.stuck | episode.stuck,
            jnp.where(stopped, 0, self.patience),
        )

    def score(self, info_names: tuple[str, ...]) -> Score:
        """Their means."""
        total, discounted, length, stopped, start, *info = self.sums.value / jnp.maximum(
            self.episodes, 1
        )
        one_action = self.actions[0] == self.actions[1]
        named = dict(zip(sorted(info_names), info, strict=True))
        return Score(total, discounted, length, stopped, start, one_action, self.stuck, named)

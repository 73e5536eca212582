"""Scoring a greedy policy, and writing the score into a run's log."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from qjax.core import Agent, Env, TimeStep
from qjax.engine.state import RECENT, Live, Log, Task
from qjax.parts import policies, random
from qjax.parts.control import read, select, write
from qjax.schedules import Clock

_END = Clock(2**31 - 1, 2**31 - 1, 1.0)


class Score(NamedTuple):
    """Means over complete greedy episodes; every episode counts once, whatever its length."""

    total: Any
    discounted: Any
    length: Any
    unfinished: Any  # the share of episodes that the evaluation's own cap stopped
    start_value: Any  # the learned value of the first observations
    one_action: Any  # whether every step took the same action


def final_gamma(agent: Agent) -> Any:
    """The discount that the agent ends training with."""
    return agent.at(_END).gamma if callable(agent.gamma) else agent.gamma


def episode_cap(num_states: int) -> int:
    """Where a greedy episode with no time limit is stopped, since a policy may loop."""
    return max(1000, 2 * num_states) if num_states else 10_000


def step_env(env: Env, key: jax.Array, world: Any, action: jax.Array) -> tuple[Any, TimeStep]:
    """`env.step`, with a float reward and boolean flags whatever the environment gave."""
    new, (obs, reward, terminated, truncated) = env.step(key, world, action)
    new = jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), new, world)
    flags = jnp.asarray(terminated, bool), jnp.asarray(truncated, bool)
    return new, TimeStep(jnp.asarray(obs), jnp.asarray(reward, jnp.float32), *flags)


def reset_env(env: Env, key: jax.Array) -> tuple[Any, Any]:
    """`env.reset`, with Python numbers as arrays."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), env.reset(key))


class _Episodes(NamedTuple):
    step: jax.Array
    world: Any
    obs: Any
    going: jax.Array
    total: jax.Array
    discounted: jax.Array
    length: jax.Array
    discount: jax.Array
    start_value: jax.Array
    used: jax.Array


def evaluate(agent: Agent, env: Env, params: Any, key: jax.Array, episodes: int) -> Score:
    """Play `episodes` greedy episodes side by side."""
    gamma = final_gamma(agent)
    cap = jnp.where(env.time_limit > 0, env.time_limit, episode_cap(agent.spec.num_states))
    actions = jnp.arange(agent.spec.num_actions)

    def keys(use: int, step: Any) -> jax.Array:
        return random.split(random.fold(random.fold(key, use), step), episodes)

    def play(now: _Episodes) -> _Episodes:
        q = agent.batch_q_values(params, now.obs)
        action = jax.vmap(policies.greedy)(keys(1, now.step), q)
        world, seen = jax.vmap(step_env, (None, 0, 0, 0))(env, keys(2, now.step), now.world, action)
        reward = jnp.where(now.going, seen.reward, 0)
        return _Episodes(
            step=now.step + 1,
            world=world,
            obs=seen.obs.astype(now.obs.dtype),
            going=now.going & ~(seen.terminated | seen.truncated),
            total=now.total + reward,
            discounted=now.discounted + now.discount * reward,
            length=now.length + now.going,
            discount=now.discount * gamma,
            start_value=jnp.where(now.step == 0, jnp.max(q, -1), now.start_value),
            used=now.used | jnp.any(now.going[:, None] & (action[:, None] == actions[None]), 0),
        )

    world, obs = jax.vmap(reset_env, (None, 0))(env, keys(0, 0))
    zeros, going = jnp.zeros(episodes, jnp.float32), jnp.ones(episodes, bool)
    lengths, unused = jnp.zeros(episodes, jnp.int32), jnp.zeros(len(actions), bool)
    first = _Episodes(
        jnp.int32(0), world, obs, going, zeros, zeros, lengths, jnp.float32(1), zeros, unused
    )
    last = lax.while_loop(lambda now: jnp.any(now.going) & (now.step < cap), play, first)
    unfinished = last.going & (env.time_limit == 0)
    outcomes = last.total, last.discounted, last.length, unfinished, last.start_value
    means = [jnp.mean(values, dtype=jnp.float32) for values in outcomes]
    return Score._make([*means, jnp.sum(last.used) == 1])


def q_table(agent: Agent, params: Any) -> jax.Array:
    """The agent's action values `[S, A]` in a finite environment."""
    states = agent.spec.num_states
    size = min(states, 32)
    batches = jnp.minimum(jnp.arange(-(-states // size) * size, dtype=jnp.int32), states - 1)
    values = lax.map(lambda obs: agent.batch_q_values(params, obs), batches.reshape(-1, size))
    return values.reshape(len(batches), -1)[:states]


def _row(task: Task, live: Live, score: Score, earlier_episodes: Any) -> dict[str, jax.Array]:
    """One row of the curves."""
    tally = live.tally
    train_return, train_length = tally.mean(jnp.maximum(tally.episodes - earlier_episodes, 1))
    row = {
        "steps": live.step,
        "episodes": tally.episodes,
        "train_return": train_return,
        "train_length": train_length,
        "eval_return": score.total,
        "discounted_return": score.discounted,
        "start_value": score.start_value,
        **task.agent.metrics(live.agent),
    }
    if task.truth is not None:
        gaps = q_table(task.agent, task.agent.params(live.agent)) - task.truth.q
        squares = jnp.where(task.truth.weights > 0, gaps, 0) ** 2
        row["value_error"] = jnp.sqrt(jnp.sum(task.truth.weights * squares))
    return row


def empty_log(task: Task, live: Live) -> Log:
    """The log before the first evaluation."""
    nothing = Score._make([jnp.float32(0)] * len(Score._fields))
    row = jax.eval_shape(lambda: _row(task, live, nothing, 0))
    curves = {name: jnp.zeros(task.budget.evaluations, like.dtype) for name, like in row.items()}
    params = task.agent.params(live.agent)
    lowest, recent = jnp.float32(-jnp.inf), jnp.zeros(2, jnp.float32)
    return Log(jnp.int32(0), curves, params, params, lowest, recent, jnp.bool_(False))


def record(task: Task, live: Live, log: Log, score: Score) -> Log:
    """Append an evaluation, and keep the network if it is the best so far."""
    params, index = task.agent.params(live.agent), log.evaluations
    earlier = read(log.curves["episodes"], jnp.maximum(index - 1, 0))
    row = _row(task, live, score, earlier)
    finite = [jnp.all(jnp.isfinite(leaf)) for leaf in jax.tree.leaves((params, score.start_value))]
    if "loss" in row:
        finite.append(~jnp.isinf(row["loss"]))
    diverged = log.diverged | ~jnp.all(jnp.stack(finite))
    better = (score.total >= log.best_score) & ~diverged  # among equals, the later has learned more
    return Log(
        evaluations=index + 1,
        curves={name: write(curve, row[name], index) for name, curve in log.curves.items()},
        params=params,
        best_params=select(better, params, log.best_params),
        best_score=jnp.where(better, score.total, log.best_score),
        recent=live.tally.mean(RECENT),
        diverged=diverged,
    )

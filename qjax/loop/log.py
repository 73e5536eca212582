"""Writing a run's evaluations into its log, and reading its outcome from that."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from qjax.core import Agent
from qjax.errors import InputError
from qjax.loop import columns
from qjax.loop.rollout import Exam, trained
from qjax.loop.state import RECENT, Live, Log, Score, Stream, Task, stream
from qjax.loop.steps import now
from qjax.parts.control import select, stacked_zeros, when
from qjax.types import Array, Key, Params, Tree

STUCK = "a state has no legal action, but its episode has not ended"
_LONGEST = 10_000_000  # steps of a greedy episode with no time limit
_LEAST_FINAL_PATIENCE = 100_000


def q_table(agent: Agent, params: Params) -> Array:
    """The agent's action values `[S, A]` in a finite environment, at an episode's start."""

    def values(states: Array) -> Array:
        return agent.batch_q_values(params, jax.vmap(agent.first_memory, (None, 0))(params, states))

    states = agent.spec.num_states
    size = min(states, 32)
    batches = jnp.minimum(jnp.arange(-(-states // size) * size, dtype=jnp.int32), states - 1)
    return jnp.float32(
        lax.map(values, batches.reshape(-1, size)).reshape(len(batches), -1)[:states]
    )


def _reported(task: Task, live: Live) -> dict[str, Array]:
    metrics = {name: jnp.asarray(x) for name, x in now(task, live)[0].metrics(live.agent).items()}
    for name, value in metrics.items():
        if value.shape != ():
            raise InputError(f"the metric {name} must be one number, got shape {value.shape}")
    return {columns.of_agent(str(name)): jnp.float32(value) for name, value in metrics.items()}


def faults_of(task: Task, live: Live) -> dict[str, Array]:
    """What must stop the sweep, by its message."""
    faults = {text: jnp.bool_(flag) for text, flag in task.agent.faults(live.agent).items()}
    return faults if live.stuck is None else faults | {STUCK: live.stuck}


def empty(task: Task, live: Live, info_names: tuple[str, ...]) -> Log:
    """The log before the first evaluation."""
    params = task.agent.params(live.agent)
    rows = task.budget.evaluations
    real = jnp.float32(0)
    no = jnp.bool_(False)
    reported = list(jax.eval_shape(lambda: _reported(task, live)))
    names = [*columns.CURVES, *reported, *(columns.of_env(name, reported) for name in info_names)]
    names += ["value_error"] * (task.truth is not None)
    whole = ("steps", "episodes")
    return Log(
        evaluations=jnp.int32(0),
        waiting=no,
        curves={x: jnp.zeros(rows, jnp.int32 if x in whole else jnp.float32) for x in names},
        params=params,
        best_params=params,
        best_score=jnp.float32(-jnp.inf),
        best_is_last=no,
        recent=jnp.zeros(2, jnp.float32),
        patience=jnp.int32(0),
        diverged=no,
        faults=dict.fromkeys(faults_of(task, live), no),
        final=Exam.empty(len(info_names), jnp.int32(0)).score(info_names),
        best_return=real,
        q=None if task.truth is None else jnp.zeros(task.truth.q.shape, jnp.float32),
        offered=live.offered,
        snapshots=stacked_zeros(params, rows) if task.budget.snapshots else None,
    )


def _with_row(log: Log, row: dict[str, Any]) -> dict[str, Array]:
    return log.curves | {
        name: log.curves[name].at[log.evaluations].set(x) for name, x in row.items()
    }


def open_row(task: Task, live: Live, log: Log) -> Log:
    """Note how training stands, and the policy to score. The run may then go on meanwhile."""
    tally, params, index = live.tally, task.agent.params(live.agent), log.evaluations
    before = {
        name: jnp.where(index > 0, log.curves[name][index - 1], 0) for name in columns.TRAINING
    }
    total, length = tally.mean(jnp.maximum(tally.episodes - before["episodes"], 1))
    # Until an episode ends, those two only grow.
    is_first = (tally.episodes == 0) & (length > before["train_length"])
    earned = total - is_first * before["train_return"]
    taken = length - is_first * before["train_length"]
    values = live.step, tally.episodes, total, length, earned / taken
    row = dict(zip(columns.TRAINING, values, strict=True)) | _reported(task, live)
    snapshots = log.snapshots
    if task.budget.snapshots:
        snapshots = jax.tree.map(lambda old, new: old.at[index].set(new), snapshots, params)
    return log._replace(
        waiting=jnp.bool_(True),
        curves=_with_row(log, row),
        params=params,
        recent=tally.mean(RECENT),
        patience=jnp.minimum(20 * jnp.max(tally.recent[:, 1]), _LONGEST).astype(jnp.int32),
        faults=jax.tree.map(jnp.logical_or, log.faults, faults_of(task, live)),
        offered=live.offered,
        snapshots=snapshots,
    )


def exam_of(task: Task, seed: Array, log: Log) -> tuple[Params, Key, Array]:
    """The policy that is waiting, the key of its episodes, and how many those are.

    The last and the best policy play the same starts, which training and selection never saw.
    """
    budget, is_final = task.budget, log.evaluations >= task.budget.evaluations
    key = stream(
        seed,
        jnp.where(is_final, Stream.FINAL, Stream.EVALUATE),
        jnp.where(is_final, 0, log.evaluations),
    )
    params = select(log.evaluations > budget.evaluations, log.best_params, log.params)
    return params, key, jnp.where(is_final, budget.final_episodes, budget.eval_episodes)


def is_finished(task: Task, log: Log) -> Array:
    """Whether the run has had its last evaluation."""
    return log.evaluations >= task.budget.evaluations + 2


def _close_row(task: Task, log: Log, score: Score) -> Log:
    reported = [name for name in log.curves if name not in columns.CURVES]
    row = {columns.of_info(name, reported): value for name, value in score.info.items()}
    scores = score.total, score.discounted, score.start_value, score.total / score.length
    row |= dict(zip(columns.GREEDY, scores, strict=True))
    if task.truth is not None:
        log = log._replace(q=(q := q_table(trained(task.agent), log.params)))
        squares = jnp.where(task.truth.weights > 0, q - task.truth.q, 0) ** 2
        row["value_error"] = jnp.sqrt(jnp.sum(task.truth.weights * squares))
    numbers: list[Tree] = jax.tree.leaves((log.params, score.start_value, log.recent))
    finite = [jnp.all(jnp.isfinite(x)) for x in numbers if jnp.issubdtype(x.dtype, jnp.inexact)]
    finite += [~jnp.isinf(log.curves["loss"][log.evaluations])] if "loss" in log.curves else []
    diverged = log.diverged | ~jnp.all(jnp.stack(finite))
    better = (score.total >= log.best_score) & ~diverged  # among equals, the later has learned more
    steps = jnp.clip(log.curves["steps"][log.evaluations], _LEAST_FINAL_PATIENCE, _LONGEST)
    is_last = log.evaluations == task.budget.evaluations - 1
    return log._replace(
        evaluations=log.evaluations + 1,
        waiting=is_last,
        curves=_with_row(log, row),
        best_params=select(better, log.params, log.best_params),
        best_score=jnp.where(better, score.total, log.best_score),
        best_is_last=better,
        patience=jnp.maximum(log.patience, steps),
        diverged=diverged,
    )


def record(task: Task, log: Log, score: Score) -> Log:
    """Write down the score of the policy that was waiting."""
    if STUCK in log.faults:
        log = log._replace(faults=log.faults | {STUCK: log.faults[STUCK] | score.stuck})
    beyond = log.evaluations - task.budget.evaluations
    log = when(beyond < 0, lambda log: _close_row(task, log, score), log)
    ends = (beyond == 1) | (beyond == 0) & log.best_is_last
    return log._replace(
        evaluations=jnp.where(ends, task.budget.evaluations + 2, log.evaluations + (beyond == 0)),
        waiting=log.waiting & ~ends,
        final=select(beyond == 0, score, log.final),
        best_return=jnp.where(beyond >= 0, score.total, log.best_return),
    )


def progress(task: Task, live: Live, log: Log) -> Array:
    """The share of the run that is done: exactly 1 only after its last evaluation."""
    share = task.budget.clock(live.step, live.tally.episodes).progress
    return jnp.where(is_finished(task, log), 1, jnp.minimum(share, 0.999))

"""A whole run as one plain function, for a caller's own `jit` and `vmap`."""

import jax
import jax.numpy as jnp
from jax import lax

from qjax.loop import log as logs
from qjax.loop import rollout, steps
from qjax.loop.rollout import Exam
from qjax.loop.state import Live, Log, Run, Score, Task
from qjax.parts import random
from qjax.types import Array, Key, Params, Tree


def evaluate(task: Task, params: Params, key: Key, episodes: int, patience: Array) -> Score:
    """Play greedy episodes side by side."""

    def play(key: Key) -> rollout.Episode:
        return lax.while_loop(
            lambda game: ~rollout.is_over(task, game[1], patience),
            lambda game: rollout.play(task, params, key, *game),
            rollout.reset(task, params, key),
        )[1]

    played = jax.vmap(play)(random.split(key, episodes))
    nothing = Exam.empty(len(played.info), patience)
    exam, _ = lax.scan(lambda exam, episode: (exam.add(task, episode), None), nothing, played)
    return exam.score(tuple(played.info))


def train(task: Task, run: Run) -> Run:
    """`run` after its whole budget and all its evaluations."""
    seed, budget = run.seed, task.budget

    def examined(log: Log, number: Array, episodes: int) -> Log:
        # The number is the same in every run, and so a branch on it stays one under `vmap`.
        params, key, _ = logs.exam_of(task, seed, log := log._replace(evaluations=number))
        return logs.record(task, log, evaluate(task, params, key, episodes, log.patience))

    def stretch(carry: tuple[Live, Log], number: Array) -> tuple[tuple[Live, Log], None]:
        live = lax.while_loop(
            lambda live: steps.owes_steps(task, live, number),
            lambda live: steps.step(task, seed, live),
            carry[0],
        )
        log = logs.open_row(task, live, carry[1]._replace(evaluations=number))
        return (live, examined(log, number, budget.eval_episodes)), None

    def final(log: Log, number: Array) -> tuple[Log, Tree]:
        return examined(log, number, budget.final_episodes), None

    numbers = jnp.arange(budget.evaluations + 2, dtype=jnp.int32)
    (live, log), _ = lax.scan(stretch, (run.live, run.log), numbers[:-2])
    return Run(seed, live, lax.scan(final, log, numbers[-2:])[0])

"""The training loop of one run, as pure functions.

`act` and `absorb` are its two halves. `advance` drives them around a JAX environment, and
`qjax.engine.hosted` drives them from Python around a Gymnasium one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from qjax.core import Agent, Env, Spec, TimeStep, Transition
from qjax.engine.evaluation import Score, empty_log, evaluate, record, reset_env, step_env
from qjax.engine.state import Live, Log, Run, Stream, Tally, Task, stream
from qjax.parts import random
from qjax.parts.control import select, when
from qjax.schedules import Clock
from qjax.settings import MAX_COUNT

ENDLESS = 2**31 - 1
_EVALUATION_FUEL = 200


class Trained(NamedTuple):
    """The outcome of one run. Under `vmap`, every field gains a leading axis."""

    params: Any
    best_params: Any
    summary: dict[str, jax.Array]  # scalars, named as in runs.csv
    curves: dict[str, jax.Array]  # one entry for each evaluation, named as in curves.csv
    state: Any = None  # the agent's whole last state; `train` alone fills it


Fuse = Callable[[Callable[..., Any]], Callable[..., Any]]


def _unchanged(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def _each_env(agent: Agent, function: Callable[..., Any], key: jax.Array, *inputs: Any) -> Any:
    if agent.parallel_envs == 1:
        return function(key, *inputs)
    return jax.vmap(function)(random.split(key, agent.parallel_envs), *inputs)


def _spoil_if_out_of_range(spec: Spec, action: jax.Array, seen: TimeStep) -> TimeStep:
    """JAX would clamp the index and carry on. A NaN reward gets the run flagged instead."""
    valid = (action >= 0) & (action < spec.num_actions)
    if spec.num_states:
        valid &= (seen.obs >= 0) & (seen.obs < spec.num_states)
    return seen._replace(reward=jnp.where(valid, seen.reward, jnp.nan))


def _now(task: Task, live: Live) -> tuple[Agent, Clock]:
    clock = task.budget.clock(live.step, live.tally.episodes)
    return task.agent.at(clock), clock


def begin(task: Task, seed: jax.Array, world: Any, obs: Any) -> Run:
    """A run at step 0, facing `obs`."""
    envs = task.agent.parallel_envs
    state = task.agent.at(Clock()).init(stream(seed, Stream.INIT))
    state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)
    live = Live(jnp.int32(0), state, world, obs, Tally.empty((envs,) if envs > 1 else ()))
    return Run(seed, live, empty_log(task, live))


def act(task: Task, seed: jax.Array, live: Live) -> jax.Array:
    """The first half of a step: the agent's action in each environment."""
    agent, _ = _now(task, live)
    key = stream(seed, Stream.ACT, live.step)
    action = _each_env(agent, lambda key, obs: agent.act(live.agent, key, obs), key, live.obs)
    return jnp.asarray(action, jnp.int32)


def absorb(
    task: Task, seed: jax.Array, live: Live, action: jax.Array, seen: TimeStep, obs: Any
) -> Live:
    """The second half: learn from what was `seen`, then face `obs`, which follows any reset."""
    agent, clock = _now(task, live)
    transition = Transition(
        live.obs, action, seen.reward, seen.obs, seen.terminated, seen.truncated
    )
    state = agent.observe(live.agent, stream(seed, Stream.OBSERVE, live.step), transition, clock)
    tally = live.tally.add(seen.reward, transition.done)
    return Live(live.step + agent.parallel_envs, state, live.world, obs, tally)


@partial(jax.jit, inline=True)
def start(task: Task, seed: jax.Array) -> Run:
    """A run at step 0 in a JAX environment."""
    key = stream(seed, Stream.FIRST_RESET)
    return begin(task, seed, *_each_env(task.agent, lambda key: reset_env(task.env, key), key))


@partial(jax.jit, inline=True)  # traced once, to be surveyed and to be compiled
def step(task: Task, seed: jax.Array, live: Live) -> Live:
    """One step of each of the run's environments, with the time limit and the reset."""
    env = task.env

    def move(key: jax.Array, world: Any, action: jax.Array, length: jax.Array) -> Any:
        world, seen = step_env(env, key, world, action)
        if not (env.is_built_in() and task.agent.is_built_in()):
            seen = _spoil_if_out_of_range(task.agent.spec, action, seen)
        truncated = seen.truncated | (length + 1 == env.time_limit)
        return world, seen._replace(obs=seen.obs.astype(live.obs.dtype), truncated=truncated)

    def restart(key: jax.Array, world: Any, seen: TimeStep) -> Any:
        done = seen.terminated | seen.truncated
        return lax.cond(done, lambda: reset_env(env, key), lambda: (world, seen.obs))

    action = act(task, seed, live)
    key = stream(seed, Stream.STEP, live.step)
    world, seen = _each_env(task.agent, move, key, live.world, action, live.tally.length)
    world, obs = _each_env(task.agent, restart, stream(seed, Stream.RESET, live.step), world, seen)
    return absorb(task, seed, live, action, seen, obs)._replace(world=world)


def owes_steps(task: Task, live: Live, evaluations: jax.Array) -> jax.Array:
    """Whether the run must train further before its next evaluation."""
    short = task.budget.spent(live.step, live.tally.episodes) < task.budget.mark(evaluations)
    if task.budget.unit == "steps":
        return short
    # A budget in episodes would never end if one episode did not.
    patience = min(max(1_000_000, 1000 * task.agent.spec.num_states), MAX_COUNT)
    return short & (jnp.min(live.tally.length) < patience) & (live.step < MAX_COUNT)


def advance(task: Task, run: Run, fuel: Any, fuse: Fuse = _unchanged) -> Run:
    """Train and evaluate until the budget ends or about `fuel` loop steps are spent.

    Where it pauses changes no result. `fuse` wraps each inner loop, for the compiler.
    """

    def train(task: Task, seed: jax.Array, evaluations: jax.Array, carry: Any) -> Any:
        return lax.while_loop(
            lambda carry: owes_steps(task, carry[0], evaluations) & (carry[1] > 0),
            lambda carry: (step(task, seed, carry[0]), carry[1] - 1),
            carry,
        )

    def examine(live: Live, log: Log) -> Log:
        # Or XLA hoists whatever needs only `live` out of `when`, and does it in every segment.
        live, log = lax.optimization_barrier((live, log))
        key = stream(run.seed, Stream.EVALUATE, log.evaluations)
        score = _score(task, task.agent.params(live.agent), key, task.budget.eval_episodes, fuse)
        return record(task, live, log, score)

    def stretch(carry: tuple[Live, Log, jax.Array]) -> tuple[Live, Log, jax.Array]:
        live, log, fuel = carry
        live, fuel = fuse(train)(task, run.seed, log.evaluations, (live, fuel))
        log = when(~owes_steps(task, live, log.evaluations), partial(examine, live), log)
        return live, log, fuel - _EVALUATION_FUEL

    live, log, _ = lax.while_loop(
        lambda carry: (carry[1].evaluations < task.budget.evaluations) & (carry[2] > 0),
        stretch,
        (run.live, run.log, jnp.asarray(fuel, jnp.int32)),
    )
    return Run(run.seed, live, log)


def _score(task: Task, params: Any, key: jax.Array, episodes: int, fuse: Fuse) -> Score:
    def play(agent: Agent, env: Env, params: Any, seed: jax.Array, carry: tuple[()]) -> Score:
        return evaluate(agent, env, params, random.from_words(seed), episodes)

    return fuse(play)(task.agent, task.env, params, jax.random.key_data(key), ())


def conclude(task: Task, log: Log, final: Score, best: Score) -> Trained:
    """A run's outcome, from its log and the scores of its last and best networks."""
    summary = {
        "steps": log.curves["steps"][-1],
        "episodes": log.curves["episodes"][-1],
        "train_return": log.recent[0],
        "final_return": final.total,
        "best_return": best.total,
        "start_value": final.start_value,
        "diverged": log.diverged,
        "collapsed": final.one_action & ~log.diverged & (task.agent.spec.num_actions > 1),
        "unfinished": final.unfinished,
        "train_length": log.recent[1],
        "final_length": final.length,
        "discounted_return": final.discounted,
    }
    return Trained(log.params, log.best_params, summary, log.curves)


def finish(task: Task, seed: jax.Array, log: Log, fuse: Fuse = _unchanged) -> Trained:
    """Score the last and the best network on starts that training and selection never saw."""

    def score(is_best: jax.Array) -> Score:
        params = select(is_best, log.best_params, log.params)
        key = stream(seed, Stream.FINAL)
        return _score(task, params, key, task.budget.final_episodes, fuse)

    final, best = zip(*lax.map(score, jnp.array([False, True])), strict=True)
    return conclude(task, log, Score(*final), Score(*best))

"""`train`: one run as a pure function."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax.agents.presets import find_agent
from qjax.backends import work as works
from qjax.backends.cpu import kernel
from qjax.backends.cpu.advance import Advancer, Fuel
from qjax.backends.cpu.rewrites import Rewriter
from qjax.backends.precision import full_precision
from qjax.core import Agent, Env
from qjax.envs.registry import make_env
from qjax.errors import InputError
from qjax.loop import columns, whole
from qjax.loop import log as logs
from qjax.loop.budget import Budget
from qjax.loop.program import fresh_log, has_own_code, program_of, start_run, tracing_afresh
from qjax.loop.state import Live, Run, Task
from qjax.rules import is_traced
from qjax.settings import as_arrays
from qjax.study import defaults
from qjax.types import Array, Key, Params

_FUEL = 2**22


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainState:
    """Where a run stands, with its clocks and environment. It reads as the agent's state."""

    live: Live

    def __getattr__(self, name: str) -> Any:
        if name == "live" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.live.agent, name)

    def __getitem__(self, index: Any) -> Any:
        return self.live.agent[index]

    def __array__(self, *arguments: Any, **options: Any) -> np.ndarray:
        return np.asarray(self.live.agent, *arguments, **options)


class Trained(NamedTuple):
    """The outcome of one run. Under `vmap`, every field gains a leading axis."""

    params: Params
    best_params: Params
    summary: dict[str, Array]  # scalars, named as in runs.csv
    curves: dict[str, Array]  # one entry for each evaluation, named as in curves.csv
    state: TrainState


def _begun(task: Task, seed: Array, live: Live | None) -> Run:
    return start_run(task, seed) if live is None else Run(seed, live, fresh_log(task, seed, live))


def _plainly(task: Task, seed: Array, live: Live | None) -> Run:
    with tracing_afresh(has_own_code(task)), full_precision():
        return _whole(task, seed, live)


@jax.jit
def _whole(task: Task, seed: Array, live: Live | None) -> Run:
    return whole.train(task, _begun(task, seed, live))


def _on_this_cpu(task: Task, seed: Array, live: Live | None) -> Run:
    """With nothing traced, a run can take the CPU back end's own path."""
    advancer = Advancer(program := program_of(task))
    fuel = Fuel(np.int32(_FUEL), np.int32(_FUEL))
    how = {"options": kernel.options(advancer.needs_library, True)}

    def begin(task: Task, seed: Array, live: Live | None) -> Any:
        run = (
            program.start.run(Rewriter(), task, seed, None)
            if live is None
            else _begun(task, seed, live)
        )
        return run, advancer.no_sitting()

    shapes = program.run, jax.eval_shape(advancer.no_sitting)
    run, sitting = works.Compiled(
        (program.code_key, "begin"), begin, (task, seed, live), shapes, **how
    )(task, seed, live)
    advance = works.Compiled(
        (program.code_key, "train"),
        advancer.advance,
        (task, *shapes, fuel),
        (*shapes, fuel),
        donate=(1, 2),
        **how,
    )
    while not logs.is_finished(task, run.log):
        run, sitting, _ = advance(task, run, sitting, fuel)
    works.raise_faults(run.log.faults, type(task.agent).__name__)
    return run


def train(
    agent: Agent | str,
    env: Env | str,
    key: Key,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    final_episodes: int | None = None,
    eval_epsilon: float | None = None,
    state: TrainState | None = None,
) -> Trained:
    """Train one run as a pure function, which `jax.jit` and `jax.vmap` take.

    It can be mapped over `key` and over any number in `agent` or `env`. `jax.random.key(n)` gives
    the run that a sweep calls seed n. With the `state` that it returned, it goes on from there for
    as many more steps or episodes.
    """
    world = make_env(env)
    if not isinstance(world, Env):
        raise InputError("a Gymnasium environment is not a pure function; use qjax.sweep")
    if not isinstance(key, jax.Array) or jnp.shape(jax.random.key_data(key))[:-1] != ():
        raise InputError("key must be one key, such as jax.random.key(0); use jax.vmap for many")
    learner = defaults.agent_for(find_agent(agent), world)
    length = {"steps": steps, "episodes": episodes}
    if steps is None and episodes is None:
        length |= defaults.longest_budget([(learner, world)])
    budget = Budget.of(
        length["steps"], length["episodes"], eval_every, eval_episodes, final_episodes, eval_epsilon
    )
    with tracing_afresh(world.has_own_code()):
        learner = defaults.bound(learner, world, budget.known_steps)
    task, seed = as_arrays(Task(learner, world, budget)), jax.random.key_data(key)[-2:]
    if state is not None:
        _require_fit(task, seed, state)
        task = task._replace(
            budget=dataclasses.replace(
                task.budget, earlier=budget.spent(state.live.step, state.live.tally.episodes)
            )
        )
    inputs = task, seed, None if state is None else state.live
    is_concrete = not is_traced((inputs, jnp.zeros(()))) and jax.default_backend() == "cpu"
    _, live, log = (_on_this_cpu if is_concrete else _plainly)(*inputs)
    summary = columns.summary_of(log, learner)
    for flag in log.faults.values():  # a traced run cannot raise, so it is spoiled instead
        summary |= {
            "diverged": summary["diverged"] | flag,
            "final_return": jnp.where(flag, jnp.nan, summary["final_return"]),
        }
    return Trained(log.params, log.best_params, summary, log.curves, TrainState(live))


def _require_fit(task: Task, seed: Array, state: Any) -> None:
    if not isinstance(state, TrainState):
        raise InputError("state must be the .state of what qjax.train returned")
    layouts = (
        jax.tree.map(lambda x: (x.shape, x.dtype), each)
        for each in (jax.eval_shape(start_run, task, seed).live, state.live)
    )
    if next(layouts) != next(layouts):
        raise InputError("that state belongs to another agent or environment, or to other sizes")

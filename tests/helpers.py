"""What many tests build or compare."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import qjax
from qjax.loop import steps
from qjax.loop.budget import Budget
from qjax.loop.state import Task
from qjax.settings import as_arrays

CLIFF, POLE = "CliffWalking-v1", "CartPole-v1"
KEY, SEED = jax.random.key(0), np.uint32([0, 1])
# A sweep whose evaluations cost next to nothing.
BRIEF = {"eval_every": 10**9, "eval_episodes": 1, "final_episodes": 1}


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_same(first, second):
    tables = (table.reset_index(drop=True) for table in (first, second))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def contents(directory):
    """All that a finished folder says of its runs."""
    with np.load(directory / "result.npz") as archive:
        arrays = {name: archive[name].tobytes() for name in archive}
    return arrays, (directory / "runs.csv").read_text(), (directory / "curves.csv").read_text()


def task_of(name, env=POLE, budget=None, **settings):
    env = qjax.make_env(env)
    budget = Budget.of(**budget or {"steps": 1000})
    return as_arrays(Task(qjax.make_agent(name, env, **settings), env, budget))


def quickly_compiled(function):
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


@quickly_compiled
def after_steps(task, count, seed=SEED):
    """A run's live state after plain steps, with no back end."""
    live = steps.start(task, seed)
    return jax.lax.fori_loop(0, count, lambda _, now: steps.step(task, seed, now), live)


def one_state(*arms, **settings):
    return qjax.FiniteMDP.from_table([list(arms)], **settings)


def one_step(observations, actions, draw, pay):
    """A Gymnasium class whose episodes last one step."""

    class OneStep(gymnasium.Env):
        observation_space, action_space = observations, actions

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.obs = draw(self.np_random)
            return self.obs, {}

        def step(self, action):
            return self.obs, pay(self.obs, action), True, False, {}

    return OneStep


class Still(qjax.Env):
    """One state and episodes of one step, for subclasses to give a reward."""

    num_actions, num_states = 2, 2

    def pay(self, key, action):
        return 1.0

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, key, state, action):
        return state, qjax.TimeStep(state, self.pay(key, action), True)


def chiefly(cases, *chosen):
    """Parameters of which `make test` runs those chosen, by value or place, and `test-all` all."""
    rest = pytest.mark.exhaustive
    return [
        pytest.param(
            *case if isinstance(case, tuple) else [case],
            marks=() if place in chosen or isinstance(case, str) and case in chosen else rest,
        )
        for place, case in enumerate(cases)
    ]

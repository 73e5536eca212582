"""What every preset and every setting must do."""

import functools

import jax
import numpy as np
import pytest

import qjax
from qjax.agents.presets import PRESETS
from qjax.agents.tabular import Tabular
from qjax.engine import loop
from qjax.engine.budget import Budget
from qjax.engine.state import Task
from qjax.settings import as_arrays

# Short runs need quick targets and a support that resolves values near 1; 2 states are no image.
FOR_PROBES = {
    "nature-dqn": {"convolutions": "none", "hidden": 64, "clip_rewards": False, "train_period": 1}
    | {"learning_starts": 0, "replay_size": 10_000, "learning_rate": 2e-3, "anneal": 1},
    "rainbow": {"value_min": -2, "value_max": 12, "atoms": 15, "train_period": 1},
    "pqn": {"epochs": 30},
    "td": {"learning_rate": "linear(0.2, 0, 100%)"},
    "n-step-td": {"learning_rate": "linear(0.2, 0, 100%)"},
    "linear-td": {"learning_rate": "linear(0.2, 0, 100%)"},
}


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_learns_the_probes(name):
    agent, settings = PRESETS[name].agent, FOR_PROBES.get(name, {})
    quick = {"target_period": 50} if getattr(agent, "target", None) == "periodic" else {}
    qjax.testing.check_agent(name, steps=40_000 if name == "pqn" else 10_000, **quick, **settings)


def test_the_probes_catch_a_time_limit_taken_for_an_ending():
    class Careless(Tabular):
        def observe(self, state, key, transition, clock):
            return super().observe(
                state, key, transition._replace(terminated=transition.done), clock
            )

    with pytest.raises(AssertionError, match=r"(?s)time limit .*successor"):
        qjax.testing.check_agent(Careless())


SMALL = {
    "dqn": {
        "hidden": (4,),
        "batch_size": 4,
        "replay_size": 50,
        "target_period": 10,
        "epsilon": 0.3,
    },
    "pqn": {"hidden": (4,), "batch_size": 4, "num_envs": 2, "rollout_steps": 4, "epsilon": 0.3},
}
OTHER_VALUES = {
    "dqn": {
        "learning_rate": 0.1, "gamma": 0.5, "anneal": 1, "batch_size": 3, "num_envs": 2,
        "exploration": "softmax", "epsilon": 1, "temperature": 50, "noise_scale": 0.1,
        "hidden": (5,),
        "layer_norm": True, "initializer": "convnetjs", "dueling": True, "normalize": True,
        "clip_rewards": True, "loss": "squared", "optimizer": "rmsprop", "adam_epsilon": 0.1,
        "momentum": 0.1, "clip_gradients": True, "max_gradient_norm": 0.01, "weight_decay": True,
        "l2": 0.5, "replay": "latest", "replay_size": 10, "priority_exponent": 0.1,
        "importance_exponent": 0, "target": "online", "target_period": 3, "polyak_rate": 0.9,
        "double": True, "n_step": 2, "distributional": True, "atoms": 5, "value_min": -7,
        "value_max": 7, "learning_starts": 20, "train_period": 2, "updates_per_round": 2,
    },
    "pqn": {"rollout_steps": 2, "epochs": 3, "trace_decay": 0.1},
    "sarsa-lambda": {
        "learning_rate": 0.3, "gamma": 0.5, "bootstrap": "expected", "exploration": "softmax",
        "epsilon": 1, "temperature": 50, "initial_value": 3, "trace_decay": 0.1,
        "traces": "accumulating",
    },
}  # fmt: skip
_RUN = jax.jit(
    lambda task: (
        jax.lax.fori_loop(
            0, 100, lambda _, live: loop.step(task, SEED, live), loop.start(task, SEED).live
        ).agent
    ),
    compiler_options={"xla_backend_optimization_level": 0},
)
SEED = np.array([0, 1], np.uint32)


@functools.cache
def values_after_training(name, settings):
    env = qjax.make_env("CliffWalking-v1")
    base = SMALL.get(name, {}) | ({"learning_rate": 0.05, "loss": "huber"} if name in SMALL else {})
    if ("clip_gradients", True) in settings:
        base |= {"max_gradient_norm": 0.5}
    agent = qjax.make_agent(name, env, **(base | dict(settings)))
    state = _RUN(as_arrays(Task(agent, env, Budget.of(steps=100))))
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(agent.params(state))])


@pytest.mark.parametrize(
    ("name", "key"), [(n, k) for n, keys in OTHER_VALUES.items() for k in keys]
)
def test_every_setting_changes_what_is_learned(name, key):
    needs = PRESETS[name].agent.rules()[key].needs
    base = (needs,) if needs and not PRESETS[name].agent.in_use(key) else ()
    changed = values_after_training(name, (*base, (key, OTHER_VALUES[name][key])))
    assert not np.array_equal(changed, values_after_training(name, base))


def test_no_setting_is_left_out_above():
    elsewhere = {"network", "convolutions"}
    assert set(OTHER_VALUES["dqn"]) == set(PRESETS["dqn"].agent.rules()) - elsewhere
    assert set(OTHER_VALUES["sarsa-lambda"]) == set(PRESETS["sarsa-lambda"].agent.rules())
    assert set(PRESETS["pqn"].agent.rules()) - elsewhere <= {
        *OTHER_VALUES["dqn"],
        *OTHER_VALUES["pqn"],
    }

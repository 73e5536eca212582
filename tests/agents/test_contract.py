"""What every preset and every setting must do."""

import functools
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import CLIFF, after_steps, chiefly, task_of

import qjax
from qjax.agents.presets import PRESETS, preset
from qjax.loop.log import q_table
from qjax.loop.rollout import trained

# Two states are no image, and the paper's pace is for millions of steps.
SMALL_NATURE = {"convolutions": "none", "hidden": 64, "clip_rewards": False, "train_period": 1}
SMALL_NATURE |= {"learning_starts": 0, "replay_size": 10_000, "target_period": 50, "anneal": 1}


@pytest.mark.parametrize(
    "name",
    chiefly(PRESETS, "q-learning", "monte-carlo", "dyna-q", "dqn"),
)
def test_every_preset_learns_the_probes(name):
    qjax.testing.check_agent(name, **SMALL_NATURE if name == "nature-dqn" else {})


def test_the_probes_catch_a_time_limit_taken_for_an_ending():
    class Careless(qjax.Tabular):
        def observe(self, state, key, transition, clock):
            ended = transition._replace(terminated=transition.done)
            return super().observe(state, key, ended, clock)

    with pytest.raises(AssertionError, match=r"(?s)time limit .*successor"):
        qjax.testing.check_agent(Careless())


DEEP = {"hidden": (4,), "batch_size": 4, "epsilon": 0.3, "learning_rate": 0.01, "gamma": 0.9}
SMALL = {
    "dqn": DEEP | {"replay_size": 50, "target_period": 10},
    "pqn": DEEP | {"num_envs": 2, "rollout_steps": 4},
    "drqn": DEEP | {"cell_size": 4, "sequence_length": 4, "replay_size": 50},
    "dyna-q": {},
    "monte-carlo": {},
    "sarsa-lambda": {},
}
OTHER_VALUES = {
    "dqn": {
        "learning_rate": 0.1, "gamma": 0.5, "anneal": 1, "batch_size": 3, "num_envs": 2,
        "exploration": "softmax", "epsilon": 1, "temperature": 50, "noise_scale": 0.1,
        "hidden": (5,), "history": 2, "scale_rewards": True, "enough_events": 0,
        "longest_repeat": 1,
        "layer_norm": True, "initializer": "convnetjs", "dueling": True, "normalize": True,
        "clip_rewards": True, "loss": "squared", "optimizer": "rmsprop", "adam_epsilon": 0.1,
        "momentum": 0.1, "rmsprop_epsilon": 0.1, "epsilon_in_root": False, "clip_gradients": True,
        "max_gradient_norm": 0.01, "weight_decay": True, "l2": 0.5, "replay": "latest",
        "replay_size": 10, "priority_exponent": 0.1, "importance_exponent": 0, "target": "online",
        "target_period": 3, "polyak_rate": 0.9, "double": True, "n_step": 2, "head": "quantile",
        "distributional": True, "atoms": 5, "value_min": -7, "value_max": 7, "quantiles": 3,
        "bootstrap": "munchausen", "entropy_temperature": 1, "munchausen_weight": 0.1,
        "munchausen_floor": 0, "learning_starts": 20, "train_period": 2, "updates_per_round": 2,
    },
    "pqn": {"rollout_steps": 2, "epochs": 3, "trace_decay": 0.1},
    "drqn": {"cell": "lstm", "cell_size": 3, "sequence_length": 2, "trace_decay": 0.1},
    "dyna-q": {"planning_steps": 1, "order": "article"},
    "monte-carlo": {"visits": "every"},
    "sarsa-lambda": {
        "learning_rate": 0.3, "gamma": 0.5, "bootstrap": "expected", "exploration": "softmax",
        "epsilon": 1, "temperature": 50, "initial_value": 3, "trace_decay": 0.1,
        "traces": "accumulating",
    },
}  # fmt: skip
ALSO_NEEDED = {
    "clip_gradients": (("max_gradient_norm", 0.01),),
}


@functools.cache
def learned(name, settings):
    """Action values, whose shape no setting changes."""
    env = qjax.make_env(CLIFF, time_limit=30)
    task = task_of(name, env, {"steps": 100}, **SMALL[name] | dict(settings))
    params = task.agent.params(after_steps(task, 100).agent)
    return np.asarray(jax.jit(q_table)(trained(task.agent), params))


CHANGES = [(name, key) for name, keys in OTHER_VALUES.items() for key in keys]
# These need no compile of their own, or a short one.
QUICK = {"learning_rate", "gamma", "anneal", "epsilon", "target_period", "train_period"}


@pytest.mark.parametrize(
    ("name", "key"),
    chiefly(
        CHANGES,
        *(n for n, (name, key) in enumerate(CHANGES) if key in QUICK or not SMALL[name]),
    ),
)
def test_every_setting_changes_what_is_learned(name, key):
    agent = qjax.make_agent(name)
    base = () if agent.in_use(key) else (agent.rules()[key].needs,)
    base += ALSO_NEEDED.get(key, ())
    usual, changed = learned(name, base), learned(name, (*base, (key, OTHER_VALUES[name][key])))
    assert np.isfinite([usual, changed]).all()
    assert np.abs(changed - usual).max() > 1e-5


def test_no_setting_is_left_out_above():
    tested_elsewhere = {"network", "convolutions", "channels", "longest_episode"}
    listed = {key for keys in OTHER_VALUES.values() for key in keys}
    assert {
        key for name in SMALL for key in qjax.make_agent(name).rules()
    } == listed | tested_elsewhere


def test_every_seed_has_first_weights_of_its_own():
    result = qjax.sweep("dqn", "CartPole-v1", seeds=3, steps=1)
    kernels = result.series[0].part("last")["variables/params/Dense_0/kernel"]
    assert len(np.unique(kernels, axis=0)) == 3


def test_agents_and_parts_hold_no_trick_of_a_back_end():
    tricks = re.compile(
        r"barrier|custom_(vjp|jvp|gradient)|__version|default_backend|platform|xla|jax\._src"
        r"|jax\.(experimental|extend)|backends",
        re.IGNORECASE,
    )
    package = Path(qjax.__file__).parent
    files = [*package.glob("agents/*.py"), *package.glob("parts/*.py")]
    assert len(files) > 30
    assert not {
        file.name: found for file in files if (found := tricks.findall(file.read_text("utf-8")))
    }


@pytest.mark.parametrize("file", ["qr_dqn", "munchausen_dqn"])
def test_the_variants_use_public_names_alone(file):
    text = (Path(qjax.__file__).parent / f"agents/{file}.py").read_text("utf-8")
    assert set(re.findall(r"from (qjax\S*) import", text)) == {"qjax", "qjax.types"}
    assert not re.search(r"\._\w", text)


OTHER_PARTS = {"double": True, "dueling": True, "n_step": 2, "replay": "prioritized", "history": 2}
OTHER_PARTS |= {"target": "polyak", "exploration": "noisy", "scale_rewards": True, "num_envs": 2}


@pytest.mark.parametrize(
    ("name", "more"),
    chiefly(
        [("qr-dqn", {}), ("munchausen-dqn", {}), ("qr-dqn", {"bootstrap": "munchausen"})]
        + [("munchausen-dqn", {"distributional": True})],
        2,
    ),
)
def test_the_variants_combine_with_every_slot(name, more):
    task = task_of(name, "MaximizationBias-v0", hidden=4, batch_size=4, **OTHER_PARTS | more)
    learner = after_steps(task, 50).agent.learner
    assert learner.updates > 40
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(learner))


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("qr-dqn", {"distributional": True}, "would replace this agent's Quantiles"),
        ("qr-dqn", {"loss": "squared"}, "loss has no effect unless"),
        ("pqn", {"head": "quantile"}, "pqn needs head=scalar"),
        ("pqn", {"bootstrap": "munchausen"}, "unknown setting 'bootstrap'"),
        ("drqn", {"exploration": "noisy"}, "no noisy layers"),
    ],
)
def test_other_combinations_are_refused(name, settings, cause):
    with pytest.raises(qjax.InputError, match=cause):
        qjax.sweep(name, "CartPole-v1", settings=settings)


@pytest.mark.exhaustive
def test_an_empty_subclass_runs_as_its_preset_does():
    class Mine(qjax.Tabular):
        pass

    class Slow(qjax.Tabular):
        learning_rate = 0.01

    result = qjax.sweep(["q-learning", Mine, Slow], CLIFF, seeds=3)
    assert result.compare("q-learning", "Mine", "train_return").difference == (0, 0, 0)
    assert result.compare("q-learning", "Slow").settings == {"learning_rate": (0.5, 0.01)}


def test_deep_settings_never_follow_a_tasks_name():
    for name in PRESETS:
        if isinstance(agent := preset(name), qjax.DeepAgent):
            envs = map(qjax.make_env, ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"])
            assert [agent.settings_for(env) for env in envs] == [{}] * 3

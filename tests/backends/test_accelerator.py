"""The back end for GPUs, on whatever device there is."""

import functools
import re

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest
from helpers import CLIFF, POLE, chiefly, task_of

import qjax
from qjax.agents.presets import PRESETS, preset
from qjax.backends import resources, work
from qjax.backends.accelerator import driver
from qjax.envs.probes import GAMMA, probes
from qjax.loop.program import program_of
from qjax.tracing.graph import graph_of

LANES, REPLAY = 3, 54_321
sweep = functools.partial(qjax.sweep, backend="accelerator")


def training_of(name, budget, **settings):
    """The function that trains a tile, and its inputs."""
    agent = preset(name)
    env = qjax.make_env(POLE if isinstance(agent, qjax.DeepAgent) else CLIFF, time_limit=100)
    settings |= (
        {"replay_size": REPLAY}
        if agent.in_use("replay_size") and agent.accepts("replay_size")
        else {}
    )
    settings |= {"convolutions": "none"} if name == "nature-dqn" else {}
    tasks = [task_of(name, env, budget, **settings, gamma=gamma) for gamma in (0.8, 0.85, 0.9)]
    cohort = driver.Cohort(program := program_of(tasks[0]), tasks, LANES, jax.devices()[0])
    inputs = cohort.lanes.settings(tasks), work.stack_of(program.run, LANES)
    return functools.partial(cohort.lanes.train, 10), inputs


def assert_fit_for_a_gpu(train, inputs):
    traced = jax.jit(train).trace(*inputs)
    operations = list(graph_of(traced.jaxpr).walk())
    assert not {op.name for op in operations} & {"while", "optimization_barrier"}
    over_replay = {op.name for op in operations if any(REPLAY in x.shape for x in op.outputs)}
    assert over_replay <= {"scan", "cond", "scatter", "dynamic_update_slice"}
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "barrier" not in text
    assert all(
        "HIGHEST" in line for line in re.findall(r"stablehlo.(?:dot_general|convolution).*", text)
    )


@pytest.mark.parametrize(
    "name",
    chiefly(
        PRESETS, "q-learning", "q-lambda", "dyna-q", "dqn", "rainbow", "pqn", "drqn", "nature-dqn"
    ),
)
def test_lowered_for_cuda_a_step_has_no_open_loop_barrier_or_pass_over_the_replay(name):
    assert_fit_for_a_gpu(*training_of(name, {"steps": 1000}))


@pytest.mark.parametrize(
    "name",
    chiefly(["monte-carlo", "stable-dqn", "rainbow", "pqn", "drqn"], "monte-carlo", "rainbow"),
)
def test_nor_with_a_budget_in_episodes(name):
    assert_fit_for_a_gpu(*training_of(name, {"episodes": 1000}))


def test_nor_with_other_periods():
    settings = {"train_period": 3, "updates_per_round": 2, "num_envs": 8, "learning_starts": 99}
    assert_fit_for_a_gpu(*training_of("dqn", {"steps": 1000}, **settings))


def test_learning_stays_a_branch_under_vmap():
    train, inputs = training_of("dqn", {"steps": 1000}, train_period=4)
    (scan,) = (op for op in graph_of(jax.make_jaxpr(train)(*inputs)).ops if op.name == "scan")

    def products(ops):
        return sum(op.name == "dot_general" for op in ops)

    assert products(scan.bodies[0].ops) == 3 < products(scan.bodies[0].walk())  # only acting's


@pytest.mark.exhaustive
def test_a_grid_over_periods_gets_a_tile_for_each():
    options = {
        "seeds": 2,
        "steps": 100,
        "settings": {"hidden": 4},
        "grid": {"train_period": [1, 7]},
    }
    found, expected = (
        run("dqn", POLE, **options).curves[["loss", "start_value"]] for run in (sweep, qjax.sweep)
    )
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    "budget", chiefly([{"steps": 1003}, {"episodes": 30}, {"episodes": 3, "eval_every": 1}], 1)
)
def test_it_gives_the_same_runs_as_the_cpus(budget):
    options = {"seeds": 5, "grid": {"env.slip": [0, 0.2]}, **budget}
    found, expected = (run("q-learning", CLIFF, **options) for run in (sweep, qjax.sweep))
    for table in ("curves", "runs"):
        pd.testing.assert_frame_equal(getattr(found, table), getattr(expected, table), rtol=1e-5)


@pytest.mark.parametrize("name", chiefly(["q-learning", "monte-carlo", "stable-dqn"], "q-learning"))
def test_it_passes_the_probes(name):
    envs = {key: probe.env for key, probe in probes().items()}
    result = sweep(name, envs, seeds=1, steps=10_000, settings={"gamma": GAMMA})
    for key, probe in probes().items():
        policy = result.select(env=key).policy(which="last")
        np.testing.assert_allclose([policy.q_values(state) for state in (0, 1)], probe.q, atol=0.25)


def tile_sizes(monkeypatch, fails_above):
    sizes, advance = [], driver.AcceleratorTile._turns

    def turns(tile):
        sizes.append(tile.cohort.size)
        if tile.cohort.size > fails_above:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory")
        yield from advance(tile)

    monkeypatch.setattr(driver.AcceleratorTile, "_turns", turns)
    return sizes


@pytest.mark.exhaustive
def test_after_running_out_of_memory_it_takes_smaller_tiles(monkeypatch):
    expected = qjax.sweep("sarsa", CLIFF, seeds=4, steps=100).runs
    sizes = tile_sizes(monkeypatch, 2)
    pd.testing.assert_frame_equal(sweep("sarsa", CLIFF, seeds=4, steps=100).runs, expected)
    assert sizes == [4, 2, 2]


@pytest.mark.exhaustive
def test_tiles_are_sized_by_the_compiled_program(monkeypatch):
    """A run holds 0.1 MB, but its batch's activations take over 16 MB."""
    settings = {"hidden": 1024, "batch_size": 4096, "replay_size": 4096}
    task = task_of("dqn", **settings)
    monkeypatch.setattr(resources, "device_memory", lambda device: 200 * 10**6)
    runner = driver.AcceleratorDriver(
        program_of(task), {"": work.Job("", "dqn", task)}, jax.devices()[:1], 50
    )
    monkeypatch.setattr(driver.Cohort, "prepare", lambda cohort: None)
    assert runner.most == 50
    runner.prepare()
    assert runner.most < 10


def test_a_policy_and_its_film_keep_full_precision_on_a_gpu(tmp_path, monkeypatch):
    asked = set()

    class Watched(nn.Module):
        @nn.compact
        def __call__(self, obs):
            asked.add(jax.config.values["jax_default_matmul_precision"])
            return nn.Dense(2)(obs)

    result = qjax.sweep("dqn", POLE, seeds=1, steps=20, settings={"network": Watched()})
    policy = result.policy()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for use in (lambda: policy(np.zeros(4)), lambda: result.play(tmp_path / "play.gif")):
        asked.clear()
        use()
        assert "highest" in asked

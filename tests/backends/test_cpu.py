"""The CPU's fast forms against the plain ones, and what its compiled loops may hold."""

import functools
import re

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import BRIEF, CLIFF, KEY, POLE, chiefly, noise, task_of

import qjax
from qjax.agents.presets import PRESETS, preset
from qjax.backends import work
from qjax.backends.cpu import driver, kernel
from qjax.backends.cpu.obstacles import needs_library, obstacle
from qjax.backends.cpu.rewrites import Rewriter
from qjax.loop.program import program_of
from qjax.tracing.traced import Traced

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="about XLA's CPU compiler")


def assert_rewritten_alike(function, *inputs, **tolerance):
    with jax.numpy_rank_promotion("allow"):
        traced = Traced(function, *inputs)
        options = kernel.options(needs_library(traced.graph))
        found = jax.jit(lambda *given: traced.run(Rewriter(), *given), compiler_options=options)(
            *inputs
        )
        expected = jax.jit(function)(*inputs)
    jax.tree.map(functools.partial(np.testing.assert_allclose, **tolerance), found, expected)


def stack(*layers):
    return nn.Sequential(layers)


NETWORKS = {
    "the article's": (stack(nn.Dense(64), nn.relu, nn.Dense(64), nn.relu, nn.Dense(2)), (32, 4)),
    "odd sizes": (stack(nn.Dense(150), nn.tanh, nn.Dense(5), nn.Dense(1)), (50, 131)),
    "deep products": (stack(nn.Dense(1100), nn.tanh, nn.Dense(20)), (1200, 16)),
    "one row": (stack(nn.Dense(20), nn.LayerNorm(), nn.Dense(3)), (1, 7)),
    "norms": (stack(nn.Dense(40), nn.LayerNorm(), nn.gelu, nn.Dense(51), nn.log_softmax), (32, 6)),
    "tokens": (stack(nn.Dense(8), nn.MultiHeadAttention(2), nn.RMSNorm()), (4, 5, 3)),
    "minatar": (
        stack(nn.Conv(16, (3, 3), padding="VALID"), nn.LayerNorm(), nn.relu),
        (8, 10, 10, 4),
    ),
    "strided": (
        stack(nn.Conv(8, (8, 8), 4, "VALID"), nn.relu, nn.Conv(6, (4, 4), 2, "VALID")),
        (2, 46, 37, 4),
    ),
    "channels first": (
        stack(lambda x: jnp.moveaxis(x, 1, -1), nn.Conv(8, (8, 8), 4, "VALID")),
        (4, 3, 40, 44),
    ),
    "in groups": (stack(nn.Conv(2, (8, 8), 2, "VALID")), (6, 80, 80, 8)),
    "padded": (
        stack(nn.Conv(5, (3, 2)), nn.tanh, nn.Conv(4, (3, 3), 2), nn.Conv(3, (1, 1))),
        (3, 9, 8, 2),
    ),
    "unusual": (
        stack(
            nn.Conv(6, 3, kernel_dilation=2),
            nn.Conv(4, 2, feature_group_count=2),
            nn.ConvTranspose(3, 3, 2),
        ),
        (3, 9, 2),
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_keeps_its_values_and_gradients(name):
    network, shape = NETWORKS[name]

    def outcome(variables, x):
        outputs, backward = jax.vjp(network.apply, variables, x)
        return outputs, backward(noise(*outputs.shape))

    with jax.numpy_rank_promotion("allow"):
        shapes = jax.eval_shape(network.init, KEY, noise(*shape))
    variables = jax.tree.map(
        lambda x: noise(*x.shape) / np.float32(x.size / x.shape[-1]) ** 0.5, shapes
    )
    assert_rewritten_alike(outcome, variables, noise(*shape), rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize("shape", [(4,), (32, 3), (32, 2, 51), (20, 40)])
def test_reductions_keep_their_ties_and_nans(shape):
    def reductions(x):
        functions = jnp.sum, jnp.max, jnp.min, jnp.argmax, jnp.any, jnp.cumsum
        return [function(x, axis) for function in functions for axis in (0, -1)], x / x.ravel()[0]

    values = np.round(2 * noise(*shape)) + 0.5
    spoiled = np.where(values == 1.5, np.nan, np.where(values == -2.5, -np.inf, values))
    assert_rewritten_alike(lambda *both: list(map(reductions, both)), values, spoiled, rtol=1e-6)


def test_writes_and_branches_keep_their_meaning():
    def changed(x, rows, flag):
        new = jnp.arange(12.0).reshape(4, 3)
        moved = (
            x.at[rows].add(new),
            x.at[rows, 1].max(0.5),
            x.at[rows[1:]].set(new[1:], mode="clip"),
        )
        each = jax.vmap(lambda row, place: row.at[place].mul(2))(x[:4], rows % 3)
        written = jax.lax.cond(flag, lambda x: x.at[rows[0]].set(x[3]), lambda x: x, x)
        return moved, each, written, x[rows], x[rows[0]] + written[rows[0]]

    for flag in (np.True_, np.False_):
        assert_rewritten_alike(changed, noise(9000, 3), np.int32([5, 5, -1, 9000]), flag)


def test_an_array_that_a_branch_writes_is_still_there_after_it():
    def changed(x, flag):
        x = 2 * x
        written = jax.lax.cond(flag, lambda: x.at[0].set(x[1]), lambda: x.at[2].set(x[3]))
        return written, x + 1

    assert_rewritten_alike(changed, noise(100, 3), np.True_)


def test_a_loop_under_vmap_ends_in_each_lane_when_its_own_test_fails():
    def halvings(x):
        return jax.lax.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1] + 1), (x, 0))

    assert_rewritten_alike(jax.vmap(halvings), np.float32([1, 3, 64]))


def test_small_work_moves_into_the_only_branch_that_needs_it():
    def either(x, flag):
        own, shared, kept = jnp.sin(x), jnp.cos(x), jnp.exp(x)
        return jax.lax.cond(flag, lambda: own * shared * kept, lambda: -shared), kept

    graph = Traced(either, np.float32(1), np.True_).graph
    assert {"sin", "cos", "exp"} & {op.name for op in graph.ops} == {"cos", "exp"}
    for flag in (np.True_, np.False_):
        assert_rewritten_alike(either, np.float32(1), flag, rtol=1e-6)


def compiled_text(task):
    jobs = {"": work.Job("", "test", task)}
    runner = driver.CpuDriver(program_of(task), jobs, jax.devices()[0], False)
    runner.prepare()
    return runner.advance.flat.as_text()


def world_for(name):
    return POLE if isinstance(preset(name), qjax.DeepAgent) else CLIFF


@pytest.mark.parametrize("name", [name for name in PRESETS if name != "nature-dqn"])
def test_no_operation_costs_a_preset_its_single_kernel(name):
    program = program_of(task_of(name, world_for(name)))
    assert not any(obstacle(piece.graph) for piece in (program.step, program.reset, program.play))


@pytest.mark.parametrize("name", chiefly(["dqn", "rainbow"], "dqn"))
def test_the_compiled_loop_is_one_kernel_and_never_copies_the_replay(name):
    text = compiled_text(task_of(name, replay_size=1_000_000, hidden=8, distributional=False))
    assert "[1000000,11]" in text
    assert not re.search(r"\[(1000000,11|62500,16)\]\S* copy\(", text)
    assert re.search(r"\[1000000,11\].* call\(.*xla_cpu_small_call", text)


def test_a_sweep_names_the_operation_that_cost_its_kernel():
    class Sorting(qjax.Tabular):
        def next_value(self, state, transition, next_action):
            return jnp.sort(state.table[transition.next_obs])[-1]

    result = qjax.sweep(["q-learning", Sorting], CLIFF, seeds=1, episodes=5)
    (note,) = result.notes
    assert re.match(r"Sorting on .*`sort` \(.*test_cpu.py, line \d+\) keeps its steps from", note)
    assert result.runs.steps.nunique() == 1


BY_VISITS = {"epsilon": "harmonic(1, 0.1, 10 visits)"}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (name, {})
        for name in ("q-learning", "double-q", "linear-td", "q-lambda", "monte-carlo", "dyna-q")
    ]
    + [("expected-sarsa", BY_VISITS), ("n-step-sarsa", BY_VISITS | {"bootstrap": "max"})],
)
def test_a_step_never_passes_over_a_large_table(name, settings):
    env = qjax.make_env("GridWorld", layout="S" + "\n".join(["." * 200] * 200)[1:-1] + "G")
    task = task_of(name, env, **settings)
    advancer = driver.Advancer(program := program_of(task))
    fixed, carry = (task, program.run.seed, np.int32(0)), (program.run.live, np.int32(0))
    loop = jax.jit(functools.partial(kernel.as_one, advancer._train), donate_argnums=1)
    text = loop.lower(fixed, carry).compile(kernel.options(False)).as_text()
    making_tables = set(re.findall(r"= [fs]32\[(?:40|160)000[\d,]*\]\S* ([\w-]+)\(", text))
    assert "dynamic-update-slice" in making_tables
    assert not making_tables & {"copy", "add", "multiply", "select"}


@pytest.mark.exhaustive
def test_a_flag_that_xla_has_renamed_only_costs_speed(monkeypatch):
    expected = qjax.sweep("sarsa", CLIFF, seeds=1, episodes=20).runs
    monkeypatch.setitem(kernel._NO_LIBRARY, "xla_cpu_renamed_since", True)
    monkeypatch.setattr(kernel, "known_options", kernel.known_options.__wrapped__)
    monkeypatch.setattr(work, "_executables", type(work._executables)())
    assert not kernel.is_available()
    assert qjax.sweep("sarsa", CLIFF, seeds=1, episodes=20).runs.equals(expected)


@pytest.mark.exhaustive
def test_a_cheap_warm_up_does_not_stretch_the_segments_that_learn(monkeypatch):
    steps, advance = [0], driver.CpuTile.advance

    def noting(tile, stop):
        segment = advance(tile, stop)
        steps.append(int(tile.carry.run.live.step))
        return segment

    monkeypatch.setattr(driver.CpuTile, "advance", noting)
    monkeypatch.setattr(driver, "_MOST_WORK_IN_A_SEGMENT", 10**8)
    qjax.sweep("dqn", POLE, seeds=1, steps=2500, settings={"learning_starts": 2000}, **BRIEF)
    # Two forward passes of 32 rows, and a backward one.
    assert max(np.diff(steps)) < 10**8 / (2 * (4 * 64 + 64 * 64 + 64 * 2) * 3 * 32)


@pytest.mark.exhaustive
def test_a_large_network_gives_a_seed_the_same_bits_alone_and_in_company():
    options = {"steps": 300, "settings": {"hidden": (512, 512), "batch_size": 256}, **BRIEF}
    alone, together = (qjax.sweep("dqn", POLE, seeds=seeds, **options) for seeds in (1, 2))
    chex.assert_trees_all_equal(alone.policy(0, "last").params, together.policy(0, "last").params)


def test_cheap_steps_before_learning_do_not_earn_a_large_network_a_long_call(monkeypatch):
    fuel, spend = [], driver.CpuTile._spend_fuel

    def recording(tile):
        fuel.append(tile.driver.fuel[0])
        return spend(tile)

    monkeypatch.setattr(driver.CpuTile, "_spend_fuel", recording)
    monkeypatch.setattr(work, "SEGMENT_SECONDS", 60)
    settings = {"hidden": (256, 256), "batch_size": 256}
    qjax.sweep("dqn", POLE, seeds=1, steps=260, eval_every=260, settings=settings)
    assert fuel[:4] == [16, 32, 64, 128]

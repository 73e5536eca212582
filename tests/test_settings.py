import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qjax
from qjax import Clock, InputError, Schedule
from qjax.envs.cartpole import CartPole


def test_importing_changes_no_setting_and_starts_no_backend():
    program = """
import jax, os
before = dict(jax.config.values), dict(os.environ)
import qjax
[getattr(qjax, name) for name in qjax.__all__]
from jax._src import xla_bridge
assert not xla_bridge.backends_are_initialized()
assert all(jax.config.values[name] == value for name, value in before[0].items())
assert dict(os.environ) == before[1]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_annotations_may_be_aliases_or_names_from_further_down():
    type Rate = float

    class World(CartPole):
        wind: Rate = 0.5
        helper: Later | None = None  # noqa: F821

    class Variant(qjax.DQN):
        helper: Later | None = None  # noqa: F821
        target_period = 7

    class Later: ...

    assert 0.25 in jax.tree.leaves(World(wind=0.25))  # traced, so a grid over it is one program
    assert Variant().target_period == 7


@pytest.mark.parametrize(
    ("step", "epsilon"), [(0, 1), (5_000, 0.525), (10_000, 0.05), (10**9, 0.05)]
)
def test_the_articles_epsilon(step, epsilon):
    assert qjax.make_agent("dqn").at(Clock(step)).epsilon == pytest.approx(epsilon)


@pytest.mark.parametrize(
    ("text", "clock", "value"),
    [
        ("exponential(1, 0.01, 100)", Clock(50), 0.1),
        ("harmonic(1, 0, 1)", Clock(3), 0.25),
        ("Linear(1, 0, 10 episodes)", Clock(999, 4), 0.6),
        ("linear(1,0,50%)", Clock(0, 0, 0.25), 0.5),
        ("linear(1e-1, 0, 1e2 steps)", Clock(50), 0.05),
    ],
)
def test_schedules_from_text(text, clock, value):
    assert qjax.make_agent("sarsa", epsilon=text).at(clock).epsilon == pytest.approx(value)


def test_parts_of_a_schedule_are_settings():
    assert qjax.make_agent("dqn", **{"epsilon.end": "0.2"}).epsilon == Schedule(1, 0.2, 10_000)
    promoted = qjax.make_agent("dqn", **{"learning_rate.end": 0})
    assert promoted.learning_rate == Schedule(1e-3, 0, 100, "%")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"gamma": True}, "gamma must be a number"),
        ({"learning_rate": 1e39}, "finite"),
        ({"epsilon": "linear(1, 2, 10)"}, "epsilon: its end must be between 0 and 1"),
        ({"epsilon": "linear(1, 0, 0)"}, "its length must be above 0"),
        ({"epsilon": "liner(1, 0, 5)"}, "did you mean 'linear'"),
        ({"epsilon": "exponential(1, 0, 5)"}, "above 0"),
        ({"batch_size": 1.5}, "whole number"),
        ({"target_period": 2**31}, "at most"),
        ({"double": "maybe"}, "true or false"),
        ({"hidden": "64x0"}, "hidden must be at least 1"),
        ({"replay": "prioritised"}, "did you mean 'prioritized'"),
        ({"batch_size.end": 4}, "cannot follow a schedule"),
    ],
)
def test_bad_values_name_their_setting(settings, cause):
    with pytest.raises(InputError, match=cause):
        qjax.make_agent("dqn", **settings)


def test_only_tables_count_visits():
    with pytest.raises(InputError, match="cannot be scheduled by visits"):
        qjax.make_agent("dqn", "CartPole-v1", epsilon="harmonic(1, 0, 5 visits)")


def test_plain_fields_of_a_subclass():
    class Mine(qjax.Env):
        time_limit = 7
        wind: float = 1
        size: int = 3
        table: jax.Array = None

    env = Mine(table=jnp.ones(2)).configure({"wind": "2"})
    assert (env.time_limit, env.wind, env.size) == (7, 2.0, 3)
    assert [np.shape(leaf) for leaf in jax.tree.leaves(env)] == [(), (), (2,)]

import importlib.metadata
import sys
import types

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import chiefly

import qjax
from qjax import InputError
from qjax.envs import gymnax as adapter


class Cue(gymnasium.Env):
    """Shows one of two observations, and pays for the action that matches."""

    def __init__(self, space, cues, action_space=None):
        self.observation_space, self.cues = space, cues
        self.action_space = action_space or spaces.Discrete(2, start=5)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = int(self.np_random.integers(2))
        return self.cues[self.shown], {}

    def step(self, action):
        return self.cues[self.shown], float(action - 5 == self.shown), True, False, {}


BOX, IMAGE = spaces.Box(-1, 1, (2,), np.float64), spaces.Box(0, 255, (6, 6, 3), np.uint8)
MIXED = spaces.Dict(a=spaces.Discrete(3), b=spaces.MultiBinary(2))


@pytest.mark.parametrize(
    ("agent", "space", "cues"),
    chiefly(
        [
            ("q-learning", spaces.Discrete(3, start=-1), [-1, 1]),
            (
                "q-learning",
                MIXED,
                [{"b": np.array([0, 1]), "a": 2}, {"a": 2, "b": np.array([1, 1])}],
            ),
            (
                "dqn",
                spaces.Tuple([spaces.Discrete(2), spaces.MultiDiscrete([2, 3])]),
                [(0, [1, 2]), (0, [1, 1])],
            ),
            (
                "dqn",
                spaces.Dict(x=BOX, n=spaces.Discrete(2)),
                [{"x": np.ones(2), "n": n} for n in (0, 1)],
            ),
            ("dqn", IMAGE, [np.full((6, 6, 3), shade, np.uint8) for shade in (0, 255)]),
            ("pqn", BOX, [np.ones(2), -np.ones(2)]),
        ],
        1,
    ),
)
def test_every_kind_of_observation_is_learned(agent, space, cues):
    result = qjax.sweep(
        agent, lambda: Cue(space, cues), seeds=2, steps=2048 if agent == "pqn" else 400
    )
    assert result.scores().tolist() == [1, 1]


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("gymnasium:Pendulum-v1", {}, "continuous actions"),
        ("gymnasium:CartPol-v1", {}, "CartPole"),
        ("gymnasium:CartPole-v1", {"wind": 1}, "wind"),
        (lambda: Cue(spaces.Sequence(BOX), []), {}, "no fixed size"),
        (Cue(BOX, []), {}, "pass a function"),
    ],
)
def test_refusals(source, settings, message):
    with pytest.raises(InputError, match=message):
        qjax.make_env(source, **settings)


def test_settings_reach_gymnasium_and_its_table_is_solved():
    env = qjax.make_env("gymnasium:FrozenLake-v1", is_slippery="false")
    assert qjax.solve(env, 0.9).start_value == pytest.approx(0.9**5)


@pytest.mark.parametrize(
    ("module", "source", "extra"),
    [
        ("gymnasium", "gymnasium:Absent-v0", "gymnasium"),
        ("gymnax", "gymnax:Absent-v0", "gymnax"),
        ("ale_py", "gymnasium:ALE/Absent-v5", "atari"),
    ],
)
def test_a_missing_package_names_its_extra(monkeypatch, module, source, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        qjax.make_env(source)


def test_an_old_gymnax_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", types.ModuleType("gymnax"))
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "0.0.9")
    with pytest.raises(InputError, match='pip install --upgrade "gymnax>=1"'):
        adapter.make("Old-v0", qjax.Recommended())


@pytest.mark.gymnax
@pytest.mark.parametrize(
    "name", ["Breakout-MinAtar", "Catch-bsuite", "DeepSea-bsuite", "CartPole-v1"]
)
def test_gymnax_worlds_keep_the_contract(name):
    pytest.importorskip("gymnax")
    with jax.numpy_rank_promotion("allow"):
        qjax.testing.check_env(qjax.make_env(f"gymnax:{name}"), episodes=4, steps=30)


@pytest.mark.gymnax
def test_a_gymnax_time_limit_is_no_ending():
    pytest.importorskip("gymnax")
    env, key = qjax.make_env("gymnax:CartPole-v1", time_limit=1, gravity=5), jax.random.key(0)
    seen = env.step(key, env.reset(key)[0], jnp.int32(0))[1]
    assert (seen.terminated, seen.truncated) == (False, True)


@pytest.mark.gymnax
def test_gymnax_learns_inside_the_sweep():
    pytest.importorskip("gymnax")
    result = qjax.sweep("stable-dqn", "gymnax:Catch-bsuite", seeds=2, steps=15_000)
    assert result.scores().min() >= 0.9


@pytest.mark.gymnax
def test_gymnaxs_discrete_observations_are_states():
    pytest.importorskip("gymnax")
    env = qjax.make_env("gymnax:FrozenLake-misc")
    assert qjax.make_agent("q-learning", env).spec.num_states == 16


@pytest.mark.exhaustive
@pytest.mark.atari
def test_pong_learns_from_frames_stored_once():
    pytest.importorskip("ale_py")
    agent = qjax.make_agent("nature-dqn", "gymnasium:ALE/Pong-v5", replay_size=100_000)
    state = jax.eval_shape(agent.init, jax.random.key(0))
    assert state.replay.ring.dtype == np.uint8
    assert sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state)) < 0.85e9
    settings = {"replay_size": 200, "learning_starts": 40, "batch_size": 4, "env.time_limit": 30}
    budget = {"steps": 80, "eval_every": 80, "eval_episodes": 1, "final_episodes": 1}
    result = qjax.sweep(env="gymnasium:ALE/Pong-v5", seeds=1, settings=settings, **budget)
    assert result.runs.episodes[0] == 2
    assert np.isfinite(result.curves.loss[0])

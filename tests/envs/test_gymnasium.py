"""Gymnasium environments as users bring them."""

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv
from helpers import BRIEF, KEY, one_step

import qjax

TWO = spaces.Discrete(2)


class Shaped(FrozenLakeEnv):
    def step(self, action):
        obs, reward, ended, cut, info = super().step(action)
        return obs, 20 if reward else -10 if ended else -1, ended, cut, info


class Renamed(FrozenLakeEnv):
    pass


class Jumpy(FrozenLakeEnv):
    def step(self, action):
        return super().step(0 if self.np_random.random() < 0.2 else action)


@pytest.mark.parametrize(
    ("source", "optimum"),
    [
        (Shaped, None),
        (Jumpy, None),
        (lambda: gym.wrappers.TransformReward(FrozenLakeEnv(), lambda reward: 2 * reward), None),
        (Renamed, 0.542026),
    ],
)
def test_a_table_is_trusted_only_if_real_steps_follow_it(source, optimum):
    model = qjax.make_env(source).model()
    assert (model and round(qjax.solve(model, 0.99).start_value, 6)) == optimum


def test_a_run_is_scored_in_the_world_it_learned():
    settings = {"env.map_name": "None", "env.is_slippery": False}  # each copy draws its own map
    settings |= {"initial_value": 1.0, "learning_rate": 1.0, "epsilon": 0.0}
    runs = qjax.sweep(
        "q-learning", "gymnasium:FrozenLake-v1", seeds=2, steps=8000, settings=settings
    ).runs
    assert runs.final_return.tolist() == [1, 1]
    assert "optimal_value" not in runs


def test_evaluations_see_the_statistics_that_training_gathered():
    def draw(generator):
        return np.float32([100 + generator.choice([-1, 1])])

    world = one_step(
        spaces.Box(0, 200, (1,)), TWO, draw, lambda obs, action: float(action == (obs[0] > 100))
    )
    budget = {"steps": 600, "eval_every": 600, "final_episodes": 4}
    result = qjax.sweep(
        "linear-q", lambda: gym.wrappers.NormalizeObservation(world()), seeds=8, **budget
    )
    assert result.scores().tolist() == [1] * 8


def test_a_policy_speaks_the_environments_spaces(tmp_path):
    world = one_step(
        spaces.Discrete(3, start=1),
        spaces.Discrete(3, start=-1),
        lambda generator: 1 + int(generator.integers(3)),
        lambda obs, action: float(action == obs - 2),
    )
    qjax.sweep("q-learning", world, seeds=1, steps=600, out=tmp_path)
    assert [qjax.load(tmp_path).policy()(obs) for obs in (1, 2, 3)] == [-1, 0, 1]


@pytest.mark.exhaustive
def test_a_policy_takes_a_dict():
    world = one_step(
        spaces.Dict(side=spaces.Box(-1, 1, (1,)), mode=TWO),
        TWO,
        lambda generator: {"side": np.float32([generator.choice([-1, 1])]), "mode": 0},
        lambda obs, action: float(action == (obs["side"][0] > 0)),
    )
    policy = qjax.sweep("dqn", world, seeds=1, steps=600).policy()
    assert [policy({"side": np.float32([side]), "mode": 0}) for side in (-1, 1)] == [0, 1]


def deep_agent(space):
    return qjax.make_agent("dqn", one_step(space, TWO, lambda _: space.sample(), lambda *_: 0.0))


@pytest.mark.parametrize(
    ("high", "seen"), [(1, [1, 1]), (255, [1 / 255] * 2), ([2, 4], [0.5, 0.25])]
)
def test_bytes_are_scaled_by_their_bounds(high, seen):
    agent = deep_agent(spaces.Box(0, np.resize(np.uint8(high), 2), (2,), np.uint8))
    assert agent.raw_inputs(np.ones((1, 2), np.uint8))[0].tolist() == pytest.approx(seen)


@pytest.mark.parametrize(
    ("shape", "dtype", "channels"),
    [
        ((4, 84, 84), np.uint8, 4),
        ((84, 84, 4), np.uint8, 4),
        ((84, 84), np.float32, 1),
        ((4, 84, 84, 3), np.uint8, 12),
    ],
)
def test_every_kind_of_picture_is_convolved_along_its_sides(shape, dtype, channels):
    agent = deep_agent(spaces.Box(0, 255, shape, dtype)).at(qjax.Clock())
    layers = jax.eval_shape(agent.init_learner, KEY).params.variables["params"]
    assert layers["Conv_0"]["kernel"].shape == (8, 8, channels, 32)
    assert layers["Dense_0"]["kernel"].shape == (7 * 7 * 64, 64)


def test_bounded_integers_are_states():
    world = one_step(
        spaces.Dict(at=spaces.Box(0, 2, (2,), int)),
        TWO,
        lambda generator: {"at": generator.integers(3, size=2)},
        lambda obs, action: float(action == obs["at"].sum() % 2),
    )
    result = qjax.sweep(env=world, seeds=1, steps=600)
    assert (result.runs.agent[0], result.scores()[0]) == ("q-learning", 1)


@pytest.mark.exhaustive
def test_a_dict_as_a_keyword():
    def factory(config=None):
        return one_step(TWO, TWO, lambda _: 0, lambda *_: config["pay"] * config["times"])()

    settings, grid = {"env.config": {"pay": 4.0}}, {"env.config.times": [1, 2]}
    result = qjax.sweep("q-learning", factory, seeds=1, steps=20, settings=settings, grid=grid)
    assert result.runs.final_return.tolist() == [4, 8]


def test_the_default_agent_suits_the_environment_with_its_settings():
    def factory(is_finite=False):
        space = TWO if is_finite else spaces.Box(0, 1)
        return one_step(space, TWO, lambda _: space.sample(), lambda *_: 0.0)()

    result = qjax.sweep(env=factory, seeds=1, steps=20, settings={"env.is_finite": True})
    assert result.values("agent") == ["q-learning"]


@pytest.mark.parametrize(("limit", "episodes", "length"), [(300, 1, 300), (0, 0, 10_000)])
@pytest.mark.parametrize("source", ["gymnasium:MountainCar-v0", lambda: gym.make("MountainCar-v0")])
def test_time_limit_replaces_the_environments_own(source, limit, episodes, length):
    copy = qjax.make_env(source, time_limit=limit).open()
    copy.reset(0)
    cuts = [step for step in range(1, 500) if copy.step(1).truncated]
    assert cuts == [length] * episodes


def test_parts_that_are_no_arrays_are_left_out_and_named():
    space = spaces.Dict(mission=spaces.Text(5), side=TWO)
    world = one_step(
        space, TWO, lambda _: space.sample(), lambda obs, action: float(action == obs["side"])
    )
    result = qjax.sweep(env=world, seeds=1, steps=200)
    assert result.scores()[0] == 1
    assert "does not see mission" in result.warnings()[0]


def test_is_success_becomes_a_column():
    class Judged(
        one_step(TWO, TWO, lambda generator: int(generator.random() < 0.25), lambda *_: 0.0)
    ):
        def step(self, action):
            return *super().step(action)[:4], {"is_success": True} if self.obs else {}

    runs = qjax.sweep(
        "q-learning", Judged, seeds=1, steps=10, **BRIEF | {"final_episodes": 400}
    ).runs
    assert runs.is_success[0] == pytest.approx(0.25, abs=0.07)


@pytest.mark.atari
@pytest.mark.parametrize("name", ["ALE/Pong-v5", "ale_py:ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_every_name_of_an_atari_game_gets_the_preprocessing(name):
    pytest.importorskip("ale_py")
    spec = qjax.make_env(f"gymnasium:{name}").spec()
    assert (spec.obs_shape, spec.frame_stack) == ((4, 84, 84), 4)


@pytest.mark.atari
def test_an_atari_episode_follows_its_seed_without_loading_the_game_again(monkeypatch):
    ale = pytest.importorskip("ale_py.env")
    env = qjax.make_env("gymnasium:ALE/Pong-v5")
    used, fresh = env.open(), env.open()

    def episode(copy, seed):
        return [
            copy.reset(seed).obs.tobytes(),
            *(copy.step(n % 6).obs.tobytes() for n in range(40)),
        ]

    first, expected = episode(used, 1), episode(fresh, 2)
    monkeypatch.delattr(ale.AtariEnv, "load_game")
    assert episode(used, 2) == expected != first

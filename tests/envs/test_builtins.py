from collections import Counter

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import chiefly
from scipy import stats

import qjax
from qjax.envs.registry import ENVS

KEYS = jax.random.split(jax.random.key(0), 4000)
TABLES = [
    "CliffWalking-v1",
    "CliffWalkingSlippery-v1",
    "FrozenLake-v1",
    "FrozenLake8x8-v1",
    "Taxi-v4",
]
PHYSICS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]


def merged(outcomes):
    chances = Counter()
    for chance, successor, reward, terminated in outcomes:
        if chance:
            chances[int(successor), float(reward), bool(terminated)] += float(chance)
    return dict(chances)


def outcomes(model, state, action):
    return merged(zip(*(field[state, action] for field in model[:4]), strict=True))


@pytest.mark.parametrize("name", TABLES)
def test_the_whole_table_equals_gymnasiums(name):
    theirs, model = gymnasium.make(name).unwrapped, qjax.make_env(name).model()
    assert model.allowed.shape == (len(theirs.P), len(theirs.P[0]))
    np.testing.assert_allclose(model.start, theirs.initial_state_distrib)
    for state, action in np.ndindex(model.allowed.shape):
        assert outcomes(model, state, action) == pytest.approx(merged(theirs.P[state][action]))


@pytest.mark.parametrize("name", [*TABLES, "WindyGrid-v0", "RandomWalk5-v0", "Baird-v0"])
def test_steps_and_resets_sample_the_table(name):
    env = qjax.make_env(name)
    model = env.model()
    step = jax.jit(jax.vmap(lambda *inputs: env.step(*inputs)[1][:3], (0, None, None)))
    for state, action in np.ndindex(model.allowed.shape):
        expected = outcomes(model, state, action)
        seen = np.stack(step(KEYS, np.int32(state), np.int32(action)), 1)
        shares = {key: np.mean((seen == key).all(1)) for key in expected}
        assert shares == pytest.approx(expected, abs=0.04)
        assert sum(shares.values()) == pytest.approx(1)
    starts = np.bincount(jax.vmap(env.reset)(KEYS)[1], minlength=env.num_states)
    assert not starts[model.start == 0].any()
    assert (model.start > 0).sum() == 1 or stats.chisquare(starts[model.start > 0]).pvalue > 1e-3


@pytest.mark.parametrize("name", TABLES + PHYSICS)
def test_limits_and_actions_equal_gymnasiums(name):
    ours, theirs = qjax.make_env(name), gymnasium.make(name)
    assert ours.time_limit == (theirs.spec.max_episode_steps or 0)
    assert ours.num_actions == theirs.action_space.n


@pytest.mark.parametrize("name", PHYSICS)
def test_physics_match_gymnasium_step_by_step(name):
    ours = qjax.make_env(name)
    theirs = gymnasium.make(name).unwrapped
    generator = np.random.default_rng(0)
    step, endings = jax.jit(ours.step), 0
    theirs.reset(seed=0)
    for _ in range(4000):
        theirs.state = np.asarray(theirs.state, np.float32).astype(float)
        # Pushing along the motion reaches the goals and the walls.
        pumping = (ours.num_actions - 1) * int(theirs.state[-1] > 0)
        action = pumping if generator.random() < 0.6 else int(generator.integers(ours.num_actions))
        _, seen = step(KEYS[0], jnp.array(theirs.state, jnp.float32), jnp.int32(action))
        obs, reward, terminated, _, _ = theirs.step(action)
        np.testing.assert_allclose(seen.obs, obs, rtol=1e-4, atol=1e-4 if "Acro" in name else 1e-6)
        assert (seen.reward, seen.terminated) == (reward, terminated)
        if terminated:
            endings += 1
            theirs.reset()
    assert endings >= 5


@pytest.mark.parametrize("name", PHYSICS)
def test_starts_match_gymnasium(name):
    theirs = gymnasium.make(name)
    expected = np.array([theirs.reset(seed=seed)[0] for seed in range(1000)])
    found = np.asarray(jax.vmap(qjax.make_env(name).reset)(KEYS)[1])
    assert np.all(stats.ks_2samp(found, expected).pvalue > 1e-3)


@pytest.mark.parametrize("name", chiefly(ENVS, "Blackjack-v1", "CartPole-v1"))
def test_every_built_in_passes_the_checker(name):
    qjax.testing.check_env(qjax.make_env(name), episodes=4, steps=20)


def test_the_gamble_pays_minus_a_tenth_with_unit_noise():
    env = qjax.make_env("MaximizationBias-v0")
    rewards = jax.vmap(lambda key: env.step(key, jnp.int32(1), jnp.int32(3))[1].reward)(KEYS)
    assert stats.kstest(np.asarray(rewards) + 0.1, "norm").pvalue > 1e-3
    assert env.model().allowed.sum(1).tolist() == [2, 10, 1]


@pytest.mark.exhaustive
def test_blackjack_pays_what_gymnasiums_does():
    ours, theirs = qjax.make_env("Blackjack-v1"), gymnasium.make("Blackjack-v1", sab=True)
    sticks = np.indices((32, 11, 2))[0].ravel()
    sticks = (sticks >= 17) | (sticks == 0)
    values = qjax.exact.policy_values(ours, np.stack([sticks, ~sticks], 1).astype(float), 1)
    obs, paid = theirs.reset(seed=0)[0], []
    while len(paid) < 60_000:
        obs, reward, ends, *_ = theirs.step(int(obs[0] < 17))
        if ends:
            paid.append(reward)
            obs, _ = theirs.reset()
    assert ours.model().start @ values == pytest.approx(np.mean(paid), abs=3 * stats.sem(paid))

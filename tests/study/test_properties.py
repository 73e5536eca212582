"""What must hold for any input, tried on seeded random ones."""

import functools

import numpy as np
import pytest
from gymnasium import spaces
from helpers import CLIFF, chiefly, one_step
from hypothesis import given, settings
from hypothesis import strategies as st

import qjax
from qjax.study.plan import plan
from qjax.study.study import Study


def random_mdp(generator, states, actions):
    chances = generator.dirichlet(np.full(states, 0.5), (states, actions))
    rewards = generator.normal(size=(states, actions))
    allowed = generator.random((states, actions)) < 0.7
    allowed[np.arange(states), generator.integers(actions, size=states)] = True
    q = np.zeros((states, actions))
    for _ in range(400):
        q = np.where(allowed, rewards + 0.9 * chances @ q.max(1), -np.inf)
    start = np.full(states, 1 / states)
    return qjax.FiniteMDP.from_arrays(chances, rewards, start, allowed=allowed, time_limit=20), q


@pytest.mark.parametrize("seed", range(30))
def test_the_solver_equals_plain_value_iteration(seed):
    generator = np.random.default_rng(seed)
    env, q = random_mdp(generator, *generator.integers(1, 8, size=2))
    np.testing.assert_allclose(qjax.solve(env, 0.9).q, q, atol=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_default_q_learning_approaches_it(seed):
    env, q = random_mdp(np.random.default_rng(seed), 5, 3)
    policy = qjax.sweep(env=env, seeds=1, settings={"gamma": 0.9}).policy(which="last")
    np.testing.assert_allclose([policy.q_values(state) for state in range(5)], q, atol=0.1)


def random_space(generator, depth=0):
    whole = functools.partial(generator.integers, dtype=int)
    kind, low = whole(7 if depth < 2 else 5) if depth else whole(4, 7), whole(-3, 3)
    if kind >= 5:
        parts = [random_space(generator, depth + 1) for _ in range(whole(1, 4))]
        return (
            spaces.Tuple(parts) if kind == 5 else spaces.Dict(list(zip("zam", parts, strict=False)))
        )
    return [
        spaces.Discrete(whole(2, 4), start=low),
        spaces.MultiDiscrete([2, 3], start=[low, 0]),
        spaces.MultiBinary(2),
        spaces.Box(low, low + 2, (1,), np.int64),
        spaces.Box(-5, 5, (whole(1, 3), 2), np.float64),
    ][kind]


@pytest.mark.parametrize("seed", chiefly(range(8), 0, 2, 5))
def test_a_saved_policy_earns_the_reported_return_in_any_space(seed, tmp_path):
    generator = np.random.default_rng(seed)
    space, first = random_space(generator), int(generator.integers(-2, 3))
    space.seed(seed)
    cues = [space.sample() for _ in range(3)]

    def pay(obs, action):
        best = int(1000 * np.arange(1, 1 + len(flat := spaces.flatten(space, obs))) @ flat / 7) % 3
        return float(action == first + best)

    world = one_step(space, spaces.Discrete(3, start=first), lambda rng: cues[rng.integers(3)], pay)
    agent = (
        None
        if qjax.make_env(world).recommended.agent
        else {"use": "dqn", "hidden": 16, "learning_rate": 0.02}
    )
    reported = qjax.sweep(agent, world, seeds=1, steps=400, out=tmp_path).scores("best_return")[0]
    policy = qjax.load(tmp_path).policy()
    assert reported == np.mean([pay(obs, policy(obs)) for obs in cues]) == 1


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.floats(0.1, 0.9), st.lists(st.integers(0, 50), min_size=1, max_size=6, unique=True))
def test_a_grid_of_n_values_gives_n_points(base, steps):
    close = [base + step * 1e-15 for step in steps]
    tables = [np.eye(48, 2) * (1 + step) for step in steps]
    functions = [lambda state, step=step: state + step for step in steps]
    for key, values in [
        ("gamma", close),
        ("env.slip", close),
        ("features", tables),
        ("features", functions),
    ]:
        points = plan(Study("linear-q", CLIFF, grid={key: values}))
        assert len({point.labels[key] for point in points}) == len(steps)

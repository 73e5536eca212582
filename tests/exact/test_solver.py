import itertools

import numpy as np
import pytest

import qjax
from qjax import FiniteMDP, InputError, exact
from qjax.envs.textbook import baird_features
from qjax.exact.policies import from_start, pair_chain

CLIFF = qjax.make_env("CliffWalking-v1")


@pytest.mark.parametrize(
    ("name", "optimum", "within_limit"),
    [
        ("CliffWalking-v1", -12.247898, -13),
        ("FrozenLake-v1", 0.542026, 0.744190),
        ("FrozenLake8x8-v1", 0.414640, 0.913220),
        ("Taxi-v4", 6.327464, 7.93),
    ],
)
def test_known_optima(name, optimum, within_limit):
    env = qjax.make_env(name)
    assert exact.solve(env, 0.99).start_value == pytest.approx(optimum, abs=1e-6)
    assert exact.best_return_within(env, env.time_limit or 1000) == pytest.approx(
        within_limit, abs=1e-6
    )


def exploring_value(env, epsilon=0.1):
    policy = exact.epsilon_greedy_policy(exact.solve(env, 1).q, epsilon)
    return exact.policy_values(env, policy, 1)[env.model().start.argmax()]


def test_the_cliffs_exact_values():
    assert exact.solve(CLIFF, 1).start_value == -13
    assert exploring_value(CLIFF) == pytest.approx(-50.800, abs=5e-4)
    assert exact.solve(CLIFF, 1, epsilon=0.1).start_value == pytest.approx(-20.708, abs=5e-4)


def test_falls_along_the_edge():
    policy = exact.epsilon_greedy_policy(exact.solve(CLIFF, 1).q, 0.1)
    counter = CLIFF.replace(step_reward=0.0, cliff_reward=1.0)
    assert exact.policy_values(counter, policy, 1)[36] == pytest.approx(0.342, abs=5e-4)
    # The article's simplification: eleven risky cells and no detours.
    risk = policy[36, 1]
    chain = [[[(1 - risk, cell + 1, 0, cell == 10), (risk, 0, 1, False)]] for cell in range(11)]
    simplified = FiniteMDP.from_table([*chain, [[(1, 11, 0, True)]]])
    assert (1 - risk) ** 11 == pytest.approx(0.757, abs=5e-4)
    assert exact.solve(simplified, 1).start_value == pytest.approx(0.32, abs=5e-3)


def test_the_windy_grid():
    windy = qjax.make_env("WindyGrid-v0")
    assert exact.solve(windy, 1).start_value == -15
    assert exploring_value(windy) == pytest.approx(-17.053, abs=5e-4)


def test_the_random_walks():
    assert exact.solve(qjax.make_env("RandomWalk5-v0"), 1).values[1:6] == pytest.approx(
        np.arange(1, 6) / 6
    )
    assert exact.solve(qjax.make_env("RandomWalk19-v0"), 1).values[1:20] == pytest.approx(
        np.arange(-9, 10) / 10
    )


def test_bairds_weights():
    weights = exact.expected_td(
        qjax.make_env("Baird-v0"),
        baird_features(),
        [1, 1, 1, 1, 1, 1, 10, 1],
        policy=[[0, 1]] * 7,
        visits=np.full(7, 1 / 7),
        gamma=0.99,
        learning_rate=0.01,
        sweeps=1000,
    )
    assert weights[-1] == pytest.approx([114.434] * 6 + [6.850, 335.001], abs=5e-4)


def loop_paying(*rewards, exit_reward=None):
    """A ring of states; with `exit_reward`, a second action leaves it."""
    leave = [] if exit_reward is None else [[(1, 0, exit_reward, True)]]
    ring = [
        [[(1, (i + 1) % len(rewards), reward, False)], *leave] for i, reward in enumerate(rewards)
    ]
    return FiniteMDP.from_table(ring)


@pytest.mark.parametrize(
    ("rewards", "value"),
    [
        ((0,), 0),
        ((-1,), -np.inf),
        ((1,), np.inf),
        ((3, -1), np.inf),
        ((1, -3), -np.inf),
        ((1, -1), np.nan),
    ],
)
def test_loops_at_gamma_one(rewards, value):
    values = exact.policy_values(loop_paying(*rewards), [0] * len(rewards), 1)
    np.testing.assert_equal(values[0], value)


def test_optima_with_loops():
    assert exact.solve(loop_paying(1), 0.99).start_value == pytest.approx(100)
    assert exact.solve(loop_paying(0, exit_reward=-1), 1).start_value == 0
    assert exact.solve(loop_paying(-1, exit_reward=-50), 1).start_value == -50
    assert exact.solve(loop_paying(-1), 1).start_value == -np.inf
    for env in (loop_paying(1), loop_paying(1, exit_reward=5)):
        with pytest.raises(InputError, match="gamma below 1"):
            exact.solve(env, 1)


def test_always_left_on_the_cliff_loops():
    model = CLIFF.model()
    policies = np.stack([np.eye(4)[[3] * 48], exact.solve(CLIFF, 1).policy])
    value, loops = from_start(model, pair_chain(model), policies, 1.0)
    assert (value.tolist(), loops.tolist()) == ([-np.inf, -13], [True, False])


@pytest.mark.parametrize(("gamma", "epsilon"), [(0, 0), (0.9, 0), (0.9, 0.3), (1, 0), (1, 0.2)])
def test_random_mdps_against_trying_every_policy(gamma, epsilon):
    generator = np.random.default_rng(1)
    for _ in range(25):
        ends = generator.random((4, 2, 2)) < 0.25
        rewards = np.where(
            ends, generator.integers(-4, 5, ends.shape), -generator.integers(0, 2, ends.shape)
        )
        chances = np.array([[1, 0], [0.3, 0.7]])[generator.integers(2, size=(4, 2))]
        successors = generator.integers(4, size=ends.shape)
        env = FiniteMDP.from_table(np.stack([chances, successors, rewards, ends], -1).tolist())
        policies = (1 - epsilon) * np.eye(2)[
            list(itertools.product(range(2), repeat=4))
        ] + epsilon / 2
        best = np.max([exact.policy_values(env, policy, gamma) for policy in policies], 0)
        solution = exact.solve(env, gamma, epsilon)
        np.testing.assert_allclose(solution.values, best, atol=1e-8)
        np.testing.assert_allclose(
            exact.policy_values(env, solution.policy, gamma), best, atol=1e-8
        )


@pytest.mark.parametrize("gamma", [0.99, 1])
def test_a_winding_200_by_200_map(gamma):
    walls = ["#" * 199 + ".", "." + "#" * 199]
    rows = [walls[row // 2 % 2] if row % 2 else "." * 200 for row in range(200)]
    layout = "S" + "\n".join(rows)[1:-200] + "G" + "#" * 199
    steps = 100 * 199 + 199
    expected = -steps if gamma == 1 else -(1 - gamma**steps) / (1 - gamma)
    assert exact.solve(
        qjax.make_env("GridWorld", layout=layout), gamma
    ).start_value == pytest.approx(expected)

import numpy as np
import pytest

import qjax

CORRIDOR = qjax.make_env("GridWorld", layout="S..G")


def test_value_iteration_reaches_one_cell_further_in_each_sweep():
    values = qjax.exact.value_iteration(CORRIDOR, gamma=1, sweeps=3).values
    assert values.tolist() == [[0, 0, 0, 0], [-1, -1, -1, 0], [-2, -2, -1, 0], [-3, -2, -1, 0]]


def test_policy_evaluation_follows_the_random_walk():
    # Three moves of four stay put or go back, so the second sweep finds the goal from one cell.
    values = qjax.exact.policy_evaluation(CORRIDOR, gamma=1, sweeps=2).values
    assert values[2].tolist() == [-2, -2, -1.75, 0]
    settled = qjax.exact.policy_evaluation(CORRIDOR, gamma=1).values[-1]
    assert settled == pytest.approx([-24, -20, -12, 0], abs=1e-5)


def test_policy_iteration_never_gets_worse_and_ends_at_the_optimum():
    lake = qjax.make_env("FrozenLake8x8-v1")
    values = qjax.exact.policy_iteration(lake, 0.95).values
    assert (np.diff(values, axis=0) > -1e-12).all()
    np.testing.assert_allclose(values[-1], qjax.solve(lake, 0.95).values, atol=1e-9)

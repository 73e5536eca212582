import jax
import jax.numpy as jnp
import numpy as np
import pytest

from qjax.parts import policies, random


def shares(policy, q, *more):
    keys = random.split(jax.random.key(0), 100_000)
    actions = jax.vmap(lambda key: policy(key, jnp.array(q, jnp.float32), *more))(keys)
    return np.bincount(actions, minlength=len(q)) / len(keys)


@pytest.mark.parametrize(
    ("q", "epsilon", "expected"),
    [
        ([0, 1, 0, 0], 0.1, [0.025, 0.925, 0.025, 0.025]),
        ([0, 0, -1, 0], 0.0, [1 / 3, 1 / 3, 0, 1 / 3]),
        ([1, 0, -np.inf], 0.5, [0.75, 0.25, 0]),
        ([np.nan] * 4, 0.0, [0.25] * 4),
        ([1] * 2 + [0] * 38, 0.4, [0.31] * 2 + [0.01] * 38),
    ],
)
def test_epsilon_greedy(q, epsilon, expected):
    exact = policies.epsilon_greedy_probabilities(jnp.array(q, jnp.float32), epsilon)
    assert exact == pytest.approx(expected)
    assert shares(policies.epsilon_greedy, q, epsilon) == pytest.approx(expected, abs=0.005)


def test_greedy_splits_ties():
    assert shares(policies.greedy, [0, 0, -1, 0]) == pytest.approx(
        [1 / 3, 1 / 3, 0, 1 / 3], abs=0.005
    )


def test_softmax():
    q = [0, 2 * np.log(3), -np.inf]
    assert shares(policies.softmax, q, 2.0) == pytest.approx([0.25, 0.75, 0], abs=0.005)

"""Small tasks from Sutton and Barto (2018)."""

import numpy as np

from qjax.core import Recommended
from qjax.envs.finite import FiniteMDP


class RandomWalk(FiniteMDP):
    """Examples 6.2 and 7.1. There is one action, which goes left or right with equal chance."""

    @property
    def recommended(self) -> Recommended:
        """The short walk's values lie between 0 and 1, and the book starts them halfway."""
        start = ("initial_value", 0.0 if self.reward.min() < 0 else 0.5)
        return Recommended((("learning_rate", 0.1), start), episodes=100, gamma=1.0)


class MaximizationBias(FiniteMDP):
    """Example 6.7: from A, left leads to B, whose ten actions all pay N(−0.1, 1); right pays 0."""

    recommended = Recommended((("learning_rate", 0.1), ("epsilon", 0.1)), episodes=300, gamma=1.0)


def random_walk(length: int, left_reward: float) -> FiniteMDP:
    """`length` states between two ends, with reward 1 at the right one."""
    rewards = {0: left_reward, length + 1: 1.0}

    def outcomes(state: int) -> list[tuple[float, int, float, bool]]:
        if state in rewards:
            return [(1.0, state, 0.0, True)]
        return [(0.5, to, rewards.get(to, 0.0), to in rewards) for to in (state - 1, state + 1)]

    return RandomWalk.from_table(
        [[outcomes(state)] for state in range(length + 2)], length // 2 + 1
    )


def maximization_bias() -> FiniteMDP:
    """States A and B, and the end."""
    left, right, gamble = [(1.0, 1, 0.0, False)], [(1.0, 2, 0.0, True)], [(1.0, 2, -0.1, True)]
    table = [[left, right], [gamble] * 10, [right]]
    return MaximizationBias.from_table(table, reward_noise=[0.0, 1.0, 0.0])


def baird() -> FiniteMDP:
    """Figure 11.1: action 0 (dashed) goes to one of six states, action 1 (solid) to the seventh."""
    dashed, solid = [(1 / 6, state, 0.0, False) for state in range(6)], [(1.0, 6, 0.0, False)]
    return FiniteMDP.from_table([[dashed, solid]] * 7, np.full(7, 1 / 7), time_limit=1000)


def baird_features() -> np.ndarray:
    """The `[7, 8]` features under which off-policy TD diverges on `baird`."""
    features = np.zeros((7, 8))
    features[:, :7], features[:, 7] = np.diag([2.0] * 6 + [1.0]), [1.0] * 6 + [2.0]
    return features


def short_walk() -> FiniteMDP:
    """Example 6.2."""
    return random_walk(5, left_reward=0.0)


def long_walk() -> FiniteMDP:
    """Example 7.1."""
    return random_walk(19, left_reward=-1.0)

"""The built-in maps."""

from qjax.core import Recommended
from qjax.envs.grid import GridWorld

_CLASSROOM = Recommended((("learning_rate", 0.5), ("epsilon", 0.1)), episodes=500, gamma=1.0)


def _rows(text: str) -> str:
    return text.replace(" ", "\n")


class CliffWalking(GridWorld):
    """Sutton and Barto's example 6.6."""

    layout = "\n".join(["." * 12] * 3 + ["S" + "C" * 10 + "G"])
    recommended = _CLASSROOM


class SlipperyCliffWalking(CliffWalking):
    """Gymnasium's variant of it."""

    slip = 2 / 3
    recommended = Recommended()


class FrozenLake(GridWorld):
    """Gymnasium's slippery lake, whose only reward is 1 at the goal."""

    layout = _rows("SFFF FHFH FFFH HFFG")
    time_limit = 100
    slip = 2 / 3
    step_reward = 0.0
    goal_reward = 1.0
    hole_reward = 0.0
    actions = "LDRU"
    absorbing = True
    recommended = Recommended()


class FrozenLake8x8(FrozenLake):
    """The larger lake."""

    layout = _rows("SFFFFFFF FFFFFFFF FFFHFFFF FFFFFHFF FFFHFFFF FHHFFFHF FHFFHFHF FFFHFFFG")
    time_limit = 200


class WindyGrid(GridWorld):
    """Sutton and Barto's example 6.5."""

    layout = "\n".join(["." * 10] * 3 + ["S......G.."] + ["." * 10] * 3)
    wind = (0, 0, 0, 1, 1, 1, 2, 2, 1, 0)
    recommended = _CLASSROOM


class DynaMaze(GridWorld):
    """Sutton and Barto's example 8.1, whose only reward is 1 at the goal."""

    layout = _rows(".......#G ..#....#. S.#....#. ..#...... .....#... .........")
    step_reward = 0.0
    goal_reward = 1.0
    recommended = Recommended((("learning_rate", 0.1), ("epsilon", 0.1)), episodes=50, gamma=0.95)

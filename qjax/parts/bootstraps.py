"""The `bootstrap` slot: which policy values the next state."""

from typing import ClassVar

from qjax.parts.targets import best_action
from qjax.settings import static
from qjax.slots import Part
from qjax.types import Array, Real


class Bootstrap(Part):
    """Works on the action values `[A]` of one state, with −inf for illegal actions."""

    double: bool = static(False, "the online network picks the next action")

    widens_gaps: ClassVar[bool] = False  # values the worse actions below their returns on purpose

    def chances(self, next_q: Array) -> Array:
        """The share `[A]` of each next action in the target."""
        raise NotImplementedError(f"{type(self).__name__} does not define chances(next_q)")

    def reward_bonus(self, q: Array, action: Array) -> Real:
        """What to add to the reward for taking `action`, given the target network's values."""
        return 0.0

    def value_bonus(self, next_q: Array) -> Real:
        """What to add to the next state's value."""
        return 0.0


class Greedy(Bootstrap, name="greedy"):
    """The best next action, as in Q-learning."""

    def chances(self, next_q: Array) -> Array:
        return best_action(next_q)

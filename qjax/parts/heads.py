"""The `head` slot: what a network's outputs mean, and how they are trained."""

from typing import Any

import chex
import jax
import jax.numpy as jnp

from qjax.errors import InputError
from qjax.parts.losses import LOSSES, sample_losses
from qjax.parts.units import RewardStatistics, Units
from qjax.settings import number, static
from qjax.slots import Part
from qjax.types import Array


def dueling(value: Array, advantage: Array) -> Array:
    """V + A − mean A (Wang et al., 2016), for `[B, 1, …]` values and `[B, A, …]` advantages."""
    return value + advantage - jnp.mean(advantage, 1, keepdims=True)


class Head(Part):
    """`size` outputs for each action. Subclasses give `losses`, and often `values`."""

    dueling: bool = static(False, "separate value and advantage outputs")

    @property
    def size(self) -> int:
        """K, the outputs for each action."""
        return 1

    def width(self, num_actions: int) -> int:
        """How many numbers the network must give for each observation."""
        return (num_actions + self.dueling) * self.size

    def by_action(self, raw: Array) -> Array:
        """Those numbers `[B, width]` as outputs `[B, A, K]`."""
        outputs = raw.reshape(len(raw), -1, self.size)
        return dueling(outputs[:, :1], outputs[:, 1:]) if self.dueling else outputs

    def values(self, outputs: Array) -> Array:
        """Action values `[B, A]` of outputs `[B, A, K]`."""
        return jnp.mean(outputs, -1)

    def targets(self, next_outputs: Array, chances: Array, reward: Array, discount: Array) -> Array:
        """What the taken actions' outputs `[B, K]` should become: r + γ Σ π(a') outputs(s', a')."""
        chex.assert_equal_shape_prefix([next_outputs, chances], 2)
        return reward[:, None] + discount[:, None] * jnp.sum(chances[..., None] * next_outputs, 1)

    def losses(self, outputs: Array, targets: Array) -> Array:
        """The losses `[B]` of the taken actions' outputs `[B, K]`."""
        raise NotImplementedError(f"{type(self).__name__} does not define losses(outputs, targets)")

    def errors(self, outputs: Array, targets: Array) -> Array:
        """How wrong each sample was `[B]`, for a prioritised replay."""
        return self.losses(outputs, targets)

    @property
    def watches_rewards(self) -> bool:
        """Whether `units` needs the statistics, even where rewards are not scaled."""
        return False

    def units(self, rewards: RewardStatistics | None, usual: Units) -> Units:
        """What its values are measured in."""
        return usual


class Scalar(Head, name="scalar"):
    """One output for each action: its value."""

    loss: Any = static(
        "huber", "or a function (prediction, target) → losses", "object", choices=tuple(LOSSES)
    )

    def check(self) -> None:
        if not (isinstance(self.loss, str) or callable(self.loss)):
            raise InputError("loss must be a name or a function")

    def values(self, outputs: Array) -> Array:
        return outputs[..., 0]

    def losses(self, outputs: Array, targets: Array) -> Array:
        return sample_losses(self.loss, outputs[:, 0], targets[:, 0])

    def errors(self, outputs: Array, targets: Array) -> Array:
        return targets[:, 0] - outputs[:, 0]


def project(atoms: Array, places: Array, probabilities: Array) -> Array:
    """Masses `[B, N]` at `places [B, N]`, each shared between the two nearest of even `atoms [N]`.

    A mass spreads by a triangle, so there is no index to round.
    """
    chex.assert_equal_shape([places, probabilities])
    top = len(atoms) - 1
    steps = jnp.clip((places - atoms[0]) * (top / (atoms[-1] - atoms[0])), 0, top)
    distances = jnp.abs(steps[:, :, None] - jnp.arange(top + 1, dtype=jnp.float32)[None, None])
    return jnp.sum(probabilities[:, :, None] * jnp.maximum(1 - distances, 0), 1)


class Categorical(Head, name="categorical"):
    """A distribution of returns on evenly spaced atoms: C51 (Bellemare et al., 2017).

    The atoms lie between −1 and 1, and `units` stretches them over the range of returns.
    """

    atoms: int = static(51, "points of the distribution of returns", low=2, high=1001)
    value_min: float | None = number(None, "its lowest point", auto=True)
    value_max: float | None = number(None, "its highest point", auto=True)

    def check(self) -> None:
        if None not in (self.value_min, self.value_max) and self.value_min >= self.value_max:  # type: ignore[operator]
            raise InputError(f"value_min {self.value_min} must be below value_max {self.value_max}")

    @property
    def size(self) -> int:
        return self.atoms

    @property
    def support(self) -> Array:
        """The atoms `[K]`."""
        return jnp.linspace(-1, 1, self.atoms, dtype=jnp.float32)

    def values(self, outputs: Array) -> Array:
        return jnp.sum(jax.nn.softmax(outputs) * self.support[None, None], -1)

    def targets(self, next_outputs: Array, chances: Array, reward: Array, discount: Array) -> Array:
        mixture = jnp.sum(chances[..., None] * jax.nn.softmax(next_outputs), 1)
        places = reward[:, None] + discount[:, None] * self.support[None]
        return project(self.support, places, mixture)

    def losses(self, outputs: Array, targets: Array) -> Array:
        chex.assert_equal_shape([outputs, targets])
        return -jnp.sum(targets * jax.nn.log_softmax(outputs), -1)

    @property
    def watches_rewards(self) -> bool:
        return self.value_min is None or self.value_max is None

    def units(self, rewards: RewardStatistics | None, usual: Units) -> Units:
        low: Any = self.value_min
        high: Any = self.value_max
        if rewards is not None:
            margin = (rewards.high - rewards.low) / 16
            low = rewards.low - margin if low is None else low
            high = jnp.maximum(rewards.high + margin, low) if high is None else high
            low = jnp.minimum(low, high)
        return Units((low + high) / 2, (high - low) / 2)

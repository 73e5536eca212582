"""Rates that change during training. Any rate of any agent can be a `Schedule`."""

import dataclasses
import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qjax.errors import InputError, unknown
from qjax.types import Real, Whole

SHAPES = ("linear", "exponential", "harmonic")
UNITS = ("steps", "episodes", "visits", "%")
_NUMBER = r"([\d._e+-]*[\d.])"
_TEXT = re.compile(
    rf"(\w+)\(([^,]+),([^,]+),\s*{_NUMBER}\s*([a-z%]*?)\s*(?:after\s*{_NUMBER}\s*)?\)"
)


class Clock(NamedTuple):
    """Where a run stands: environment steps and episodes so far, and the share of its budget."""

    step: Whole = 0
    episode: Whole = 0
    progress: Real = 0.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Schedule:
    """A value that goes from `start` to `end`.

    `linear` and `exponential` arrive after `length` units and stay. `harmonic` is halfway after
    `length` units, so `Schedule(1, 0, 1, "visits", "harmonic")` is 1, 1/2, 1/3, … With a
    `delay`, it stays at `start` for that many units first.
    """

    start: Real
    end: Real
    length: Real
    unit: str = dataclasses.field(default="steps", metadata={"static": True})
    shape: str = dataclasses.field(default="linear", metadata={"static": True})
    delay: Real | None = None

    def __call__(self, elapsed: Real) -> jax.Array:
        """The value after `elapsed` units."""
        elapsed = jnp.asarray(elapsed, jnp.float32)
        if self.delay is not None:
            elapsed = jnp.maximum(elapsed - self.delay, 0)
        if self.shape == "harmonic":
            return self.end + (self.start - self.end) * (self.length / (self.length + elapsed))
        share = jnp.minimum(elapsed / self.length, 1)
        if self.shape == "exponential":
            return self.start * (self.end / self.start) ** share
        return self.start * (1 - share) + self.end * share

    def at(self, clock: Clock) -> Any:
        """The value at `clock`. A schedule by visits stays, for the table that counts them."""
        if self.unit == "visits":
            return self
        elapsed = {"steps": clock.step, "episodes": clock.episode, "%": 100 * clock.progress}
        return self(elapsed[self.unit])

    def __str__(self) -> str:
        delay = "" if self.delay is None else f" after {self.delay}"
        return f"{self.shape}({self.start}, {self.end}, {self.length} {self.unit}{delay})"

    @classmethod
    def parse(cls, text: str) -> "Schedule":
        """Read `linear(1, 0.05, 10000)`; the length may end in `episodes`, `visits` or `%`."""
        match = _TEXT.fullmatch(text.strip().lower())
        if not match:
            raise InputError(f"{text!r} is not a schedule such as 'linear(1, 0.05, 10000)'")
        shape, unit = match[1], match[5] or "steps"
        numbers: Any = match.group(2, 3, 4, 6)  # still text, for the setting's own rule to read
        return cls(numbers[0], numbers[1], numbers[2], unit, shape, numbers[3])

    def check(self) -> None:
        """Refuse a schedule that cannot be computed."""
        if self.shape not in SHAPES:
            raise unknown("schedule", self.shape, SHAPES)
        if self.unit not in UNITS:
            raise unknown("schedule unit", self.unit, UNITS)
        if self.shape == "exponential" and min(self.start, self.end) <= 0:
            raise InputError("an exponential schedule needs a start and an end above 0")


def is_schedule(value: object) -> bool:
    """Whether `value` is a `Schedule`; for `is_leaf` in tree functions."""
    return isinstance(value, Schedule)

"""Rates that change during training. Any rate of any agent can be a `Schedule`."""

import dataclasses
import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qjax.errors import InputError, unknown

SHAPES = ("linear", "exponential", "harmonic")
UNITS = ("steps", "episodes", "visits", "%")
_TEXT = re.compile(r"(\w+)\(([^,]+),([^,]+),\s*([\d._e+-]*[\d.])\s*([a-z%]*)\s*\)")


class Clock(NamedTuple):
    """Where a run stands: environment steps and episodes so far, and the share of its budget."""

    step: Any = 0
    episode: Any = 0
    progress: Any = 0.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Schedule:
    """A value that goes from `start` to `end`.

    `linear` and `exponential` arrive after `length` units and stay. `harmonic` is halfway after
    `length` units, so `Schedule(1, 0, 1, "visits", "harmonic")` is 1, 1/2, 1/3, …
    """

    start: Any
    end: Any
    length: Any
    unit: str = dataclasses.field(default="steps", metadata={"static": True})
    shape: str = dataclasses.field(default="linear", metadata={"static": True})

    def __call__(self, elapsed: Any) -> jax.Array:
        """The value after `elapsed` units."""
        share = jnp.asarray(elapsed, jnp.float32) / self.length
        if self.shape == "harmonic":
            return self.end + (self.start - self.end) / (1 + share)
        share = jnp.minimum(share, 1)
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
        return f"{self.shape}({self.start}, {self.end}, {self.length} {self.unit})"

    @classmethod
    def parse(cls, text: str) -> "Schedule":
        """Read `linear(1, 0.05, 10000)`; the length may end in `episodes`, `visits` or `%`."""
        match = _TEXT.fullmatch(text.strip().lower())
        if not match:
            raise InputError(f"{text!r} is not a schedule such as 'linear(1, 0.05, 10000)'")
        shape, start, end, length, unit = match.groups()
        return cls(start, end, length, unit or "steps", shape)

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

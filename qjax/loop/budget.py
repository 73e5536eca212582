"""How long a run trains, and when and how it is evaluated."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp

from qjax.errors import InputError
from qjax.rules import MAX_COUNT, Rule, coerce
from qjax.schedules import Clock
from qjax.types import Array, Json, Real, Whole

MAX_EVALUATIONS = 100_000
_DEFAULT_EVALUATIONS = 12  # the article's 30,000 steps, scored every 2,500
_EPISODES = Rule("count", low=1, high=100_000)
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Budget:
    """`total` steps or episodes, with an evaluation after every `eval_every` and at the end.

    Its lengths are traced, so budgets with as many evaluations share a compile.
    """

    unit: str = dataclasses.field(metadata=_STATIC)
    total: int
    eval_every: int
    eval_episodes: int = dataclasses.field(metadata=_STATIC)
    final_episodes: int = dataclasses.field(metadata=_STATIC)
    eval_epsilon: Real
    evaluations: int = dataclasses.field(metadata=_STATIC)
    snapshots: bool = dataclasses.field(default=False, metadata=_STATIC)
    earlier: Whole = 0  # spent before this budget began, by a run that goes on

    @classmethod
    def of(
        cls,
        steps: Any = None,
        episodes: Any = None,
        eval_every: Any = None,
        eval_episodes: Any = None,
        final_episodes: Any = None,
        eval_epsilon: Any = None,
        snapshots: Any = None,
    ) -> Self:
        """A checked budget, with defaults for what is None."""
        if (steps is None) == (episodes is None):
            raise InputError("give either steps or episodes, not both or neither")
        unit, total = ("steps", steps) if episodes is None else ("episodes", episodes)
        total = coerce(unit, Rule("count", low=1, high=MAX_COUNT), total)
        if eval_every is None:
            eval_every = -(-total // (_DEFAULT_EVALUATIONS if total % 12 == 0 else 10))
        eval_every = min(coerce("eval_every", Rule("count", low=1), eval_every), total)
        during = coerce("eval_episodes", _EPISODES, 4 if eval_episodes is None else eval_episodes)
        final = max(during, 20) if final_episodes is None else final_episodes
        final = coerce("final_episodes", _EPISODES, final)
        epsilon = coerce("eval_epsilon", Rule("number", low=0, high=1), eval_epsilon or 0)
        if (evaluations := -(-total // eval_every)) > MAX_EVALUATIONS:
            raise InputError(
                f"eval_every {eval_every} makes {evaluations:,} evaluations;"
                f" the limit is {MAX_EVALUATIONS:,}"
            )
        return cls(unit, total, eval_every, during, final, epsilon, evaluations, bool(snapshots))

    def to_json(self) -> Json:
        """What the user chose."""
        return {k: v for k, v in vars(self).items() if k not in ("evaluations", "earlier")}

    @property
    def known_steps(self) -> int:
        """Its steps; 0 if it is in episodes."""
        return self.total if self.unit == "steps" else 0

    @property
    def likely_steps(self) -> int:
        """A guess at those, to plan the work by."""
        return int(self.total) * (1 if self.unit == "steps" else 30)

    def mark(self, evaluation: Whole) -> Array:
        """The step or episode at which evaluation number `evaluation`, from 0, is due."""
        last = evaluation >= self.evaluations - 1
        return self.earlier + jnp.where(last, self.total, (evaluation + 1) * self.eval_every)

    def spent(self, step: Array, episode: Array) -> Array:
        """Whichever of the two counters this budget is in."""
        return step if self.unit == "steps" else episode

    def clock(self, step: Array, episode: Array) -> Clock:
        """The clock that schedules read."""
        spent = jnp.asarray(self.spent(step, episode), jnp.float32)
        return Clock(step, episode, jnp.minimum(spent / (self.earlier + self.total), 1))

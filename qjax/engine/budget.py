"""How long a run trains, and when it is evaluated."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from qjax.errors import InputError
from qjax.schedules import Clock
from qjax.settings import MAX_COUNT, Rule, coerce

MAX_EVALUATIONS = 100_000
_DEFAULT_EVALUATIONS = 12  # the article's 30,000 steps, scored every 2,500
_EPISODES = Rule("count", low=1, high=10_000)


@dataclasses.dataclass(frozen=True)
class Budget:
    """`total` steps or episodes, with an evaluation after every `eval_every` and at the end."""

    unit: str
    total: int
    eval_every: int
    eval_episodes: int
    final_episodes: int

    @classmethod
    def of(
        cls,
        steps: Any = None,
        episodes: Any = None,
        eval_every: Any = None,
        eval_episodes: Any = None,
        final_episodes: Any = None,
    ) -> "Budget":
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
        budget = cls(unit, total, eval_every, during, coerce("final_episodes", _EPISODES, final))
        if budget.evaluations > MAX_EVALUATIONS:
            raise InputError(
                f"eval_every {eval_every} makes {budget.evaluations:,} evaluations;"
                f" the limit is {MAX_EVALUATIONS:,}"
            )
        return budget

    @property
    def evaluations(self) -> int:
        """How many evaluations a run has."""
        return -(-self.total // self.eval_every)

    def mark(self, evaluation: Any) -> Any:
        """The step or episode at which evaluation number `evaluation`, from 0, is due."""
        last = evaluation >= self.evaluations - 1
        return jnp.where(last, self.total, (evaluation + 1) * self.eval_every)

    def spent(self, step: Any, episode: Any) -> Any:
        """Whichever of the two counters this budget is in."""
        return step if self.unit == "steps" else episode

    def clock(self, step: Any, episode: Any) -> Clock:
        """The clock that schedules read."""
        spent = jnp.asarray(self.spent(step, episode), jnp.float32)
        return Clock(step, episode, jnp.minimum(spent / self.total, 1))

"""On-policy Monte Carlo control (Sutton and Barto, 2018, section 5.4)."""

from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp

from qjax.agents.tabular import Prediction, TableState, Tabular
from qjax.core import Transition
from qjax.parts.control import repeat
from qjax.parts.sums import Sum
from qjax.parts.targets import discount_of
from qjax.rules import is_traced
from qjax.settings import static
from qjax.spec import Spec
from qjax.types import Array, Flag, Key, Whole


class Episode(NamedTuple):
    """The visits that count in the episode so far, each with what followed until the next one."""

    obs: Array
    action: Array
    reward: Array
    discount: Array
    length: Array
    tail: Sum  # the discounted reward since the latest visit
    place: Array  # [S, A]: where each entry was last listed, to tell first visits
    overflowed: Array


class MonteCarlo(Tabular):
    """When an episode ends, each visited entry moves towards the return that followed it.

    An episode cut by a time limit ends with the value of the action that would have come next.
    """

    bootstrap = "taken"
    visits: str = static("first", "which visits of an episode count", choices=("first", "every"))
    longest_episode: int = static(
        None,
        "room for this many visits; auto is the time limit, or a million",
        "count",
        low=1,
        high=100_000_000,
        auto=True,
        needs=("visits", "every"),
    )

    fixed: ClassVar[tuple[str, ...]] = ("bootstrap", "order")
    converging: ClassVar[dict[str, str]] = {
        "learning_rate": "harmonic(1, 0, 6 visits)",
        "epsilon": "linear(1, 0.1, 50%)",
    }

    def settle(self, spec: Spec, time_limit: Whole, steps: int) -> Self:
        if self.visits == "first" or self.longest_episode is not None:
            return self
        limit = 0 if is_traced(time_limit) else int(time_limit)
        return self.replace(longest_episode=limit or 1_000_000)

    def init(self, key: Key) -> TableState:
        shape = self.table_shape()
        room = shape[0] * shape[1] if self.visits == "first" else self.longest_episode
        whole, real = jnp.zeros(room, jnp.int32), jnp.zeros(room, jnp.float32)
        place, tail = jnp.zeros(shape, jnp.int32), Sum.starting_at(0.0)
        episode = Episode(whole, whole, real, real, jnp.int32(0), tail, place, jnp.bool_(False))
        return super().init(key)._replace(history=episode)

    def update(
        self, state: TableState, transition: Transition, next_action: Array, key: Key
    ) -> TableState:
        episode = self._extended(state.history, transition)
        last_value = self.next_value(state, transition, next_action)

        def back(age: Array, carry: tuple[TableState, Sum]) -> tuple[TableState, Sum]:
            (state, later), slot = carry, episode.length - 1 - age
            discount = episode.discount[slot]
            total = Sum(discount * later.value, discount * later.lost).plus(episode.reward[slot])
            return self.move(state, total.value, episode.obs[slot], episode.action[slot]), total

        # The bound is plain to see, for back ends that want loops of a fixed length.
        due = jnp.minimum(jnp.where(transition.done, episode.length, 0), len(episode.obs))
        state, _ = repeat(due, back, (state._replace(history=None), Sum.starting_at(last_value)))
        return state._replace(history=episode._replace(length=episode.length - due))

    def _extended(self, episode: Episode, step: Transition) -> Episode:
        """A step that does not count adds its reward to the latest one that does."""
        earlier = episode.place[step.obs, step.action]
        is_listed = (episode.obs[earlier] == step.obs) & (episode.action[earlier] == step.action)
        counts = ~(is_listed & (earlier < episode.length)) | (self.visits == "every")
        length = episode.length + counts
        slot = jnp.minimum(length, len(episode.obs)) - 1
        discount = jnp.where(counts, 1, episode.discount[slot])
        tail = Sum(*(jnp.where(counts, 0, x) for x in episode.tail)).plus(discount * step.reward)
        return Episode(
            obs=episode.obs.at[slot].set(jnp.where(counts, step.obs, episode.obs[slot])),
            action=episode.action.at[slot].set(
                jnp.where(counts, step.action, episode.action[slot])
            ),
            reward=episode.reward.at[slot].set(tail.value),
            discount=episode.discount.at[slot].set(
                discount * discount_of(step.terminated, self.gamma)
            ),
            length=slot + 1,
            tail=tail,
            place=episode.place.at[step.obs, step.action].set(jnp.where(counts, slot, earlier)),
            overflowed=episode.overflowed | (length > len(episode.obs)),
        )

    def faults(self, state: TableState) -> dict[str, Flag]:
        room = len(state.history.obs)
        advice = "raise longest_episode, or set visits=first, which takes any length"
        return {f"an episode passed {room:,} steps; {advice}": state.history.overflowed}


class MonteCarloPrediction(MonteCarlo, Prediction):
    """The state values of the uniformly random policy, from whole returns."""

    fixed = Prediction.fixed

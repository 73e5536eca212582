"""Dyna-Q (Sutton and Barto, 2018, section 8.2): Q-learning that also replays a learned model."""

from typing import NamedTuple

import jax.numpy as jnp

from qjax.agents.tabular import TableState, Tabular
from qjax.core import Transition
from qjax.parts import random
from qjax.parts.control import repeat
from qjax.parts.rows import Rows
from qjax.settings import count
from qjax.types import Array, Key


class Recalled(NamedTuple):
    """The latest outcome of each pair that has been tried, listed in the order of first tries."""

    outcomes: Rows
    tried: Array
    place: Array  # [S, A]: each pair's place in that list, or −1


class DynaQ(Tabular):
    """After each real step, it learns again from the latest outcomes of pairs drawn at random."""

    order = "book"
    planning_steps: int = count(5, "updates from the model after each real one", high=100_000)

    fixed = ("bootstrap",)

    def init(self, key: Key) -> TableState:
        states, actions = self.table_shape()
        whole, flag = jnp.int32(0), jnp.bool_(False)
        legal = jnp.zeros(actions, bool) if self.spec.masked else None
        blank = Transition(whole, whole, jnp.float32(0), whole, flag, None, None, legal)
        place = jnp.full((states, actions), -1, jnp.int32)
        model = Recalled(Rows.of_zeros(blank, states * actions), whole, place)
        return super().init(key)._replace(history=model)

    def update(
        self, state: TableState, transition: Transition, next_action: Array, key: Key
    ) -> TableState:
        outcomes, tried, place = state.history
        earlier = place[transition.obs, transition.action]
        slot = jnp.where(earlier < 0, tried, earlier)
        new = transition._replace(truncated=None, legal=None)
        outcomes = outcomes.set(slot, new)
        model = Recalled(
            outcomes, tried + (earlier < 0), place.at[transition.obs, transition.action].set(slot)
        )
        learn = super().update

        def plan(index: Array, state: TableState) -> TableState:
            recalled = outcomes[random.below(random.fold(key, index), model.tried)]
            return learn(state, recalled, next_action, key)

        state = learn(state._replace(history=None), transition, next_action, key)
        return repeat(self.planning_steps, plan, state)._replace(history=model)

"""Tabular methods that look further than one step (Sutton and Barto, 2018, chapters 7 and 12)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from qjax.agents.tabular import Prediction, TableState, Tabular
from qjax.core import Transition
from qjax.parts.control import read, repeat, write
from qjax.parts.targets import discount_of
from qjax.settings import rate, static


class Window(NamedTuple):
    """The episode's steps that still wait for their update, in a ring of n."""

    obs: jax.Array
    action: jax.Array
    total: jax.Array  # the discounted reward since each of them
    discount: jax.Array
    elapsed: jax.Array  # steps in this episode


class NStep(Tabular):
    """n-step SARSA. When an episode ends, the steps still waiting are updated oldest first."""

    bootstrap: str = "taken"
    n_step: int = static(4, "rewards summed before bootstrapping", low=1, high=4096)

    def init(self, key: jax.Array) -> TableState:
        whole, real = jnp.zeros(self.n_step, jnp.int32), jnp.zeros(self.n_step, jnp.float32)
        return super().init(key)._replace(history=Window(whole, whole, real, real, jnp.int32(0)))

    def update(
        self, state: TableState, transition: Transition, next_action: Any, key: jax.Array
    ) -> TableState:
        size, old = jnp.int32(self.n_step), state.history
        newest, elapsed = (
            lax.iota(jnp.int32, self.n_step) == lax.rem(old.elapsed, size),
            old.elapsed + 1,
        )
        discount = jnp.where(newest, 1, old.discount)
        window = Window(
            obs=jnp.where(newest, transition.obs, old.obs),
            action=jnp.where(newest, transition.action, old.action),
            total=jnp.where(newest, 0, old.total) + discount * transition.reward,
            discount=discount * discount_of(transition.terminated, self.gamma),
            elapsed=jnp.where(transition.done, 0, elapsed),
        )
        waiting = jnp.minimum(elapsed, size)

        def settle(order: jax.Array, state: TableState) -> TableState:
            slot = lax.rem(elapsed - waiting + order, size)
            next_value = self._next_value(state, transition.next_obs, next_action)
            target = read(window.total, slot) + read(window.discount, slot) * next_value
            return self._move(state, target, read(window.obs, slot), read(window.action, slot))

        due = jnp.where(transition.done, waiting, waiting == size)
        # Always true. Unless the loop waits for that choice, XLA copies the table that it reads.
        due = jnp.where(next_action >= 0, due, 0)
        return repeat(due, settle, state._replace(history=None))._replace(history=window)


class NStepPrediction(NStep, Prediction):
    """n-step TD: the state values of the uniformly random policy."""


class Traces(Tabular):
    """SARSA(λ); with the `max` bootstrap, Watkins's Q(λ), which cuts traces when it explores."""

    bootstrap: str = "taken"
    trace_decay: float = rate(0.8, "λ", low=0, high=1)
    traces: str = static(
        "replacing", "what a visit does to its trace", choices=("replacing", "accumulating")
    )

    def init(self, key: jax.Array) -> TableState:
        return super().init(key)._replace(history=jnp.zeros(self._table_shape(), jnp.float32))

    def update(
        self, state: TableState, transition: Transition, next_action: Any, key: jax.Array
    ) -> TableState:
        entry = transition.obs, transition.action
        error = self._target(state, transition, next_action) - read(state.table, *entry)
        cut = transition.done
        if self.bootstrap == "max":
            next_q = self.q_values(state.table, transition.next_obs)
            cut |= read(next_q, next_action) < jnp.max(next_q)
        # Traces carry the step size of their visit, so that α by visits applies to each entry.
        state, size = self._count(state, *entry)
        earlier = read(state.history, *entry) if self.traces == "accumulating" else 0
        traces = write(state.history, earlier + size, *entry)
        decay = jnp.where(cut, 0, self.gamma * self.trace_decay)
        return state._replace(table=state.table + error * traces, history=decay * traces)

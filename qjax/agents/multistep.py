"""Tabular methods that look further than one step (Sutton and Barto, 2018, chapters 7 and 12)."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from qjax.agents.tabular import Prediction, TableState, Tabular
from qjax.core import Transition
from qjax.parts import policies
from qjax.parts.control import repeat, when
from qjax.parts.sums import Sum
from qjax.parts.targets import discount_of
from qjax.rules import is_traced
from qjax.schedules import Schedule
from qjax.settings import hidden, rate, static
from qjax.spec import Spec
from qjax.types import Array, Key, Real, Whole

_FADED = 1e-6  # of a trace's first size; its later share of any error is dropped
_ENTRIES_PER_LISTED = 16  # a listed trace costs about this many of a whole table's
_GATHERED = 256  # steps


class Window(NamedTuple):
    """The episode's steps that still wait for their update, in a ring of n."""

    obs: Array
    action: Array
    total: Array  # the discounted reward since each of them
    discount: Array
    elapsed: Array  # steps in this episode


class NStep(Tabular):
    """n-step SARSA. When an episode ends, the steps still waiting are updated oldest first."""

    bootstrap: str = "taken"
    n_step: int = static(4, "rewards summed before bootstrapping", low=1, high=4096)

    def init(self, key: Key) -> TableState:
        whole, real = jnp.zeros(self.n_step, jnp.int32), jnp.zeros(self.n_step, jnp.float32)
        return super().init(key)._replace(history=Window(whole, whole, real, real, jnp.int32(0)))

    def update(
        self, state: TableState, transition: Transition, next_action: Array, key: Key
    ) -> TableState:
        old, elapsed = state.history, state.history.elapsed + 1
        is_newest = jnp.arange(self.n_step) == old.elapsed % self.n_step
        discount = jnp.where(is_newest, 1, old.discount)
        window = Window(
            obs=jnp.where(is_newest, transition.obs, old.obs),
            action=jnp.where(is_newest, transition.action, old.action),
            total=jnp.where(is_newest, 0, old.total) + discount * transition.reward,
            discount=discount * discount_of(transition.terminated, self.gamma),
            elapsed=jnp.where(transition.done, 0, elapsed),
        )
        waiting = jnp.minimum(elapsed, self.n_step)

        def settle(order: Array, state: TableState) -> TableState:
            slot = (elapsed - waiting + order) % self.n_step
            next_value = self.next_value(state, transition, next_action)
            target = window.total[slot] + window.discount[slot] * next_value
            return self.move(state, target, window.obs[slot], window.action[slot])

        due = jnp.where(transition.done, waiting, waiting == self.n_step)
        return repeat(due, settle, state._replace(history=None))._replace(history=window)


class NStepPrediction(NStep, Prediction):
    """n-step TD: the state values of the uniformly random policy."""


class ListedTraces(NamedTuple):
    """The traces of the latest steps, in a ring. No entry of the table has two that are not 0."""

    obs: Array
    action: Array
    traces: Array
    newest: Array


class TableOfTraces(NamedTuple):
    """A trace for each entry. Changes gather in `lost`, and join the table now and then."""

    traces: Array
    steps: Array


def _highest(value: Real | Schedule) -> Real:
    return max(value.start, value.end) if isinstance(value, Schedule) else value


class Traces(Tabular):
    """SARSA(λ); with the `max` bootstrap, Watkins's Q(λ), which cuts traces when it explores.

    In a large world it lists the traces that have not faded, in place of a table of them.
    """

    bootstrap: str = "taken"
    trace_decay: float = rate(0.8, "λ", low=0, high=1)
    traces: str = static(
        "replacing", "what a visit does to its trace", choices=("replacing", "accumulating")
    )
    listed: int = hidden(0)

    fixed = ("order",)

    def settle(self, spec: Spec, time_limit: Whole, steps: int) -> Self:
        if is_traced((self.gamma, self.trace_decay, time_limit)):
            return self.replace(listed=0)
        decay = _highest(self.gamma) * _highest(self.trace_decay)
        reach = math.log(_FADED) / math.log(max(decay, 0.01)) if decay < 1 else math.inf
        reach = min(reach, int(time_limit) or math.inf)
        if reach * _ENTRIES_PER_LISTED > spec.num_states * spec.num_actions / 2:
            return self.replace(listed=0)
        return self.replace(listed=2 ** math.ceil(math.log2(max(reach, 16))))

    def init(self, key: Key) -> TableState:
        state = super().init(key)
        if not self.listed:
            return state._replace(history=TableOfTraces(jnp.zeros_like(state.table), jnp.uint32(0)))
        whole, real = jnp.zeros(self.listed, jnp.int32), jnp.zeros(self.listed, jnp.float32)
        return state._replace(history=ListedTraces(whole, whole, real, jnp.int32(0)))

    def update(
        self, state: TableState, transition: Transition, next_action: Array, key: Key
    ) -> TableState:
        entry = transition.obs, transition.action
        error = self.target(state, transition, next_action) - self.row(state, entry[0])[entry[1]]
        cut = transition.done
        if self.bootstrap == "max":
            next_q = policies.masked(self.row(state, transition.next_obs), transition.next_legal)
            cut |= next_q[next_action] < jnp.max(next_q)
        decay = jnp.where(cut, 0, self.gamma * self.trace_decay)
        # Traces carry the step size of their visit, so that α by visits applies to each entry.
        state, size = self.count(state, *entry)
        spread = self._spread_by_list if self.listed else self._spread_by_table
        return spread(state, entry, size, error, decay)

    def _spread_by_table(
        self, state: TableState, entry: tuple[Array, Array], size: Real, error: Array, decay: Array
    ) -> TableState:
        traces, steps = state.history
        places = np.arange(traces.size, dtype=np.int32).reshape(traces.shape)
        is_visited = places == entry[0] * traces.shape[1] + entry[1]
        traces = jnp.where(is_visited, traces * (self.traces == "accumulating") + size, traces)
        sums = Sum(state.table, state.lost + error * traces)
        table, lost = when(steps % _GATHERED == 0, lambda sums: sums.plus(0.0), sums)
        return state._replace(
            table=table, lost=lost, history=TableOfTraces(decay * traces, steps + 1)
        )

    def _spread_by_list(
        self, state: TableState, entry: tuple[Array, Array], size: Real, error: Array, decay: Array
    ) -> TableState:
        obs, action, traces, newest = state.history
        is_same = (obs == entry[0]) & (action == entry[1])
        earlier = jnp.sum(jnp.where(is_same, traces, 0)) if self.traces == "accumulating" else 0
        newest = (newest + 1) % self.listed
        obs, action = obs.at[newest].set(entry[0]), action.at[newest].set(entry[1])
        traces = jnp.where(is_same, 0, traces).at[newest].set(earlier + size)

        def move(slot: Array, table: Sum) -> Sum:
            return table.plus_at((obs[slot], action[slot]), error * traces[slot])

        table, lost = repeat(self.listed, move, Sum(state.table, state.lost))
        history = ListedTraces(obs, action, decay * traces, newest)
        return state._replace(table=table, lost=lost, history=history)

    def row(self, state: TableState, obs: Array) -> Array:
        return state.table[obs] + state.lost[obs]

    def params(self, state: TableState) -> Array:
        return state.table + state.lost

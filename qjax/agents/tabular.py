"""One-step tabular control and prediction (Sutton and Barto, 2018, chapter 6)."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qjax.core import Agent, Spec, Transition
from qjax.errors import InputError
from qjax.parts import policies, random
from qjax.parts.control import read, write
from qjax.parts.targets import discount_of, expected_value, td_target, td_update
from qjax.schedules import Clock, is_schedule
from qjax.settings import number, rate, static

_UNDECIDED = -1


class TableState(NamedTuple):
    """What a tabular agent carries from step to step."""

    table: jax.Array  # [S, A]
    visits: jax.Array | None  # updates of each entry, kept only for schedules by visits
    next_action: jax.Array  # picked before the latest update
    history: Any = None  # an n-step window or eligibility traces


class Tabular(Agent):
    """Q-learning, SARSA or Expected SARSA, by the bootstrap rule."""

    bootstrap: str = static(
        "max",
        "value of the next state: its best action, the one taken, or the policy's mean",
        choices=("max", "taken", "expected"),
    )
    learning_rate: float = rate(0.1, "step size α", low=0, high=1)
    exploration: str = static("epsilon", "how actions are drawn", choices=("epsilon", "softmax"))
    epsilon: float = rate(
        0.1, "chance of a random action", low=0, high=1, needs=("exploration", "epsilon")
    )
    temperature: float = rate(
        1.0, "softmax temperature", positive=True, needs=("exploration", "softmax")
    )
    initial_value: float = number(0.0, "what the table starts at; high values are optimistic")

    counts_visits: ClassVar[tuple[str, ...]] = ("learning_rate", "epsilon", "temperature")

    def bind(self, spec: Spec) -> Self:
        self._check_observations(spec)
        return super().bind(spec)

    def _check_observations(self, spec: Spec) -> None:
        if not spec.num_states:
            raise InputError(
                "a tabular agent needs a finite set of observations, but these are"
                f" {spec.obs_dtype} arrays of shape {spec.obs_shape}; try stable-dqn"
            )

    def _table_shape(self) -> tuple[int, ...]:
        return self.spec.num_states, self.spec.num_actions

    def init(self, key: jax.Array) -> TableState:
        shape = self._table_shape()
        rates = [getattr(self, name) for name in self.counts_visits]
        counted = any(is_schedule(value) and value.unit == "visits" for value in rates)
        visits = jnp.zeros(shape, jnp.int32) if counted else None
        table = jnp.full(shape, self.initial_value, jnp.float32)
        return TableState(table, visits, jnp.int32(_UNDECIDED))

    def params(self, state: TableState) -> jax.Array:
        return state.table

    def q_values(self, params: jax.Array, obs: Any) -> jax.Array:
        return self._on_offer(read(params, obs), obs)

    def _on_offer(self, q: jax.Array, obs: Any) -> jax.Array:
        if not self.spec.action_counts:
            return q
        offered = read(np.array(self.spec.action_counts, np.int32), obs)
        return jnp.where(lax.iota(jnp.int32, len(q)) < offered, q, -jnp.inf)

    def _randomness(self, state: TableState, obs: Any) -> Any:
        """ε or the temperature in `obs`."""
        value = self.epsilon if self.exploration == "epsilon" else self.temperature
        return value(jnp.sum(self._visits(state, obs))) if callable(value) else value

    def _visits(self, state: TableState, *index: Any) -> jax.Array:
        return read(state.visits, *index)

    def _choose(self, state: TableState, key: jax.Array, obs: Any) -> jax.Array:
        draw = policies.epsilon_greedy if self.exploration == "epsilon" else policies.softmax
        return draw(key, self.q_values(state.table, obs), self._randomness(state, obs))

    def act(self, state: TableState, key: jax.Array, obs: Any) -> jax.Array:
        """The action already picked for `obs`, or a fresh one at the start of an episode."""
        return lax.cond(
            state.next_action == _UNDECIDED,
            lambda: self._choose(state, key, obs),
            lambda: state.next_action,
        )

    def observe(
        self, state: TableState, key: jax.Array, transition: Transition, clock: Clock
    ) -> TableState:
        """Pick the next action, then update: the order of the article's pseudocode."""
        next_action = self._choose(state, key, transition.next_obs)
        state = self.update(state, transition, next_action, random.fold(key, 0))
        return state._replace(next_action=jnp.where(transition.done, _UNDECIDED, next_action))

    def update(
        self, state: TableState, transition: Transition, next_action: Any, key: jax.Array
    ) -> TableState:
        """Q(s, a) += α (r + γ V(s') − Q(s, a))."""
        target = self._target(state, transition, next_action)
        return self._move(state, target, transition.obs, transition.action)

    def _target(self, state: TableState, transition: Transition, next_action: Any) -> jax.Array:
        next_value = self._next_value(state, transition.next_obs, next_action)
        discount = discount_of(transition.terminated, self.gamma)
        return td_target(transition.reward, discount, next_value)

    def _next_value(self, state: TableState, obs: Any, action: Any) -> jax.Array:
        q = self.q_values(state.table, obs)
        if self.bootstrap == "max":
            return policies.top(q)
        if self.bootstrap == "taken":
            return read(q, action)
        by_epsilon = self.exploration == "epsilon"
        odds = (
            policies.epsilon_greedy_probabilities if by_epsilon else policies.softmax_probabilities
        )
        return expected_value(q, odds(q, self._randomness(state, obs)))

    def _count(self, state: TableState, *entry: Any) -> tuple[TableState, Any]:
        """Note one more update of `entry`, and return the step size for it."""
        if state.visits is None:
            return state, self.learning_rate
        size: Any = self.learning_rate
        earlier = read(state.visits, *entry)
        state = state._replace(visits=write(state.visits, earlier + 1, *entry))
        return state, size(earlier) if callable(size) else size

    def _move(self, state: TableState, target: jax.Array, *entry: Any) -> TableState:
        state, size = self._count(state, *entry)
        value = td_update(read(state.table, *entry), target, size)
        return state._replace(table=write(state.table, value, *entry))


class DoubleQ(Tabular):
    """Two tables: a coin picks the one that learns, and the other values its best action."""

    def rules(self) -> dict[str, Any]:
        return {name: rule for name, rule in super().rules().items() if name != "bootstrap"}

    def _table_shape(self) -> tuple[int, ...]:
        return self.spec.num_states, 2, self.spec.num_actions

    def q_values(self, params: jax.Array, obs: Any) -> jax.Array:
        return self._on_offer((read(params, obs, 0) + read(params, obs, 1)) / 2, obs)

    def update(
        self, state: TableState, transition: Transition, next_action: Any, key: jax.Array
    ) -> TableState:
        learner, after = random.below(key, 2), transition.next_obs
        best = policies.greedy(key, self._on_offer(read(state.table, after, learner), after))
        discount = discount_of(transition.terminated, self.gamma)
        target = td_target(transition.reward, discount, read(state.table, after, 1 - learner, best))
        return self._move(state, target, transition.obs, learner, transition.action)


class Prediction(Tabular):
    """TD(0): the state values of the uniformly random policy, in a table of one column.

    All actions then tie, so acting greedily is acting at random. For another policy, train on
    `FiniteMDP.following(env, policy)`.
    """

    predicts: ClassVar[bool] = True

    def rules(self) -> dict[str, Any]:
        acting = ("bootstrap", "exploration", "epsilon", "temperature")
        return {name: rule for name, rule in super().rules().items() if name not in acting}

    def _table_shape(self) -> tuple[int, ...]:
        return self.spec.num_states, 1

    def q_values(self, params: jax.Array, obs: Any) -> jax.Array:
        return self._on_offer(jnp.broadcast_to(read(params, obs), (self.spec.num_actions,)), obs)

    def observe(
        self, state: TableState, key: jax.Array, transition: Transition, clock: Clock
    ) -> TableState:
        return super().observe(state, key, transition._replace(action=jnp.int32(0)), clock)

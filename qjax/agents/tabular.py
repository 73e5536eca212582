"""One-step tabular control and prediction (Sutton and Barto, 2018, chapter 6)."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax

from qjax.core import Agent, Environment, HostEnv, Transition
from qjax.errors import InputError
from qjax.parts import policies, random
from qjax.parts.explorations import EpsilonGreedy, Exploration
from qjax.parts.sums import Sum
from qjax.parts.targets import discount_of, expected_value, td_target
from qjax.rules import Rule
from qjax.schedules import Clock, is_schedule
from qjax.settings import number, rate, static
from qjax.slots import slot
from qjax.spec import Spec
from qjax.types import Array, Key, Legal, Real, State, Whole

_VISITS_BEHIND_A_TABLE = 1000


class TableState(NamedTuple):
    """What a tabular agent carries from step to step."""

    table: Array  # [S, A]
    lost: Array  # what rounding has kept out of each entry
    visits: Array | None  # updates of each entry, kept only for schedules by visits
    next_action: Array  # picked before the latest update; A if none is
    history: State = None  # whatever a method keeps of earlier steps


class Tabular(Agent):
    """Q-learning, SARSA or Expected SARSA, by the bootstrap rule."""

    bootstrap: str = static(
        "max",
        "value of the next state: its best action, the one taken, or the policy's mean",
        choices=("max", "taken", "expected"),
    )
    order: str = static(
        "article",
        "the article picks the next action before the update, and the book after it",
        choices=("article", "book"),
    )
    learning_rate: float = rate(0.1, "step size α", low=0, high=1)
    exploration: Exploration = slot(EpsilonGreedy(epsilon=0.1), "how actions are drawn")
    initial_value: float = number(0.0, "what the table starts at; high values are optimistic")

    counts_visits: ClassVar[tuple[str, ...]] = ("learning_rate", "epsilon", "temperature")
    needs_states: ClassVar[bool] = True
    fixed: ClassVar[tuple[str, ...]] = ()  # inherited settings that mean nothing in a subclass
    # Outside the textbook's worlds, it explores widely at first and each entry's step size fades.
    converging: ClassVar[dict[str, str]] = {
        "learning_rate": "harmonic(1, 0, 100 visits)",
        "epsilon": "linear(1, 0.1, 50%)",
    }

    def act(self, state: TableState, key: Key, obs: Array, legal: Legal = None) -> Array:
        """The action already picked for `obs`, or a fresh one."""
        if self.picks_after_update:
            return self.choose(state, key, obs, legal)
        is_fresh = state.next_action == self.spec.num_actions
        return lax.cond(
            is_fresh, lambda: self.choose(state, key, obs, legal), lambda: state.next_action
        )

    def observe(
        self, state: TableState, key: Key, transition: Transition, clock: Clock
    ) -> TableState:
        """Pick the next action, then update: the order of the article's pseudocode."""
        next_action = self.choose(state, key, transition.next_obs, transition.next_legal)
        state = self.update(state, transition, next_action, random.fold(key, 0))
        if self.picks_after_update:
            return state
        undecided = self.spec.num_actions
        return state._replace(next_action=jnp.where(transition.done, undecided, next_action))

    def update(
        self, state: TableState, transition: Transition, next_action: Array, key: Key
    ) -> TableState:
        """Q(s, a) += α (r + γ V(s') − Q(s, a))."""
        target = self.target(state, transition, next_action)
        return self.move(state, target, transition.obs, transition.action)

    def target(self, state: TableState, transition: Transition, next_action: Array) -> Array:
        """r + γ V(s')."""
        discount = discount_of(transition.terminated, self.gamma)
        return td_target(
            transition.reward, discount, self.next_value(state, transition, next_action)
        )

    def next_value(self, state: TableState, transition: Transition, next_action: Array) -> Array:
        """V(s'), by the bootstrap rule."""
        q = policies.masked(self.row(state, transition.next_obs), transition.next_legal)
        if self.bootstrap == "max":
            return jnp.max(q)
        if self.bootstrap == "taken":
            return q[next_action]
        return expected_value(q, self.exploration_in(state, transition.next_obs).probabilities(q))

    def move(self, state: TableState, target: Array, *entry: Array) -> TableState:
        """Take one step of an entry towards `target`."""
        state, size = self.count(state, *entry)
        table, lost = Sum(state.table, state.lost).plus_at(
            entry, size * (target - state.table[entry])
        )
        return state._replace(table=table, lost=lost)

    def count(self, state: TableState, *entry: Array) -> tuple[TableState, Real]:
        """Note one more update of `entry`, and return the step size for it."""
        if state.visits is None:
            return state, self.learning_rate
        earlier = state.visits[entry]
        state = state._replace(visits=state.visits.at[entry].set(earlier + 1))
        return state, _after(earlier, self.learning_rate)

    def row(self, state: TableState, obs: Array) -> Array:
        """Q(s, ·)."""
        return self.q_values(state.table, obs)

    def choose(self, state: TableState, key: Key, obs: Array, legal: Legal) -> Array:
        """An action from the exploring policy."""
        q = policies.masked(self.row(state, obs), legal)
        return self.exploration_in(state, obs).draw(key, q)

    def exploration_in(self, state: TableState, obs: Array) -> Exploration:
        """The exploration, with any schedule by visits read at those of `obs`."""
        if state.visits is None:
            return self.exploration
        return _after(jnp.sum(state.visits[obs]), self.exploration)

    @property
    def picks_after_update(self) -> bool:
        """SARSA needs the next action for its update, so the book too picks it first there."""
        return self.order == "book" and self.bootstrap != "taken"

    def table_shape(self) -> tuple[int, ...]:
        """The shape of what it learns."""
        return self.spec.num_states, self.spec.num_actions

    def init(self, key: Key) -> TableState:
        shape, rates = self.table_shape(), jax.tree.leaves(self, is_leaf=is_schedule)
        counted = any(is_schedule(value) and value.unit == "visits" for value in rates)
        table, lost = Sum.starting_at(jnp.full(shape, self.initial_value))
        visits = jnp.zeros(shape, jnp.int32) if counted else None
        return TableState(table, lost, visits, jnp.int32(self.spec.num_actions))

    def start_from(self, state: TableState, params: Array) -> TableState:
        """With no visits behind it, a step size by visits would wipe each entry at its first."""
        visits = None if state.visits is None else state.visits + _VISITS_BEHIND_A_TABLE
        return state._replace(table=params, visits=visits)

    def params(self, state: TableState) -> Array:
        return state.table

    def q_values(self, params: Array, obs: Array) -> Array:
        return params[obs]

    def rules(self) -> dict[str, Rule]:
        left_out = (*self.fixed, "noise_scale", "longest_repeat", "enough_events")
        return {name: rule for name, rule in super().rules().items() if name not in left_out}

    def check(self) -> None:
        if self.exploration.weight_noise() is not None:
            raise InputError(
                "noisy exploration needs a network; set exploration=epsilon or softmax"
            )
        if type(self.exploration).follow is not Exploration.follow:
            raise InputError("only deep agents keep a habit; set exploration=epsilon or softmax")

    def check_observations(self, spec: Spec) -> None:
        """Refuse observations that it cannot learn from."""
        if not spec.num_states:
            kind = "pytrees" if spec.parts else f"{spec.obs_dtype} arrays of shape {spec.obs_shape}"
            raise InputError(
                f"a tabular agent needs a finite set of observations, but these are {kind};"
                " try stable-dqn"
            )

    def bind(self, spec: Spec, time_limit: Whole = 0, steps: int = 0) -> Self:
        self.check_observations(spec)
        return super().bind(spec, time_limit, steps)

    def settings_for(self, env: Environment) -> dict[str, Any]:
        settings = dict(env.recommended.tabular) or self.converging
        return settings | {"gamma": env.recommended.gamma}

    def budget_for(self, env: Environment) -> tuple[int, str]:
        if env.recommended.episodes or isinstance(env, HostEnv) or not env.num_states:
            return Agent.budget_for(self, env)
        return min(max(2_000_000, 1000 * env.num_states * env.num_actions), 50_000_000), "steps"


def _after(visits: Array, rates: Any) -> Any:
    """A rate, or a pytree of them, with each schedule read after that many visits."""
    return jax.tree.map(lambda x: x(visits) if is_schedule(x) else x, rates, is_leaf=is_schedule)


class DoubleQ(Tabular):
    """Two tables: a coin picks the one that learns, and the other values its best action."""

    fixed = ("bootstrap",)

    def table_shape(self) -> tuple[int, ...]:
        return self.spec.num_states, 2, self.spec.num_actions

    def q_values(self, params: Array, obs: Array) -> Array:
        return (params[obs, 0] + params[obs, 1]) / 2

    def update(
        self, state: TableState, transition: Transition, next_action: Array, key: Key
    ) -> TableState:
        learner, after = random.below(key, 2), transition.next_obs
        best = policies.greedy(
            key, policies.masked(state.table[after, learner], transition.next_legal)
        )
        discount = discount_of(transition.terminated, self.gamma)
        target = td_target(transition.reward, discount, state.table[after, 1 - learner, best])
        return self.move(state, target, transition.obs, learner, transition.action)


class Prediction(Tabular):
    """TD(0): the state values of the uniformly random policy, in a table of one column.

    All actions then tie, so acting greedily is acting at random. For another policy, train on
    `FiniteMDP.following(env, policy)`.
    """

    predicts = True
    fixed = ("bootstrap", "order", "exploration", "epsilon", "temperature")

    def table_shape(self) -> tuple[int, ...]:
        return self.spec.num_states, 1

    def q_values(self, params: Array, obs: Array) -> Array:
        return jnp.broadcast_to(params[obs], (self.spec.num_actions,))

    def choose(self, state: TableState, key: Key, obs: Array, legal: Legal) -> Array:
        if legal is None:
            return random.below(key, self.spec.num_actions)
        return policies.greedy(key, policies.masked(jnp.zeros(legal.shape), legal))

    def observe(
        self, state: TableState, key: Key, transition: Transition, clock: Clock
    ) -> TableState:
        return super().observe(state, key, transition._replace(action=jnp.int32(0)), clock)

"""Semi-gradient methods with linear function approximation (Sutton and Barto, chapters 9 to 11)."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from qjax.agents.tabular import TableState, Tabular
from qjax.core import Agent, Spec, Transition
from qjax.errors import InputError
from qjax.parts import random
from qjax.parts.control import read, write
from qjax.parts.inputs import digits, encode
from qjax.parts.targets import discount_of, td_target
from qjax.schedules import Clock
from qjax.settings import array

_FEATURES_DOC = "[S, F] features of each state; by default one-hot, or the observation and a 1"


def _features_of(table: Any, spec: Spec, obs: Any) -> jax.Array:
    if table is not None:
        return read(table, obs).astype(jnp.float32)
    inputs = encode(spec, jnp.asarray(obs)[None]).reshape(-1)
    return inputs if spec.num_states else jnp.append(inputs, jnp.float32(1))


def _hot_rows(spec: Spec, obs: Any) -> Iterator[Any]:
    """Where a state's one-hot features are 1. Visiting only those keeps large worlds cheap."""
    first = 0
    for digit, size in digits(spec, obs):
        yield first + digit
        first += size


def _value(table: Any, spec: Spec, weights: jax.Array, obs: Any) -> Any:
    """x(s) W, for weights `[F]` or `[F, A]`."""
    if table is None and spec.num_states:
        return sum(read(weights, row) for row in _hot_rows(spec, obs))
    return jnp.sum(jax.vmap(jnp.multiply)(_features_of(table, spec, obs), weights), 0)


def _moved(table: Any, spec: Spec, weights: jax.Array, obs: Any, step: jax.Array) -> jax.Array:
    """W + x(s) `step`, for a scalar step or one for each action."""
    if table is None and spec.num_states:
        for row in _hot_rows(spec, obs):
            weights = write(weights, read(weights, row) + step, row)
        return weights
    return weights + jax.vmap(lambda feature: feature * step)(_features_of(table, spec, obs))


def _feature_count(table: Any, spec: Spec) -> int:
    if table is not None and (np.ndim(table) != 2 or len(table) != spec.num_states):
        raise InputError(
            f"features must have one row for each of {spec.num_states} states,"
            f" got shape {np.shape(table)}"
        )
    return jax.eval_shape(lambda: _features_of(table, spec, spec.blank_obs())).size


class LinearQ(Tabular):
    """Q-learning or SARSA with Q(s, ·) = x(s) W. With one-hot features it is the table."""

    features: Any = array(_FEATURES_DOC)

    counts_visits: ClassVar[tuple[str, ...]] = ()

    def _check_observations(self, spec: Spec) -> None:
        _feature_count(self.features, spec)

    def _table_shape(self) -> tuple[int, ...]:
        return _feature_count(self.features, self.spec), self.spec.num_actions

    def q_values(self, params: jax.Array, obs: Any) -> jax.Array:
        return self._on_offer(_value(self.features, self.spec, params, obs), obs)

    def _move(self, state: TableState, target: jax.Array, *entry: Any) -> TableState:
        obs, action = entry
        error = target - read(self.q_values(state.table, obs), action)
        taken = jax.nn.one_hot(action, self.spec.num_actions, dtype=jnp.float32)
        step = self.learning_rate * error * taken
        return state._replace(table=_moved(self.features, self.spec, state.table, obs, step))


class LinearTD(Agent):
    """TD(0) with V(s) = x(s) · w, off-policy by importance sampling if the two policies differ."""

    features: Any = array(_FEATURES_DOC)
    initial_weights: Any = array("[F] weights to start from; zeros by default")
    behaviour_policy: Any = array("[A] chances of the actions taken; uniform by default")
    target_policy: Any = array("[A] chances under the policy evaluated; the behaviour by default")

    predicts: ClassVar[bool] = True

    def bind(self, spec: Spec) -> Self:
        sizes = {
            "initial_weights": _feature_count(self.features, spec),
            "behaviour_policy": spec.num_actions,
            "target_policy": spec.num_actions,
        }
        for name, size in sizes.items():
            value = getattr(self, name)
            if value is not None and np.shape(value) != (size,):
                raise InputError(f"{name} must hold {size} numbers, got shape {np.shape(value)}")
        return super().bind(spec)

    def check(self) -> None:
        for name in ("behaviour_policy", "target_policy"):
            chances = getattr(self, name)
            if chances is not None and (chances.min() < 0 or abs(chances.sum() - 1) > 1e-5):
                raise InputError(f"{name} must be probabilities that sum to 1")

    def _behaviour(self) -> jax.Array:
        if self.behaviour_policy is None:
            return jnp.full(self.spec.num_actions, 1 / self.spec.num_actions, jnp.float32)
        return jnp.asarray(self.behaviour_policy, jnp.float32)

    def init(self, key: jax.Array) -> jax.Array:
        if self.initial_weights is None:
            return jnp.zeros(_feature_count(self.features, self.spec), jnp.float32)
        return jnp.asarray(self.initial_weights, jnp.float32)

    def q_values(self, params: jax.Array, obs: Any) -> jax.Array:
        return jnp.full(self.spec.num_actions, _value(self.features, self.spec, params, obs))

    def act(self, state: jax.Array, key: jax.Array, obs: Any) -> jax.Array:
        return random.choice(key, self._behaviour())

    def observe(
        self, state: jax.Array, key: jax.Array, transition: Transition, clock: Clock
    ) -> jax.Array:
        discount = discount_of(transition.terminated, self.gamma)
        next_value = self.q_values(state, transition.next_obs)[0]
        error = td_target(transition.reward, discount, next_value)
        error -= self.q_values(state, transition.obs)[0]
        if self.target_policy is not None:
            error *= read(self.target_policy / self._behaviour(), transition.action)
        return _moved(self.features, self.spec, state, transition.obs, self.learning_rate * error)

"""Semi-gradient methods with linear function approximation (Sutton and Barto, chapters 9 to 11)."""

import functools
import math
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from qjax.agents.tabular import TableState, Tabular
from qjax.core import Agent, Environment, Transition
from qjax.errors import InputError
from qjax.parts import random
from qjax.parts.features import hot_rows, tile_rows
from qjax.parts.inputs import encode
from qjax.parts.sums import Sum
from qjax.parts.targets import discount_of, td_target
from qjax.rules import Rule
from qjax.schedules import Clock
from qjax.settings import array, field_of, static
from qjax.spec import Spec
from qjax.types import Array, Key, Legal, Observation, Whole

_MOST_TILES = 2**17
_MOST_TILED_INPUTS = 8


class Features(NamedTuple):
    """x(s): 1 at `rows` of `size` features, or else the `dense` vector."""

    size: int
    rows: Any = None
    dense: Any = None
    share: float = 1.0  # of each row in a value

    def value(self, weights: Array) -> Array:
        """x(s) W, for weights `[F]` or `[F, A]`."""
        if self.dense is None:
            return self.share * functools.reduce(jnp.add, (weights[row] for row in self.rows))
        return jnp.sum(jax.vmap(jnp.multiply)(self.dense, weights), 0)

    def moved(self, weights: Sum, step: Array, *column: Array) -> Sum:
        """W + x(s) `step`, in one `column` if W has them."""
        if self.dense is not None:
            return weights.plus_at((slice(None), *column), step * self.dense)  # type: ignore[arg-type]
        for row in self.rows:
            weights = weights.plus_at((row, *column), step)
        return weights


class Linear(Agent):
    """An agent whose values are linear in features of the observation."""

    features: Any = field_of(
        None,
        Rule(
            "array or function",
            "[S, F] features of each state, or a function of the observation; by default one-hot"
            " states, tile coding if the observation is bounded, or else itself and a 1",
        ),
    )
    tilings: int = static(8, "grids of the tile coding; 0 turns it off", low=0, high=1024)
    tiles: int = static(None, "cells across each; auto is up to 8", "count", low=1, auto=True)

    def _tiles(self, spec: Spec) -> int:
        """Cells across each grid, or 0 where there is no tile coding."""
        inputs = math.prod(spec.obs_shape)
        is_tiled = self.tilings and spec.low and spec.obs_dtype == "float32"
        if not is_tiled or self.features is not None:
            return 0
        if self.tiles is not None:
            return self.tiles
        fitting = int((_MOST_TILES / self.tilings) ** (1 / inputs)) - 1
        return min(max(fitting, 2), 8) if inputs <= _MOST_TILED_INPUTS else 0

    def features_of(self, obs: Observation) -> Features:
        """x(s). With tile coding a value is the mean of its tiles, so α is the book's × tilings."""
        spec = self.spec
        if callable(self.features):
            dense = jnp.ravel(jnp.asarray(self.features(obs), jnp.float32))
        elif self.features is not None:
            dense = jnp.asarray(self.features, jnp.float32)[obs]
        elif spec.num_states:
            rows, count = hot_rows(spec, obs)
            return Features(count, rows)
        elif tiles := self._tiles(spec):
            tiled, count = tile_rows(spec, obs, self.tilings, tiles)
            return Features(count, list(tiled), share=1 / self.tilings)
        else:
            pairs = zip(spec.parts or [spec], jax.tree.leaves(obs), strict=True)
            inputs = [encode(part, jnp.asarray(x)[None]).ravel() for part, x in pairs]
            dense = jnp.concatenate([*inputs, jnp.ones(1, jnp.float32)])
        return Features(len(dense), dense=dense)

    def feature_count(self) -> int:
        """F."""
        counts = []
        jax.eval_shape(lambda obs: counts.append(self.features_of(obs).size), self.spec.blank_obs())
        return counts[0]

    def bind(self, spec: Spec, time_limit: Whole = 0, steps: int = 0) -> Self:
        table = None if callable(self.features) else self.features
        if table is not None and (np.ndim(table) != 2 or len(table) != spec.num_states):
            raise InputError(
                f"features must have one row for each of {spec.num_states} states,"
                f" got shape {np.shape(table)}"
            )
        tiles = self._tiles(spec)
        if tiles and self.tilings * (tiles + 1) ** math.prod(spec.obs_shape) > 2**26:
            raise InputError(f"that tile coding has over {2**26:,} tiles; lower tiles or tilings")
        return super().bind(spec, time_limit, steps)


class LinearQ(Tabular, Linear):
    """Q-learning or SARSA with Q(s, ·) = x(s) W. With one-hot features it is the table."""

    counts_visits: ClassVar[tuple[str, ...]] = ()
    needs_states: ClassVar[bool] = False

    def check_observations(self, spec: Spec) -> None:
        """Any will do."""

    def table_shape(self) -> tuple[int, ...]:
        return self.feature_count(), self.spec.num_actions

    def q_values(self, params: Array, obs: Observation) -> Array:
        return self.features_of(obs).value(params)

    def move(self, state: TableState, target: Array, *entry: Array) -> TableState:
        obs, action = entry
        step = self.learning_rate * (target - self.q_values(state.table, obs)[action])
        table, lost = self.features_of(obs).moved(Sum(state.table, state.lost), step, action)
        return state._replace(table=table, lost=lost)

    def settings_for(self, env: Environment) -> dict[str, Any]:
        if self._tiles(env.spec()):
            return {"learning_rate": "linear(0.5, 0, 100%)", "epsilon": "linear(0.1, 0, 50%)"}
        return {"learning_rate": "linear(0.1, 0, 100%)"}


class LinearTD(Linear):
    """TD(0) with V(s) = x(s) · w, off-policy by importance sampling if the two policies differ."""

    initial_weights: Any = array("[F] weights to start from; zeros by default")
    behaviour_policy: Any = array("[A] chances of the actions taken; uniform by default")
    target_policy: Any = array("[A] chances under the policy evaluated; the behaviour by default")

    predicts: ClassVar[bool] = True

    def act(self, state: Sum, key: Key, obs: Observation, legal: Legal = None) -> Array:
        return random.choice(key, self._chances(self.behaviour_policy, legal))

    def observe(self, state: Sum, key: Key, transition: Transition, clock: Clock) -> Sum:
        features = self.features_of(transition.obs)
        discount = discount_of(transition.terminated, self.gamma)
        next_value = self.features_of(transition.next_obs).value(state.value)
        error = td_target(transition.reward, discount, next_value) - features.value(state.value)
        if self.target_policy is not None:
            policies = self.target_policy, self.behaviour_policy
            wanted, taken = (
                self._chances(x, transition.legal)[transition.action] for x in policies
            )
            error *= wanted / taken
        return features.moved(state, self.learning_rate * error)

    def _chances(self, policy: Array | None, legal: Legal) -> Array:
        weights = jnp.ones(self.spec.num_actions) if policy is None else policy
        weights = jnp.float32(weights if legal is None else weights * legal)
        return weights / jnp.sum(weights)

    def predicted_policy(self) -> Array | None:
        return self.behaviour_policy if self.target_policy is None else self.target_policy

    def init(self, key: Key) -> Sum:
        given = self.initial_weights
        return Sum.starting_at(jnp.zeros(self.feature_count()) if given is None else given)

    def params(self, state: Sum) -> Array:
        return state.value

    def q_values(self, params: Array, obs: Observation) -> Array:
        return jnp.full(self.spec.num_actions, self.features_of(obs).value(params))

    def settings_for(self, env: Environment) -> dict[str, Any]:
        return {"learning_rate": "linear(0.1, 0, 100%)"}

    def budget_for(self, env: Environment) -> tuple[int, str]:
        return Tabular.budget_for(self, env)  # type: ignore[arg-type]

    def bind(self, spec: Spec, time_limit: Whole = 0, steps: int = 0) -> Self:
        bound = super().bind(spec, time_limit, steps)
        actions = dict.fromkeys(("behaviour_policy", "target_policy"), spec.num_actions)
        for name, size in (actions | {"initial_weights": bound.feature_count()}).items():
            value = getattr(self, name)
            if value is not None and np.shape(value) != (size,):
                raise InputError(f"{name} must hold {size} numbers, got shape {np.shape(value)}")
        return bound

    def check(self) -> None:
        for name in ("behaviour_policy", "target_policy"):
            chances = getattr(self, name)
            if chances is not None and (chances.min() < 0 or abs(chances.sum() - 1) > 1e-5):
                raise InputError(f"{name} must be probabilities that sum to 1")

"""Any finite MDP, given as arrays or as a Gymnasium `P` table."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from qjax.core import Env, Model, Spec, TimeStep
from qjax.errors import InputError
from qjax.parts import random
from qjax.parts.control import read
from qjax.settings import array, static

_OUTCOME_FIELDS = ("probability", "successor", "reward", "terminated")


def _entries(table: Any, what: str) -> list[Any]:
    """The values of a list, or of a mapping whose keys are 0, 1, 2, …"""
    if isinstance(table, Mapping) and set(table) != set(range(len(table))) or not len(table):
        raise InputError(f"{what} must be numbered from 0 with no gaps")
    return [table[index] for index in range(len(table))]


def _start_odds(start: Any, num_states: int) -> np.ndarray:
    if np.ndim(start):
        return np.asarray(start, float)
    if start not in range(num_states):
        raise InputError(f"the start {start} is not one of the {num_states} states")
    return (np.arange(num_states) == start).astype(float)


class FiniteMDP(Env):
    """Lists up to K outcomes for each state and action. The observation is the state."""

    probability: Any = array("[S, A, K] chance of each outcome")
    successor: Any = array("[S, A, K] state that it leads to")
    reward: Any = array("[S, A, K] its mean reward")
    terminated: Any = array("[S, A, K] whether it ends the episode")
    start: Any = array("[S] chance of starting in each state")
    reward_noise: Any = array("[S] standard deviation of normal noise on rewards from each state")
    action_counts: tuple[int, ...] = static(
        (), "actions on offer in each state, if that varies; the rest repeat them", low=1
    )

    # Running sums of `start`, so that a reset takes log S steps.
    start_totals: Any = dataclasses.field(default=None, repr=False)

    def configure(self, changes: Mapping[str, Any]) -> Self:
        configured = super().configure(changes)
        return configured.replace(start_totals=configured.start.cumsum())

    @classmethod
    def from_table(
        cls, table: Mapping[int, Any] | Sequence[Any], start: Any = 0, **settings: Any
    ) -> Self:
        """From Gymnasium's `P[s][a] = [(probability, successor, reward, terminated), …]`.

        `start` is a state or a distribution over states.
        """
        states = [_entries(actions, "actions") for actions in _entries(table, "states")]
        counts = tuple(map(len, states))
        depth = max(len(outcomes) for actions in states for outcomes in actions)
        fields = np.zeros((len(states), max(counts), depth, 4))
        for state, actions in enumerate(states):
            for action in range(max(counts)):
                outcomes = actions[action % len(actions)]
                if not outcomes or any(len(outcome) != 4 for outcome in outcomes):
                    raise InputError(
                        f"P[{state}][{action}] must list"
                        " (probability, successor, reward, terminated)"
                    )
                fields[state, action, : len(outcomes)] = outcomes
        return cls().configure(
            dict(zip(_OUTCOME_FIELDS, np.moveaxis(fields, -1, 0), strict=True))
            | {"start": _start_odds(start, len(states))}
            | {"action_counts": counts if len(set(counts)) > 1 else ()}
            | settings
        )

    @classmethod
    def from_arrays(
        cls, transitions: Any, rewards: Any, start: Any = 0, terminal: Any = (), **settings: Any
    ) -> Self:
        """From chances `[S, A, S]`, rewards `[S, A]` or `[S, A, S]`, and the terminal states."""
        transitions, rewards = np.asarray(transitions, float), np.asarray(rewards, float)
        shape = transitions.shape
        if len(shape) != 3 or shape[0] != shape[2] or rewards.shape not in (shape, shape[:2]):
            raise InputError(
                "transitions must be [S, A, S] and rewards [S, A] or [S, A, S];"
                f" got {shape} and {rewards.shape}"
            )
        terminal = np.asarray(terminal)
        terminal = np.flatnonzero(terminal) if terminal.dtype == bool else terminal
        if not np.isin(terminal, range(shape[0])).all():
            raise InputError(f"terminal must list states below {shape[0]}, got {terminal}")
        depth = max(1, (transitions != 0).sum(-1).max())
        successor = np.argsort(transitions == 0, -1, kind="stable")[..., :depth]
        rewards = np.broadcast_to(rewards.reshape(*shape[:2], -1), shape)
        probability = np.take_along_axis(transitions, successor, -1)
        # People often leave the rows of terminal states empty.
        unused = np.isin(range(shape[0]), terminal)[:, None] & (probability.sum(-1) == 0)
        probability[unused, 0], successor[unused, 0] = 1, np.nonzero(unused)[0]
        outcomes = probability, successor, np.take_along_axis(rewards, successor, -1)
        fields = dict(zip(_OUTCOME_FIELDS, (*outcomes, np.isin(successor, terminal)), strict=True))
        return cls().configure(fields | {"start": _start_odds(start, shape[0])} | settings)

    @classmethod
    def following(cls, env: Env, policy: Any) -> Self:
        """The one-action process that `env` becomes under `policy`, `[S, A]` chances."""
        model = env.model()
        if model is None or np.shape(policy) != model.allowed.shape:
            raise InputError("following needs a finite environment and an [S, A] policy for it")
        outcomes = (model.probability * np.asarray(policy)[..., None], *model[1:4])
        merged = [field.reshape(len(field), 1, -1) for field in outcomes]
        fields = dict(zip(_OUTCOME_FIELDS, merged, strict=True))
        noise = getattr(env, "reward_noise", None)
        others = {"start": model.start, "time_limit": env.time_limit, "reward_noise": noise}
        return cls().configure(fields | others)

    def check(self) -> None:
        shapes = {np.shape(getattr(self, name)) for name in _OUTCOME_FIELDS}
        if len(shapes) > 1 or len(np.shape(self.probability)) != 3:
            raise InputError(f"{', '.join(_OUTCOME_FIELDS)} must share one shape [S, A, K]")
        wrong = (self.probability < 0).any(-1) | (np.abs(self.probability.sum(-1) - 1) > 1e-5)
        if wrong.any():
            state, action = np.argwhere(wrong)[0]
            raise InputError(
                f"the chances of state {state}, action {action} must be at least 0 and sum to 1,"
                f" got {self.probability[state, action].tolist()}"
            )
        if not (known := np.isin(self.successor, range(self.num_states))).all():
            state, action, outcome = np.argwhere(~known)[0]
            raise InputError(
                f"state {state}, action {action} leads to"
                f" {self.successor[state, action, outcome]:g},"
                f" which is not one of the {self.num_states} states"
            )
        for name in ("start", "reward_noise", "action_counts"):
            value = getattr(self, name)
            unset = name != "start" and (value is None or not len(value))
            if not unset and (np.shape(value) != (self.num_states,) or np.min(value) < 0):
                raise InputError(f"{name} must be {self.num_states} numbers of at least 0")
        if abs(self.start.sum() - 1) > 1e-5:
            raise InputError(f"start must sum to 1, got {self.start.sum():g}")

    @property
    def num_actions(self) -> int:
        return self.probability.shape[1]

    @property
    def num_states(self) -> int:
        return self.probability.shape[0]

    def spec(self) -> Spec:
        return Spec(self.num_actions, num_states=self.num_states, action_counts=self.action_counts)

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        totals = jnp.cumsum(self.start) if self.start_totals is None else self.start_totals
        point = random.uniform(key) * totals[-1]
        state = jnp.searchsorted(totals, point, side="right").astype(jnp.int32)
        return state, state

    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, TimeStep]:
        entry = state, action, random.choice(key, read(self.probability, state, action))
        reward = read(self.reward, *entry).astype(jnp.float32)
        if self.reward_noise is not None:
            reward += read(self.reward_noise, state) * random.normal(random.fold(key, 0))
        state = read(self.successor, *entry).astype(jnp.int32)
        return state, TimeStep(state, reward, read(self.terminated, *entry) != 0)

    def model(self) -> Model:
        probability, start = np.asarray(self.probability, float), np.asarray(self.start, float)
        counts = np.array(self.action_counts or (self.num_actions,) * self.num_states)
        return Model(
            probability / probability.sum(-1, keepdims=True),
            np.asarray(self.successor, int),
            np.asarray(self.reward, float),
            np.asarray(self.terminated, bool),
            start / start.sum(),
            np.arange(self.num_actions)[None] < counts[:, None],
        )

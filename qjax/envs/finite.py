"""Any finite MDP, given as arrays or as a Gymnasium `P` table."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from qjax.core import Env, Model, TimeStep
from qjax.envs import drawing, mdp_tables
from qjax.envs.mdp_tables import OUTCOME_FIELDS
from qjax.errors import InputError
from qjax.parts import random
from qjax.settings import array, is_built_in
from qjax.spec import Spec
from qjax.types import Array, Key, Legal


class StateEnv(Env):
    """A finite world whose observation is its state, and whose `table` says what `step` does."""

    def table(self) -> Model:
        """The dynamics of the built-in `reset` and `step`."""
        raise NotImplementedError

    def model(self) -> Model | None:
        """None in a subclass that changes those: the table would be another world's."""
        if not (is_built_in(type(self).step) and is_built_in(type(self).reset)):
            return None
        if is_built_in(type(self).legal_actions):
            return self.table()
        table = self.table()
        legal = np.asarray(jax.vmap(self.legal_actions)(jnp.arange(self.num_states)), bool)
        return table._replace(allowed=mdp_tables.playable(table._replace(allowed=legal)))

    def spec(self) -> Spec:
        if not is_built_in(type(self)):
            return super().spec()
        masked = getattr(self, "allowed", None) is not None
        return Spec(self.num_actions, num_states=self.num_states, masked=masked)

    def render(self, state: Array) -> np.ndarray:
        """The states in rows, with the current one filled."""
        across = min(self.num_states, max(21, math.ceil(math.sqrt(2 * self.num_states))))
        canvas, down = drawing.Canvas(), -(-self.num_states // across)
        size = min(drawing.WIDTH / across, drawing.HEIGHT / down, 80)
        for index in range(self.num_states) if size > 3 else [int(state)]:
            x = drawing.WIDTH / 2 + size * (index % across + 0.5 - across / 2)
            y = drawing.HEIGHT / 2 + size * (index // across + 0.5 - down / 2)
            is_here = index == int(state)
            canvas.disc(x, y, max(0.42 * size, 1), drawing.BLUE if is_here else drawing.GREY)
            if size > 20:
                canvas.pen.text(
                    (x, y), str(index), "white" if is_here else drawing.INK, anchor="mm"
                )
        return canvas.pixels()


class FiniteMDP(StateEnv):
    """Lists up to K outcomes for each state and action."""

    probability: Any = array("[S, A, K] chance of each outcome")
    successor: Any = array("[S, A, K] state that it leads to")
    reward: Any = array("[S, A, K] its mean reward")
    terminated: Any = array("[S, A, K] whether it ends the episode")
    start: Any = array("[S] chance of starting in each state")
    reward_noise: Any = array("[S] standard deviation of normal noise on rewards from each state")
    allowed: Any = array("[S, A] the legal actions, if not all are")
    terminal: Any = array("[S] the states in which episodes have ended, which are worth nothing")

    # Running sums of `start`, so that a reset takes log S steps.
    start_totals: Any = dataclasses.field(default=None, repr=False)

    def accepts(self, key: str) -> bool:
        return key == "action_counts" or super().accepts(key)

    def configure(self, changes: Mapping[str, Any]) -> Self:
        """`action_counts` is short for allowing each state's first so many actions."""
        changes = dict(changes)
        if len(counts := changes.pop("action_counts", ())):
            changes["allowed"] = np.arange(max(counts))[None] < np.array(counts)[:, None]
        configured = super().configure(changes)
        return configured.replace(start_totals=configured.start.cumsum())

    @classmethod
    def from_table(
        cls, table: Mapping[int, Any] | Sequence[Any], start: Any = 0, **settings: Any
    ) -> Self:
        """From Gymnasium's `P[s][a] = [(probability, successor, reward, terminated), …]`.

        `start` is a state or a distribution over states. An action that a state does not list, or
        lists with no outcomes, is illegal there.
        """
        return cls().configure(mdp_tables.from_table(table, start) | settings)

    @classmethod
    def from_arrays(
        cls,
        transitions: Any,
        rewards: Any,
        start: Any = 0,
        terminal: Any = (),
        *,
        allowed: Any = None,
        action_first: bool = False,
        **settings: Any,
    ) -> Self:
        """From chances `[S, A, S]`, rewards `[S, A]` or `[S, A, S]`, and the terminal states.

        Args:
            allowed: `[S, A]`, the legal actions. The others' rows may be empty.
            action_first: Take pymdptoolbox's arrays: chances `[A, S, S]` or A sparse matrices, and
                rewards `[S]`, `[S, A]` or like the chances.
        """
        fields = mdp_tables.from_arrays(
            transitions, rewards, start, terminal, allowed, action_first
        )
        return cls().configure(fields | settings)

    @classmethod
    def following(cls, env: Env, policy: Any) -> Self:
        """The one-action process that `env` becomes under `policy`, `[S, A]` chances."""
        model = env.model()
        if model is None or np.shape(policy) != model.allowed.shape:
            raise InputError("following needs a finite environment and an [S, A] policy for it")
        outcomes = (model.probability * np.asarray(policy)[..., None], *model[1:4])
        merged = [field.reshape(len(field), 1, -1) for field in outcomes]
        others = {"start": model.start, "terminal": model.terminal, "time_limit": env.time_limit}
        noise = {"reward_noise": getattr(env, "reward_noise", None)}
        return cls().configure(dict(zip(OUTCOME_FIELDS, merged, strict=True)) | others | noise)

    def check(self) -> None:
        shapes = {np.shape(getattr(self, name)) for name in OUTCOME_FIELDS}
        if len(shapes) > 1 or len(np.shape(self.probability)) != 3:
            raise InputError(f"{', '.join(OUTCOME_FIELDS)} must share one shape [S, A, K]")
        wrong = (self.probability < 0).any(-1) | (np.abs(self.probability.sum(-1) - 1) > 1e-5)
        if wrong.any():
            state, action = np.argwhere(wrong)[0]
            raise InputError(
                f"the chances of state {state}, action {action} must be at least 0 and sum to 1,"
                f" got {self.probability[state, action].tolist()}"
            )
        successor = self.successor
        if (stray := (successor < 0) | (successor >= self.num_states) | (successor % 1 != 0)).any():
            state, action, outcome = np.argwhere(stray)[0]
            raise InputError(
                f"state {state}, action {action} leads to {successor[state, action, outcome]:g},"
                f" which is not one of the {self.num_states} states"
            )
        for name in ("start", "reward_noise", "terminal"):
            value = getattr(self, name)
            unset = name != "start" and value is None
            if not unset and (np.shape(value) != (self.num_states,) or np.min(value) < 0):
                raise InputError(f"{name} must be {self.num_states} numbers of at least 0")
        if abs(self.start.sum() - 1) > 1e-5:
            raise InputError(f"start must sum to 1, got {self.start.sum():g}")
        if self.allowed is not None:
            if np.shape(self.allowed) != (shape := self.probability.shape[:2]):
                raise InputError(f"allowed must have shape {shape}, got {np.shape(self.allowed)}")
            self.table()

    @property
    def num_actions(self) -> int:
        return self.probability.shape[1]

    @property
    def num_states(self) -> int:
        return self.probability.shape[0]

    def reset(self, key: Key) -> tuple[Array, Array]:
        totals = jnp.cumsum(self.start) if self.start_totals is None else self.start_totals
        point = random.uniform(key) * totals[-1]
        state = jnp.searchsorted(totals, point, side="right").astype(jnp.int32)
        return state, state

    def step(self, key: Key, state: Array, action: Array) -> tuple[Array, TimeStep]:
        chances, successor, reward, terminated = (
            jnp.asarray(getattr(self, x)) for x in OUTCOME_FIELDS
        )
        entry = state, action, random.choice(key, chances[state, action])
        paid, after = reward[entry].astype(jnp.float32), successor[entry].astype(jnp.int32)
        if self.reward_noise is not None:
            paid += jnp.asarray(self.reward_noise)[state] * random.normal(random.fold(key, 0))
        return after, TimeStep(after, paid, terminated[entry] != 0)

    def legal_actions(self, state: Array) -> Legal:
        return None if self.allowed is None else jnp.asarray(self.allowed)[state] != 0

    def table(self) -> Model:
        probability, start = np.asarray(self.probability, float), np.asarray(self.start, float)
        everything = np.ones(probability.shape[:2], bool)
        model = Model(
            probability / probability.sum(-1, keepdims=True),
            np.asarray(self.successor, int),
            np.asarray(self.reward, float),
            np.asarray(self.terminated, bool),
            start / start.sum(),
            everything if self.allowed is None else np.asarray(self.allowed, bool),
            None if self.terminal is None else np.asarray(self.terminal, bool),
        )
        return model._replace(allowed=mdp_tables.playable(model))

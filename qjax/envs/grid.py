"""One grid world for Cliff Walking, FrozenLake, the windy grid and users' maps."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax.core import Env, Model, Spec, TimeStep
from qjax.envs.maps import parse_map, require_route
from qjax.errors import InputError
from qjax.parts import random
from qjax.parts.control import read
from qjax.settings import number, static

MOVES = {"U": (-1, 0), "R": (0, 1), "D": (1, 0), "L": (0, -1)}
# What a move comes to. From GOAL on, it ends the episode.
_FREE, _CLIFF, _GOAL, _HOLE, _OVER = range(5)


class _Tables(NamedTuple):
    cells: np.ndarray  # [rows, columns] of letters
    start: int
    landings: np.ndarray  # [S, 4]: the successor times 8, plus what the move comes to


@functools.lru_cache(maxsize=16)
def _tables(layout: str, actions: str, wind: tuple[int, ...], absorbing: bool) -> _Tables:
    cells, lines = parse_map(layout)
    height, width = cells.shape
    if wind and len(wind) != width:
        raise InputError(f"wind needs one number for each of {width} columns, got {len(wind)}")
    letters, here = cells.reshape(-1), np.arange(cells.size)
    start = int(np.flatnonzero(letters == "S")[0])

    def shift(cell: np.ndarray, down: Any, right: int) -> np.ndarray:
        row = np.clip(cell // width + down, 0, height - 1)
        there = row * width + np.clip(cell % width + right, 0, width - 1)
        return np.where(letters[there] == "#", cell, there)

    def land(action: str) -> np.ndarray:
        down, right = MOVES[action]
        lift = np.array(wind or (0,) * width)[here % width]
        there = shift(here, np.where(lift > 0, 0, down), right)
        for gust in range(1, max(wind, default=0) + 2):
            there = shift(there, np.where((lift > 0) & (gust <= lift - down), -1, 0), 0)
        kind = np.select([letters[there] == letter for letter in "CGH"], [_CLIFF, _GOAL, _HOLE])
        landing = np.where(kind == _CLIFF, start, there) * 8 + kind
        over = np.isin(letters, ["G", "H"]) & absorbing
        return np.where(over, here * 8 + _OVER, landing)

    landings = np.stack([land(action) for action in actions], 1).astype(np.int32)
    require_route(cells, lines, start, landings >> 3)
    return _Tables(cells, start, landings)


class GridWorld(Env):
    """Walk a map from `S` to `G`. The observation is row × width + column."""

    layout: str = static("SG", "the map, one line for each row")
    slip: float = number(0.0, "chance of moving sideways instead, half to each side", low=0, high=1)
    step_reward: float = number(-1.0, "reward of an ordinary step")
    goal_reward: float = number(0.0, "added to the step that reaches a goal")
    cliff_reward: float = number(-100.0, "reward of a fall, which returns to the start")
    hole_reward: float = number(-100.0, "reward of a hole, which ends the episode")
    actions: str = static("URDL", "the directions of actions 0 to 3")
    wind: tuple[int, ...] = static((), "cells that each column lifts a move by", low=0, high=1000)
    absorbing: bool = static(False, "whether the model's goals and holes lead only to themselves")

    def check(self) -> None:
        if self.actions not in "URDLURD ULDRULD" or sorted(self.actions) != sorted(MOVES):
            raise InputError(f"actions must go round U, R, D and L, got {self.actions!r}")
        self._tables()

    def _tables(self) -> _Tables:
        return _tables(self.layout, self.actions, self.wind, self.absorbing)

    @property
    def cells(self) -> np.ndarray:
        """The map as a `[rows, columns]` array of letters."""
        return self._tables().cells

    @property
    def num_actions(self) -> int:
        return 4

    @property
    def num_states(self) -> int:
        return self.cells.size

    def spec(self) -> Spec:
        return Spec(self.num_actions, num_states=self.num_states)

    def _rewards(self) -> list[Any]:
        at_goal = self.step_reward + self.goal_reward
        return [self.step_reward, self.cliff_reward, at_goal, self.hole_reward, 0.0]

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        start = jnp.int32(self._tables().start)
        return start, start

    def step(
        self, key: jax.Array, state: jax.Array, action: jax.Array
    ) -> tuple[jax.Array, TimeStep]:
        def slide() -> jax.Array:
            luck = random.uniform(key)
            return action + (luck < self.slip) + 2 * jnp.int32(luck < self.slip / 2)

        direction = jax.lax.cond(self.slip > 0, slide, lambda: action)
        landing = read(self._tables().landings, state, direction & 3)
        state, kind = landing >> 3, landing & 7
        reward = read(jnp.array(self._rewards(), jnp.float32), kind)
        return state, TimeStep(state, reward, kind >= _GOAL)

    def model(self) -> Model:
        tables = self._tables()
        odds = {0: 1 - self.slip, 1: self.slip / 2, 3: self.slip / 2}
        odds = {turn: chance for turn, chance in odds.items() if chance > 0}
        landings = np.stack([np.roll(tables.landings, -turn, 1) for turn in odds], -1)
        return Model(
            probability=np.broadcast_to(np.array(list(odds.values()), float), landings.shape),
            successor=landings >> 3,
            reward=np.array(self._rewards(), float)[landings & 7],
            terminated=(landings & 7) >= _GOAL,
            start=(np.arange(self.num_states) == tables.start).astype(float),
            allowed=np.ones((self.num_states, 4), bool),
        )


def cliff_walking(slip: float = 0.0) -> GridWorld:
    """Sutton and Barto's example 6.6."""
    return GridWorld(layout="\n".join(["." * 12] * 3 + ["S" + "C" * 10 + "G"]), slip=slip)


def frozen_lake(rows: str, time_limit: int) -> GridWorld:
    """Gymnasium's slippery lake, whose only reward is 1 at the goal."""
    return GridWorld(
        layout=rows.replace(" ", "\n"),
        time_limit=time_limit,
        slip=2 / 3,
        step_reward=0.0,
        goal_reward=1.0,
        hole_reward=0.0,
        actions="LDRU",
        absorbing=True,
    )


def windy_grid() -> GridWorld:
    """Sutton and Barto's example 6.5."""
    rows = ["." * 10] * 3 + ["S......G.."] + ["." * 10] * 3
    return GridWorld(layout="\n".join(rows), wind=(0, 0, 0, 1, 1, 1, 2, 2, 1, 0))

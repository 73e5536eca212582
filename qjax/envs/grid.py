"""One grid world for Cliff Walking, FrozenLake, the windy grid and users' maps."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax.core import Model, Recommended, TimeStep
from qjax.envs import drawing
from qjax.envs.finite import StateEnv
from qjax.envs.maps import parse_map, shortest_route
from qjax.errors import InputError
from qjax.parts import random
from qjax.settings import number, static
from qjax.types import Array, Key

MOVES = {"U": (-1, 0), "R": (0, 1), "D": (1, 0), "L": (0, -1)}
# What a move comes to. From GOAL on, it ends the episode.
_FREE, _CLIFF, _GOAL, _HOLE, _OVER = range(5)
_GROUND = {
    ".": drawing.GREY,
    "S": drawing.PALE,
    "G": drawing.GREEN,
    "#": drawing.INK,
    "C": drawing.ORANGE,
    "H": drawing.PINK,
}


class _Tables(NamedTuple):
    cells: np.ndarray  # [rows, columns] of letters
    start: int
    landings: np.ndarray  # [S, 4]: the successor times 8, plus what the move comes to
    route: int  # the fewest steps from the start to a goal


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
    return _Tables(cells, start, landings, shortest_route(cells, lines, start, landings >> 3))


@functools.lru_cache(maxsize=1)
def _ground(layout: str) -> tuple[Any, float, int, int]:
    """A picture of the map, the size of a cell in it, and the corner of the first."""
    cells, canvas = parse_map(layout)[0], drawing.Canvas()
    height, width = cells.shape
    size = min(drawing.WIDTH / width, drawing.HEIGHT / height)
    left, top = int(drawing.WIDTH - size * width) // 2, int(drawing.HEIGHT - size * height) // 2
    gap = 1 if size > 6 else 0
    for (row, column), letter in np.ndenumerate(cells):
        x, y = left + column * size, top + row * size
        canvas.pen.rectangle((x + gap, y + gap, x + size - gap, y + size - gap), _GROUND[letter])
        if size > 20 and letter in "SGCH":
            canvas.pen.text((x + 5, y + 3), letter, drawing.INK if letter == "S" else "white")
    return canvas.image, size, left, top


class GridWorld(StateEnv):
    """Walk a map from `S` to `G`. The observation is row × width + column."""

    layout: str = static("SG", "the map, one line for each row")
    slip: float = number(0.0, "chance of moving sideways instead, half to each side", low=0, high=1)
    step_reward: float = number(-1.0, "reward of an ordinary step")
    goal_reward: float = number(0.0, "added to the step that reaches a goal")
    cliff_reward: float = number(-100.0, "reward of a fall, which returns to the start")
    hole_reward: float | None = number(
        None,
        "reward of a hole, which ends the episode; auto is −100, or less on a long map",
        auto=True,
    )
    actions: str = static("URDL", "the directions of actions 0 to 3")
    wind: tuple[int, ...] = static((), "cells that each column lifts a move by", low=0, high=1000)
    absorbing: bool = static(False, "whether the model's goals and holes lead only to themselves")

    recommended = Recommended(gamma=1.0)

    def check(self) -> None:
        clockwise = "".join(MOVES) * 2
        goes_round = self.actions in clockwise or self.actions[::-1] in clockwise
        if len(self.actions) != 4 or not goes_round:
            raise InputError(f"actions must go round U, R, D and L, got {self.actions!r}")
        self._tables()

    def _tables(self) -> _Tables:
        return _tables(self.layout, self.actions, self.wind, self.absorbing)

    @property
    def cells(self) -> np.ndarray:
        """The map as a `[rows, columns]` array of letters."""
        return self._tables().cells

    @property
    def action_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(
            {"U": "up", "R": "right", "D": "down", "L": "left"}[move] for move in self.actions
        )

    @property
    def num_actions(self) -> int:
        return 4

    @property
    def num_states(self) -> int:
        return self.cells.size

    def _rewards(self, numpy: Any) -> list[Any]:
        """By what a move comes to, computed with NumPy or jax.numpy."""
        hole = self.hole_reward
        if hole is None:  # falling into one must not pay better than the walk to the goal
            walk = self.step_reward * self._tables().route / numpy.maximum(1 - self.slip, 0.1) ** 2
            hole = numpy.where(walk > -100, -100, 2 * walk)
        return [self.step_reward, self.cliff_reward, self.step_reward + self.goal_reward, hole, 0.0]

    def reset(self, key: Key) -> tuple[Array, Array]:
        start = jnp.int32(self._tables().start)
        return start, start

    def step(self, key: Key, state: Array, action: Array) -> tuple[Array, TimeStep]:
        def slide() -> Array:
            luck = random.uniform(key)
            return action + (luck < self.slip) + 2 * jnp.int32(luck < self.slip / 2)

        direction = jax.lax.cond(self.slip > 0, slide, lambda: action)
        landing = jnp.asarray(self._tables().landings)[state, direction & 3]
        state, kind = landing >> 3, landing & 7
        reward = jnp.array(self._rewards(jnp), jnp.float32)[kind]
        return state, TimeStep(state, reward, kind >= _GOAL)

    def table(self) -> Model:
        tables = self._tables()
        odds = {0: 1 - self.slip, 1: self.slip / 2, 3: self.slip / 2}
        odds = {turn: chance for turn, chance in odds.items() if chance > 0}
        landings = np.stack([np.roll(tables.landings, -turn, 1) for turn in odds], -1)
        return Model(
            probability=np.broadcast_to(np.array(list(odds.values()), float), landings.shape),
            successor=landings >> 3,
            reward=np.array(self._rewards(np), float)[landings & 7],
            terminated=(landings & 7) >= _GOAL,
            start=(np.arange(self.num_states) == tables.start).astype(float),
            allowed=np.ones((self.num_states, 4), bool),
            terminal=np.isin(tables.cells.ravel(), ["G", "H"]),
        )

    def render(self, state: Array) -> np.ndarray:
        canvas, (ground, size, left, top) = drawing.Canvas(), _ground(self.layout)
        row, column = divmod(int(state), self.cells.shape[1])
        canvas.image.paste(ground)
        x, y = left + (column + 0.5) * size, top + (row + 0.5) * size
        canvas.disc(x, y, max(0.33 * size, 3), drawing.BLUE)
        return canvas.pixels()

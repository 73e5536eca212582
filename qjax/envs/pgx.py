"""Pgx's one-player games inside the compiled sweep."""

import functools
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from qjax.core import Env, TimeStep
from qjax.envs import drawing
from qjax.errors import InputError, require, unknown
from qjax.settings import hidden, static
from qjax.types import Array, Key, Legal, World

_COLOURS = "0072B2 D55E00 009E73 CC79A7 E69F00 56B4E9 F0E442 FFFFFF 999999 882255"


@functools.cache
def _game(name: str, minimal_actions: bool, sticky_actions: bool) -> Any:
    pgx = require("pgx", "pgx")
    if name not in pgx.available_envs():
        raise unknown("Pgx game", name, pgx.available_envs())
    game = pgx.make(name)
    if game.num_players != 1:
        raise InputError(f"{name} has {game.num_players} players; qjax plays games with one")
    if not name.startswith("minatar"):
        return game
    return type(game)(
        use_minimal_action_set=minimal_actions, sticky_action_prob=0.1 * sticky_actions
    )


class Pgx(Env):
    """A game with legal actions, such as 2048."""

    game: str = hidden("2048")

    has_masks: ClassVar[bool] = True

    def check(self) -> None:
        self._game()

    def origin(self) -> str:
        return f"pgx:{self.game}"

    def _game(self) -> Any:
        return _game(self.game, True, True)

    @property
    def num_actions(self) -> int:
        return self._game().num_actions

    def reset(self, key: Key) -> tuple[World, Array]:
        state = self._game().init(key)
        return state, state.observation

    def step(self, key: Key, state: World, action: Array) -> tuple[World, TimeStep]:
        state = self._game().step(state, action, key)
        return state, TimeStep(
            state.observation, state.rewards[0], state.terminated, state.truncated
        )

    def legal_actions(self, state: World) -> Legal:
        return jnp.asarray(state.legal_action_mask) if self.has_masks else None

    def render(self, state: World) -> np.ndarray:
        """Each cell in the colour of its last channel that is on."""
        canvas, cells = drawing.Canvas(), np.asarray(state.observation)
        size = drawing.HEIGHT / len(cells)
        left, colours = (drawing.WIDTH - size * cells.shape[1]) / 2, _COLOURS.split()
        canvas.pen.rectangle((left, 0, drawing.WIDTH - left, drawing.HEIGHT), drawing.INK)
        for row, column, channel in np.argwhere(cells).tolist():
            x, y = left + column * size, row * size
            if channel or not self.has_masks:
                canvas.pen.rectangle(
                    (x + 1, y + 1, x + size - 1, y + size - 1), f"#{colours[channel % 10]}"
                )
            if channel and self.has_masks:
                canvas.pen.text(
                    (x + size / 2, y + size / 2),
                    str(2**channel),
                    "black",
                    anchor="mm",
                    font_size=24,
                )
        return canvas.pixels()


class MinAtar(Pgx):
    """One of MinAtar's five games (Young and Tian, 2019)."""

    time_limit = 10_000  # four of them can go on for ever
    minimal_actions: bool = static(True, "only the actions that do something; else all six")
    sticky_actions: bool = static(True, "the last action repeats one time in ten")

    has_masks = False
    frame_milliseconds = 60

    def _game(self) -> Any:
        return _game(self.game, self.minimal_actions, self.sticky_actions)


def make(name: str) -> Pgx:
    """The game that `pgx.make(name)` gives."""
    return (MinAtar if name.startswith("minatar") else Pgx)(game=name).configure({})

"""Taxi-v4 (Dietterich, 2000), with Gymnasium's numbering."""

import itertools

import numpy as np

from qjax.envs.drawing import BLUE, GREEN, GREY, HEIGHT, INK, PALE, WIDTH, YELLOW, Canvas
from qjax.envs.finite import FiniteMDP
from qjax.types import Array

SHAPE = (5, 5, 5, 4)  # row, column, passenger's stand or ABOARD, destination
STANDS = ((0, 0), (0, 4), (4, 0), (4, 3))
WALLS_EAST_OF = {(0, 1), (1, 1), (3, 0), (4, 0), (3, 2), (4, 2)}
ABOARD = 4
_SOUTH, _NORTH, _EAST, _WEST, _PICK_UP, _DROP_OFF = range(6)


class Taxi(FiniteMDP):
    """Fetch a passenger from one of four stands and drop them at another."""

    action_names = ("south", "north", "east", "west", "pick up", "drop off")

    def render(self, state: Array) -> np.ndarray:
        row, column, passenger, destination = map(int, np.unravel_index(int(state), SHAPE))
        canvas, size = Canvas(), HEIGHT / 5.2

        def centre(row: float, column: float) -> tuple[float, float]:
            return WIDTH / 2 + (column - 2) * size, HEIGHT / 2 + (row - 2) * size

        def square(row: int, column: int, half: float, fill: str) -> None:
            corners = *centre(row - half, column - half), *centre(row + half, column + half)
            canvas.pen.rectangle(corners, fill)

        for cell in itertools.product(range(5), range(5)):
            stand = GREEN if cell == STANDS[destination] else PALE
            square(*cell, 0.48, stand if cell in STANDS else GREY)
        for y, x in WALLS_EAST_OF:
            canvas.pen.line((*centre(y - 0.5, x + 0.5), *centre(y + 0.5, x + 0.5)), INK, 5)
        square(row, column, 0.3, YELLOW)
        canvas.disc(
            *centre(*((row, column) if passenger == ABOARD else STANDS[passenger])), 10, BLUE
        )
        return canvas.pixels()


def _outcome(state: tuple[int, ...], action: int) -> tuple[float, int, int, bool]:
    row, column, passenger, destination = state
    here, reward, delivered = (row, column), -1, False
    if action in (_SOUTH, _NORTH):
        row = min(row + 1, 4) if action == _SOUTH else max(row - 1, 0)
    elif action == _EAST:
        column += column < 4 and here not in WALLS_EAST_OF
    elif action == _WEST:
        column -= column > 0 and (row, column - 1) not in WALLS_EAST_OF
    elif action == _PICK_UP and passenger != ABOARD and here == STANDS[passenger]:
        passenger = ABOARD
    elif action == _DROP_OFF and passenger == ABOARD and here in STANDS:
        passenger = STANDS.index(here)
        delivered = passenger == destination
        reward = 20 if delivered else -1
    else:
        reward = -10
    return 1.0, ((row * 5 + column) * 5 + passenger) * 4 + destination, reward, delivered


def taxi() -> Taxi:
    """The passenger starts at a stand other than the destination, and the taxi anywhere."""
    states = list(itertools.product(*map(range, SHAPE)))
    table = [[[_outcome(state, action)] for action in range(6)] for state in states]
    starts = np.array([passenger not in (ABOARD, goal) for _, _, passenger, goal in states])
    delivered = [passenger == goal for _, _, passenger, goal in states]
    return Taxi.from_table(table, starts / starts.sum(), time_limit=200, terminal=delivered)

"""A GIF of a saved policy in a built-in world."""

import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from qjax.analysis.saved import Policy
from qjax.core import Env
from qjax.engine.evaluation import episode_cap, reset_env, step_env
from qjax.engine.files import replacing
from qjax.envs import cartpole, mountain_car, taxi
from qjax.envs.acrobot import Acrobot
from qjax.envs.grid import GridWorld
from qjax.parts import policies, random

_WIDTH, _HEIGHT, _CAPTION = 560, 320, 28
_MOST_FRAMES = 500
_BLUE, _ORANGE, _GREEN, _INK = "#0072B2", "#D55E00", "#009E73", "#333333"
_GROUND = {".": "#DDDDDD", "S": "#CDE6F5", "G": _GREEN, "#": _INK, "C": _ORANGE, "H": "#CC79A7"}


class Moment(NamedTuple):
    """A state of an episode, and the return up to it."""

    step: int
    state: Any
    total: float


def play_episode(env: Env, policy: Policy, seed: int) -> list[Moment]:
    """One greedy episode."""

    @jax.jit
    def move(key: jax.Array, step: int, state: Any, obs: Any) -> Any:
        key = random.fold(key, step)
        action = policies.greedy(random.fold(key, 0), policy.q_values(obs))
        return step_env(env, random.fold(key, 1), state, action)

    key = jax.random.key(seed)
    state, obs = reset_env(env, random.fold(key, 0))
    moments = [Moment(0, np.asarray(state), 0.0)]
    for step in range(1, 1 + (env.time_limit or episode_cap(env.num_states))):
        state, (obs, reward, terminated, truncated) = move(key, step, state, obs)
        moments.append(Moment(step, np.asarray(state), moments[-1].total + float(reward)))
        if terminated or truncated:
            break
    return moments


def _disc(pen: ImageDraw.ImageDraw, x: float, y: float, radius: float, fill: str) -> None:
    pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill)


@functools.singledispatch
def _draw(env: Env, state: Any, image: Image.Image, pen: ImageDraw.ImageDraw) -> None:
    """Any finite world: its states in rows, with the current one filled."""
    across = min(env.num_states, max(21, math.ceil(math.sqrt(2 * env.num_states))))
    down = -(-env.num_states // across)
    size = min(_WIDTH / across, _HEIGHT / down, 80)
    for index in range(env.num_states):
        x = _WIDTH / 2 + size * (index % across + 0.5 - across / 2)
        y = _HEIGHT / 2 + size * (index // across + 0.5 - down / 2)
        _disc(pen, x, y, 0.42 * size, _BLUE if index == state else "#DDDDDD")
        if size > 20:
            pen.text((x, y), str(index), "white" if index == state else _INK, anchor="mm")


@_draw.register
def _(env: GridWorld, state: Any, image: Image.Image, pen: ImageDraw.ImageDraw) -> None:
    height, width = env.cells.shape
    size = min(_WIDTH / width, _HEIGHT / height)
    left, top = int(_WIDTH - size * width) // 2, int(_HEIGHT - size * height) // 2
    image.paste(_grid_picture(env, size), (left, top))
    row, column = divmod(int(state), width)
    _disc(pen, left + (column + 0.5) * size, top + (row + 0.5) * size, max(0.33 * size, 3), _BLUE)


@functools.lru_cache(maxsize=1)
def _grid_picture(env: GridWorld, size: float) -> Image.Image:
    picture = Image.new("RGB", tuple(math.ceil(size * n) for n in env.cells.shape[::-1]), "white")  # type: ignore[arg-type]
    pen, gap = ImageDraw.Draw(picture), 1 if size > 6 else 0
    for (row, column), letter in np.ndenumerate(env.cells):
        x, y = column * size, row * size
        pen.rectangle((x + gap, y + gap, x + size - gap, y + size - gap), _GROUND[letter])
        if size > 20 and letter in "SGCH":
            pen.text((x + 5, y + 3), letter, _INK if letter == "S" else "white")
    return picture


@_draw.register
def _(env: taxi.Taxi, state: Any, image: Image.Image, pen: ImageDraw.ImageDraw) -> None:
    row, column, passenger, destination = map(int, np.unravel_index(state, taxi.SHAPE))
    size = _HEIGHT / 5.2

    def centre(row: float, column: float) -> tuple[float, float]:
        return _WIDTH / 2 + (column - 2) * size, _HEIGHT / 2 + (row - 2) * size

    def square(cell: tuple[int, int], half: float, fill: str) -> None:
        pen.rectangle(
            (*centre(cell[0] - half, cell[1] - half), *centre(cell[0] + half, cell[1] + half)), fill
        )

    for cell in np.ndindex(5, 5):
        stand = _GREEN if cell == taxi.STANDS[destination] else _GROUND["S"]
        square((cell[0], cell[1]), 0.48, stand if cell in taxi.STANDS else _GROUND["."])
    for wall_row, wall_column in taxi.WALLS_EAST_OF:
        pen.line(
            (
                *centre(wall_row - 0.5, wall_column + 0.5),
                *centre(wall_row + 0.5, wall_column + 0.5),
            ),
            _INK,
            5,
        )
    square((row, column), 0.3, "#E69F00")
    _disc(
        pen,
        *centre(*((row, column) if passenger == taxi.ABOARD else taxi.STANDS[passenger])),
        10,
        _BLUE,
    )


@_draw.register
def _(env: cartpole.CartPole, state: Any, image: Image.Image, pen: ImageDraw.ImageDraw) -> None:
    scale = _WIDTH / (2 * cartpole.TRACK_LIMIT + 0.6)
    x, y, reach = _WIDTH / 2 + state[0] * scale, 0.75 * _HEIGHT, 2 * env.half_length * scale
    pen.line((0.3 * scale, y + 14, _WIDTH - 0.3 * scale, y + 14), _INK, 2)
    pen.rectangle((x - 26, y - 12, x + 26, y + 12), _BLUE)
    pen.line((x, y, x + reach * math.sin(state[2]), y - reach * math.cos(state[2])), _ORANGE, 7)


@_draw.register
def _(env: Acrobot, state: Any, image: Image.Image, pen: ImageDraw.ImageDraw) -> None:
    scale, x, y = _HEIGHT / 4.4, _WIDTH / 2, _HEIGHT / 2
    pen.line((x - 2.2 * scale, y - scale, x + 2.2 * scale, y - scale), _GREEN, 2)
    for angle in (state[0], state[0] + state[1]):
        tip = x + scale * math.sin(angle), y + scale * math.cos(angle)
        pen.line((x, y, *tip), _BLUE, 9)
        _disc(pen, x, y, 7, _ORANGE)
        x, y = tip


@_draw.register
def _(
    env: mountain_car.MountainCar, state: Any, image: Image.Image, pen: ImageDraw.ImageDraw
) -> None:
    left, right = mountain_car.LEFT_END, mountain_car.RIGHT_END

    def place(position: float) -> tuple[float, float]:
        return 15 + (position - left) / (right - left) * (_WIDTH - 30), _HEIGHT * (
            0.57 - 0.38 * math.sin(3 * position)
        )

    pen.line([place(position) for position in np.linspace(left, right, 100)], _INK, 2)
    x, y = place(mountain_car.GOAL)
    pen.line((x, y, x, y - 40), _INK, 2)
    pen.polygon((x, y - 40, x + 22, y - 32, x, y - 24), _GREEN)
    x, y = place(state[0])
    _disc(pen, x, y - 12, 12, _BLUE)


def write_gif(env: Env, moments: list[Moment], path: Path) -> None:
    """Draw an episode. A long one skips steps evenly."""
    font, frames = ImageFont.load_default(15), []
    shown = np.unique(np.linspace(0, len(moments) - 1, min(len(moments), _MOST_FRAMES)).round())
    for moment in (moments[int(index)] for index in shown):
        image = Image.new("RGB", (_WIDTH, _HEIGHT + _CAPTION), "white")
        pen = ImageDraw.Draw(image)
        _draw(env, moment.state, image, pen)
        pen.text((10, _HEIGHT + 5), f"step {moment.step}    return {moment.total:g}", _INK, font)
        frames.append(image.quantize(64, Image.Quantize.FASTOCTREE))
    pace = 250 if env.num_states and len(frames) < 100 else 80 if isinstance(env, Acrobot) else 20
    durations = [pace] * (len(frames) - 1) + [1500]
    with replacing(path) as file:
        frames[0].save(
            file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0
        )

"""A GIF of one greedy episode, in any environment that can draw itself."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from qjax.analysis.policy import Policy
from qjax.backends.precision import full_precision
from qjax.core import Env, Environment, HostEnv, TimeStep
from qjax.errors import InputError
from qjax.loop import rollout
from qjax.loop.budget import Budget
from qjax.loop.log import STUCK
from qjax.loop.rollout import Episode
from qjax.loop.state import Task
from qjax.loop.steps import View
from qjax.settings import as_arrays
from qjax.store.files import replacing

MARK = b"written by qjax"
_MOST_FRAMES, _CAPTION, _LEAST_WIDTH = 500, 28, 240


class Moment(NamedTuple):
    """A point of an episode, and how to draw it until the next one comes."""

    episode: Episode
    draw: Callable[[], Any]


def _exactly(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(full_precision()(function))


def _pure_moments(task: Task, env: Env, params: Any, key: Any) -> Iterator[Moment]:
    play = _exactly(lambda world, episode: rollout.play(task, params, key, world, episode))
    world, episode = _exactly(lambda: rollout.reset(task, params, key))()
    while True:
        yield Moment(episode, functools.partial(env.render, world))
        world, episode = play(world, episode)


def _hosted_moments(task: Task, env: HostEnv, params: Any, key: Any, seed: int) -> Iterator[Moment]:
    choose = _exactly(lambda episode: rollout.choose(task, params, key, episode))
    account = _exactly(lambda *inputs: rollout.account(task, params, *inputs))
    with contextlib.closing(env.open(rendering=True)) as copy:
        seen = copy.reset(seed)
        episode = rollout.begin(task, params, View(*as_arrays((seen.obs, seen.legal))))
        while True:
            yield Moment(episode, copy.render)
            episode, action = choose(episode)
            seen = copy.step(int(action))
            episode = account(
                episode, action, as_arrays(TimeStep(seen.obs, *seen[2:5])), seen.legal
            )


def _picture(drawn: Any, caption: str) -> Image.Image:
    pixels = np.asarray(drawn)
    if pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (3,), (4,)) or not pixels.size:
        raise InputError(
            f"render must give an RGB array [height, width, 3], got shape {pixels.shape}"
        )
    if pixels.dtype.kind in "fb" and pixels.max() <= 1:
        pixels = 255 * pixels
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert("RGB")
    zoom = -(-_LEAST_WIDTH // max(image.size))
    image = image.resize((zoom * image.width, zoom * image.height), Image.Resampling.NEAREST)
    page = Image.new("RGB", (max(image.width, _LEAST_WIDTH), image.height + _CAPTION), "white")
    page.paste(image)
    ImageDraw.Draw(page).text(
        (10, image.height + 5), caption, "#333333", ImageFont.load_default(15)
    )
    return page


def write_gif(frames: Iterable[Image.Image], path: Path, milliseconds: int) -> None:
    """It rests on the last frame before it starts again."""
    first, *rest = (
        frame.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE) for frame in frames
    )
    durations = [milliseconds] * len(rest) + [1500]
    with replacing(path) as file:
        first.save(
            file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0, comment=MARK
        )


def play(env: Environment, policy: Policy, seed: int, path: Path) -> float:
    """Write the GIF, and return what the episode scored. A long one skips steps evenly."""
    pure = env if isinstance(env, Env) else Env(time_limit=env.episode_limit)
    task, key = as_arrays(Task(policy.agent, pure, Budget.of(steps=1))), jax.random.key(seed)
    if isinstance(env, HostEnv):
        moments = _hosted_moments(task, env, policy.params, key, seed)
    else:
        moments = _pure_moments(task, pure, policy.params, key)
    is_over = _exactly(lambda episode: rollout.is_over(task, episode, np.int32(0)))  # type: ignore[arg-type]
    frames, every = [], 1
    for step, (episode, draw) in enumerate(moments):
        if episode.stuck:
            raise InputError(STUCK)
        total, is_last = float(episode.total.value), bool(is_over(episode))
        if is_last or not step % every:
            frames.append(_picture(draw(), f"step {step}    return {total:g}"))
        if is_last:
            break
        if len(frames) > _MOST_FRAMES:
            frames, every = frames[::2], 2 * every
    pace = getattr(env, "frame_milliseconds", 0) or (
        250 if env.num_states and len(frames) < 100 else 40
    )
    write_gif(frames, path, pace)
    return total

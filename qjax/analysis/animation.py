"""A GIF of values and arrows as they change."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from qjax.analysis.drawing import draw, shown_of
from qjax.analysis.playback import write_gif
from qjax.core import Environment
from qjax.envs.mdp_tables import reachable
from qjax.envs.registry import make_env
from qjax.errors import InputError

_MOST_FRAMES = 100


def animate(
    env: Any, frames: Sequence[Any], path: str | Path, titles: Sequence[str] | None = None
) -> Path:
    """Draw each of `frames` as `draw` draws its values, on one colour scale, into a GIF at `path`.

    Of more than 100, evenly spaced ones are drawn.
    """
    if not len(frames):
        raise InputError("there are no frames to draw")
    world = env if isinstance(env, Environment) else make_env(env)
    places = np.unique(np.linspace(0, len(frames) - 1, _MOST_FRAMES).round().astype(int)).tolist()
    shown = [shown_of(world, frames[place], None) for place in places]
    model = world.model() if world.num_states else None
    played: Any = slice(None) if model is None else reachable(model)
    values = np.array([each.values for each in shown])[:, played]
    finite = values[np.isfinite(values)]
    limits, pictures, layout = (finite.min(), finite.max()) if finite.size else None, [], None
    for place, each in reversed(list(zip(places, shown, strict=True))):
        title = titles[place] if titles else f"Iteration {place}"
        figure: Any = draw(world, *each, title=title, limits=limits).figure
        if layout is not None:  # or the axes would jump as their labels change
            figure.set_layout_engine("none")
            for ax, position in zip(figure.axes, layout, strict=False):
                ax.set_position(position)
        figure.set_dpi(90)
        (canvas := FigureCanvasAgg(figure)).draw()
        layout = layout or [ax.get_position(original=True) for ax in figure.axes]
        pictures.append(Image.fromarray(np.array(canvas.buffer_rgba())))
        plt.close(figure)
    write_gif(pictures[::-1], Path(path), int(np.clip(8000 / len(pictures), 80, 600)))
    return Path(path)

"""What all figures share: colours, labels, panels and legends. No global style changes."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import colormaps, colors
from matplotlib.axes import Axes

from qjax.analysis.data import Data, Series
from qjax.errors import InputError

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES: tuple[Any, ...] = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 3)))
_NAMES = {
    "eval_return": "Greedy return",
    "final_return": "Greedy return of the last policy",
    "best_return": "Greedy return of the best policy",
    "auc": "Mean greedy return over the run",
    "start_value": "Predicted value at the start",
    "discounted_return": "Discounted greedy return",
    "value_error": "RMS error of the values",
}
_TRAINING = {"train_return": "return", "train_length": "episode length"}
_PANEL = 4.2, 3.2
Where = Axes | Sequence[Axes] | None


def text(value: Any, width: int = 0) -> str:
    """Users' text as Matplotlib must be given it: `$` starts no formula. It wraps at `width`."""
    return (textwrap.fill(str(value), width) if width else str(value)).replace("$", r"\$")


def metric_name(metric: str, part: str = "summary") -> str:
    """An axis label for a column of the `summary` or of the `curves`."""
    if metric in _TRAINING:
        episodes = "last 100 episodes" if part == "summary" else "since the last evaluation"
        return f"Training {_TRAINING[metric]},\n{episodes}"
    return _NAMES.get(metric, text(metric.replace("_", " ").capitalize(), 32))


def style(index: int) -> dict[str, Any]:
    """A colour and dash pattern; the pattern changes once the colours run out."""
    return {
        "color": COLORS[index % len(COLORS)],
        "linestyle": _DASHES[index // len(COLORS) % len(_DASHES)],
    }


def looks(data: Data, lines: dict[str, Series]) -> dict[str, dict[str, Any]]:
    """A style for each named line. An agent has its own colour; its settings shade and dash it."""
    found = {}
    for agent in dict.fromkeys(series.labels["agent"] for series in lines.values()):
        own = [name for name, series in lines.items() if series.labels["agent"] == agent]
        base = style(data.all_agents.index(agent))
        for place, name in enumerate(own):
            share = place / max(len(own) - 1, 1)
            if len(own) == 1:
                found[name] = base
            elif len(data.all_agents) == 1:  # no other agent to tell it from
                color = (
                    style(place)["color"]
                    if len(own) <= len(COLORS)
                    else colormaps["viridis"](0.92 * share)
                )
                found[name] = {
                    "color": color,
                    "linestyle": _DASHES[place % 3] if len(own) > len(COLORS) else "-",
                }
            else:
                paler = 0.6 * (place // len(_DASHES)) / -(-len(own) // len(_DASHES))
                color = (1 - paler) * np.array(colors.to_rgb(base["color"])) + paler
                found[name] = {"color": tuple(color), "linestyle": _DASHES[place % len(_DASHES)]}
    return found


def new_axes(ax: Any, width: float = 6.8, height: float = 4.2) -> Axes:
    """`ax`, or the axes of a new figure."""
    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def panels(data: Data, ax: Where) -> Iterator[tuple[Axes, Data]]:
    """Axes for each environment, with its series. Single axes that are given take them all."""
    parts = [part for _, part in data.by_env()]
    if isinstance(ax, Axes) or ax is None and len(parts) == 1:
        return iter([(new_axes(ax), data)])
    if ax is None:
        across = min(len(parts), 3 if len(parts) != 4 else 2)
        down = -(-len(parts) // across)
        figure = plt.figure(figsize=(_PANEL[0] * across, _PANEL[1] * down), layout="constrained")
        ax = [figure.add_subplot(down, across, place + 1) for place in range(len(parts))]
    if np.size(ax) < len(parts):  # type: ignore[arg-type]
        raise InputError(f"ax must hold axes for each of {len(parts)} environments")
    return zip(np.ravel(ax), parts, strict=False)  # type: ignore[arg-type]


def _letters_across(ax: Axes) -> int:
    spec = ax.get_subplotspec()
    return int(11 * ax.figure.get_figwidth() / (spec.get_geometry()[1] if spec else 1))  # type: ignore[union-attr]


def finish(ax: Axes, title: str, note: str, xlabel: str, ylabel: str) -> Axes:
    """Label the axes, and say under the title what the marks mean."""
    room = _letters_across(ax)
    note = textwrap.fill(note, int(1.2 * room))
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.set_title(
        text(title, int(0.8 * room)), loc="left", pad=17 + 10 * note.count("\n"), fontsize=11
    )
    ax.annotate(note, (0, 1), (0, 4), "axes fraction", "offset points", fontsize=8, color="0.35")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", nbins=5)
    return ax


def legend(*axes: Axes, grows: bool = False) -> None:
    """One legend under the axes, where it hides nothing. A figure that `grows` makes room."""
    lines = {
        str(x.get_label()): x
        for ax in axes
        for x in ax.lines
        if not str(x.get_label()).startswith("_child")
    }
    if not lines:
        return
    figure: Any = axes[0].figure
    room = (
        int(1.35 * _letters_across(axes[0])) if len(axes) == 1 else int(15 * figure.get_figwidth())
    )
    labels = [textwrap.fill(label, room - 10) for label in lines]
    longest = max(len(row) for label in labels for row in label.splitlines() or [""])
    columns = max(1, min(len(labels), room // (9 + longest)))
    if grows:
        rows = math.ceil(sum(1 + label.count("\n") for label in labels) / columns)
        figure.set_figheight(figure.get_figheight() + 0.17 * rows)
    options: dict[str, Any] = {"fontsize": 8, "frameon": False, "ncols": columns, "handlelength": 3}
    if len(axes) > 1:
        figure.legend(lines.values(), labels, loc="outside lower center", **options)
    else:  # the pad, in letters, clears the ticks and the axis's label at any size
        axes[0].legend(
            lines.values(),
            labels,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            borderaxespad=4.8,
            **options,
        )

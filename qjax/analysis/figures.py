"""Learning curves and comparisons on Matplotlib axes. Nothing here changes global style."""

import itertools
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from qjax.analysis import stats, tables
from qjax.analysis.data import Data, Series
from qjax.errors import InputError, unknown

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_DASHES = ("-", "--", ":", "-.")
_MOST_POINTS = 250
_STATISTIC_NAMES = {"mean": "Mean", "median": "Median", "iqm": "IQM", "sd": "Standard deviation"}
_METRIC_NAMES = {
    "eval_return": "Greedy return",
    "final_return": "Greedy return of the last policy",
    "best_return": "Greedy return of the best policy",
    "train_return": "Return while training",
    "train_length": "Episode length while training",
    "start_value": "Predicted value at the start",
    "discounted_return": "Discounted greedy return",
    "value_error": "RMS error of the values",
}


def text(value: Any) -> str:
    """Users' text as Matplotlib must be given it: `$` starts no formula."""
    return str(value).replace("$", r"\$")


def metric_name(metric: str) -> str:
    """An axis label for a column."""
    return _METRIC_NAMES.get(metric, text(metric).replace("_", " ").capitalize())


def new_axes(ax: Axes | None, width: float = 6.8, height: float = 4.2) -> Axes:
    """`ax`, or the axes of a new figure."""
    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def style(index: int) -> dict[str, Any]:
    """A colour and dash pattern; the pattern changes once the colours run out."""
    return {"color": COLORS[index % len(COLORS)], "linestyle": _DASHES[index // len(COLORS) % 4]}


def finish(ax: Axes, title: str, note: str, xlabel: str, ylabel: str) -> Axes:
    """Label the axes, and say under the title what the marks mean."""
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.set_title(text(title), loc="left", pad=17, fontsize=11)
    ax.annotate(note, (0, 1), (0, 4), "axes fraction", "offset points", fontsize=8, color="0.35")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    if ax.get_xscale() == "linear":
        ax.locator_params(axis="x", nbins=6)
    return ax


def legend(ax: Axes) -> None:
    """A legend, under the axes if it would hide much of them."""
    lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
    labels = [str(line.get_label()) for line in lines]
    columns = max(1, min(5, 90 // (8 + max(map(len, labels)))))
    below: dict[str, Any] = {
        "loc": "upper center",
        "bbox_to_anchor": (0.5, -0.16),
        "ncols": columns,
    }
    ax.legend(lines, labels, fontsize=8, frameon=False, **(below if len(lines) > 5 else {}))


def _band_note(data: Data, statistic: str, mark: str = "band") -> str:
    name = _STATISTIC_NAMES[statistic]
    if len(data.seeds) == 1:
        return "One seed, so no interval"
    return f"{name} of {len(data.seeds)} seeds; {mark}: 95% bootstrap interval"


def _title(data: Data) -> str:
    return ", ".join(data.values("env"))


def _named(data: Data, series: Series) -> str:
    diverged = int(series.column("summary", "diverged").sum())
    return text(data.name(series)) + (f" ({diverged} diverged)" if diverged else "")


def _curve(series: Series, metric: str) -> tuple[np.ndarray, np.ndarray, str]:
    """Positions, values `[seeds, points]` and the unit. Dense curves are averaged in bins."""
    unit, values = series.record["budget"]["unit"], series.column("curves", metric)
    positions = series.column("curves", unit).max(0)
    edges = np.arange(0, len(positions), -(-len(positions) // _MOST_POINTS))
    sizes = np.diff(edges, append=len(positions))
    positions, values = (np.add.reduceat(x, edges, -1) / sizes for x in (positions, values))
    return positions, values, "Environment steps" if unit == "steps" else "Episodes"


def curves(data: Data, metric: str, statistic: str, ax: Axes | None) -> Axes:
    """One line and band for each series."""
    lines = [_curve(series, metric) for series in data.series]
    if len({unit for _, _, unit in lines}) > 1:
        raise InputError("these budgets are partly in steps and partly in episodes; select one env")
    bands = [stats.bands([values.T], statistic) for _, values, _ in lines]
    ax = new_axes(ax, height=5 if len(lines) > 5 else 4.2)
    for index, series in enumerate(data.series):
        positions, (value, low, high) = lines[index][0], bands[index]
        marker = "o" if len(positions) == 1 else None
        ax.plot(positions, value, label=_named(data, series), marker=marker, **style(index))
        ax.fill_between(positions, low, high, color=style(index)["color"], alpha=0.2, linewidth=0)
    legend(ax)
    return finish(ax, _title(data), _band_note(data, statistic), lines[0][2], metric_name(metric))


def every_run(data: Data, metric: str, ax: Axes | None) -> Axes:
    """A thin line for each seed, under the median."""
    ax = new_axes(ax)
    for index, series in enumerate(data.series):
        positions, values, unit = _curve(series, metric)
        ax.plot(positions, values.T, color=style(index)["color"], alpha=0.3, linewidth=0.6)
        ax.plot(
            positions,
            np.median(values, 0),
            label=_named(data, series),
            linewidth=2.5,
            **style(index),
        )
    legend(ax)
    note = f"Thin: each of {len(data.seeds)} seeds; thick: their median"
    return finish(ax, _title(data), note, unit, metric_name(metric))


def _is_numeric(values: list[Any]) -> bool:
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)


def _varied(data: Data, key: str | None) -> str:
    options = [name for name in data.varying if name not in ("agent", "env")]
    if not options:
        raise InputError("no setting varies here; pass grid or search to the sweep")
    if key is not None and key not in options:
        raise unknown("varied setting", key, options)
    return key or options[0]


def sensitivity(data: Data, key: str | None, metric: str, statistic: str, ax: Axes | None) -> Axes:
    """The score against one setting: a line for each value of the others."""
    key = _varied(data, key)
    ax, values = new_axes(ax), data.values(key)
    members = [series for series in data.series if key in series.labels]
    lines: dict[str, list[Series]] = {}
    for series in members:
        lines.setdefault(data.name(series, without=(key,)), []).append(series)
    scattered = len(lines) > len(members) / 2  # as in a random search
    if scattered:
        lines = {
            agent: [s for s in members if s.labels["agent"] == agent]
            for agent in data.values("agent")
        }
    for index, (name, line) in enumerate(lines.items()):
        positions = [
            s.labels[key] if _is_numeric(values) else values.index(s.labels[key]) for s in line
        ]
        order = np.argsort(positions)
        scores = np.array([series.column("summary", metric) for series in line]).reshape(
            -1, len(data.seeds)
        )
        value, low, high = stats.bands([scores[order]], statistic)
        look: dict[str, Any] = style(index)
        look |= {"linestyle": ""} if scattered or not _is_numeric(values) else {}
        ax.plot(np.sort(positions), value, marker="o", label=text(name), **look)
        ax.vlines(np.sort(positions), low, high, color=look["color"], alpha=0.6)
    if _is_numeric(values) and min(values) > 0 and max(values) >= 20 * min(values):
        ax.set_xscale("log")
    legend(ax)
    finish(ax, _title(data), _band_note(data, statistic, "bars"), text(key), metric_name(metric))
    if not _is_numeric(values):
        ax.set_xticks(range(len(values)), map(text, values))
    elif ax.get_xscale() == "log":
        ax.xaxis.set_major_locator(
            LogLocator(subs=(1, 3) if max(values) < 1e3 * min(values) else (1,))
        )
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("")
    return ax


def heatmap(
    data: Data, x: str | None, y: str | None, metric: str, statistic: str, ax: Axes | None
) -> Axes:
    """The score over a grid of two settings."""
    x = _varied(data, x)
    others = [key for key in data.varying if key not in ("agent", "env", x)]
    if not others:
        raise InputError("a heat map needs two varied settings")
    y = _varied(data, y or others[0])
    columns, rows = data.values(x), data.values(y)
    scores = np.full((len(rows), len(columns)), np.nan)
    for labels in {(s.labels[y], s.labels[x]) for s in data.series if {x, y} <= set(s.labels)}:
        series = data.select({y: labels[0], x: labels[1]}).only("each cell of a heat map")
        score = stats.estimate(series.column("summary", metric), statistic).value
        scores[rows.index(labels[0]), columns.index(labels[1])] = score
    ax = new_axes(ax)
    image = ax.imshow(scores, cmap="viridis", origin="lower", aspect="auto")
    for row, column in itertools.product(range(len(rows)), range(len(columns))):
        if scores.size <= 100 and not np.isnan(score := scores[row, column]):
            ink = "white" if np.isfinite(score) and score < np.mean(image.get_clim()) else "black"
            ax.text(column, row, stats.format_number(score), ha="center", va="center", color=ink)
    ax.figure.colorbar(image, ax=ax, label=metric_name(metric))
    note = f"{_STATISTIC_NAMES[statistic]} of {len(data.seeds)} seeds"
    finish(ax, f"{', '.join(data.values('agent'))} on {_title(data)}", note, text(x), text(y))
    ax.set_xticks(range(len(columns)), map(text, columns))
    ax.set_yticks(range(len(rows)), map(text, rows))
    ax.grid(False)
    return ax


def _across_envs_label(data: Data, metric: str, ranges: tables.Ranges | None) -> str:
    scaled = ranges is not None or len(data.values("env")) > 1
    return metric_name(metric) + (", scaled in each environment" if scaled else "")


def intervals(
    data: Data, metric: str, statistic: str, ranges: tables.Ranges | None, ax: Axes | None
) -> Axes:
    """A point and interval for each agent and setting, over all environments."""
    table = tables.aggregate(data, metric, statistic, ranges, 0.95)
    ax, rows = new_axes(ax, height=1.4 + 0.3 * len(table)), np.arange(len(table))
    ax.hlines(rows, table["low"], table["high"], color=COLORS[0], linewidth=5, alpha=0.4)
    ax.plot(table[statistic], rows, "o", color=COLORS[0])
    ax.set_yticks(rows, map(text, table["name"]))
    ax.set_ylim(len(table) - 0.5, -0.5)
    return finish(
        ax,
        _title(data),
        _band_note(data, statistic, "bars"),
        _across_envs_label(data, metric, ranges),
        "",
    )


def profile(data: Data, metric: str, ranges: tables.Ranges | None, ax: Axes | None) -> Axes:
    """The share of runs that reach each score."""
    scores, ax = tables.scores_across_envs(data, metric, ranges), new_axes(ax)
    everything = np.concatenate([part for strata in scores.values() for part in strata])
    finite = everything[np.isfinite(everything)] if np.isfinite(everything).any() else np.zeros(1)
    thresholds = np.linspace(finite.min(), finite.max(), 100)
    for index, (name, strata) in enumerate(scores.items()):
        share, low, high = stats.performance_profile(strata, thresholds)
        ax.plot(thresholds, share, label=text(name), **style(index))
        ax.fill_between(thresholds, low, high, color=style(index)["color"], alpha=0.2, linewidth=0)
    legend(ax)
    note = f"{len(data.seeds)} seeds in each environment; band: 95% bootstrap interval"
    return finish(
        ax,
        _title(data),
        note,
        _across_envs_label(data, metric, ranges),
        "Share of runs at or above",
    )

"""Learning curves and comparisons on Matplotlib axes, with a panel for each environment."""

import itertools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from qjax.analysis import stats, tables
from qjax.analysis.data import Data, Series
from qjax.analysis.style import (
    Where,
    finish,
    legend,
    looks,
    metric_name,
    new_axes,
    panels,
    style,
    text,
)
from qjax.errors import InputError, unknown

_MOST_POINTS, _MOST_THIN_LINES = 250, 200
_STATISTIC_NAMES = {"mean": "Mean", "median": "Median", "iqm": "IQM", "sd": "Standard deviation"}
Looks = dict[str, dict[str, Any]]


def _band_note(data: Data, statistic: str, mark: str = "band") -> str:
    if max(len(series.seeds) for series in data.series) == 1:
        return "One seed, so no interval"
    if not any(series.seeds.size for series in data.series):
        return f"{_STATISTIC_NAMES[statistic]} of the runs under way; {mark}: 95% interval"
    return f"{_STATISTIC_NAMES[statistic]} of {data.seed_count()}; {mark}: 95% interval"


def _title(data: Data) -> str:
    return ", ".join(data.values("env"))


def _in_panels(
    data: Data, ax: Where, name: Callable[[Series, tuple[str, ...]], str], draw: Callable[..., Any]
) -> Axes:
    """`draw(ax, part, named, looks)` for each panel, and one legend. Returns the first axes."""
    places = list(panels(data, ax))
    without = ("env",) * (len(places) > 1)

    def named(series: Series) -> str:
        return text(name(series, without))

    styles = looks(data, {named(series): series for series in data.series})
    for axes, part in places:
        draw(axes, part, named, styles)
    legend(*(axes for axes, _ in places), grows=ax is None)
    return places[0][0]


def _with_curves(data: Data, metric: str) -> Data:
    begun = [
        x
        for x in data.series
        if x.has("curves", metric) or f"curves/{metric}" in x.under_way and x.under_way["seed"].size
    ]
    return data.subset(begun) if begun else data.having(metric, "curves")


def _curve(series: Series, metric: str) -> tuple[np.ndarray, np.ndarray, str]:
    """Positions, values `[seeds, points]` and the unit. Dense curves are averaged in bins.

    Until a run has finished, it is the curves so far.
    """
    unit = series.record["budget"]["unit"]
    arrays = series.arrays if series.seeds.size else series.under_way
    shown = slice(arrays["evaluations"].min() if "evaluations" in arrays else None)
    positions, values = arrays[f"curves/{unit}"].max(0)[shown], arrays[f"curves/{metric}"][:, shown]
    edges = np.arange(0, len(positions), -(-len(positions) // _MOST_POINTS))
    sizes = np.diff(edges, append=len(positions))
    positions, values = (
        np.add.reduceat(x.astype(float), edges, -1) / sizes for x in (positions, values)
    )
    return positions, values, "Environment steps" if unit == "steps" else "Episodes"


def _diverged(part: Data) -> str:
    count = sum(int(x.column("summary", "diverged").sum()) for x in part.series if x.seeds.size)
    return f"; {count} diverged" if count else ""


def curves(data: Data, metric: str, statistic: str, ax: Where) -> Axes:
    """One line and band for each series."""

    def draw(ax: Axes, part: Data, named: Callable[[Series], str], styles: Looks) -> None:
        lines = [_curve(series, metric) for series in part.series]
        if len({unit for _, _, unit in lines}) > 1:
            raise InputError(
                "these budgets are partly in steps and partly in episodes; select one env"
            )
        for series, (positions, values, _) in zip(part.series, lines, strict=True):
            (value, low, high), look = stats.bands([values.T], statistic), styles[named(series)]
            ax.plot(
                positions, value, label=named(series), marker="o" * (len(positions) == 1), **look
            )
            ax.fill_between(
                positions,
                low,
                high,
                color=look["color"],
                alpha=0.2 if len(lines) < 9 else 0.07,
                linewidth=0,
            )
        note = _band_note(part, statistic) + _diverged(part)
        finish(ax, _title(part), note, lines[0][2], metric_name(metric, "curves"))

    return _in_panels(_with_curves(data, metric), ax, data.name, draw)


def every_run(data: Data, metric: str, ax: Where) -> Axes:
    """A thin line for each seed, under the median."""

    def draw(ax: Axes, part: Data, named: Callable[[Series], str], styles: Looks) -> None:
        for series in part.series:
            (positions, values, unit), look = _curve(series, metric), styles[named(series)]
            ax.plot(
                positions,
                values[:_MOST_THIN_LINES].T,
                color=look["color"],
                alpha=0.3,
                linewidth=0.6,
            )
            ax.plot(positions, np.median(values, 0), label=named(series), linewidth=2.5, **look)
        thin = f"the first {_MOST_THIN_LINES}" if len(values) > _MOST_THIN_LINES else "each"
        note = f"Thin: {thin} of {part.seed_count()}; thick: their median{_diverged(part)}"
        finish(ax, _title(part), note, unit, metric_name(metric, "curves"))

    return _in_panels(_with_curves(data, metric), ax, data.name, draw)


def _is_numeric(values: list[Any]) -> bool:
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)


def _varied(data: Data, key: str | None) -> str:
    options = [name for name in data.varying if name not in ("agent", "env")]
    if not options:
        raise InputError("no setting varies here; pass grid or search to the sweep")
    if key is not None and key not in options:
        raise unknown("varied setting", key, options)
    return key or options[0]


def _is_logarithmic(data: Data, key: str, values: list[Any]) -> bool:
    """If it was searched so, or if its values are spread so."""
    if not _is_numeric(values) or min(values) <= 0:
        return False
    search = rf'{re.escape(key.rpartition(".")[2])}"? = "\s*(log|uniform|int)\('
    searched = re.search(search, data.manifest["study"], re.IGNORECASE)
    return searched[1].lower() == "log" if searched else max(values) >= 20 * min(values)


def _lay_out_values(ax: Axes, values: list[Any], is_logarithmic: bool) -> None:
    if not _is_numeric(values):
        is_crowded = sum(len(str(value)) for value in values) > 36
        turned: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_crowded else {}
        ax.set_xticks(range(len(values)), [text(value, 24) for value in values], **turned)
        ax.set_xlim(-0.5, len(values) - 0.5)
    elif is_logarithmic:
        ax.set_xscale("log")
        span = max(values) / min(values)
        ax.xaxis.set_major_locator(
            LogLocator(subs=(1,) if span >= 1e3 else (1, 3) if span >= 10 else (1, 1.5, 2, 3, 5, 7))
        )
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("")


def sensitivity(data: Data, key: str | None, metric: str, statistic: str, ax: Where) -> Axes:
    """The score against one setting: a line for each value of the others.

    An agent that lacks the setting is a level line.
    """
    key, data = _varied(data, key), data.having(metric)
    values, members = data.values(key), [series for series in data.series if key in series.labels]
    # In a random search no two points share the other settings.
    is_scattered = len({data.name(series, (key,)) for series in members}) > len(members) / 2

    def name(series: Series, without: tuple[str, ...]) -> str:
        others = tuple(each for each in data.keys if each not in ("agent", "env"))
        return data.name(
            series, without + (others if is_scattered and key in series.labels else (key,))
        )

    def draw(ax: Axes, part: Data, named: Callable[[Series], str], styles: Looks) -> None:
        scored = zip(part.series, tables.estimates(part.series, metric, statistic), strict=True)
        for label, pairs in _grouped(scored, lambda pair: named(pair[0])).items():
            look, (value, low, high) = styles[label], np.array([found for _, found in pairs]).T
            if key not in pairs[0][0].labels:
                ax.axhline(value[0], label=label, **look)
                continue
            places = np.array(
                [
                    x.labels[key] if _is_numeric(values) else values.index(x.labels[key])
                    for x, _ in pairs
                ]
            )
            order = np.argsort(places)
            look = look | ({"linestyle": ""} if is_scattered or not _is_numeric(values) else {})
            ax.plot(
                places[order],
                value[order],
                marker="o",
                markersize=5 if len(pairs) < 100 else 2,
                label=label,
                **look,
            )
            ax.vlines(
                places, low, high, color=look["color"], alpha=0.6 if len(pairs) < 100 else 0.1
            )
        finish(
            ax, _title(part), _band_note(part, statistic, "bars"), text(key), metric_name(metric)
        )
        _lay_out_values(ax, values, _is_logarithmic(data, key, values))

    return _in_panels(data, ax, name, draw)


def _grouped(items: Any, key: Callable[[Any], str]) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def heatmap(
    data: Data, x: str | None, y: str | None, metric: str, statistic: str, ax: Where
) -> Axes:
    """The score over a grid of two settings."""
    x, data = _varied(data, x), data.having(metric)
    others = [key for key in data.varying if key not in ("agent", "env", x)]
    if not others:
        raise InputError("a heat map needs two varied settings")
    y = _varied(data, y or others[0])
    columns, rows, places = data.values(x), data.values(y), list(panels(data, ax))
    for axes, part in places:
        scores = np.full((len(rows), len(columns)), np.nan)
        members = [series for series in part.series if {x, y} <= set(series.labels)]
        for cell in _grouped(
            members, lambda series: repr((series.labels[y], series.labels[x]))
        ).values():
            series = part.subset(cell).only("each cell of a heat map")
            place = rows.index(series.labels[y]), columns.index(series.labels[x])
            scores[place] = stats.value_of([series.column("summary", metric)], statistic)
        image = axes.imshow(scores, cmap="viridis", origin="lower", aspect="auto")
        for row, column in (
            itertools.product(range(len(rows)), range(len(columns)))
            if max(scores.shape) <= 8
            else ()
        ):
            if not np.isnan(score := scores[row, column]):
                ink = (
                    "white" if np.isfinite(score) and score < np.mean(image.get_clim()) else "black"
                )
                axes.text(
                    column,
                    row,
                    stats.format_number(score),
                    ha="center",
                    va="center",
                    color=ink,
                    fontsize=8,
                )
        axes.figure.colorbar(image, ax=axes, label=metric_name(metric))
        note = f"{_STATISTIC_NAMES[statistic]} of {part.seed_count()}"
        finish(
            axes, f"{', '.join(part.values('agent'))} on {_title(part)}", note, text(x), text(y)
        ).grid(False)
        for set_ticks, labels, most in ((axes.set_xticks, columns, 7), (axes.set_yticks, rows, 12)):
            every = -(-len(labels) // most)
            set_ticks(range(0, len(labels), every), [text(label, 12) for label in labels[::every]])
    return places[0][0]


def _across_envs_label(data: Data, metric: str, ranges: tables.Ranges | None) -> str:
    scaled = ranges is not None or len(data.values("env")) > 1
    return metric_name(metric) + (",\nscaled in each environment" if scaled else "")


def intervals(
    data: Data, metric: str, statistic: str, ranges: tables.Ranges | None, ax: Any
) -> Axes:
    """A point and interval for each agent and setting, over all environments."""
    rows, groups = tables.aggregate(data, metric, statistic, ranges, 0.95), data.across_envs()
    labels = [text(row["name"], 44) for row in rows]
    ax = new_axes(
        ax, height=1.6 + len(rows) * (0.1 + 0.17 * max(1 + x.count("\n") for x in labels))
    )
    for place, row in enumerate(rows):
        color = style(data.all_agents.index(groups[row["name"]][0].labels["agent"]))["color"]
        ax.hlines(place, row["low"], row["high"], color=color, linewidth=5, alpha=0.4)
        ax.plot(row[statistic], place, "o", color=color)
    ax.set_yticks(range(len(rows)), labels, fontsize=9)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    narrow = 36 if max(map(len, labels)) > 16 else 0
    note = _band_note(data, statistic, "bars")
    return finish(
        ax,
        text(_title(data), narrow).replace(r"\$", "$"),
        note,
        _across_envs_label(data, metric, ranges),
        "",
    )


def profile(data: Data, metric: str, ranges: tables.Ranges | None, ax: Any) -> Axes:
    """The share of runs that pass each score."""
    scores = tables.scores_across_envs(data, metric, ranges)
    groups = data.across_envs()
    axes = new_axes(ax)
    everything = np.concatenate([part for strata in scores.values() for part in strata])
    finite = everything[np.isfinite(everything)] if np.isfinite(everything).any() else np.zeros(1)
    margin = 0.02 * (np.ptp(finite) or 1)
    thresholds = np.linspace(finite.min() - margin, finite.max() + margin, 100)
    styles = looks(data, {name: groups[name][0] for name in scores})
    for name, strata in scores.items():
        share, low, high = stats.performance_profile(strata, thresholds)
        axes.plot(thresholds, share, label=text(name), **styles[name])
        axes.fill_between(
            thresholds,
            low,
            high,
            color=styles[name]["color"],
            alpha=0.2 if len(scores) < 9 else 0.05,
            linewidth=0,
        )
    note = f"{data.seed_count()} in each environment; band: 95% interval"
    finish(
        axes,
        _title(data),
        note,
        _across_envs_label(data, metric, ranges).replace("\n", " "),
        "Share of runs above",
    )
    legend(axes, grows=ax is None)
    return axes

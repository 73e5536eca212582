"""Summaries, comparisons and warnings of a sweep."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qjax.analysis import stats
from qjax.analysis.data import Data, Series
from qjax.errors import InputError

Ranges = dict[str, tuple[float, float]]
_HEADLINE = ("train_return", "final_return", "best_return", "value_error", "regret")
_FLAGS = {
    "diverged": "diverged (values not finite); they act at random and count in every figure",
    "collapsed": "collapsed: their last greedy policy only ever took one action",
    "loops": "ended with a greedy policy that can loop for ever",
}


class Comparison(NamedTuple):
    """How one series does against another on the same seeds."""

    difference: stats.Estimate
    probability_of_improvement: stats.Estimate


def _labels(data: Data, series: Series) -> dict[str, Any]:
    return {key: series.labels.get(key) for key in data.keys}


def summary(data: Data, metric: str, statistic: str, confidence: float) -> pd.DataFrame:
    """One row of numbers for each series."""
    rows = []
    for series in data.series:
        scores = series.column("summary", metric)
        value, low, high = stats.estimate(scores, statistic, confidence)
        runs_low, runs_high = stats.tolerance_interval(scores)
        with np.errstate(invalid="ignore"):
            spread = {
                "sd": stats.STATISTICS["sd"](scores),
                "runs_low": runs_low,
                "runs_high": runs_high,
            }
        counts = {"seeds": len(scores), "diverged": int(series.column("summary", "diverged").sum())}
        rows.append(
            _labels(data, series)
            | {statistic: value, "low": low, "high": high}
            | (spread if statistic != "sd" else {})
            | counts
        )
    return pd.DataFrame(rows)


def overview(data: Data, statistic: str = "mean") -> pd.DataFrame:
    """The table that people read: each score with its interval, as text."""
    rows = []
    for series in data.series:
        columns = series.part("summary")
        shown = [key for key in data.keys if key != "env" or key in data.varying]
        row = {key: str(series.labels.get(key, "")) for key in shown}
        for metric in _HEADLINE:
            if metric in columns:
                row[metric] = str(stats.estimate(columns[metric], statistic))
        if "regret" in columns:  # one looping policy makes the mean regret infinite
            close = columns["regret"] <= 0.01 * np.abs(columns["optimal_value"])
            row["within 1%"] = f"{close.sum()}/{len(close)}"
        flags = [
            flag
            for flag in _FLAGS
            if flag in columns and (flag != "collapsed" or columns[flag].any())
        ]
        rows.append(row | {flag: f"{columns[flag].sum()}/{len(data.seeds)}" for flag in flags})
    return pd.DataFrame(rows).fillna("")


def caption(data: Data, statistic: str = "mean") -> str:
    """What `overview` shows."""
    budgets = {env: part.series[0].record["budget"] for env, part in data.by_env()}
    lengths = "; ".join(f"{env}, {b['total']:,} {b['unit']}" for env, b in budgets.items())
    return f"{lengths}: {statistic} of {len(data.seeds)} seeds [95% interval]"


def warnings(data: Data) -> list[str]:
    """All that a reader should know before trusting the averages."""
    found = []
    for series in data.series:
        columns, budget = series.part("summary"), series.record["budget"]
        flagged = {text: columns[flag] for flag, text in _FLAGS.items() if flag in columns}
        if "loops" not in columns:
            flagged["had greedy episodes that did not end and were stopped"] = (
                columns["unfinished"] > 0
            )
        flagged["stopped early, in an episode that would not end"] = (
            columns[budget["unit"]] < budget["total"]
        )
        for text, flags in flagged.items():
            if flags.any():
                found.append(f"{data.name(series)}: {flags.sum()} of {len(flags)} runs {text}.")
    return found


def _strata(
    data: Data, members: list[Series], metric: str, ranges: Ranges | None
) -> list[np.ndarray]:
    """Scores in each environment, scaled to [0, 1] where there are several."""
    if len(data.values("env")) == 1 and ranges is None:
        return [series.column("summary", metric) for series in members]
    scaled = []
    for series in members:
        env = series.labels["env"]
        if ranges is not None and env not in ranges:
            raise InputError(f"ranges has no entry for {env!r}")
        everyone = np.concatenate(
            [s.column("summary", metric) for s in data.select(env=env).series]
        )
        low, high = ranges[env] if ranges else (everyone.min(), everyone.max())
        scaled.append((series.column("summary", metric) - low) / ((high - low) or 1))
    return scaled


def scores_across_envs(
    data: Data, metric: str, ranges: Ranges | None
) -> dict[str, list[np.ndarray]]:
    """For each agent and setting, its scores in every environment."""
    return {
        name: _strata(data, members, metric, ranges) for name, members in data.across_envs().items()
    }


def aggregate(
    data: Data, metric: str, statistic: str, ranges: Ranges | None, confidence: float
) -> pd.DataFrame:
    """One row for each agent and setting, over all environments."""
    rows = [
        (name, *stats.estimate(strata, statistic, confidence))
        for name, strata in scores_across_envs(data, metric, ranges).items()
    ]
    return pd.DataFrame(rows, columns=["name", statistic, "low", "high"])


def compare(
    data: Data, first: Data, second: Data, metric: str, statistic: str, confidence: float
) -> Comparison:
    """`first` against `second`, each one series in every environment of `data`."""
    sides = []
    for side in (first, second):
        members = [side.select(env=env).only("a comparison") for env in data.values("env")]
        sides.append(_strata(data, members, metric, None))
    return Comparison(
        stats.paired_difference(sides[0], sides[1], statistic, confidence),
        stats.probability_of_improvement(sides[0], sides[1], confidence),
    )

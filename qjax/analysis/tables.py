"""Summaries, comparisons and warnings of a sweep, as rows of plain values."""

import collections
from typing import Any, NamedTuple

import numpy as np

from qjax.analysis import stats
from qjax.analysis.data import LOWER_IS_BETTER, Data, Series
from qjax.analysis.text import Grid
from qjax.errors import InputError
from qjax.loop.columns import OWN
from qjax.store.labels import differences, label_of

Ranges = dict[str, tuple[float, float]]
Rows = list[dict[str, Any]]
_HEADLINE = ("train_return", "final_return", "best_return", "value_error", "regret")
_ENDLESS = ("train_reward_per_step", "reward_per_step", "value_error", "regret")
_DIAGNOSTICS = ("loss", "gradient_norm", "action_gap", "auc")
_FLAGS = {
    "diverged": "diverged (values not finite); they act at random and count in every figure",
    "collapsed": "collapsed: their last greedy policy only ever took one action",
    "loops": "ended with a greedy policy that can loop for ever",
}


class _Comparison(NamedTuple):
    difference: stats.Estimate
    probability_of_improvement: stats.Estimate


class Comparison(_Comparison):
    """How one series does against another on the same seeds. It unpacks to its two estimates.

    Attributes:
        settings: Those in which the two differ, with each one's value.
    """

    settings: dict[str, tuple[Any, Any]] = {}

    def differing(self) -> str:
        """Those settings in words."""
        shown = {key: [f"{label_of(x)!s:.40}" for x in pair] for key, pair in self.settings.items()}
        return "; ".join(
            f"{key}: {first} against {second}" for key, (first, second) in shown.items()
        )

    def __repr__(self) -> str:
        settings = f"\nThey differ in {self.differing()}" if self.settings else ""
        return f"difference {self[0]}, chance of a higher score {self[1]}{settings}"


def grid_of(rows: Rows) -> Grid:
    """Rows under one header. A value that a row lacks is blank."""
    header = list({name: None for row in rows for name in row})
    return [header, *([row.get(name, "") for name in header] for row in rows)]


def reported(data: Data) -> list[str]:
    """The columns that the user's agents and environments added."""
    names = {name: None for series in data.series for name in series.part("summary")}
    return [name for name in names if name not in OWN and name not in _DIAGNOSTICS]


def estimates(
    series: list[Series], metric: str, statistic: str, confidence: float = 0.95
) -> list[Any]:
    """One for each series, or None if it lacks the metric. Those of one size are done together."""
    by_size, found = collections.defaultdict(list), dict.fromkeys(range(len(series)))
    for place, one in enumerate(series):
        if one.has("summary", metric):
            by_size[len(one.seeds)].append(place)
    for places in by_size.values():
        scores = np.stack([series[place].column("summary", metric) for place in places])
        triples = np.stack(stats.bands([scores], statistic, confidence), 1).tolist()
        found.update(zip(places, map(stats.Estimate._make, triples), strict=True))
    return list(found.values())


def summary(data: Data, metric: str, statistic: str, confidence: float) -> Rows:
    """One row of numbers for each series that has the metric."""
    rows, data = [], data.having(metric)
    for series, found in zip(
        data.series, estimates(data.series, metric, statistic, confidence), strict=True
    ):
        scores = series.column("summary", metric)
        runs_low, runs_high = stats.tolerance_interval(scores)
        spread = {
            "sd": stats.value_of([scores], "sd"),
            "runs_low": runs_low,
            "runs_high": runs_high,
        }
        rows.append(
            {key: series.labels.get(key) for key in data.keys}
            | dict(zip((statistic, "low", "high"), found, strict=True))
            | (spread if statistic != "sd" else {})
            | {"seeds": len(scores), "diverged": int(series.column("summary", "diverged").sum())}
        )
    return rows


def never_ends(series: Series) -> bool:
    """Whether no episode ever ended, so that only the reward per step means anything."""
    if not series.has("summary", "reward_per_step"):
        return False
    return not series.arrays["summary/episodes"].any() and bool(
        series.arrays["summary/unfinished"].all()
    )


def overview(data: Data, statistic: str = "mean") -> Rows:
    """The table that people read: each score with its interval, as text."""
    shown = [key for key in data.keys if key != "env" or key in data.varying]
    rows = [{key: str(series.labels.get(key, "")) for key in shown} for series in data.series]
    own, endless = reported(data), list(map(never_ends, data.series))
    for metric in dict.fromkeys([*_HEADLINE[:3], *_ENDLESS, *own]):
        places = [
            i
            for i, x in enumerate(endless)
            if metric in own or metric in (_ENDLESS if x else _HEADLINE)
        ]
        for place, found in zip(
            places, estimates([data.series[i] for i in places], metric, statistic), strict=True
        ):
            if found is not None:
                rows[place][f"reported_{metric}" if metric in shown else metric] = str(found)
    is_ragged = len({len(series.seeds) for series in data.series}) > 1 or any(
        x.missing.size for x in data.series
    )
    for row, series in zip(rows, data.series, strict=True):
        columns, runs = series.part("summary"), len(series.seeds)
        if "regret" in columns:  # one looping policy makes the mean regret infinite
            row["within 1%"] = (
                f"{np.sum(columns['regret'] <= 0.01 * np.abs(columns['optimal_value']))}/{runs}"
            )
        flags = [
            flag
            for flag in _FLAGS
            if flag in columns and (flag != "collapsed" or columns[flag].any())
        ]
        row |= {flag: f"{columns[flag].sum()}/{runs}" for flag in flags} | (
            {"seeds": str(runs)} if is_ragged else {}
        )
    return rows


def caption(data: Data, statistic: str = "mean") -> str:
    """What `overview` shows."""

    def lengths(part: Data) -> str:
        budgets = [series.record["budget"] for series in part.series]
        return " or ".join(
            dict.fromkeys(f"{budget['total']:,} {budget['unit']}" for budget in budgets)
        )

    epsilons = sorted({series.record["budget"]["eval_epsilon"] for series in data.series} - {0})
    exploring = f", evaluated at ε={' or '.join(map(str, epsilons))}" if epsilons else ""
    where = "; ".join(f"{env}, {lengths(part)}" for env, part in data.by_env())
    return f"{where}{exploring}: {statistic} of {data.seed_count()} [95% interval]"


def warnings(data: Data) -> list[str]:
    """All that a reader should know before trusting the averages."""
    found = list(
        {
            f"{x.labels['env']}: {note}.": None
            for x in data.series
            for note in x.record["env"]["notes"]
        }
    )
    for series in data.series:
        name, columns, budget = data.name(series), series.part("summary"), series.record["budget"]
        if missing := len(series.missing):
            begun = (
                f", {len(series.under_way['seed'])} of them under way"
                if series.under_way["seed"].size
                else ""
            )
            found.append(
                f"{name}: {missing} of {missing + len(series.seeds)} runs are not finished{begun}."
            )
        if not columns:
            continue
        flagged = {text: columns[flag] for flag, text in _FLAGS.items() if flag in columns}
        stopped = (
            (columns["unfinished"] > 0)
            & ~columns.get("loops", np.False_)
            & (not never_ends(series))
        )
        flagged["had greedy episodes that did not end and were stopped"] = stopped
        flagged["stopped early, in an episode that would not end"] = (
            columns[budget["unit"]] < budget["total"]
        )
        found += [
            f"{name}: {x.sum()} of {len(x)} runs {text}." for text, x in flagged.items() if x.any()
        ]
    return found


def _scales(data: Data, metric: str, ranges: Ranges | None) -> Ranges:
    """What stands for 0 and 1 in each environment, where there are several."""
    envs = data.values("env")
    if ranges is None and len(envs) > 1:
        scores = {
            env: np.concatenate([x.column("summary", metric) for x in part.series])
            for env, part in data.by_env()
        }
        return {env: (x.min(), x.max()) for env, x in scores.items()}
    if lacking := [env for env in envs if ranges is not None and env not in ranges]:
        raise InputError(f"ranges has no entry for {lacking[0]!r}")
    return ranges or {envs[0]: (0, 1)}


def _scaled(series: Series, metric: str, scales: Ranges) -> np.ndarray:
    low, high = scales[series.labels["env"]]
    with np.errstate(invalid="ignore"):
        return (series.column("summary", metric) - low) / ((high - low) or 1)


def scores_across_envs(
    data: Data, metric: str, ranges: Ranges | None
) -> dict[str, list[np.ndarray]]:
    """For each agent and setting that has the metric, its scores in every environment."""
    having = data.having(metric)
    scales, kept = _scales(having, metric, ranges), set(map(id, having.series))
    groups = {
        name: [x for x in members if id(x) in kept] for name, members in data.across_envs().items()
    }
    return {
        name: [_scaled(x, metric, scales) for x in members]
        for name, members in groups.items()
        if members
    }


def aggregate(
    data: Data, metric: str, statistic: str, ranges: Ranges | None, confidence: float
) -> Rows:
    """One row for each agent and setting, over all environments."""
    scores = scores_across_envs(data, metric, ranges)
    found = {name: stats.estimate(strata, statistic, confidence) for name, strata in scores.items()}
    return [
        dict(zip(("name", statistic, "low", "high"), (name, *x), strict=True))
        for name, x in found.items()
    ]


def ranking(
    data: Data, metric: str, statistic: str, lowest: bool | None = None
) -> list[list[Series]]:
    """Each agent and setting's series in every environment, the best first."""
    scores, groups = scores_across_envs(data, metric, None), data.across_envs()
    sign = 1 if (metric in LOWER_IS_BETTER if lowest is None else lowest) else -1
    values = np.array([sign * stats.value_of(strata, statistic) for strata in scores.values()])
    # A score over fewer environments is no match for one over all.
    lacking = [-len(strata) for strata in scores.values()]
    members = [groups[name] for name in scores]
    return [members[place] for place in np.lexsort((values, np.array(lacking)))]


def best_of_each(
    data: Data, metric: str, statistic: str = "mean", lowest: bool | None = None
) -> list[Series]:
    """Each agent's best setting, over all environments."""
    best: dict[str, list[Series]] = {}
    for members in ranking(data, metric, statistic, lowest):
        best.setdefault(members[0].labels["agent"], members)
    chosen = {id(series) for members in best.values() for series in members}
    return [series for series in data.series if id(series) in chosen]


def compare(
    data: Data, first: Data, second: Data, metric: str, statistic: str, confidence: float
) -> Comparison:
    """Each side has one series in every environment. Only the seeds that both ran count."""
    pairs = [
        [side.select(env=env).only("a comparison") for side in (first, second)]
        for env in first.values("env")
    ]
    scales = _scales(data.select(env=first.values("env")).having(metric), metric, None)
    sides: tuple[list[np.ndarray], list[np.ndarray]] = [], []
    for a, b in pairs:
        if lacking := [x for x in (a, b) if x.seeds.size and not x.has("summary", metric)]:
            raise InputError(f"{lacking[0]} has no {metric} to compare")
        common, *places = np.intersect1d(a.seeds, b.seeds, return_indices=True)
        if not common.size:
            raise InputError(f"{a} and {b} have no finished seed in common")
        for side, series, own in zip(sides, (a, b), places, strict=True):
            side.append(_scaled(series, metric, scales)[own])
    found = Comparison(
        stats.paired_difference(*sides, statistic, confidence),
        stats.probability_of_improvement(*sides, confidence, paired=True),
    )
    found.settings = {
        key: pair for a, b in pairs for key, pair in differences(a.record, b.record).items()
    }
    return found

"""Statistics over seeds, with intervals, as in rliable (Agarwal et al., 2021).

Scores are `[runs]`, a matrix `[runs, tasks]`, or a list with one `[runs]` for each task. Resampling
stays within each task. A NaN is never dropped: it makes the estimate NaN.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qjax.analysis import intervals
from qjax.analysis.intervals import Strata
from qjax.errors import InputError, unknown

Scores = Any
_ROWS_AT_ONCE = 500


class Estimate(NamedTuple):
    """A statistic and its confidence interval, which is NaN for a single run."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        value, low, high = (format_number(x) if not spec else format(x, spec) for x in self)
        return value if np.isnan(self.low) else f"{value} [{low}, {high}]"

    def __str__(self) -> str:
        return format(self)


def format_number(value: float) -> str:
    """About four significant digits, with no exponent in the range that returns live in."""
    if 1000 <= abs(value) < 1e7:
        return f"{value:.0f}"
    return f"{value + 0.0:.4g}"


def iqm(values: Any, axis: int = -1) -> Any:
    """The interquartile mean: `scipy.stats.trim_mean(values, 0.25)`, without its slow import."""
    ordered = np.moveaxis(np.sort(values, axis), axis, -1)
    cut = ordered.shape[-1] // 4
    middle = ordered[..., cut : ordered.shape[-1] - cut].mean(-1)
    return np.where(np.isnan(ordered[..., -1]), np.nan, middle)[()]


def _spread(values: Any, axis: int = -1) -> Any:
    return (
        np.std(values, axis, ddof=1)
        if np.shape(values)[axis] > 1
        else np.sum(values, axis) * np.nan
    )


STATISTICS: dict[str, Callable[..., Any]] = {
    "mean": np.mean,
    "median": np.median,
    "iqm": iqm,
    "sd": _spread,
}


def _strata(scores: Scores) -> Strata:
    if getattr(scores, "ndim", 0) == 2:
        scores = list(np.asarray(scores).T)
    nested = len(scores) and np.ndim(next(iter(scores)))
    strata = [np.asarray(part, float) for part in (scores if nested else [scores])]
    if not all(len(part) for part in strata):
        raise InputError("there are no scores to summarise")
    return strata


def value_of(strata: Strata, statistic: str) -> Any:
    """Over several tasks, the mean and the median are of their means, and the rest of all runs."""
    if statistic not in STATISTICS:
        raise unknown("statistic", statistic, STATISTICS)
    with np.errstate(all="ignore"):
        if len(strata) > 1 and statistic in ("mean", "median"):
            return STATISTICS[statistic](np.stack([part.mean(-1) for part in strata], -1), axis=-1)
        return STATISTICS[statistic](np.concatenate(strata, -1), axis=-1)


def bands(
    scores: Sequence[np.ndarray], statistic: str = "mean", confidence: float = 0.95
) -> tuple[Any, Any, Any]:
    """A statistic and its interval over the last axis of `[…, runs]` arrays, one for each task."""
    strata = [np.asarray(part, float) for part in scores]
    value = value_of(strata, statistic)
    intervals.tail_of(confidence)
    if min(part.shape[-1] for part in strata) < 2:
        return value, value * np.nan, value * np.nan
    if strata[0].ndim > 1 and len(value) > _ROWS_AT_ONCE:
        firsts = range(0, len(value), _ROWS_AT_ONCE)
        pieces = [
            bands([x[i : i + _ROWS_AT_ONCE] for x in strata], statistic, confidence) for i in firsts
        ]
        low, high = (np.concatenate([piece[end] for piece in pieces]) for end in (1, 2))
        return value, low, high
    with np.errstate(all="ignore"):
        if statistic == "mean":
            return value, *intervals.of_mean(strata, confidence)
        return value, *intervals.of_other(
            statistic, lambda x: value_of(x, statistic), strata, confidence
        )


def estimate(scores: Scores, statistic: str = "mean", confidence: float = 0.95) -> Estimate:
    """The `mean`, `median`, `iqm` or `sd` of `scores`, with its interval."""
    return Estimate(*map(float, bands(_strata(scores), statistic, confidence)))


def proportion(hits: int, total: int, confidence: float = 0.95) -> Estimate:
    """A share of runs, with Wilson's interval."""
    return Estimate(hits / total, *map(float, intervals.wilson(hits / total, total, confidence)))


def paired_difference(
    first: Scores, second: Scores, statistic: str = "mean", confidence: float = 0.95
) -> Estimate:
    """A statistic of `first − second`, seed by seed."""
    pairs = list(zip(_strata(first), _strata(second), strict=True))
    if any(a.shape != b.shape for a, b in pairs):
        raise InputError("a paired difference needs the same seeds on both sides")
    with np.errstate(invalid="ignore"):
        return estimate([np.where(a == b, 0, a - b) for a, b in pairs], statistic, confidence)


def probability_of_improvement(
    first: Scores, second: Scores, confidence: float = 0.95, paired: bool = False
) -> Estimate:
    """The chance that a run of `first` beats a run of `second`, with ties as half.

    If the two are `paired` by seed, they are resampled together.
    """
    pairs = list(zip(_strata(first), _strata(second), strict=True))
    sizes = [(len(a), len(b)) for a, b in pairs]
    if paired and any(a != b for a, b in sizes):
        raise InputError("paired scores need the same seeds on both sides")
    if any(np.isnan(side).any() for pair in pairs for side in pair):
        return Estimate(np.nan, np.nan, np.nan)
    values, fewest = [], min(map(min, sizes))
    draws: list[np.ndarray] = []
    for a, b in pairs:
        order = np.argsort(b)
        below, through = (np.searchsorted(b[order], a, side) for side in ("left", "right"))
        values.append(np.mean(below + through) / (2 * len(b)))
        chances = []
        for picks_a, picks_b in (
            intervals.resamples([len(a), len(b)]) if fewest <= intervals.MANY else ()
        ):
            counts = intervals.counts(picks_a if paired else picks_b)
            ranks = np.pad(counts[:, order].cumsum(1), ((0, 0), (1, 0)))
            wins = sum(np.take_along_axis(ranks, side[picks_a], 1) for side in (below, through))
            chances.append(np.mean(wins, 1) / (2 * len(b)))
        # Each task's draws in an order of its own, since all come from the same seed.
        draws.append(
            np.random.default_rng(len(draws)).permutation(np.concatenate(chances or [values[-1:]]))
        )
    chance, (low, high) = float(np.mean(values)), intervals.tails(np.mean(draws, 0), confidence)
    if fewest < 2:
        return Estimate(chance, np.nan, np.nan)
    if not 20 <= fewest <= intervals.MANY or low < 0.02 or high > 0.98:
        lower, higher = intervals.of_chance_to_win(chance, sizes, confidence)
        low, high = min(low, lower), max(high, higher)
    return Estimate(chance, float(low), float(high))


def performance_profile(
    scores: Scores, thresholds: Any, confidence: float = 0.95
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The share of runs that score above each threshold, with Wilson's interval at each."""
    strata, limits = _strata(scores), np.asarray(thresholds, float)[:, None]
    shares = np.mean([np.mean(part[None] > limits, 1) for part in strata], 0)
    runs = len(strata) ** 2 / sum(1 / len(part) for part in strata)
    return shares, *intervals.wilson(shares, runs, confidence)


def tolerance_interval(
    scores: Any, share: float = 0.9, confidence: float = 0.95
) -> tuple[float, float]:
    """Bounds that hold `share` of all runs, whatever their distribution (Wilks, 1941).

    They are NaN if there are too few runs: the defaults need 46.
    """
    from scipy import special

    ordered = np.sort(np.asarray(scores, float))
    runs = len(ordered)
    trims = np.arange(1, runs // 2 + 1)
    enough = trims[special.bdtr(runs - 2 * trims, runs, share) >= confidence]
    if not len(enough) or np.isnan(ordered[-1]):
        return np.nan, np.nan
    return float(ordered[enough[-1] - 1]), float(ordered[-enough[-1]])

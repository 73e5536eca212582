"""Statistics over seeds, with bootstrap intervals (after Agarwal et al., 2021).

Scores are one array for each environment, and resampling stays within each. A NaN is never
dropped: it makes the estimate NaN.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from qjax.errors import InputError, unknown

RESAMPLES = 2000
_CELLS_AT_ONCE = 4_000_000

Scores = Any  # [runs], or a sequence of such arrays, one for each environment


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


def _strata(scores: Scores) -> list[np.ndarray]:
    nested = len(scores) and np.ndim(next(iter(scores)))
    strata = [np.asarray(part, float) for part in (scores if nested else [scores])]
    if not all(len(part) for part in strata):
        raise InputError("there are no scores to summarise")
    return strata


def _resamples(sizes: Sequence[int], width: int = 1) -> Iterator[list[np.ndarray]]:
    """Indices `[resamples, size]` into each stratum, in pieces of bounded memory."""
    generator, step = np.random.default_rng(0), max(1, _CELLS_AT_ONCE // (sum(sizes) * width))
    for first in range(0, RESAMPLES, step):
        yield [
            generator.integers(size, size=(min(step, RESAMPLES - first), size)) for size in sizes
        ]


def _tails(draws: np.ndarray, confidence: float) -> np.ndarray:
    if not 0 < confidence < 1:
        raise InputError(f"confidence must be between 0 and 1, got {confidence}")
    tail = (1 - confidence) / 2
    ends = [
        np.quantile(draws, tail, 0, method="lower"),
        np.quantile(draws, 1 - tail, 0, method="higher"),
    ]
    return np.stack(ends)


def _mean_interval(strata: list[np.ndarray], confidence: float) -> tuple[Any, Any]:
    """The bootstrap-t interval, which keeps its coverage on skewed scores; `[…, runs]` each."""
    sizes = [part.shape[-1] for part in strata]
    mean = np.mean([part.mean(-1) for part in strata], 0)
    error = np.sqrt(sum(part.var(-1, ddof=1) / part.shape[-1] for part in strata)) / len(strata)
    centred, pivots = [part - part.mean(-1, keepdims=True) for part in strata], []
    for picks in _resamples(sizes):
        shift: Any = 0
        variance: Any = 0
        for part, chosen, size in zip(centred, picks, sizes, strict=True):
            shares = _counts(chosen).T / size  # so that all resampled means are one product
            moved = part @ shares
            shift, variance = shift + moved, variance + (part**2 @ shares - moved**2) / (size - 1)
        pivots.append(np.where(shift == 0, 0, shift / np.sqrt(np.maximum(variance, 0))))
    # If nearly all runs tie, resamples have no spread and the pivot explodes. The few that differ
    # are then a rare event, so the far end is the most that an exact binomial bound allows.
    reach = _tie_reach(min(sizes), confidence)
    tails = _tails(np.moveaxis(np.concatenate(pivots, -1), -1, 0), confidence)
    upper, lower = mean - np.clip(tails, -reach, reach) * error
    lowest, highest = (np.mean([end(part, -1) for part in strata], 0) for end in (np.min, np.max))
    return np.maximum(lower, lowest), np.minimum(upper, highest)


def _counts(picks: np.ndarray) -> np.ndarray:
    """How often each run occurs in each resample."""
    offsets = picks.shape[1] * np.arange(len(picks))[:, None]
    return np.bincount((picks + offsets).ravel(), minlength=picks.size).reshape(picks.shape)


def _tie_reach(runs: int, confidence: float) -> float:
    """Standard errors that cover one success in many (4.6 of them at 95%), or Student's t."""
    from scipy import special

    tail = (1 + confidence) / 2
    return float(max(special.gammaincinv(2, tail) - 1, special.stdtrit(runs - 1, tail)))


def bands(
    scores: Sequence[np.ndarray], statistic: str = "mean", confidence: float = 0.95
) -> tuple[Any, Any, Any]:
    """A statistic and its interval over the last axis of `[…, runs]` arrays, one per stratum."""
    if statistic not in STATISTICS:
        raise unknown("statistic", statistic, STATISTICS)
    strata, function = [np.asarray(part, float) for part in scores], STATISTICS[statistic]
    with np.errstate(all="ignore"):
        value = function(np.concatenate(strata, -1), axis=-1)
        if statistic == "mean":
            value = sum(part.mean(-1) for part in strata) / len(strata)
        if min(part.shape[-1] for part in strata) < 2:
            return value, value * np.nan, value * np.nan
        if statistic == "mean":
            return value, *_mean_interval(strata, confidence)
        draws = [
            function(
                np.concatenate([part[..., p] for part, p in zip(strata, picks, strict=True)], -1),
                axis=-1,
            )
            for picks in _resamples([part.shape[-1] for part in strata], value.size)
        ]
        return value, *_tails(np.moveaxis(np.concatenate(draws, -1), -1, 0), confidence)


def estimate(scores: Scores, statistic: str = "mean", confidence: float = 0.95) -> Estimate:
    """The `mean`, `median`, `iqm` or `sd` of `scores`, with its interval."""
    return Estimate(*map(float, bands(_strata(scores), statistic, confidence)))


def proportion(hits: int, total: int, confidence: float = 0.95) -> Estimate:
    """A share of runs, with Wilson's interval."""
    from scipy import special

    z, share = special.ndtri((1 + confidence) / 2), hits / total
    centre = (hits + z**2 / 2) / (total + z**2)
    half = z * np.sqrt(total * share * (1 - share) + z**2 / 4) / (total + z**2)
    return Estimate(
        share, 0.0 if hits == 0 else centre - half, 1.0 if hits == total else centre + half
    )


def paired_difference(
    first: Scores, second: Scores, statistic: str = "mean", confidence: float = 0.95
) -> Estimate:
    """A statistic of `first − second`, seed by seed."""
    pairs = list(zip(_strata(first), _strata(second), strict=True))
    if any(a.shape != b.shape for a, b in pairs):
        raise InputError("a paired difference needs the same seeds on both sides")
    with np.errstate(invalid="ignore"):
        return estimate([np.where(a == b, 0, a - b) for a, b in pairs], statistic, confidence)


def probability_of_improvement(first: Scores, second: Scores, confidence: float = 0.95) -> Estimate:
    """The chance that a run of `first` beats a run of `second`, with ties as half."""
    values, draws = [], []
    for a, b in zip(_strata(first), _strata(second), strict=True):
        if np.isnan(a).any() or np.isnan(b).any():
            return Estimate(np.nan, np.nan, np.nan)
        order = np.argsort(b)
        below, through = (np.searchsorted(b[order], a, side) for side in ("left", "right"))
        values.append(np.mean(below + through) / (2 * len(b)))
        chances = []
        for picks_a, picks_b in _resamples([len(a), len(b)]):
            picks_b = picks_a if len(a) == len(b) else picks_b  # the same seeds go together
            ranks = np.pad(_counts(picks_b)[:, order].cumsum(1), ((0, 0), (1, 0)))
            wins = sum(np.take_along_axis(ranks, side[picks_a], 1) for side in (below, through))
            chances.append(np.mean(wins, 1) / (2 * len(b)))
        draws.append(np.concatenate(chances) * (1 if min(len(a), len(b)) > 1 else np.nan))
    return Estimate(float(np.mean(values)), *map(float, _tails(np.mean(draws, 0), confidence)))


def performance_profile(
    scores: Scores, thresholds: Any, confidence: float = 0.95
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The share of runs that score at least each threshold, with its pointwise interval."""
    limits = np.asarray(thresholds, float)[:, None]
    return bands([part[None] >= limits for part in _strata(scores)], "mean", confidence)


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

"""Confidence intervals over the last axis of `[…, runs]` arrays, one for each environment.

The bootstrap alone is too narrow with few runs, so there it is widened to the classical interval.
With thousands of runs the two agree, and only the classical one is computed.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from qjax.errors import InputError

RESAMPLES = 2000
FEW, MANY = 30, 2000  # runs
_CELLS_AT_ONCE = 4_000_000
Strata = list[np.ndarray]
Interval = tuple[Any, Any]


def tail_of(confidence: float) -> float:
    """The share of a distribution below the interval's upper end."""
    if not 0 < confidence < 1:
        raise InputError(f"confidence must be between 0 and 1, got {confidence}")
    return (1 + confidence) / 2


def student(freedom: int, confidence: float) -> float:
    """Standard errors to each side."""
    from scipy import special

    return float(special.stdtrit(freedom, tail_of(confidence)))


def normal(confidence: float) -> float:
    """The same with no end of runs."""
    return NormalDist().inv_cdf(tail_of(confidence))


def resamples(sizes: Sequence[int], width: int = 1) -> Iterator[list[np.ndarray]]:
    """Indices `[resamples, size]` into each stratum, in pieces of bounded memory."""
    generator, step = np.random.default_rng(0), max(1, _CELLS_AT_ONCE // (sum(sizes) * width))
    for first in range(0, RESAMPLES, step):
        yield [
            generator.integers(size, size=(min(step, RESAMPLES - first), size)) for size in sizes
        ]


def counts(picks: np.ndarray) -> np.ndarray:
    """How often each run occurs in each resample."""
    offsets = picks.shape[1] * np.arange(len(picks))[:, None]
    return np.bincount((picks + offsets).ravel(), minlength=picks.size).reshape(picks.shape)


def tails(draws: np.ndarray, confidence: float) -> Interval:
    """The two ends of the draws along the last axis; NaN if any is."""
    ordered, place = np.sort(draws), int(np.ceil(tail_of(confidence) * (draws.shape[-1] - 1)))
    spoiled = np.where(np.isnan(ordered[..., -1]), np.nan, 0)
    return ordered[..., -1 - place] + spoiled, ordered[..., place] + spoiled


@functools.lru_cache(maxsize=4)
def _shares(sizes: tuple[int, ...]) -> list[np.ndarray]:
    """`[runs, resamples]`, so that all resampled means are one product."""
    by_stratum = zip(*resamples(sizes), strict=True)
    return [
        counts(np.concatenate(picks)).T / size
        for picks, size in zip(by_stratum, sizes, strict=True)
    ]


def of_mean(strata: Strata, confidence: float) -> Interval:
    """The bootstrap-t interval, which keeps its coverage on skewed scores."""
    from scipy import special

    sizes = tuple(part.shape[-1] for part in strata)
    mean = np.mean([part.mean(-1) for part in strata], 0)
    error = np.sqrt(sum(part.var(-1, ddof=1) / part.shape[-1] for part in strata)) / len(strata)
    below = above = least = student(min(sizes) - 1, confidence)
    if sum(sizes) <= MANY:
        centred = [part - part.mean(-1, keepdims=True) for part in strata]
        moved = [part @ shares for part, shares in zip(centred, _shares(sizes), strict=True)]
        parts = zip(centred, _shares(sizes), moved, sizes, strict=True)
        variance = sum(
            (part**2 @ shares - shift**2) / (size - 1) for part, shares, shift, size in parts
        )
        pivots = np.where(sum(moved) == 0, 0, sum(moved) / np.sqrt(np.maximum(variance, 0)))
        # If nearly all runs tie, resamples have no spread and the pivot explodes. The few that
        # differ are then a rare event, so the far end is what an exact binomial bound allows.
        reach = max(special.gammaincinv(2, tail_of(confidence)) - 1, least)
        (low, high) = tails(pivots, confidence)
        floor = least if min(sizes) < FEW else 0
        below, above = np.clip(high, floor, reach), np.clip(-low, floor, reach)
    if min(sizes) < FEW:  # the true mean may well lie outside so few scores
        return mean - below * error, mean + above * error
    lowest, highest = (np.mean([end(part, -1) for part in strata], 0) for end in (np.min, np.max))
    return np.maximum(mean - below * error, lowest), np.minimum(mean + above * error, highest)


def _classical(name: str, strata: Strata, value: Any, confidence: float) -> Interval:
    from scipy import special

    pooled = np.sort(np.concatenate(strata, -1))
    runs, tail = pooled.shape[-1], tail_of(confidence)
    if name == "sd":
        low, high = (
            value * np.sqrt((runs - 1) / special.chdtri(runs - 1, p)) for p in (1 - tail, tail)
        )
        return low, high
    if name == "iqm":  # Tukey and McLaughlin (1963), from the variance with the tails pulled in
        kept = runs - 2 * (cut := runs // 4)
        pulled = [
            np.clip(part, pooled[..., cut, None], pooled[..., -1 - cut, None]) for part in strata
        ]
        squares = sum(part.var(-1) * part.shape[-1] for part in pulled)
        half = student(max(kept - len(strata), 1), confidence) * np.sqrt(
            squares / (kept * max(kept - 1, 1))
        )
        return value - half, value + half
    outside = int(np.sum(special.bdtr(np.arange(runs), runs, 0.5) <= 1 - tail))
    if len(strata) == 1 and outside:  # order statistics hold the median, whatever the distribution
        return pooled[..., outside - 1], pooled[..., -outside]
    error = np.sqrt(
        np.mean([part.var(-1, ddof=1) / part.shape[-1] for part in strata], 0) / len(strata)
    )
    half = (
        student(min(part.shape[-1] for part in strata) - 1, confidence)
        * error
        * (1.15 if runs > 2 else 1)
    )
    return value - half, value + half


def of_other(
    name: str, function: Callable[[Strata], Any], strata: Strata, confidence: float
) -> Interval:
    """The percentile interval of a statistic."""
    sizes, value = [part.shape[-1] for part in strata], function(strata)
    if sum(sizes) > MANY and (name != "median" or len(strata) == 1) and name != "sd":
        return _classical(name, strata, value, confidence)
    pieces = resamples(sizes, np.size(value))
    draws = [
        function([part[..., x] for part, x in zip(strata, picks, strict=True)]) for picks in pieces
    ]
    low, high = tails(np.concatenate(draws, -1), confidence)
    if min(sizes) >= FEW:
        return low, high
    lower, higher = _classical(name, strata, value, confidence)
    return np.minimum(low, lower), np.maximum(high, higher)


def wilson(share: Any, total: Any, confidence: float) -> Interval:
    """Of a share of `total` runs."""
    z = normal(confidence)
    centre = (share * total + z**2 / 2) / (total + z**2)
    half = z * np.sqrt(total * share * (1 - share) + z**2 / 4) / (total + z**2)
    return np.where(share == 0, 0.0, centre - half), np.where(share == 1, 1.0, centre + half)


def of_chance_to_win(
    chance: float, sizes: Sequence[tuple[int, int]], confidence: float
) -> Interval:
    """Newcombe's (2006) score interval, which is wide even if one side won every time."""
    truth = np.linspace(0, 1, 20_001)
    growth = (1 - truth) / (2 - truth) + truth / (1 + truth)
    variance = sum(
        truth * (1 - truth) * (1 + ((a + b) / 2 - 1) * growth) / (a * b) for a, b in sizes
    )
    fits = np.abs(truth - chance) <= normal(confidence) * np.sqrt(variance) / len(sizes) + 5e-5
    return truth[fits][0], truth[fits][-1]

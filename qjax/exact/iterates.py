"""Dynamic programming sweep by sweep, to watch it work (Sutton and Barto, 2018, chapter 4)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qjax.core import Environment, Model
from qjax.errors import InputError
from qjax.exact.policies import (
    SHARE,
    checked_policy,
    epsilon_greedy_policy,
    model_of,
    pair_chain,
    policy_values,
)
from qjax.rules import Rule, coerce

_MOST_NUMBERS = 200_000_000


class Iterates(NamedTuple):
    """Along the first axis, from before the first sweep or round."""

    values: np.ndarray  # [N, S]
    q: np.ndarray  # [N, S, A]: one step ahead of those values
    policies: np.ndarray  # [N, S, A]


def _look_ahead(model: Model, gamma: float) -> Callable[[np.ndarray], np.ndarray]:
    pairs = pair_chain(model)
    return lambda values: np.where(
        model.allowed, pairs.back_up(values, gamma).reshape(model.allowed.shape), -np.inf
    )


def _sweep(
    model: Model, gamma: Any, sweeps: Any, tolerance: float, update: Callable[[np.ndarray], Any]
) -> Iterates:
    ahead = _look_ahead(model, coerce("gamma", SHARE, gamma))
    most = _MOST_NUMBERS // model.allowed.size
    if sweeps is not None:
        coerce("sweeps", Rule("count", low=0, high=most), sweeps)
    values = [np.zeros(len(model.start))]
    q = [ahead(values[0])]
    while len(values) <= (min(most, 100_000) if sweeps is None else sweeps):
        values.append(update(q[-1]))
        q.append(ahead(values[-1]))
        if sweeps is None and np.abs(values[-1] - values[-2]).max() <= tolerance:
            break
    else:
        if sweeps is None:
            raise InputError(
                f"the values have not settled after {len(values) - 1:,} sweeps; give sweeps"
            )
    return Iterates(
        np.stack(values), np.stack(q), epsilon_greedy_policy(np.stack(q), allowed=model.allowed)
    )


def value_iteration(
    env: Environment | Model,
    gamma: float = 0.99,
    sweeps: int | None = None,
    tolerance: float = 1e-9,
) -> Iterates:
    """From zeros, for `sweeps` or until they settle to `tolerance`, with greedy policies."""
    return _sweep(model_of(env), gamma, sweeps, tolerance, lambda q: q.max(1))


def policy_evaluation(
    env: Environment | Model,
    policy: Any = None,
    gamma: float = 0.99,
    sweeps: int | None = None,
    tolerance: float = 1e-9,
) -> Iterates:
    """The same for the values of `policy`, by default the random one."""
    model = model_of(env)
    chances = checked_policy(model, policy)
    return _sweep(
        model, gamma, sweeps, tolerance, lambda q: (np.where(chances > 0, q, 0) * chances).sum(1)
    )


def policy_iteration(env: Environment | Model, gamma: float = 0.99, policy: Any = None) -> Iterates:
    """Each round's policy, from `policy` or the random one, with its exact values."""
    model = model_of(env)
    ahead, rounds = _look_ahead(model, coerce("gamma", SHARE, gamma)), []
    chances = checked_policy(model, policy)
    while True:
        values = policy_values(model, chances, gamma)
        if np.isposinf(values).any() or np.isnan(values).any():
            raise InputError("at gamma 1 a loop here pays without end; use a gamma below 1")
        rounds.append((values, q := ahead(values), chances))
        slack = 1e-9 * np.abs(values[np.isfinite(values)]).max(initial=0)
        improves = q.max(1) > values + slack
        if not improves.any():
            return Iterates(*map(np.stack, zip(*rounds, strict=True)))
        greedy = epsilon_greedy_policy(q, allowed=model.allowed, tolerance=slack / 2)
        chances = np.where(improves[:, None], greedy, chances)

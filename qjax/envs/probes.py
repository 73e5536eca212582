"""Tiny environments with known values. Each fails for one kind of fault in an agent."""

from typing import NamedTuple

import numpy as np

from qjax.envs.finite import FiniteMDP

GAMMA = 0.9


class Probe(NamedTuple):
    """An environment, its true action values `[S, A]` at γ = 0.9, and what a miss points to."""

    env: FiniteMDP
    q: np.ndarray
    checks: str


def _probe(
    moves: list[list[tuple[int, float, bool]]],
    q: list[list[float]],
    checks: str,
    start: list[float],
    time_limit: int = 0,
) -> Probe:
    table = [[[(1.0, *move)] for move in actions] for actions in moves]
    return Probe(FiniteMDP.from_table(table, start, time_limit=time_limit), np.array(q), checks)


def probes() -> dict[str, Probe]:
    """The probes by name. All have two states and two actions, so they share one compile.

    A state's actions differ only where they end the episode at once, so the values are the same
    for on-policy and off-policy agents.
    """
    return {
        "reward": _probe(
            [[(0, 1, True)] * 2, [(1, -1, True)] * 2],
            [[1, 1], [-1, -1]],
            "values follow the observation, and a terminal state stops the bootstrap",
            start=[0.5, 0.5],
        ),
        "action": _probe(
            [[(0, 1, True), (0, -1, True)], [(1, -1, True), (1, 1, True)]],
            [[1, -1], [-1, 1]],
            "each action gets its own value",
            start=[0.5, 0.5],
        ),
        "discount": _probe(
            [[(1, 0, False)] * 2, [(1, 5, True)] * 2],
            [[4.5, 4.5], [5, 5]],
            "later rewards are discounted once per step",
            start=[1, 0],
        ),
        "time limit": _probe(
            [[(0, 1, False)] * 2, [(1, 1, False)] * 2],
            [[10, 10], [10, 10]],
            "a time limit does not stop the bootstrap",
            start=[0.5, 0.5],
            time_limit=5,
        ),
        "successor": _probe(
            [[(1, 0, False)] * 2, [(1, 10, True)] * 2],
            [[9, 9], [10, 10]],
            "a cut episode bootstraps from the true successor, and both flags mean terminal",
            start=[0.5, 0.5],
            time_limit=1,
        ),
    }

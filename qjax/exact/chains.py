"""The value of a Markov chain with rewards, including undiscounted ones that never end."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

_NEGLIGIBLE = 1e-12


class Chain(NamedTuple):
    """One step from each of N rows: where it goes on to, its mean reward, its chance to end."""

    moves: sparse.csr_array  # [N, S]
    reward: np.ndarray
    ends: np.ndarray

    def mix(self, weights: sparse.csr_array) -> "Chain":
        """The chain whose rows are `weights [M, N]` of these rows."""
        moves = sparse.csr_array(weights @ self.moves)
        moves.eliminate_zeros()
        return Chain(moves, weights @ self.reward, weights @ self.ends)

    def back_up(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """Each row's reward plus the discounted value of where it leads."""
        return self.reward + gamma * (self.moves @ values) if gamma else self.reward


def reaches(moves: sparse.sparray, goals: np.ndarray) -> np.ndarray:
    """Which states have a path to one of `goals`, a mask."""
    if not goals.any():
        return goals
    sources = np.flatnonzero(goals)
    return np.isfinite(csgraph.dijkstra(moves.T, indices=sources, unweighted=True, min_only=True))


def closed_classes(chain: Chain) -> tuple[np.ndarray, np.ndarray]:
    """Each state's communicating class, and whether nothing ever leaves that class."""
    count, labels = csgraph.connected_components(chain.moves, connection="strong")
    sources, targets = chain.moves.nonzero()
    leaks = np.zeros(count, bool)
    leaks[labels[sources[labels[sources] != labels[targets]]]] = True
    leaks[labels[chain.ends > 0]] = True
    return labels, ~leaks[labels]


def _solve(moves: sparse.csr_array, reward: np.ndarray, gamma: float) -> np.ndarray:
    system = sparse.eye_array(len(reward), format="csc") - gamma * moves.tocsc()
    # The system is an M-matrix, so its diagonal pivots are stable and keep the factors sparse.
    options = {"SymmetricMode": True, "DiagPivotThresh": 0.0}
    try:
        return linalg.splu(system, permc_spec="MMD_AT_PLUS_A", options=options).solve(reward)
    except RuntimeError:
        # The way out is so unlikely that float64 cannot tell it from none.
        return _solve(moves, reward, gamma * (1 - 1e-14))


def _gain(chain: Chain, members: np.ndarray) -> float:
    """The long-run reward per step within one closed class."""
    inner = chain.moves[members][:, members].tolil()
    inner[:, 0] = 0  # the sum of rewards over one tour from its first state has the gain's sign
    return float(_solve(inner.tocsr(), chain.reward[members], 1.0)[0])


def chain_values(chain: Chain, gamma: float) -> np.ndarray:
    """The expected return from each state.

    At γ = 1 a loop that is never left is worth 0 if it pays nothing, ±inf if it gains or loses on
    average, and NaN if its sum has no limit.
    """
    if gamma < 1:
        return _solve(chain.moves, chain.reward, gamma)
    labels, closed = closed_classes(chain)
    negligible = _NEGLIGIBLE * np.abs(chain.reward).max(initial=0)
    gains = np.bincount(labels, closed & (chain.reward > negligible)) > 0
    loses = np.bincount(labels, closed & (chain.reward < -negligible)) > 0
    for mixed in np.flatnonzero(gains & loses):
        gain = _gain(chain, np.flatnonzero(labels == mixed))
        gains[mixed], loses[mixed] = gain > -negligible, gain < negligible
    up, down = reaches(chain.moves, gains[labels]), reaches(chain.moves, loses[labels])
    values = np.select([up & down, up, down], [np.nan, np.inf, -np.inf], 0.0)
    passing = np.flatnonzero(~(closed | up | down))
    if len(passing):
        values[passing] = _solve(chain.moves[passing][:, passing], chain.reward[passing], 1.0)
    return values

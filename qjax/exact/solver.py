"""The exact optimum of a finite environment, by policy iteration on sparse matrices."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from qjax.core import Environment, Model
from qjax.errors import InputError
from qjax.exact.chains import Chain, chain_values, reaches
from qjax.exact.policies import (
    SHARE,
    epsilon_greedy_policy,
    model_of,
    pair_chain,
    policy_weights,
    start_mean,
)
from qjax.rules import coerce

_TOLERANCE = 1e-10
_MOST_SWEEPS = 256


class Unbounded(InputError):
    """At γ = 1, some policy earns without end."""


class Solution(NamedTuple):
    """The best that any policy can do, with no time limit."""

    q: np.ndarray  # [S, A]; −inf for an action that is not on offer, or that can never finish
    values: np.ndarray  # [S]
    policy: np.ndarray  # [S, A] chances of an optimal policy
    start_value: float


def _owners(pairs: Chain) -> np.ndarray:
    """The state of each row of a chain over pairs."""
    rows, states = pairs.moves.shape
    return np.arange(rows) // (rows // states)


def _can_rest(pairs: Chain, allowed: np.ndarray) -> np.ndarray:
    """States from which some policy collects exactly nothing, for ever or until the end."""
    usable = allowed.ravel() & (np.abs(pairs.reward) <= 1e-12)
    left = usable.reshape(allowed.shape).sum(1)
    into, actions = pairs.moves.tocsc(), allowed.shape[1]
    lost = np.flatnonzero(left == 0).tolist() if usable.any() else []
    while lost:
        state = lost.pop()
        for pair in into.indices[into.indptr[state] : into.indptr[state + 1]]:
            if usable[pair]:
                usable[pair] = False
                left[pair // actions] -= 1
                if not left[pair // actions]:
                    lost.append(pair // actions)
    return left > 0


def _surely_ending(pairs: Chain, allowed: np.ndarray, may_stop: np.ndarray) -> np.ndarray:
    """The actions after which some policy still ends, or stops, with certainty."""
    while True:
        chain = pairs.mix(policy_weights(allowed.astype(float)))
        doomed = ~reaches(chain.moves, (chain.ends > 0) | may_stop)
        safe = allowed & (pairs.moves @ doomed == 0).reshape(allowed.shape) & ~doomed[:, None]
        if (safe == allowed).all():
            return safe
        allowed = safe


def _first_policy(pairs: Chain, allowed: np.ndarray, may_stop: np.ndarray) -> np.ndarray:
    """Actions along likely, cheap routes to an end; −1 to stop. It ends wherever that is possible.

    Starting here, a maze takes a few rounds in place of one for each cell of its longest path.
    """
    states = len(allowed)
    outcomes = sparse.hstack([pairs.moves, sparse.csr_array(pairs.ends[:, None])]).tocoo()
    usable = allowed.ravel()[outcomes.row] & (outcomes.data > 0)
    pair, target, chance = outcomes.row[usable], outcomes.col[usable], outcomes.data[usable]
    scale = max(np.abs(pairs.reward).max(), 1e-9)
    best_ending = pairs.reward[pairs.ends > 0].max(initial=0)
    shortfall = np.maximum(np.where(target == states, best_ending, 0) - pairs.reward[pair], 0)
    cost = (shortfall + 1e-9 * scale) / chance
    # A graph of states and pairs, searched backwards from the end.
    end, pair_node, stops = states, states + 1 + pair, np.flatnonzero(may_stop)
    every_pair = np.arange(allowed.size)
    sources = np.concatenate([target, states + 1 + every_pair, np.full(len(stops), end)])
    targets = np.concatenate([pair_node, _owners(pairs), stops])
    tiny = np.full(allowed.size + len(stops), 1e-12 * scale)
    tiny[allowed.size :] += best_ending
    graph = sparse.csr_array(
        (np.append(cost, tiny), (sources, targets)), (end + 1 + allowed.size,) * 2
    )
    via = csgraph.dijkstra(graph, indices=end, return_predecessors=True)[1][:states]
    routed = (via - states - 1) % allowed.shape[1]
    return np.select([via == end, via < 0], [-1, allowed.argmax(1)], routed)


def _iterate(
    pairs: Chain, allowed: np.ndarray, may_stop: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Optimal values and actions, where a state in `may_stop` can also settle for 0."""
    states, actions = allowed.shape
    hopeless = ~allowed.any(1) & ~may_stop
    choice, sweeps = _first_policy(pairs, allowed, may_stop), 8
    barred = np.where(allowed.T, 0, -np.inf)
    by_action = np.arange(allowed.size).reshape(states, actions).T.ravel()
    ordered = Chain(pairs.moves[by_action], pairs.reward[by_action], pairs.ends[by_action])
    floor = np.where(may_stop, 0, -np.inf)
    while True:
        stopped = (choice < 0) | hopeless
        taken = (choice[:, None] == np.arange(actions)[None]) & ~stopped[:, None]
        chain = pairs.mix(policy_weights(taken.astype(float)))
        values = chain_values(chain._replace(ends=chain.ends + stopped), gamma)
        if not np.isfinite(values).all():
            raise Unbounded("at gamma 1 a loop here pays without end; use a gamma below 1")
        improved = False
        for _ in range(sweeps):
            q = ordered.back_up(values, gamma).reshape(actions, states) + barred
            best = np.where(hopeless, 0, np.maximum(q.max(0), floor))
            better = np.flatnonzero(best > values + _TOLERANCE * (1e-3 + np.abs(values)))
            if not len(better):
                break
            acts = q[:, better].max(0) > floor[better]
            choice[better] = np.where(acts, q[:, better].argmax(0), -1)
            values[better], improved = best[better], True
        if not improved:
            return np.where(hopeless, -np.inf, values), choice
        sweeps = min(2 * sweeps, _MOST_SWEEPS)


def solve(env: Environment | Model, gamma: float = 0.99, epsilon: float = 0.0) -> Solution:
    """Q*, V* and an optimal policy; with `epsilon`, those of the best ε-soft policy."""
    model = model_of(env)
    gamma, epsilon = coerce("gamma", SHARE, gamma), coerce("epsilon", SHARE, epsilon)
    allowed, true_pairs = model.allowed, pair_chain(model)
    # In units of the largest reward, so that no tolerance depends on the user's.
    unit = 2.0 ** np.round(np.log2(np.abs(true_pairs.reward).max() or 1))
    true_pairs = true_pairs._replace(reward=true_pairs.reward / unit)
    pairs, uniform = true_pairs, allowed / allowed.sum(1, keepdims=True)
    if epsilon:  # fold the random action into the dynamics
        blur = epsilon * policy_weights(uniform)[_owners(pairs)]
        pairs = pairs.mix(sparse.csr_array((1 - epsilon) * sparse.eye_array(allowed.size) + blur))
    usable, may_stop = allowed, np.zeros(len(allowed), bool)
    if gamma == 1:
        may_stop = _can_rest(pairs, allowed)
        usable = _surely_ending(pairs, allowed, may_stop)
        if (usable != allowed).any() and (pairs.reward[pairs.ends == 0] > 0).any():
            _iterate(pairs, allowed, np.ones_like(may_stop), gamma)  # raises if a loop gains
    values, choice = _iterate(pairs, usable, may_stop, gamma)
    q = np.where(allowed, true_pairs.back_up(values, gamma).reshape(allowed.shape), -np.inf)
    stays = (np.abs(pairs.reward) <= 1e-12) & (pairs.moves @ ~may_stop == 0)
    choice = np.where(choice < 0, (stays.reshape(allowed.shape) & allowed).argmax(1), choice)
    policy = epsilon_greedy_policy(np.eye(allowed.shape[1])[choice], epsilon, allowed)
    return Solution(unit * q, unit * values, policy, unit * float(start_mean(model, values)))


def best_return_within(env: Environment | Model, steps: int) -> float:
    """The highest mean undiscounted return in `steps` steps, for a policy that knows the time."""
    model = model_of(env)
    pairs, values = pair_chain(model), np.zeros(len(model.start))
    for _ in range(steps):
        q = pairs.back_up(values, 1.0).reshape(model.allowed.shape)
        values, before = np.where(model.allowed, q, -np.inf).max(1), values
        if np.array_equal(values, before):
            break
    return float(start_mean(model, values))

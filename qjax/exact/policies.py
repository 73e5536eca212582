"""The exact value of given policies."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qjax.core import Environment, Model
from qjax.errors import InputError
from qjax.exact.chains import Chain, chain_values, closed_classes, reaches
from qjax.rules import Rule, coerce

SHARE = Rule("number", low=0, high=1)
_STATES_AT_ONCE = 200_000


def model_of(env: Environment | Model) -> Model:
    """The dynamics of a finite environment."""
    model = env if isinstance(env, Model) else env.model()
    if model is None:
        raise InputError(
            f"{type(env).__name__} has no exact solution: that needs finite, known dynamics"
        )
    return model


def pair_chain(model: Model) -> Chain:
    """One row for each state and action."""
    states, actions, outcomes = model.probability.shape
    if model.terminal is not None:
        is_over = model.terminal[:, None, None]
        model = model._replace(
            reward=model.reward * ~is_over, terminated=model.terminated | is_over
        )
    going = (model.probability * ~model.terminated).reshape(-1)
    pairs = np.repeat(np.arange(states * actions), outcomes)
    moves = sparse.csr_array(
        (going, (pairs, model.successor.reshape(-1))), (states * actions, states)
    )
    moves.eliminate_zeros()
    reward, ends = (
        (model.probability * x).sum(-1).ravel() for x in (model.reward, model.terminated)
    )
    return Chain(moves, reward, ends)


def policy_weights(policy: np.ndarray) -> sparse.csr_array:
    """Policies `[…, S, A]` as a matrix that mixes the rows of `pair_chain`."""
    states, actions = policy.shape[-2:]
    flat = policy.reshape(-1, actions)
    rows, taken = np.nonzero(flat)
    columns = rows % states * actions + taken
    return sparse.csr_array((flat[rows, taken], (rows, columns)), (len(flat), states * actions))


def epsilon_greedy_policy(
    q: np.ndarray, epsilon: float = 0.0, allowed: np.ndarray | None = None, tolerance: float = 1e-9
) -> np.ndarray:
    """Action chances `[…, S, A]`; values within `tolerance` of the best share its chance."""
    allowed = np.broadcast_to(True if allowed is None else allowed, np.shape(q))
    q = np.where(allowed, q, -np.inf)
    best = ~(q < np.fmax.reduce(q, -1, keepdims=True) - tolerance) & allowed
    greedy, uniform = (mask / mask.sum(-1, keepdims=True) for mask in (best, allowed))
    return (1 - epsilon) * greedy + epsilon * uniform


def start_mean(model: Model, values: np.ndarray) -> np.ndarray:
    """The mean of `values […, S]` over the start states."""
    return values[..., model.start > 0] @ model.start[model.start > 0]


def checked_policy(model: Model, policy: Any) -> np.ndarray:
    """Chances `[S, A]` from those or from actions `[S]`; None stands for the random policy."""
    states, actions = model.allowed.shape
    policy = (
        model.allowed / model.allowed.sum(1, keepdims=True)
        if policy is None
        else np.asarray(policy)
    )
    if policy.shape == (states,):
        policy = (policy[:, None] == np.arange(actions)[None]).astype(float)
    if policy.shape != (states, actions) or policy.min() < 0 or not np.allclose(policy.sum(1), 1):
        raise InputError(
            f"policy must be {states} actions below {actions}, or [{states}, {actions}] chances"
            " whose rows sum to 1"
        )
    # An illegal action acts as the first legal one, as it does in a run.
    stray = np.where(model.allowed, 0, policy).sum(1, keepdims=True)
    policy = policy * model.allowed + stray * (
        np.arange(actions)[None] == model.allowed.argmax(1)[:, None]
    )
    return policy / policy.sum(1, keepdims=True, dtype=float)


def policy_values(env: Environment | Model, policy: Any, gamma: float) -> np.ndarray:
    """V^π `[S]` of a policy given as chances `[S, A]` or as actions `[S]`, with no time limit."""
    model = model_of(env)
    chain = pair_chain(model).mix(policy_weights(checked_policy(model, policy)))
    return chain_values(chain, coerce("gamma", SHARE, gamma))


class Outcomes(NamedTuple):
    """For each policy: its value from the start, and whether it can go on for ever."""

    value: np.ndarray
    loops: np.ndarray


def from_start(model: Model, pairs: Chain, policies: np.ndarray, gamma: float) -> Outcomes:
    """Evaluate `[N, S, A]` policies as one chain, over only the states that each one reaches."""
    number, states = policies.shape[:2]
    if number > 1 and number * states > _STATES_AT_ONCE:
        halves = [from_start(model, pairs, half, gamma) for half in np.array_split(policies, 2)]
        return Outcomes(*map(np.concatenate, zip(*halves, strict=True)))
    chain = pairs.mix(policy_weights(policies))
    entries = chain.moves.tocoo()
    places = entries.row, entries.col + entries.row // states * states
    moves = sparse.csr_array((entries.data, places), (number * states,) * 2)
    seen = np.flatnonzero(reaches(moves.T, np.tile(model.start > 0, number)))
    chain = Chain(moves[seen][:, seen], chain.reward[seen], chain.ends[seen])
    values, trapped = np.zeros(number * states), np.zeros(number * states, bool)
    values[seen], trapped[seen] = chain_values(chain, gamma), closed_classes(chain)[1]
    loops = np.asarray(trapped.reshape(number, states).any(1) & pairs.ends.any())
    return Outcomes(start_mean(model, values.reshape(number, states)), loops)

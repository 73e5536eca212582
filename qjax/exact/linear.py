"""Linear TD with its sampling noise averaged out (Sutton and Barto, 2018, section 11.2)."""

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from qjax.core import Environment, Model
from qjax.exact.policies import model_of, pair_chain, policy_weights


def expected_td(
    env: Environment | Model,
    features: np.ndarray,
    weights: np.ndarray,
    *,
    policy: np.ndarray,
    visits: np.ndarray,
    gamma: float,
    learning_rate: float,
    sweeps: int,
    trace_decay: float = 0.0,
) -> np.ndarray:
    """The weights `[sweeps + 1, F]` along expected semi-gradient TD(λ) updates.

    Args:
        features: `[S, F]`; the identity makes it a table.
        policy: `[S, A]` chances under the policy being evaluated.
        visits: `[S]` share of the updates that each state gets. On-policy means the policy's own.
        trace_decay: λ. At 1 the target is the true return, with no bootstrapping.
    """
    chain = pair_chain(model_of(env)).mix(policy_weights(np.asarray(policy, float)))
    onward = sparse.eye_array(len(features)) - gamma * trace_decay * chain.moves
    accumulate = linalg.factorized(sparse.csc_array(onward))
    history = [np.asarray(weights, float)]
    for _ in range(sweeps):
        values = features @ history[-1]
        errors = accumulate(chain.back_up(values, gamma) - values)
        history.append(history[-1] + learning_rate * features.T @ (visits * errors))
    return np.stack(history)

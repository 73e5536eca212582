"""How far learned values and policies are from the exact ones."""

import dataclasses
import functools

import numpy as np

from qjax import exact
from qjax.core import Agent, Env, Model
from qjax.engine.describe import fingerprint
from qjax.engine.evaluation import final_gamma
from qjax.engine.state import Truth
from qjax.exact.chains import Chain, chain_values, reaches
from qjax.exact.policies import from_start, pair_chain, policy_weights, start_mean
from qjax.exact.solver import Unbounded


@dataclasses.dataclass(frozen=True)
class Reference:
    """The exact answer that an agent in a finite environment is measured against."""

    model: Model
    pairs: Chain
    gamma: float
    truth: Truth
    start_value: float
    predicts: bool

    def columns(self, q: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of runs.csv for learned tables `[N, S, A]`."""
        exact_value = np.full(len(q), self.start_value)
        if self.predicts:
            return {"true_value": exact_value}
        policies = exact.epsilon_greedy_policy(q, allowed=self.model.allowed, tolerance=0)
        value, loops = from_start(self.model, self.pairs, policies, self.gamma)
        with np.errstate(invalid="ignore"):
            regret = np.where(np.isclose(value, exact_value, 1e-9, 1e-9), 0, exact_value - value)
        return {
            "optimal_value": exact_value,
            "greedy_value": value,
            "regret": regret,
            "loops": loops,
        }


@dataclasses.dataclass(frozen=True)
class _Question:
    """A cache key that compares environments by their settings, arrays included."""

    digest: str
    gamma: float
    predicts: bool
    policies: tuple[tuple[float, ...] | None, ...]
    env: Env = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=32)
def _answer(question: _Question) -> Reference | None:
    model, gamma = question.env.model(), question.gamma
    if model is None:
        return None
    pairs, uniform = pair_chain(model), model.allowed / model.allowed.sum(1, keepdims=True)
    if question.predicts:
        given = next((chances for chances in question.policies if chances is not None), None)
        policy = uniform if given is None else np.broadcast_to(given, uniform.shape)
        values = chain_values(pairs.mix(policy_weights(policy)), gamma)
        q = np.broadcast_to(values[:, None], uniform.shape)
    else:
        try:
            q, values = exact.solve(model, gamma)[:2]
        except Unbounded:
            return None
    # The error covers what an agent can visit; it never acts in a terminal state or a wall.
    visitable = reaches(pairs.mix(policy_weights(uniform)).moves.T, model.start > 0)
    counted = visitable[:, None] & model.allowed & np.isfinite(q)
    truth = Truth(np.where(counted, q, 0), counted / max(counted.sum(), 1))
    return Reference(
        model, pairs, gamma, truth, float(start_mean(model, values)), question.predicts
    )


def reference_for(agent: Agent, env: Env) -> Reference | None:
    """Q*, or a prediction agent's V^π; None if the dynamics are unknown or the optimum infinite."""
    if not agent.spec.num_states:
        return None
    policies = [getattr(agent, name, None) for name in ("target_policy", "behaviour_policy")]
    chances = tuple(None if policy is None else tuple(policy) for policy in policies)
    return _answer(
        _Question(fingerprint(env), float(final_gamma(agent)), agent.predicts, chances, env)
    )

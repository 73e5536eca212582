"""How far learned values and policies are from the exact ones."""

import dataclasses
import functools
from typing import Any

import numpy as np

from qjax import exact
from qjax.core import Agent, Model
from qjax.exact.chains import Chain, chain_values, reaches
from qjax.exact.policies import from_start, pair_chain, policy_weights, start_mean
from qjax.exact.solver import Unbounded
from qjax.loop.rollout import trained
from qjax.loop.state import Truth
from qjax.rules import MAX_COUNT
from qjax.sources import array_digest, digest
from qjax.types import Arrays


@dataclasses.dataclass(frozen=True)
class Known:
    """A model, compared by its arrays."""

    digest: str
    model: Model = dataclasses.field(compare=False)

    @classmethod
    def of(cls, model: Model | None) -> "Known | None":
        """None for no model."""
        return model and cls(digest(*(x is None or array_digest(x) for x in model)), model)


@dataclasses.dataclass(frozen=True)
class Reference:
    """The exact answer that an agent in a finite environment is measured against."""

    model: Model
    pairs: Chain
    gamma: float
    truth: Truth
    start_value: float
    predicts: bool

    def completed(self, arrays: Arrays) -> Arrays:
        """Some runs' outcome with the exact solver's verdicts, in place of their learned tables."""
        q, arrays = arrays["q"], {name: x for name, x in arrays.items() if name != "q"}
        exact_value = np.full(len(q), self.start_value)
        if not self.model.allowed.all():
            arrays["offered"] = np.broadcast_to(self.model.allowed, q.shape)
        if self.predicts:
            return arrays | {"summary/true_value": exact_value}
        policies = exact.epsilon_greedy_policy(q, allowed=self.model.allowed, tolerance=0)
        value, loops = from_start(self.model, self.pairs, policies, self.gamma)
        with np.errstate(invalid="ignore"):
            is_best = np.isclose(value, exact_value, 1e-9, 1e-9 * np.abs(self.pairs.reward).max())
            regret = np.where(is_best, 0, exact_value - value)
        columns = {
            "optimal_value": exact_value,
            "greedy_value": value,
            "regret": regret,
            "loops": loops,
        }
        columns["collapsed"] = arrays["summary/collapsed"] & ~is_best
        return arrays | {f"summary/{name}": x for name, x in columns.items()}


def _sure_loop(model: Model, pairs: Chain, has_memory: bool) -> int:
    if not pairs.ends.any():
        return 0
    is_certain = (model.probability.max(-1) == 1).all() and not has_memory
    return len(model.start) + 1 if is_certain else MAX_COUNT


@functools.lru_cache(maxsize=32)
def _answer(
    known: Known, gamma: float, predicts: bool, chances: Any, has_memory: bool
) -> Reference | None:
    model = known.model
    pairs, uniform = pair_chain(model), model.allowed / model.allowed.sum(1, keepdims=True)
    if predicts:
        weights = uniform if chances is None else model.allowed * np.array(chances)[None]
        policy = np.where(weights.any(1, keepdims=True), weights, uniform)
        values = chain_values(
            pairs.mix(policy_weights(policy / policy.sum(1, keepdims=True))), gamma
        )
        q = np.broadcast_to(values[:, None], uniform.shape)
    else:
        try:
            q, values = exact.solve(model, gamma)[:2]
        except Unbounded:
            return None
    # The error covers what an agent can visit; it never acts in a terminal state or a wall.
    visitable = reaches(pairs.mix(policy_weights(uniform)).moves.T, model.start > 0)
    counted = visitable[:, None] & model.allowed & np.isfinite(q)
    arrays: Any = np.float32(np.where(counted, q, 0)), np.float32(counted / max(counted.sum(), 1))
    truth = Truth(arrays[0], arrays[1], _sure_loop(model, pairs, has_memory))
    return Reference(model, pairs, gamma, truth, float(start_mean(model, values)), predicts)


def reference_for(agent: Agent, known: Known | None) -> Reference | None:
    """Q*, or a prediction agent's V^π; None if the dynamics are unknown or the optimum infinite."""
    if known is None:
        return None
    gamma = trained(agent).gamma if callable(agent.gamma) else agent.gamma
    policy = agent.predicted_policy()
    chances = None if policy is None else tuple(policy.tolist())
    return _answer(known, float(gamma), agent.predicts, chances, agent.has_memory)

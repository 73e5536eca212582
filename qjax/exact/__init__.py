"""Ground truth for finite environments, in sparse float64 NumPy."""

from qjax.exact.iterates import Iterates, policy_evaluation, policy_iteration, value_iteration
from qjax.exact.linear import expected_td
from qjax.exact.policies import epsilon_greedy_policy, policy_values
from qjax.exact.solver import Solution, best_return_within, solve

__all__ = [
    "Iterates",
    "Solution",
    "best_return_within",
    "epsilon_greedy_policy",
    "expected_td",
    "policy_evaluation",
    "policy_iteration",
    "policy_values",
    "solve",
    "value_iteration",
]

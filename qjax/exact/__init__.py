"""Ground truth for finite environments, in sparse float64 NumPy."""

from qjax.exact.linear import expected_td
from qjax.exact.policies import epsilon_greedy_policy, policy_values
from qjax.exact.solver import Solution, best_return_within, solve

__all__ = [
    "Solution",
    "best_return_within",
    "epsilon_greedy_policy",
    "expected_td",
    "policy_values",
    "solve",
]

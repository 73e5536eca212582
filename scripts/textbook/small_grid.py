"""Example 4.1: evaluating the random policy.

A 4×4 grid with a goal in two corners, −1 for each step and γ=1. The sweeps are exact.
"""

import numpy as np
from common import Claim, exact, panels, save

import qjax

FIGURES = ("small_grid",)


def run() -> list[Claim]:
    env = qjax.make_env("GridWorld", layout="G...\n.S..\n....\n...G")
    sweeps = qjax.exact.policy_evaluation(env, gamma=1)
    for ax, number in zip(panels(1, 4, 3.6, 3.4), (1, 2, 3, len(sweeps.q) - 1), strict=True):
        qjax.draw(
            env, sweeps.values[number], sweeps.policies[number], title=f"Sweep {number}", ax=ax
        )
    save(ax, "small_grid")
    best = qjax.solve(env, gamma=1).values
    greedy = [qjax.exact.policy_values(env, policy, gamma=1) for policy in sweeps.policies[:10]]
    first = [np.allclose(values, best) for values in greedy].index(True)
    cells = {1: -14, 5: -18, 2: -20, 3: -22}
    return [
        *(exact(f"Value of cell {x}", value, sweeps.values[-1, x]) for x, value in cells.items()),
        exact("Sweeps until every greedy action is optimal", 3, first),
    ]

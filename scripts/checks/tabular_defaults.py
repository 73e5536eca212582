"""How close q-learning comes to the exact optimum with no settings given."""

import time

from common import publish, share, table

import qjax

ENVS = [
    "CliffWalking-v1",
    "CliffWalkingSlippery-v1",
    "FrozenLake-v1",
    "FrozenLake8x8-v1",
    "Taxi-v4",
    "WindyGrid-v0",
]


def main() -> None:
    rows = []
    for env in ENVS:
        began = time.perf_counter()
        result = qjax.sweep("q-learning", env)
        runs, budget = result.runs, result.series[0].record["budget"]
        rows.append(
            {
                "environment": env,
                "budget": f"{budget['total']:,} {budget['unit']}",
                "optimum": f"{runs.optimal_value[0]:.6g}",
                "greedy policy within 1%": share(runs.regret <= 0.01 * runs.optimal_value.abs()),
                "seconds": f"{time.perf_counter() - began:.1f}",
            }
        )
    method = '`qjax.sweep("q-learning", ENV)` on two cores. Each last policy is valued exactly.'
    publish("tabular_defaults", "Q-learning with the recommended settings", method, table(rows))

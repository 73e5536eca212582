"""Does a table stay at its answer, when float32 can no longer add a small step to a large value?"""

import numpy as np
from common import publish, table

import qjax
from qjax.agents.presets import all_presets

STEPS = 500_000_000
AGENTS = [name for name, preset in all_presets().items() if not preset.accepts("network")]


def main() -> None:
    """One action that pays 0 or 2, and ends one time in ten: every method's answer is 10."""
    outcomes = [(0.05 if ends else 0.45, 0, pay, ends) for pay in (0, 2) for ends in (False, True)]
    env, rows = qjax.FiniteMDP.from_table([[outcomes]]), []
    for agent in AGENTS:
        settings = {"gamma": 1} | ({"planning_steps": 1} if agent == "dyna-q" else {})
        result = qjax.sweep(agent, env, seeds=2, steps=STEPS, settings=settings)
        values = np.reshape(result.curves.start_value.to_numpy(), (2, -1))
        rows.append(
            {
                "agent": agent,
                "after a tenth": ", ".join(f"{x:.3f}" for x in values[:, 0]),
                "at the end": ", ".join(f"{x:.3f}" for x in values[:, -1]),
            }
        )
    method = (
        f"Two seeds of {STEPS:,} steps at γ=1, with each agent's default step sizes. The one action"
        " pays 0 or 2 and ends one time in ten, so its value is 10."
    )
    publish("long_runs", "Tables after a very long run", method, table(rows))

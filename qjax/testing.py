"""Checks for users' own environments and agents."""

from typing import Any

import jax
import numpy as np

from qjax.api import sweep
from qjax.envs.checker import check_env
from qjax.envs.probes import GAMMA, Probe, probes
from qjax.loop.log import q_table

__all__ = ["Probe", "check_agent", "check_env", "probes"]

_BUDGETS = (10_000, 50_000, 250_000)


def _misses(
    agent: Any, tasks: dict[str, Probe], steps: int, tolerance: float, settings: Any
) -> dict[str, str]:
    envs, settings = {name: probe.env for name, probe in tasks.items()}, settings | {"gamma": GAMMA}
    result = sweep(
        agent, envs, seeds=1, steps=steps, eval_every=steps, settings=settings, progress=False
    )
    misses = {}
    for name, probe in tasks.items():
        policy = result.select(env=name).policy(which="last")
        learned = np.asarray(jax.jit(q_table)(policy.agent, policy.params))
        wanted = probe.q.mean(1, keepdims=True) if policy.agent.predicts else probe.q
        errors = learned - wanted
        if policy.agent.widens_gaps:
            errors = np.where(wanted < wanted.max(1, keepdims=True), np.maximum(errors, 0), errors)
        # A history that ends at a cut is never trained on, so memory has to guess its value.
        slack = 3 if name == "successor" and policy.agent.has_memory else 1
        if not np.all(np.abs(errors) <= slack * tolerance):
            misses[name] = (
                f"{name} ({probe.checks}): learned {learned.tolist()}, not {wanted.tolist()}"
            )
    return misses


def check_agent(
    agent: Any, steps: int | None = None, tolerance: float = 0.25, **settings: Any
) -> None:
    """Train `agent` on each probe at γ = 0.9; raise `AssertionError` if it misses a value.

    Unless `steps` is given, an agent that is only slow gets more of them, up to 250,000.
    """
    tasks = probes()
    for budget in _BUDGETS if steps is None else (steps,):
        if not (misses := _misses(agent, tasks, budget, tolerance, settings)):
            return
        tasks = {name: tasks[name] for name in misses}
    raise AssertionError(
        f"after {budget:,} steps the agent fails these probes:\n" + "\n".join(misses.values())
    )

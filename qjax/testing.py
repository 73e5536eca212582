"""Checks for users' own environments and agents."""

from typing import Any

import jax
import numpy as np

from qjax.api import sweep
from qjax.engine.evaluation import q_table
from qjax.envs.checker import check_env
from qjax.envs.probes import GAMMA, Probe, probes

__all__ = ["Probe", "check_agent", "check_env", "probes"]


def check_agent(agent: Any, steps: int = 10_000, tolerance: float = 0.25, **settings: Any) -> None:
    """Train `agent` on each probe at γ = 0.9; raise `AssertionError` if it misses a value."""
    tasks = probes()
    result = sweep(
        agent,
        {name: probe.env for name, probe in tasks.items()},
        seeds=1,
        steps=steps,
        eval_every=steps,
        settings=settings | {"gamma": GAMMA},
        progress=False,
    )
    misses = []
    for name, probe in tasks.items():
        policy = result.select(env=name).policy(which="last")
        learned = np.asarray(jax.jit(q_table)(policy.agent, policy.params))
        wanted = probe.q.mean(1, keepdims=True) if policy.agent.predicts else probe.q
        if not np.all(np.abs(learned - wanted) <= tolerance):
            misses.append(
                f"{name} ({probe.checks}): learned {learned.tolist()}, not {wanted.tolist()}"
            )
    if misses:
        raise AssertionError("the agent fails these probes:\n" + "\n".join(misses))

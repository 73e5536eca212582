"""`qjax solve`."""

import json
from argparse import Namespace
from typing import Any

import numpy as np

from qjax import exact
from qjax.cli.arguments import once
from qjax.envs.grid import GridWorld
from qjax.envs.registry import make_env
from qjax.exact.policies import model_of, start_mean


def _finite_or_text(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, list):
        return [_finite_or_text(item) for item in value]
    return value if not isinstance(value, float) or np.isfinite(value) else str(value)


def run(arguments: Namespace) -> None:
    """Print the optimum."""
    settings = {
        key.removeprefix("env."): text for key, text in once(arguments.set, "--set").items()
    }
    env, gamma = make_env(arguments.env, **settings), arguments.gamma
    gamma = env.recommended.gamma if gamma is None else gamma
    model = model_of(env)
    best = exact.solve(model, gamma)
    facts: dict[str, Any] = {"env": arguments.env, "gamma": float(gamma)}
    facts |= {"states": env.num_states, "actions": env.num_actions, "start_value": best.start_value}
    if limit := env.episode_limit:
        facts |= {
            "time_limit": limit,
            "best_return_within_limit": exact.best_return_within(model, limit),
        }
    if arguments.epsilon is not None:
        facts["best_epsilon_soft_value"] = exact.solve(model, gamma, arguments.epsilon).start_value
        policy = exact.epsilon_greedy_policy(best.q, float(arguments.epsilon), model.allowed)
        facts["epsilon_greedy_value"] = float(
            start_mean(model, exact.policy_values(model, policy, gamma))
        )
    actions = best.policy.argmax(1)
    if arguments.json:
        facts |= {"policy": actions.tolist(), "values": best.values.tolist(), "q": best.q.tolist()}
        print(json.dumps({key: _finite_or_text(value) for key, value in facts.items()}))
        return
    for key, value in facts.items():
        print(f"{key}: {round(value, 6) if isinstance(value, float) else value}")
    if isinstance(env, GridWorld) and max(env.cells.shape) <= 60:
        arrows = np.array(["^>v<"["URDL".index(move)] for move in env.actions])[actions]
        free = np.isin(env.cells, ["S", "."])
        print(*map(" ".join, np.where(free, arrows.reshape(free.shape), env.cells)), sep="\n")

"""What runs when the user does not say: the agent, its settings for a task, and the budget."""

import functools
from typing import Any

import jax
import numpy as np

from qjax.agents.deep import DeepAgent
from qjax.agents.linear import LinearQ
from qjax.agents.pqn import PQN
from qjax.agents.presets import find_agent
from qjax.agents.tabular import Tabular
from qjax.core import Agent, Env
from qjax.envs.grid import GridWorld
from qjax.envs.gymnasium import Atari, Gymnasium
from qjax.envs.registry import ENVS, find_env, is_map_file
from qjax.settings import is_traced

# The settings and episodes of the article's or the book's experiment in each of these worlds.
_CLASSROOM: dict[str, tuple[dict[str, Any], int]] = {
    "CliffWalking-v1": ({"gamma": 1, "learning_rate": 0.5, "epsilon": 0.1}, 500),
    "WindyGrid-v0": ({"gamma": 1, "learning_rate": 0.5, "epsilon": 0.1}, 500),
    "RandomWalk5-v0": ({"gamma": 1, "learning_rate": 0.1, "initial_value": 0.5}, 100),
    "RandomWalk19-v0": ({"gamma": 1, "learning_rate": 0.1}, 100),
    "MaximizationBias-v0": ({"gamma": 1, "learning_rate": 0.1, "epsilon": 0.1}, 300),
}
# Anywhere else a table explores widely at first, and each entry's step size fades as it is used.
_CONVERGING = {
    "learning_rate": "harmonic(1, 0, 100 visits)",
    "epsilon": "linear(1, 0.1, 50%)",
}
_PER_TASK: dict[tuple[str, str], dict[str, Any]] = {
    # A short budget needs more target copies for values to reach their horizon.
    ("stable-dqn", "CartPole-v1"): {"target_period": 30},
    ("stable-dqn", "Acrobot-v1"): {
        "target_period": 150,
        "n_step": 2,
        "normalize": False,
        "epsilon.end": 0.01,
    },
    ("pqn", "CartPole-v1"): {"trace_decay": 0.9},
}
_DEEP_STEPS = {"CartPole-v1": 30_000, "Acrobot-v1": 100_000, "MountainCar-v0": 120_000}


def _outline(env: Env) -> Any:
    leaves, tree = jax.tree.flatten(env)
    return tree, [np.shape(leaf) for leaf in leaves]


@functools.cache
def _built_ins() -> dict[str, Env]:
    return {name: make().configure({}) for name, make in ENVS.items()}


def task_name(source: Any, env: Env) -> str:
    """The id that the tables above know an environment by, however it was given."""
    if is_map_file(source):
        return "GridWorld"
    if isinstance(source, str) and (source in ENVS or source.startswith(("gymnasium:", "gymnax:"))):
        return source.removeprefix("gymnasium:").removeprefix("gymnax:")
    if isinstance(env, Gymnasium):
        return env.source if isinstance(env.source, str) else ""
    alike = [name for name, other in _built_ins().items() if _outline(other) == _outline(env)]
    if len(alike) > 1 and not is_traced(env):  # the two cliffs differ only in a number
        alike.sort(key=lambda name: _built_ins()[name] != env)
    return alike[0] if alike else "GridWorld" if isinstance(env, GridWorld) else ""


def agent_name(env: Env) -> str:
    """The agent to run when none is named."""
    if isinstance(env, Atari):
        return "nature-dqn"
    return "q-learning" if env.num_states else "stable-dqn"


def gamma(task: str) -> float:
    """The discount of tabular agents, and of `qjax solve`."""
    return 1.0 if task in (*_CLASSROOM, "GridWorld") else 0.99


def agent_for(source: Any, task: str | None) -> Agent:
    """The agent that `source` stands for. A preset's name also brings its settings for the task."""
    agent = find_agent(source)
    if task is None or not isinstance(source, str) or ":" in source:
        return agent
    settings = _PER_TASK.get((source.strip().lower(), task), {})
    if isinstance(agent, Tabular) and not isinstance(agent, LinearQ):
        settings = _CLASSROOM[task][0] if task in _CLASSROOM else _CONVERGING
        settings = {key: value for key, value in settings.items() if agent.accepts(key)}
        settings["gamma"] = gamma(task)
    return agent.configure(settings)


def budget(task: str, env: Env, agents: list[Agent]) -> dict[str, int]:
    """One budget for all of `agents`, so that they are compared fairly: the longest they need."""
    if task in _CLASSROOM and not any(isinstance(agent, DeepAgent) for agent in agents):
        return {"episodes": _CLASSROOM[task][1]}

    def steps(agent: Agent) -> int:
        if isinstance(env, Atari):
            return 10_000_000
        if isinstance(agent, PQN):
            return 500_000
        if isinstance(agent, Tabular) and env.num_states and not isinstance(env, Gymnasium):
            return min(max(2_000_000, 1000 * env.num_states * env.num_actions), 50_000_000)
        # An agent that skips updates needs as many more steps, up to 200,000.
        usual = _DEEP_STEPS.get(task, 100_000)
        return min(usual * getattr(agent, "train_period", 1), 200_000)

    return {"steps": max(map(steps, agents))}


def make_agent(source: Any, env: Any = None, /, **settings: Any) -> Agent:
    """An agent with checked settings.

    Args:
        source: A preset's name, `module:name`, an `Agent` or its class.
        env: If given, as for `make_env`, the agent is bound to it. A preset then also takes
            the recommended settings, as in a sweep.
    """
    if env is None:
        return agent_for(source, None).configure(settings)
    world = find_env(env).configure({})
    return agent_for(source, task_name(env, world)).configure(settings).bind(world.spec())

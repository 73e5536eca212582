"""What runs when the user does not say: the agent, its settings for a world, and the budget."""

from collections.abc import Iterable
from typing import Any

import jax

from qjax.agents.presets import find_agent
from qjax.core import Agent, Environment, HostEnv
from qjax.envs.registry import make_env
from qjax.settings import is_built_in


def agent_name(env: Environment) -> str:
    """The agent to run when none is named."""
    if env.recommended.agent or env.num_states:
        return env.recommended.agent or "q-learning"
    from qjax.parts.inputs import is_image

    return "pqn" if not isinstance(env, HostEnv) and is_image(env.spec()) else "stable-dqn"


def seen_by(agent: Agent, env: Environment) -> Environment:
    """`env` with the kind of observations that `agent` wants."""
    return env.as_states() if agent.needs_states else env


def _has_own_default(agent: Agent, key: str) -> bool:
    """Whether the user's class changed that setting."""
    built_in = next(kind for kind in type(agent).__mro__ if is_built_in(kind))
    if built_in is type(agent) or not built_in().accepts(key):
        return built_in is not type(agent)
    classes = [kind for kind in type(agent).__mro__ if not is_built_in(kind)]
    is_declared = any(key in vars(kind) for kind in classes)
    return is_declared or getattr(type(agent)(), key, None) != getattr(built_in(), key, None)


def agent_for(found: tuple[Agent, bool], env: Environment) -> Agent:
    """What `find_agent` gave. A name or a class also brings its settings for the world."""
    agent, is_named = found
    settings = agent.settings_for(seen_by(agent, env)) if is_named else {}
    if not is_built_in(type(agent).settings_for):
        return agent.configure(settings)
    usable = [key for key in settings if agent.accepts(key) and agent.in_use(key)]
    return agent.configure(
        {key: settings[key] for key in usable if not _has_own_default(agent, key)}
    )


def longest_budget(pairs: Iterable[tuple[Agent, Environment]]) -> dict[str, int]:
    """One budget for all, so that they are compared fairly. Steps go before episodes."""
    wanted = [agent.budget_for(seen_by(agent, env)) for agent, env in pairs]
    total, unit = max(wanted, key=lambda budget: (budget[1] == "steps", budget[0]))
    return {unit: total}


def bound(agent: Agent, env: Environment, steps: int = 0) -> Agent:
    """`agent` for `env` as it sees it."""
    limit = env.episode_limit
    return agent.bind(
        env.spec(), limit if isinstance(limit, jax.core.Tracer) else int(limit), steps
    )


def make_agent(source: Any, env: Any = None, /, **settings: Any) -> Any:
    """An agent with checked settings.

    Args:
        source: A preset's name, `module:name`, an `Agent` or its class.
        env: If given, as for `make_env`, the agent is bound to it. A name or a class then also
            takes the recommended settings, as in a sweep.
    """
    found = find_agent(source)
    if env is None:
        return found[0].configure(settings)
    world = make_env(env)
    agent = agent_for(found, world).configure(settings)
    return bound(agent, seen_by(agent, world))

"""Rebuilding agents, environments and policies from a result, without running anything in it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax.agents.presets import PRESETS
from qjax.analysis.data import Series
from qjax.core import Agent, Env, Spec
from qjax.engine.describe import reference
from qjax.engine.groups import named_leaves
from qjax.envs.acrobot import Acrobot
from qjax.envs.cartpole import CartPole
from qjax.envs.finite import FiniteMDP
from qjax.envs.grid import GridWorld
from qjax.envs.mountain_car import MountainCar
from qjax.envs.taxi import Taxi
from qjax.errors import InputError, unknown
from qjax.parts import policies
from qjax.schedules import Clock

# Only these are ever built from a file, so opening a stranger's result imports nothing.
_AGENTS = {reference(type(preset.agent)): type(preset.agent) for preset in PRESETS.values()}
_ENVS = {
    reference(kind): kind for kind in (Acrobot, CartPole, FiniteMDP, GridWorld, MountainCar, Taxi)
}


def saved_agent(series: Series) -> Agent | None:
    """The agent as it was trained; None if its values come from the user's own code."""
    record = series.record["agent"]
    if record["class"] not in _AGENTS or "network" in record["settings"]:
        return None
    # A loss or an optimizer may be the user's, but a policy needs neither.
    settings = {k: v for k, v in record["settings"].items() if k not in ("loss", "optimizer")}
    return _AGENTS[record["class"]]().configure(settings)


def saved_env(series: Series) -> Env | None:
    """The built-in environment that the series ran in; None for any other."""
    record = series.record["env"]
    return (
        _ENVS[record["class"]]().configure(record["settings"]) if record["class"] in _ENVS else None
    )


class Policy:
    """A saved greedy policy: call it with an observation for an action."""

    def __init__(self, agent: Agent, params: Any) -> None:
        self.agent, self.params = agent, params

    @functools.cached_property
    def _values(self) -> Callable[[Any], jax.Array]:
        return jax.jit(functools.partial(self.agent.q_values, self.params))

    def q_values(self, obs: Any) -> jax.Array:
        """Action values `[A]` of one observation."""
        spec, obs = self.agent.spec, obs if isinstance(obs, jax.Array) else np.asarray(obs)
        traced = isinstance(obs, jax.core.Tracer)
        if spec.factors and obs.shape == (len(spec.factors),):
            obs = jnp.ravel_multi_index(tuple(obs), spec.factors, "clip" if traced else "raise")
        if obs.shape != spec.obs_shape:
            raise InputError(f"an observation must have shape {spec.obs_shape}, got {obs.shape}")
        if spec.num_states and not traced and obs.item() not in range(spec.num_states):
            raise InputError(f"state {obs} is not one of the {spec.num_states} states")
        return self._values(obs.astype(spec.obs_dtype))

    def __call__(self, obs: Any, key: jax.Array | None = None) -> Any:
        """The best action. Ties go to the first, or by `key` at random, as in evaluations."""
        q = self.q_values(obs)
        action = jnp.argmax(q) if key is None else policies.greedy(key, q)
        return action if isinstance(action, jax.core.Tracer) else int(action)


def policy_of(series: Series, row: int, which: str, agent: Agent | None) -> Policy:
    """The `best` or `last` policy of the series' seed in `row`."""
    if which not in ("best", "last"):
        raise unknown("policy", which, ("best", "last"))
    agent = agent or saved_agent(series)
    if agent is None:
        raise InputError("this run used your own agent or network; pass it as agent=")
    fields: Any = {
        k: tuple(v) if isinstance(v, list) else v for k, v in series.record["spec"].items()
    }
    bound = agent.bind(Spec(**fields)).at(Clock())
    shapes = jax.eval_shape(lambda: bound.params(bound.init(jax.random.key(0))))
    saved, wanted = series.part(which), named_leaves(shapes)
    if {k: x.shape[1:] for k, x in saved.items()} != {k: x.shape for k, x in wanted.items()}:
        raise InputError("the saved networks do not fit this agent")
    leaves = [jnp.asarray(saved[name][row]) for name in wanted]
    return Policy(bound, jax.tree.unflatten(jax.tree.structure(shapes), leaves))

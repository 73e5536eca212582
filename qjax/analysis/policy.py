"""A saved greedy policy, which speaks its environment's own spaces."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax.analysis.data import Series
from qjax.backends.precision import full_precision
from qjax.backends.work import from_host, named_leaves
from qjax.core import Agent
from qjax.envs.spaces import Codec
from qjax.errors import InputError
from qjax.loop.rollout import trained
from qjax.loop.steps import allowed
from qjax.parts import policies
from qjax.rules import is_traced
from qjax.spec import Spec
from qjax.types import Array, Key, Legal, Memory, Observation, Params


class Policy:
    """Call it with an observation for an action.

    One with memory also needs `reset()` at the start of each episode. Under `jax.jit`, use `step`.
    """

    def __init__(
        self, agent: Agent, params: Params, codec: Codec | None = None, offered: Any = None
    ) -> None:
        self.agent, self.params, self.codec, self.offered = agent, params, codec, offered
        self._has_begun = False
        self._past: tuple[Memory, Array] | None = None

    def reset(self) -> None:
        """Forget the episode so far."""
        self._has_begun, self._past = True, None

    def encode(self, obs: Any) -> Observation:
        """The environment's observation as the agent sees it, checked."""
        spec = self.agent.spec
        if self.codec is not None and not self.codec.is_encoded(obs):
            obs = self.codec.encode(obs)
        if not spec.parts:
            return _checked(spec, obs)
        try:
            leaves = spec.structure.flatten_up_to(obs)
        except (ValueError, TypeError):  # the same leaves in the user's own containers
            leaves = jax.tree.leaves(obs)
        if len(leaves) != len(spec.parts):
            raise InputError(
                f"an observation must be like {spec.structure}, got {jax.tree.structure(obs)}"
            )
        return spec.structure.unflatten(map(_checked, spec.parts, leaves))

    def _legal(self, obs: Observation, legal: Any) -> Legal:
        actions = self.agent.spec.num_actions
        if legal is None:
            return None if self.offered is None else jnp.asarray(self.offered)[obs]
        legal = legal.astype(bool) if is_traced(legal) else np.asarray(legal, bool)
        if legal.shape != (actions,) or not is_traced(legal) and not legal.any():
            raise InputError(f"legal must be {actions} flags, of which at least one is true")
        return legal

    @functools.cached_property
    def _decide(self) -> Any:
        agent, params = self.agent, self.params

        def decide(
            past: Any, obs: Observation, legal: Legal, key: Key | None
        ) -> tuple[Array, Array, Memory]:
            with full_precision():
                memory = (
                    agent.first_memory(params, obs)
                    if past is None
                    else agent.next_memory(params, past[0], past[1], obs)
                )
                q = policies.masked(jnp.asarray(agent.q_values(params, memory)), legal)
            action = jnp.argmax(q).astype(jnp.int32) if key is None else policies.greedy(key, q)
            return q, allowed(action, legal), memory

        return jax.jit(decide)

    def q_values(self, obs: Any, legal: Any = None) -> Array:
        """Action values `[A]` of one observation, with −inf for an illegal action."""
        obs = self.encode(obs)
        return self._decide(self._past, obs, self._legal(obs, legal), None)[0]

    def step(
        self, past: Any, obs: Any, key: Key | None = None, legal: Any = None
    ) -> tuple[Any, Any]:
        """The best action, and the `past` for the next call; None begins an episode. It is pure."""
        obs = self.encode(obs)
        legal = self._legal(obs, legal)
        if legal is None and self.agent.spec.masked:
            raise InputError("this environment has illegal actions: pass the legal ones as legal=")
        _, action, memory = self._decide(past, obs, legal, key)
        first = self.codec.first_action if self.codec else 0
        return (action if is_traced(action) else int(action)) + first, (memory, action)

    def __call__(self, obs: Any, key: Key | None = None, legal: Any = None) -> Any:
        """The best legal action. Ties go to the first, or by `key` at random, as in evaluations."""
        if not self.agent.has_memory:
            return self.step(None, obs, key, legal)[0]
        if not self._has_begun or is_traced(obs):
            raise InputError(
                "this policy has memory: call its reset() at the start of each episode, or under"
                " jit use action, past = policy.step(past, obs)"
            )
        action, self._past = self.step(self._past, obs, key, legal)
        return action


def _checked(spec: Spec, obs: Any) -> Any:
    obs = jnp.asarray(obs) if is_traced(obs) else np.asarray(obs)
    if spec.factors and obs.shape == (len(spec.factors),):
        if not is_traced(obs) and not ((obs >= 0) & (obs < spec.factors)).all():
            raise InputError(f"state {obs} is outside {spec.factors}")
        obs = jnp.ravel_multi_index(tuple(obs.astype("int32")), spec.factors, "clip")
    if obs.shape != spec.obs_shape:
        raise InputError(f"an observation must have shape {spec.obs_shape}, got {obs.shape}")
    if spec.num_states and not is_traced(obs) and obs.item() not in range(spec.num_states):
        raise InputError(f"state {obs} is not one of the {spec.num_states} states")
    return obs.astype(spec.obs_dtype)


def params_for(agent: Agent, saved: dict[str, np.ndarray], shapes: Params = None) -> Params:
    """One run's saved arrays as the parameters of a bound `agent`, whose `shapes` may be known."""
    if shapes is None:
        shapes = jax.eval_shape(lambda: agent.params(trained(agent).init(jax.random.key(0))))
    wanted = named_leaves(shapes)
    leaves = [from_host(saved[name], like) for name, like in wanted.items() if name in saved]
    if len(saved) != len(wanted) or [x.shape for x in leaves] != [x.shape for x in wanted.values()]:
        raise InputError("the saved networks do not fit this agent")
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def policy_of(
    series: Series, row: int, which: str | int, agent: Agent, shapes: Params = None
) -> Policy:
    """The `best` or `last` policy of the series' run in `row`, or its snapshot of that number."""
    if isinstance(which, str):
        if which not in ("best", "last"):
            raise InputError(f"unknown policy {which!r}; choose from best, last")
        saved = {name: x[row] for name, x in series.part(which).items()}
    elif snapshots := series.part("snapshots"):
        saved = {name: x[row, which] for name, x in snapshots.items()}
    else:
        raise InputError("this sweep kept no snapshots; run it with snapshots=True, or --snapshots")
    spec = Spec.from_json(series.record["spec"])
    # A bound agent knows the user's own containers.
    bound = trained(agent if agent.spec.to_json() == spec.to_json() else agent.bind(spec))
    spaces, offered = series.record["env"].get("spaces"), series.arrays.get("offered")
    if offered is not None:  # nothing is known of a state that the run never met
        offered = offered[row] | ~offered[row].any(1, keepdims=True)
    params = jax.tree.map(jnp.asarray, params_for(bound, saved, shapes))
    return Policy(bound, params, spaces and Codec.from_json(spaces), offered)

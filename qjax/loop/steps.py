"""One training step, as pure functions.

`act` and `absorb` are its two halves. `step` joins them around a JAX environment, and the hosted
back end joins them from Python around a Gymnasium one.
"""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from qjax.core import Agent, Env, TimeStep, Transition
from qjax.errors import InputError
from qjax.loop.state import Live, Stream, Tally, Task, stream
from qjax.parts import random
from qjax.parts.control import select
from qjax.rules import MAX_COUNT
from qjax.schedules import Clock
from qjax.settings import is_built_in
from qjax.spec import Spec
from qjax.types import AnyArray, Array, Key, Legal, Observation, Params, Tree, World


class View(NamedTuple):
    """What an environment shows of one state."""

    obs: Observation
    legal: AnyArray


def _like(tree: Tree, example: Tree) -> Tree:
    return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), tree, example)


def as_strong(tree: Tree) -> Tree:
    """Python numbers as arrays, whose types a loop cannot change."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)


def _view(env: Env, spec: Spec, world: World, obs: Observation) -> View:
    legal = jnp.asarray(env.legal_actions(world), bool) if spec.masked else None
    return View(_like(obs, spec.blank_obs()), legal)


def reset_env(env: Env, spec: Spec, key: Key) -> tuple[World, View]:
    """`env.reset`, in the types that `spec` promises."""
    world, obs = as_strong(env.reset(key))
    return world, _view(env, spec, world, obs)


def step_env(
    env: Env, spec: Spec, key: Key, world: World, action: Array
) -> tuple[World, TimeStep, Legal]:
    """`env.step` in those types, and the legal actions after it."""
    after, seen = env.step(key, world, action)
    obs, legal = _view(env, spec, after := _like(after, world), seen.obs)
    flags = jnp.asarray(seen.terminated, bool), jnp.asarray(seen.truncated, bool)
    info = {str(name): jnp.asarray(value, jnp.float32) for name, value in seen.info.items()}
    return after, TimeStep(obs, jnp.asarray(seen.reward, jnp.float32), *flags, info), legal


def allowed(action: Array, legal: Legal) -> Array:
    """`action`, or the first legal one in place of an illegal one.

    An agent that knows nothing of masks then learns that one's value for it, and its max is right.
    """
    if legal is None:
        return action
    return jnp.where(legal[action], action, jnp.argmax(legal).astype(jnp.int32))


def never_empty(legal: Legal) -> Legal:
    """Every action in place of none, so that a maximum over them is a number."""
    return None if legal is None else legal | ~jnp.any(legal)


def _each_env(agent: Agent, function: Callable[..., Tree], *inputs: Tree) -> Tree:
    return function(*inputs) if agent.parallel_envs == 1 else jax.vmap(function)(*inputs)


def _keys(agent: Agent, key: Key) -> Key:
    return key if agent.parallel_envs == 1 else random.split(key, agent.parallel_envs)


def now(task: Task, live: Live) -> tuple[Agent, Clock]:
    """The agent with its schedules read, and the clock that they were read at."""
    clock = task.budget.clock(live.step, live.tally.episodes)
    return task.agent.at(clock), clock


def _facing(task: Task, live: Live, view: View) -> Live:
    """`live` with the legal actions of `view`."""
    if view.legal is None:
        return live
    stuck, offered = ~jnp.all(jnp.any(view.legal, -1)) | jnp.asarray(live.stuck), live.offered
    if offered is not None:
        offered = offered.at[view.obs].set(offered[view.obs] | view.legal)
    return live._replace(
        legal=_each_env(task.agent, never_empty, view.legal), stuck=stuck, offered=offered
    )


def begin(task: Task, seed: Array, world: World, view: View, given: Params = None) -> Live:
    """A run at step 0, facing `view`, with the parameters `given` if there are any."""
    agent, spec, envs = task.agent.at(Clock()), task.agent.spec, task.agent.parallel_envs
    state = as_strong(agent.init(stream(seed, Stream.INIT)))
    state = state if given is None else agent.start_from(state, given)
    memory = _each_env(agent, lambda obs: agent.first_memory(agent.params(state), obs), view.obs)
    learns_masks = spec.masked and spec.num_states and task.truth is None
    offered = jnp.zeros((spec.num_states, spec.num_actions), bool) if learns_masks else None
    stuck = jnp.bool_(False) if spec.masked else None
    tally = Tally.empty((envs,) if envs > 1 else ())
    live = Live(jnp.int32(0), state, world, as_strong(memory), None, tally, stuck, offered)
    return _facing(task, live, view)


def act(task: Task, seed: Array, live: Live) -> Array:
    """The first half of a step: the agent's action in each environment."""
    agent, _ = now(task, live)
    takes_legal = "legal" in inspect.signature(agent.act).parameters

    def choose(key: Key, memory: Tree, legal: Legal, env: Array) -> Array:
        action = jnp.asarray(
            agent.act(
                agent.state_in(live.agent, env),
                key,
                memory,
                **{"legal": legal} if takes_legal else {},
            )
        )
        if action.shape != ():
            raise InputError(f"act must return one action, got shape {action.shape}")
        return action.astype(jnp.int32)

    keys = _keys(agent, stream(seed, Stream.ACT, live.step))
    envs = jnp.arange(agent.parallel_envs) if agent.parallel_envs > 1 else 0
    return _each_env(agent, choose, keys, live.memory, live.legal, envs)


def played(task: Task, live: Live, action: Array) -> Array:
    """What each environment is given for the agent's action."""
    return _each_env(task.agent, allowed, action, live.legal)


def absorb(
    task: Task, seed: Array, live: Live, action: Array, seen: TimeStep, legal: Legal, facing: View
) -> Live:
    """The second half: learn from what was `seen`, then face what follows any reset."""
    agent, clock = now(task, live)
    params, done = agent.params(live.agent), seen.terminated | seen.truncated
    next_memory, memory = seen.obs, facing.obs
    if agent.has_memory:

        def remember(memory: Tree, action: Array, obs: Tree, first: Tree, done: Array) -> Tree:
            after = _like(agent.next_memory(params, memory, action, obs), memory)
            return after, select(done, _like(agent.first_memory(params, first), memory), after)

        next_memory, memory = _each_env(
            agent, remember, live.memory, action, seen.obs, facing.obs, done
        )
    masks = live.legal, _each_env(agent, never_empty, legal) if legal is not None else None
    transition = Transition(live.memory, action, seen.reward, next_memory, *seen[2:4], *masks)
    state = agent.observe(live.agent, stream(seed, Stream.OBSERVE, live.step), transition, clock)
    _require_same_layout(agent, live.agent, state := as_strong(state))
    tally, step = live.tally.add(seen.reward, done), live.step + agent.parallel_envs
    return _facing(task, live._replace(step=step, agent=state, memory=memory, tally=tally), facing)


def _require_same_layout(agent: Agent, before: Tree, after: Tree) -> None:
    layouts = [jax.tree.map(lambda x: (x.shape, x.dtype.name), state) for state in (before, after)]
    if layouts[0] != layouts[1]:
        name = type(agent).__name__
        raise InputError(
            f"{name}: init gives a state of {layouts[0]} but observe gives {layouts[1]}"
        )


def first_view(task: Task, seed: Array) -> tuple[World, View]:
    """How a run's JAX environments begin."""
    agent, keys = task.agent, _keys(task.agent, stream(seed, Stream.FIRST_RESET))
    return _each_env(agent, lambda key: reset_env(task.env, agent.spec, key), keys)


def start(task: Task, seed: Array, given: Params = None) -> Live:
    """A run at step 0 in a JAX environment."""
    return begin(task, seed, *first_view(task, seed), given)


def _spoiled_if_out_of_range(spec: Spec, action: Array, seen: TimeStep) -> TimeStep:
    """JAX would clamp the index and carry on. A NaN reward gets the run flagged instead."""
    valid = (action >= 0) & (action < spec.num_actions)
    if spec.num_states:
        valid &= (seen.obs >= 0) & (seen.obs < spec.num_states)
    return seen._replace(reward=jnp.where(valid, seen.reward, jnp.nan))


def move(task: Task, seed: Array, live: Live, action: Array) -> tuple[World, TimeStep, Legal, View]:
    """Step each JAX environment, with its time limit, and reset it if its episode ends."""
    agent, env, spec = task.agent, task.env, task.agent.spec

    def one(key: Key, reset_key: Key, world: World, action: Array, length: Array) -> Tree:
        world, seen, legal = step_env(env, spec, key, world, action)
        if not (is_built_in(type(env)) and is_built_in(type(agent))):
            seen = _spoiled_if_out_of_range(spec, action, seen)
        seen = seen._replace(truncated=seen.truncated | (length + 1 == env.time_limit))
        after, facing = lax.cond(
            seen.terminated | seen.truncated,
            lambda: reset_env(env, spec, reset_key),
            lambda: (world, View(seen.obs, legal)),
        )
        return after, seen, legal, facing

    keys = (_keys(agent, stream(seed, use, live.step)) for use in (Stream.STEP, Stream.RESET))
    return _each_env(agent, one, *keys, live.world, played(task, live, action), live.tally.length)


def step(task: Task, seed: Array, live: Live) -> Live:
    """One whole step in a JAX environment."""
    action = act(task, seed, live)
    world, seen, legal, facing = move(task, seed, live, action)
    return absorb(task, seed, live, action, seen, legal, facing)._replace(world=world)


def owes_steps(task: Task, live: Live, evaluations: Array) -> Array:
    """Whether the run must train further before its next evaluation."""
    short = task.budget.spent(live.step, live.tally.episodes) < task.budget.mark(evaluations)
    if task.budget.unit == "steps":
        return short
    # A budget in episodes would never end if one episode did not.
    patience = min(max(1_000_000, 1000 * task.agent.spec.num_states), MAX_COUNT)
    return short & (jnp.min(live.tally.length) < patience) & (live.step < MAX_COUNT)

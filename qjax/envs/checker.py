"""Checks that a pure-JAX environment keeps the contract, and names what is wrong if not."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax.blame import blaming
from qjax.core import Env, TimeStep
from qjax.errors import InputError
from qjax.settings import as_arrays
from qjax.types import Key


def _pair(result: Any, complaint: str) -> tuple[Any, Any]:
    if not isinstance(result, tuple) or len(result) != 2:
        raise InputError(complaint)
    return result


def _layout(tree: Any) -> Any:
    """Shapes and kinds of number, which must not change from step to step."""
    return jax.tree.map(
        lambda leaf: f"{leaf.dtype.name.rstrip('0123456789')}{list(leaf.shape)}", tree
    )


def check_shapes(env: Env) -> None:
    """The part of `check_env` that needs no compile. Every sweep runs it."""
    name = type(env).__name__
    if not isinstance(env, Env):
        raise InputError(f"an environment must be an instance of a qjax.Env subclass, got {env!r}")
    with blaming(f"{name}.num_actions"):
        if not isinstance(env.num_actions, int | np.integer) or env.num_actions < 1:
            raise InputError(f"{name}.num_actions must be a whole number of at least 1")
    traced, key = as_arrays(env), jax.eval_shape(jax.random.key, 0)
    with blaming(f"{name}.reset"):
        first = jax.eval_shape(lambda env, key: env.reset(key), traced, key)
    state, obs = _pair(first, f"{name}.reset must return (state, obs)")
    if not sum(leaf.size for leaf in jax.tree.leaves(obs)):
        raise InputError(f"{name}: the observation has size 0")
    with blaming(f"{name}.legal_actions"):
        legal = jax.eval_shape(lambda env, state: env.legal_actions(state), traced, state)
    if legal is not None and (
        getattr(legal, "shape", None) != (env.num_actions,) or legal.dtype != bool
    ):
        raise InputError(
            f"{name}.legal_actions must give {env.num_actions} bools, got {_layout(legal)}"
        )
    with blaming(f"{name}.step"):
        stepped = jax.eval_shape(
            lambda env, *rest: env.step(*rest), traced, key, state, np.int32(0)
        )
    complaint = f"{name}.step must return (state, qjax.TimeStep(obs, reward, terminated))"
    next_state, seen = _pair(stepped, complaint)
    if not isinstance(seen, TimeStep):
        raise InputError(complaint)
    for what, before, after in (("state", state, next_state), ("observation", obs, seen.obs)):
        if _layout(before) != _layout(after):
            raise InputError(
                f"{name}: the {what} is {_layout(before)} after reset"
                f" but {_layout(after)} after step"
            )
    for field in ("reward", "terminated", "truncated"):
        value = getattr(seen, field)
        if getattr(value, "shape", None) != ():
            raise InputError(f"{name}.step: {field} must be a scalar, got {_layout(value)}")
        if field != "reward" and value.dtype != bool:
            raise InputError(f"{name}.step: {field} must be a bool, got {value.dtype}")
    if not isinstance(seen.info, Mapping) or any(
        getattr(x, "shape", 1) != () for x in seen.info.values()
    ):
        raise InputError(f"{name}.step: info must be a dict of scalars, got {_layout(seen.info)}")
    is_whole = getattr(obs, "shape", None) == () and jnp.issubdtype(obs.dtype, jnp.integer)
    if env.num_states and not is_whole:
        raise InputError(f"{name} has num_states, so its observation must be one integer")


def check_env(env: Env, episodes: int = 64, steps: int = 200) -> None:
    """Raise `InputError` if `env` breaks the contract, on paper or in random play."""
    check_shapes(env := env.configure({}) if isinstance(env, Env) else env)
    name = type(env).__name__

    def play(key: Key) -> Any:
        def move(carry: Any, key: Key) -> Any:
            (state, going), (choose, chance) = carry, jax.random.split(key)
            legal = env.legal_actions(state)
            odds = jnp.ones(env.num_actions) if legal is None else jnp.float32(legal)
            after, seen = env.step(chance, state, jax.random.categorical(choose, jnp.log(odds)))
            still = going & ~jnp.logical_or(seen.terminated, seen.truncated)
            # An episode that has ended stays where it was last legal to act.
            after = jax.tree.map(
                lambda new, old: jnp.where(still, new, old).astype(old.dtype), after, state
            )
            return (after, still), (seen.obs, seen.reward, going, going & (odds.sum() == 0))

        keys = jax.random.split(key, steps + 1)
        state, obs = jax.tree.map(jnp.asarray, env.reset(keys[0]))
        later = keys[1 : 1 + (env.time_limit or steps)]
        return obs, jax.lax.scan(move, (state, jnp.bool_(True)), later)[1]

    keys = jax.random.split(jax.random.key(0), episodes)
    with blaming(f"{name} in random play"):
        # Two traces, so that randomness or state outside JAX shows as a difference.
        once, twice = (jax.device_get(jax.jit(jax.vmap(lambda key: play(key)))(keys)) for _ in "12")
    first, (later, rewards, going, stuck) = once
    if stuck.any():
        raise InputError(
            f"{name} has a state with no legal action, in which the episode has not ended"
        )
    observations = jax.tree.leaves(
        jax.tree.map(lambda a, b: np.concatenate([a, b[going]]), first, later)
    )
    for what, arrays in (("an observation", observations), ("a reward", [rewards[going]])):
        if not all(np.isfinite(values).all() for values in arrays):
            raise InputError(f"{name} gave {what} that is NaN or infinite")
    if env.num_states:
        states = observations[0].astype(np.int64)
        if len(outside := states[(states < 0) | (states >= env.num_states)]):
            raise InputError(
                f"{name} gave observation {outside[0]}, outside its {env.num_states} states"
            )
    pairs = zip(jax.tree.leaves(once), jax.tree.leaves(twice), strict=True)
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
        raise InputError(f"{name} is not pure: the same key gave two results; draw only from `key`")

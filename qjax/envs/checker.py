"""Checks that a pure-JAX environment keeps the contract, and names what is wrong if not."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax.core import Env, TimeStep
from qjax.errors import InputError
from qjax.settings import as_arrays

_HINTS = {
    jax.errors.ConcretizationTypeError: "it needs a traced value in Python; use jnp.where"
    " in place of if, and declare settings that decide shapes with qjax.static",
    jax.errors.TracerArrayConversionError: "it passes a traced value to NumPy; use jax.numpy",
    jax.errors.TracerIntegerConversionError: "it indexes a Python list with a traced value;"
    " make the list a jnp.array",
}


@contextlib.contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Turn a failure inside users' code into a one-line `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        hint = next((hint for kind, hint in _HINTS.items() if isinstance(error, kind)), None)
        cause = hint or f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise InputError(f"{culprit} fails under jit: {cause}") from error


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
    if not isinstance(obs, jax.ShapeDtypeStruct):
        raise InputError(f"{name}: the observation must be one array; concatenate its parts")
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
    if env.num_states and (obs.shape != () or not jnp.issubdtype(obs.dtype, jnp.integer)):
        raise InputError(f"{name} has num_states, so its observation must be one integer")


def check_env(env: Env, episodes: int = 64, steps: int = 200) -> None:
    """Raise `InputError` if `env` breaks the contract, on paper or in random play."""
    check_shapes(env := env.configure({}) if isinstance(env, Env) else env)
    name = type(env).__name__

    def play(key: jax.Array) -> Any:
        def move(carry: Any, key: jax.Array) -> Any:
            state, going = carry
            choose, chance = jax.random.split(key)
            after, seen = env.step(
                chance, state, jax.random.randint(choose, (), 0, env.num_actions)
            )
            after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, state)
            still = going & ~jnp.logical_or(seen.terminated, seen.truncated)
            return (after, still), (seen.obs, seen.reward, going)

        keys = jax.random.split(key, steps + 1)
        state, obs = jax.tree.map(jnp.asarray, env.reset(keys[0]))
        return obs, jax.lax.scan(
            move, (state, jnp.bool_(True)), keys[1 : 1 + (env.time_limit or steps)]
        )[1]

    keys = jax.random.split(jax.random.key(0), episodes)
    with blaming(f"{name} in random play"):
        # Two traces, so that randomness or state outside JAX shows as a difference.
        once, twice = (jax.device_get(jax.jit(jax.vmap(lambda key: play(key)))(keys)) for _ in "12")
    first, (later, rewards, going) = once
    observations = np.concatenate([first, later[going]])
    for what, values in (("an observation", observations), ("a reward", rewards[going])):
        if not np.isfinite(values).all():
            raise InputError(f"{name} gave {what} that is NaN or infinite")
    outside = observations[(observations < 0) | (observations >= env.num_states)]
    if env.num_states and len(outside):
        raise InputError(
            f"{name} gave observation {outside[0]}, outside its {env.num_states} states"
        )
    pairs = zip(jax.tree.leaves(once), jax.tree.leaves(twice), strict=True)
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
        raise InputError(f"{name} is not pure: the same key gave two results; draw only from `key`")

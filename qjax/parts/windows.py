"""The latest n transitions, folded into one n-step experience before they reach the replay."""

from typing import Any

import jax
import jax.numpy as jnp

from qjax.core import Transition
from qjax.parts.control import read
from qjax.parts.replay import Experience
from qjax.parts.targets import n_step_return


def slide(window: Transition, newest: Transition) -> Transition:
    """Drop the oldest of `[n]` transitions and append `newest`."""

    def shift(old: jax.Array, new: Any) -> jax.Array:
        return jnp.concatenate([old[1:], jnp.asarray(new, old.dtype)[None]])

    return jax.tree.map(shift, window, newest)


def fold(window: Transition, gamma: Any) -> Experience:
    """The experience that starts at the oldest of `[n]` transitions and stays in its episode."""
    reward, discount, last = n_step_return(window.reward, window.terminated, window.done, gamma)
    return Experience(
        window.obs[0], window.action[0], reward, discount, read(window.next_obs, last)
    )

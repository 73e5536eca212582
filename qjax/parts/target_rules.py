"""The `target` slot: which network the bootstrap uses."""

import jax
import jax.numpy as jnp
import optax

from qjax.parts.control import crossings, when
from qjax.settings import count, rate
from qjax.slots import Part
from qjax.types import Params, State, Whole


class TargetRule(Part):
    """Keeps the target network's parameters. By default, a copy that never changes."""

    def init(self, online: Params) -> State:
        """Its state at the start."""
        return jax.tree.map(jnp.copy, online)

    def params(self, state: State, online: Params) -> Params:
        """The parameters to bootstrap from."""
        return state

    def after_update(self, state: State, online: Params) -> State:
        """Its state after a gradient step."""
        return state

    def after_steps(self, state: State, online: Params, before: Whole, steps: int) -> State:
        """Its state after `steps` environment steps, which follow `before` others."""
        return state


class Periodic(TargetRule, name="periodic"):
    """A copy of the online network, renewed now and then (Mnih et al., 2015)."""

    target_period: int = count(
        500, "environment steps between copies; auto follows the budget", low=1, auto=True
    )

    def after_steps(self, state: State, online: Params, before: Whole, steps: int) -> State:
        return when(crossings(before, steps, self.target_period) > 0, lambda _: online, state)


class Polyak(TargetRule, name="polyak"):
    """A moving average of the online network's weights (Lillicrap et al., 2016)."""

    polyak_rate: float = rate(0.01, "share that the target moves at each update", low=0, high=1)

    def after_update(self, state: State, online: Params) -> State:
        moved = optax.incremental_update(online.variables, state.variables, self.polyak_rate)
        kept = jax.tree.map(lambda new, old: new.astype(old.dtype), moved, state.variables)
        return online._replace(variables=kept)


class Online(TargetRule, name="online"):
    """No target network at all."""

    def init(self, online: Params) -> State:
        return None

    def params(self, state: State, online: Params) -> Params:
        return online

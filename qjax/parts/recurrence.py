"""Any Flax recurrent cell, between the layers that feed it and read it."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from qjax.errors import InputError
from qjax.types import Array, Tree


def built_cell(cell: Any, features: int) -> Any:
    """A Linen cell, from one or from a class or function of the number of features."""
    cell = cell if isinstance(cell, nn.Module) else cell(features)
    if not isinstance(cell, nn.Module) or not hasattr(cell, "initialize_carry"):
        raise InputError("cell must be a Linen recurrent cell, such as flax.linen.LSTMCell")
    return cell


class Recurrent(nn.Module):
    """`cell` is one that `built_cell` gave."""

    cell: Any
    features: int
    num_actions: int
    outputs: int

    def setup(self) -> None:
        self.norm_in, self.norm_out = nn.LayerNorm(), nn.LayerNorm()
        self.from_action = nn.Dense(self.features, use_bias=False)
        self.hidden, self.last = nn.Dense(2 * self.features), nn.Dense(self.outputs)

    @nn.nowrap
    def first_carry(self, batch: int) -> Tree:
        """The cell's state at the start of an episode."""
        return self.cell.initialize_carry(jax.random.key(0), (batch, self.features))

    def take(self, encoded: Array, last_action: Array) -> Array:
        """The cell's inputs `[B, features]`."""
        taken = jax.nn.one_hot(last_action, self.num_actions, dtype=jnp.float32)
        return nn.relu(self.norm_in(encoded + self.from_action(taken)))

    def step(self, carry: Tree, inputs: Array) -> tuple[Tree, Array]:
        """The cell's next state, and its outputs beside its inputs."""
        carry, outputs = self.cell(carry, inputs)
        return carry, jnp.concatenate([outputs, inputs], -1)

    def read_out(self, features: Array) -> Array:
        """`[B, outputs]`."""
        return self.last(nn.relu(self.norm_out(self.hidden(features))))

    def __call__(self) -> Array:
        """One step from zeros, which creates the parameters."""
        inputs = self.take(jnp.zeros((1, self.features), jnp.float32), jnp.zeros(1, jnp.int32))
        return self.read_out(self.step(self.first_carry(1), inputs)[1])

"""Users' Flax networks, Linen or NNX, behind the same `init` and `apply` as the built-in one."""

import dataclasses
import inspect
import sys
from typing import Any

import flax.linen as nn
import jax

from qjax.errors import InputError
from qjax.parts import networks, random
from qjax.parts.matmul import full_precision


def _takes(function: Any, name: str) -> bool:
    return name in inspect.signature(function).parameters


@dataclasses.dataclass(frozen=True)
class CustomNetwork:
    """Wraps a Linen module, a Linen `make(outputs)` or an NNX `make(inputs, outputs, rngs)`.

    The network maps a batch of observations to `[B, outputs]`. If its call takes `train`, that is
    true while learning, when dropout gets a key and batch statistics move.
    """

    make: Any
    num_actions: int
    atoms: int = 1
    dueling: bool = False

    @property
    def outputs(self) -> int:
        """How many numbers the network must give for each observation."""
        return (self.num_actions + self.dueling) * self.atoms

    def _module(self, inputs: jax.Array) -> tuple[Any, bool]:
        """The network in Linen, and whether its call takes `train`."""
        # NNX loads only if the user's code did: it does not import with every JAX.
        nnx: Any = sys.modules.get("flax.nnx")
        if isinstance(self.make, getattr(nnx, "Module", ())) or not callable(self.make):
            raise InputError(
                "network must be a Linen module, or a class or function that builds a network;"
                " a built NNX module would give every seed the same weights"
            )
        if isinstance(self.make, nn.Module):
            return self.make, _takes(self.make.__call__, "train")
        if nnx and (nnx.Module in getattr(self.make, "__mro__", ()) or _takes(self.make, "rngs")):
            sizes = (inputs.shape[-1], self.outputs)
            built = nnx.eval_shape(lambda: self.make(*sizes, rngs=nnx.Rngs(0)))
            wrapped = nnx.bridge.ToLinen(self.make, args=sizes, metadata_fn=None)
            return wrapped, _takes(built.__call__, "train")
        module = self.make(self.outputs)
        return module, _takes(module.__call__, "train")

    def init(self, key: jax.Array, inputs: jax.Array) -> Any:
        """The network's variables."""
        module, has_modes = self._module(inputs)
        keys = {"params": key, "dropout": random.fold(key, 0)}
        return dict(module.init(keys, inputs, **({"train": False} if has_modes else {})))

    def apply(
        self, variables: Any, inputs: jax.Array, key: jax.Array | None, train: bool
    ) -> tuple[jax.Array, Any]:
        """Outputs `[B, A, atoms]`, and the variables with their statistics moved on."""
        module, has_modes = self._module(inputs)
        with jax.default_matmul_precision(full_precision()):
            outputs, changed = module.apply(
                variables,
                inputs,
                rngs={"dropout": jax.random.key(0) if key is None else key},
                mutable=["batch_stats"],
                **({"train": train} if has_modes else {}),
            )
        if outputs.shape != (len(inputs), self.outputs):
            raise InputError(
                f"network must map a batch to shape {(len(inputs), self.outputs)},"
                f" got {outputs.shape}"
            )
        outputs = outputs.reshape(len(inputs), -1, self.atoms)
        if self.dueling:
            outputs = networks.dueling(outputs[:, :1], outputs[:, 1:])
        return outputs, {**variables, **changed}

"""The `network` slot: the built-in network, or the user's in Linen or NNX."""

import inspect
import sys
from typing import Any, NamedTuple

import flax.linen as nn
import jax

from qjax.errors import InputError
from qjax.parts import random
from qjax.parts.inputs import channels_last
from qjax.parts.layers import INITIALIZERS, Convolutions, QNetwork
from qjax.settings import hidden, static
from qjax.slots import Part
from qjax.types import Array, Key, Real, Tree

CONVOLUTIONS: dict[str, Convolutions] = {
    "none": (),
    "minatar": ((16, 3, 1),),
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
}


class Wanted(NamedTuple):
    """What the agent's other parts ask of its network."""

    outputs: int
    noise_scale: Real | None = None


class Network(Part):
    """Maps a batch of float inputs to `[B, outputs]`."""

    def arrange(self, inputs: Array) -> Array:
        """One array of a batch of observations, in the layout that this network takes."""
        return inputs

    def init(self, key: Key, inputs: Tree, wanted: Wanted) -> Tree:
        """Flax variables, whose `params` are trained."""
        raise NotImplementedError

    def apply(
        self, variables: Tree, inputs: Tree, wanted: Wanted, key: Key | None, train: bool
    ) -> tuple[Array, Tree]:
        """The outputs, and the variables with any statistics moved on. A key turns noise on."""
        raise NotImplementedError

    @classmethod
    def adopt(cls, slot: str, value: Any) -> Part:
        if value is None:
            return BuiltIn()
        if isinstance(value, getattr(_nnx(), "Module", ())) or not callable(value):
            raise InputError(
                "network must be a Linen module, or a class or function that builds a network;"
                " a built NNX module would give every seed the same weights"
            )
        return OwnNetwork(make=value)


class BuiltIn(Network, name="built-in"):
    """ReLU layers, behind convolutions if the observations are pictures."""

    hidden: tuple[int, ...] = static((64, 64), "widths of the ReLU layers", low=1)
    convolutions: str = static(
        "auto", "layers in front; auto picks by the image's size", choices=("auto", *CONVOLUTIONS)
    )
    channels: str = static(
        "auto", "which axis of a picture holds them", choices=("auto", "first", "last")
    )
    layer_norm: bool = static(False, "LayerNorm before each ReLU")
    initializer: str = static("lecun", "how weights start", choices=tuple(INITIALIZERS))

    def arrange(self, inputs: Array) -> Array:
        return channels_last(inputs, self.channels)

    def _convolutions(self, shape: tuple[int, ...], is_alone: bool) -> Convolutions:
        side = min(shape[:2]) if len(shape) == 3 else 0
        if self.convolutions == "auto" or not (side or is_alone):
            return CONVOLUTIONS["nature" if side >= 36 else "minatar" if side >= 3 else "none"]
        for _, window, stride in CONVOLUTIONS[self.convolutions]:
            if side < window:
                raise InputError(f"convolutions={self.convolutions} do not fit inputs of {shape}")
            side = (side - window) // stride + 1
        return CONVOLUTIONS[self.convolutions]

    def _module(self, inputs: Tree, wanted: Wanted) -> QNetwork:
        leaves = jax.tree.leaves(inputs)
        convolutions = tuple(self._convolutions(x.shape[1:], len(leaves) == 1) for x in leaves)
        options = self.layer_norm, self.initializer, wanted.noise_scale
        return QNetwork(wanted.outputs, self.hidden, convolutions, *options)

    def init(self, key: Key, inputs: Tree, wanted: Wanted) -> Tree:
        return self._module(inputs, wanted).init(key, inputs)

    def apply(
        self, variables: Tree, inputs: Tree, wanted: Wanted, key: Key | None, train: bool
    ) -> tuple[Any, Tree]:
        return self._module(inputs, wanted).apply(variables, inputs, key), variables


def _nnx() -> Any:
    """NNX, only if the user's code loaded it: it does not import with every JAX."""
    return sys.modules.get("flax.nnx")


def _takes(function: Any, name: str) -> bool:
    return name in inspect.signature(function).parameters


class OwnNetwork(Network):
    """A Linen module, a Linen `make(outputs)` or an NNX `make(inputs, outputs, rngs)`.

    While it learns, dropout gets a key and batch statistics move. A network is told which through
    its call's `train`, and one in NNX also through `train()` and `eval()`.
    """

    make: Any = hidden(None)

    def choice(self) -> Any:
        return self.make

    def _module(self, inputs: Tree, outputs: int, train: bool) -> tuple[Any, dict[str, bool]]:
        """The network in Linen, and the keywords of its call."""
        nnx, module = _nnx(), self.make
        if isinstance(module, nn.Module):
            call = module.__call__
        elif nnx and (nnx.Module in getattr(module, "__mro__", ()) or _takes(module, "rngs")):

            def in_mode(*sizes: Any, rngs: Any) -> Any:
                built = self.make(*sizes, rngs=rngs)
                (built.train if train else built.eval)()
                return built

            sizes = (jax.tree.map(lambda leaf: leaf.shape[-1], inputs), outputs)
            call = nnx.eval_shape(lambda: in_mode(*sizes, rngs=nnx.Rngs(0))).__call__
            module = nnx.bridge.ToLinen(in_mode, args=sizes, metadata_fn=None)
        else:
            module = module(outputs)
            call = module.__call__
        return module, {"train": train} if _takes(call, "train") else {}

    def init(self, key: Key, inputs: Tree, wanted: Wanted) -> Tree:
        if wanted.noise_scale is not None:
            raise InputError(
                "noisy exploration needs the built-in network; set exploration=epsilon"
            )
        module, mode = self._module(inputs, wanted.outputs, False)
        return dict(module.init({"params": key, "dropout": random.fold(key, 0)}, inputs, **mode))

    def apply(
        self, variables: Tree, inputs: Tree, wanted: Wanted, key: Key | None, train: bool
    ) -> tuple[Array, Tree]:
        module, mode = self._module(inputs, wanted.outputs, train)
        rngs = {"dropout": jax.random.key(0) if key is None else key}
        outputs, moved = module.apply(variables, inputs, rngs=rngs, mutable=["batch_stats"], **mode)
        shape = len(jax.tree.leaves(inputs)[0]), wanted.outputs
        if getattr(outputs, "shape", None) != shape:
            got = getattr(outputs, "shape", type(outputs).__name__)
            raise InputError(f"network must map a batch to shape {shape}, got {got}")
        return outputs.astype("float32"), {**variables, **moved}

"""The `optimizer` slot. Optimizers are built inside the trace, so that their rates can be swept."""

from typing import Any

import jax
import optax

from qjax.errors import InputError
from qjax.settings import hidden, number, rate, static
from qjax.slots import Part
from qjax.types import Real, Tree


class Optimizer(Part):
    """Builds an optax optimizer from the learning rate of the moment."""

    def build(self, learning_rate: Real) -> optax.GradientTransformation:
        """The optimizer."""
        raise NotImplementedError(f"{type(self).__name__} does not define build(learning_rate)")

    @classmethod
    def adopt(cls, slot: str, value: Any) -> Part:
        if isinstance(value, optax.GradientTransformation):
            raise InputError(
                "optimizer must be a function of the learning rate, such as optax.lion;"
                " a built one would ignore learning_rate"
            )
        if not callable(value):
            raise InputError("optimizer must be a name or a function")
        return OwnOptimizer(make=value)


class Adam(Optimizer, name="adam"):
    """Kingma and Ba (2015)."""

    adam_epsilon: float = number(1e-8, "Adam's ε", positive=True)

    def build(self, learning_rate: Real) -> optax.GradientTransformation:
        return optax.adam(learning_rate, eps=self.adam_epsilon)


class SGD(Optimizer, name="sgd"):
    """Gradient descent with momentum."""

    momentum: float = rate(0.9, "SGD's momentum", low=0, high=1)

    def build(self, learning_rate: Real) -> optax.GradientTransformation:
        return optax.sgd(learning_rate, self.momentum)


class RMSProp(Optimizer, name="rmsprop"):
    """Centred RMSProp with a decay of 0.95, as in the 2015 paper.

    Its ε of 0.01 was for the sum of 32 losses; qjax takes their mean.
    """

    rmsprop_epsilon: float = number(0.01 / 32**2, "RMSProp's ε", positive=True)
    epsilon_in_root: bool = static(True, "add that ε under the square root, not after it")

    def build(self, learning_rate: Real) -> optax.GradientTransformation:
        return optax.rmsprop(
            learning_rate,
            decay=0.95,
            eps=self.rmsprop_epsilon,
            eps_in_sqrt=self.epsilon_in_root,
            centered=True,
        )


def _is_injected(state: Tree) -> bool:
    return hasattr(state, "hyperparams") and hasattr(state, "_replace")


class OwnOptimizer(Optimizer):
    """The user's function from a learning rate to an optax optimizer."""

    make: Any = hidden(None)

    def choice(self) -> Any:
        return self.make

    def build(self, learning_rate: Real) -> optax.GradientTransformation:
        optimizer = self.make(learning_rate)

        def update(grads: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
            # `optax.inject_hyperparams` reads its rates from its state, where the first ones stay.
            state = jax.tree.map(
                lambda old, new: (
                    old._replace(hyperparams=new.hyperparams) if _is_injected(old) else old
                ),
                state,
                optimizer.init(params),
                is_leaf=_is_injected,
            )
            return optimizer.update(grads, state, params)

        return optax.GradientTransformation(optimizer.init, update)


def kernel_decay(strength: Real) -> optax.GradientTransformation:
    """An L2 penalty on weight matrices that leaves biases alone."""
    return optax.add_decayed_weights(
        strength, mask=lambda params: jax.tree.map(lambda leaf: leaf.ndim > 1, params)
    )

"""Losses between predictions `[B]` and targets `[B]`, one value per sample."""

from collections.abc import Callable

import chex
import jax
import optax

from qjax.errors import InputError
from qjax.types import Array

Loss = Callable[[Array, Array], Array]
LOSSES: dict[str, Loss] = {"huber": optax.huber_loss, "squared": optax.l2_loss}


def sample_losses(loss: str | Loss, prediction: Array, target: Array) -> Array:
    """Apply a named or custom loss, with no broadcasting and no gradient through the target."""
    chex.assert_equal_shape([prediction, target])
    function = LOSSES[loss] if isinstance(loss, str) else loss
    losses = function(prediction, jax.lax.stop_gradient(target))
    if losses.shape != prediction.shape:
        raise InputError(
            f"loss must return one value per sample, shape {prediction.shape}; got {losses.shape}"
        )
    return losses

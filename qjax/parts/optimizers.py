"""Optax optimizers, built inside the trace so that their rates can be swept."""

from typing import Any

import jax
import jax.numpy as jnp
import optax


def adam(
    learning_rate: Any, b1: float = 0.9, b2: float = 0.999, eps: Any = 1e-8
) -> optax.GradientTransformation:
    """`optax.adam` with both bias corrections folded into scalars: one division per weight."""

    def update(grads: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        count = optax.safe_increment(state.count)
        mu = optax.tree.update_moment(grads, state.mu, b1, 1)
        nu = optax.tree.update_moment(grads, state.nu, b2, 2)
        elapsed = count.astype(jnp.float32)
        spread = jnp.sqrt(1 - b2**elapsed)
        size, floor = -learning_rate * spread / (1 - b1**elapsed), eps * spread
        updates = jax.tree.map(lambda m, v: size * m / (jnp.sqrt(v) + floor), mu, nu)
        return updates, optax.ScaleByAdamState(count, mu, nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


def kernel_decay(strength: Any) -> optax.GradientTransformation:
    """An L2 penalty on weight matrices that leaves biases alone."""
    return optax.add_decayed_weights(
        strength, mask=lambda params: jax.tree.map(lambda leaf: leaf.ndim > 1, params)
    )


def clip_by_norm(limit: Any) -> optax.GradientTransformation:
    """Scale gradients down to a global norm of `limit`, through one scalar."""

    def clip(grads: Any, params: Any) -> Any:
        scale = limit / jnp.maximum(optax.tree.norm(grads), limit)
        return optax.tree.scale(scale, grads)

    return optax.stateless(clip)

"""Which of a graph's values XLA must keep in memory, and not fuse into their users or copy."""

import jax.numpy as jnp

from qjax.backends.cpu import indexing, kernel, reductions
from qjax.tracing.graph import Op, Value

_WORTH_ORDERING = 256  # bytes
_SLICES = ("dynamic_slice", "gather", "dynamic_update_slice", *indexing.SCATTERS)
WORTH_HOLDING, LARGE = 256, 2**13  # numbers


def overwritten(op: Op) -> list[Value]:
    """The arrays that an operation had better change in place."""
    if op.name == "while":
        arrays = op.inputs
    elif op.name == "cond":
        arrays = [] if op.bodies[0].ops else op.bodies[0].outputs
    else:
        arrays = op.inputs[:1] if op.name in (*indexing.SCATTERS, "dynamic_update_slice") else []
    is_indexed = op.name not in ("while", "cond")
    return [x for x in arrays if x.nbytes >= _WORTH_ORDERING and (is_indexed or _is_sliced(x))]


def is_worth_holding(value: Value) -> bool:
    """Whether it is in memory anyway, so that its other users need not compute it again."""
    if any(x and x.name == "conv_general_dilated" for x in value.users):
        return True
    is_read = any(
        x and (x.name == "dot_general" or x.name in reductions.FOLDS) for x in value.users
    )
    return is_read and len(value.users) > 1 and value.aval.size >= WORTH_HOLDING


def has_short_rows(value: Value) -> bool:
    """Whether it is a large array of rows of one vector, which a loop of its own computes."""
    is_read = any(x is None or x.name not in kernel.ELEMENTWISE - {"neg"} for x in value.users)
    is_long = value.aval.size >= LARGE and value.aval.dtype == jnp.float32
    return (
        is_long
        and is_read
        and value.shape[-1] in (8, 16)
        and bool(value.made_by(*kernel.ELEMENTWISE))
    )


def is_spread(value: Value, user: Op) -> bool:
    """Whether a vector is broadcast, so that XLA would compute it again for each row."""
    if not 2 <= value.aval.size <= user.outputs[0].aval.size // 16:
        return False
    while op := value.made_by("broadcast_in_dim", "reshape", "squeeze", "slice"):
        value = op.inputs[0]
    return value.aval.size > 1 and bool(
        value.made_by(*kernel.ELEMENTWISE, *reductions.FOLDS, "gather")
    )


def _is_sliced(value: Value) -> bool:
    return all(user is None or user.bodies or user.name in _SLICES for user in value.users)

"""Products in full float32 on any device."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """For tracing in, or as a decorator. A GPU would use TF32, and a CPU slows if asked not to."""
    is_cpu = jax.default_backend() == "cpu"
    with contextlib.nullcontext() if is_cpu else jax.default_matmul_precision("highest"):
        yield

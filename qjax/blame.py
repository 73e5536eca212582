"""Errors in users' code, told in their terms."""

import contextlib
import traceback
from collections.abc import Iterator

import jax

from qjax.errors import InputError
from qjax.sources import is_users

_HINTS = {
    jax.errors.ConcretizationTypeError: "it needs a traced value in Python; use jnp.where"
    " in place of if, and declare settings that decide shapes with qjax.static",
    jax.errors.TracerArrayConversionError: "it passes a traced value to NumPy; use jax.numpy",
    jax.errors.TracerIntegerConversionError: "it indexes a Python list with a traced value;"
    " make the list a jnp.array",
}


def users_frames(error: BaseException) -> traceback.StackSummary:
    """The frames of `error` from where qjax called the user's code, without qjax's or JAX's."""
    walked = list(traceback.walk_tb(error.__traceback__))
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in walked]
    ours = [index for index, module in enumerate(modules) if module.startswith("qjax.")]
    own = [i for i, x in enumerate(modules) if is_users(x) and i > min(ours, default=-1)]
    machinery = ("qjax.", "jax.", "contextlib", "flax.")
    later = range(min(own, default=len(walked)), len(walked))
    return traceback.StackSummary.extract(
        walked[i] for i in later if not modules[i].startswith(machinery)
    )


@contextlib.contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Turn a failure while tracing users' code into a one-line `InputError` with its place."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        hint = next((hint for kind, hint in _HINTS.items() if isinstance(error, kind)), None)
        cause = hint or f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        frames = [x for x in users_frames(error) if "site-packages" not in x.filename]
        place = f" (at {frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise InputError(f"{culprit} fails under jit: {cause}{place}") from error

"""Compiling a loop into a single CPU kernel, which is much of qjax's speed.

From jax 0.12, XLA does it unasked for the smallest loops. It can be asked for any, but then aborts
the process on an operation that it cannot inline. So qjax asks only on the versions it has been
tested with, and only for loops whose every operation is known to work.
"""

import ctypes
import functools
import platform
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import xla_metadata_call

from qjax.types import Tree

IS_TESTED = jax.__version_info__ < (0, 13)
ELEMENTWISE = frozenset(
    """abs acos add add_any and asin atan atan2 cbrt ceil clamp clz convert_element_type cos cosh
    div eq erf erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le le_to log log1p
    logistic lt lt_to max min mul ne neg nextafter not one_minus_square or population_count pow rem
    round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt
    square sub tan tanh xor""".split()  # noqa: SIM905
)
INLINABLE = ELEMENTWISE | frozenset(
    """argmax argmin bitcast_convert_type broadcast_in_dim concatenate cond copy copy_p
    cumlogsumexp cummax cummin cumprod cumsum dynamic_slice dynamic_update_slice gather iota
    optimization_barrier pad random_bits random_clone random_fold_in random_seed random_split
    random_unwrap random_wrap reduce reduce_and reduce_max reduce_min reduce_or reduce_prod
    reduce_sum reduce_window_max reduce_window_min reduce_window_sum reduce_xor reshape rev scan
    slice split squeeze stack threefry2x32 tile transpose unstack while""".split()  # noqa: SIM905
)
DTYPES = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()))  # noqa: SIM905
_LARGE_BYTES, _JUDGES_BY_SIZE = 2**16, jax.__version_info__ >= (0, 12, 2)
_KEEPS_BARRIERS = jax.__version_info__ >= (0, 12)  # until after it has fused

# A branch runs as a loop of zero or one turn, so its work must stay inside.
_NO_HOISTING = "while-loop-invariant-code-motion"
_ALWAYS = {
    "xla_disable_hlo_passes": _NO_HOISTING,
    "xla_cpu_prefer_vector_width": 512,
    "xla_backend_optimization_level": 2,  # at 3, LLVM unrolls short loops and leaves them scalar
    "xla_cpu_copy_insertion_use_region_analysis": True,  # or a table can be copied each step
}
_ONE_THREAD = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # in order
}
_NO_LIBRARY = {  # and keep the products as they were laid out
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": f"{_NO_HOISTING},transpose-folding,dot_merger",
}


def _is_known(options: dict[str, Any]) -> bool:
    try:
        jax.jit(lambda: 0).lower().compile(options)
    except (ValueError, RuntimeError, jax.errors.JaxRuntimeError):
        return False
    return True


@functools.cache
def known_options() -> frozenset[str]:
    """Those that this XLA takes. One that it has dropped or renamed only costs speed."""
    wanted = _ALWAYS | _ONE_THREAD | _NO_LIBRARY
    if _is_known(wanted):
        return frozenset(wanted)
    return frozenset(name for name, value in wanted.items() if _is_known({name: value}))


def is_available() -> bool:
    """Whether a single kernel can be asked for."""
    return IS_TESTED and known_options() >= {*_NO_LIBRARY, *_ONE_THREAD}


@functools.cache
def _keep_freed_memory() -> None:
    """XLA allocates its scratch space at each call. glibc would hand it back to the system in
    between, and the page faults would take a third of a large network's time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, size in ((trim_threshold, 2**28), (top_pad, 2**26), (mmap_threshold, 2**25)):
            ctypes.CDLL(None).mallopt(option, size)


def options(needs_library: bool, has_all_cores: bool = False) -> dict[str, Any]:
    """Compiler options. A run keeps to one thread unless its products can use more."""
    if needs_library:
        _keep_freed_memory()
    chosen = _ALWAYS | ({} if needs_library and has_all_cores else _ONE_THREAD)
    chosen |= {} if needs_library else _NO_LIBRARY
    return {name: value for name, value in chosen.items() if name in known_options()}


def held(tree: Tree) -> Tree:
    """`tree` in memory: XLA neither computes it again where it is read, nor reads it sooner."""
    if _KEEPS_BARRIERS:
        return lax.optimization_barrier(tree)
    return xla_metadata_call(_same, inlineable="false")(tree)


def lengthened(array: jax.Array) -> jax.Array:
    """The same numbers by a longer way: LLVM unrolls a short loop, and then leaves it scalar."""
    one = held(np.float32(1))
    return array * one * one * one * one * one


def _same(tree: Tree) -> Tree:
    return tree


def as_one(function: Callable[[Tree, Tree], Tree], fixed: Tree, carry: Tree) -> Tree:
    """`function(fixed, carry)` as one kernel. It must close over no traced value, and the program
    must be compiled with `options(needs_library=False)`."""
    # The emitter fails on an input that nothing uses, so all are also returned.
    marked = xla_metadata_call(
        lambda fixed, carry: (function(fixed, carry), fixed),
        xla_cpu_small_call="true",
        inlineable="false",
    )
    return lax.optimization_barrier(marked(fixed, carry))[0]


def apart(access: Callable[..., Any], array: Any, *inputs: Any) -> Any:
    """A read or a write of `array`, in a call of its own if that is large.

    XLA takes any operation on a large array for a long one. From jax 0.12.2, two in one loop body
    make it give up the single kernel to run them in parallel, at up to fifty times the cost.
    """
    if not _JUDGES_BY_SIZE or array.size * array.dtype.itemsize < _LARGE_BYTES:
        return access(array, *inputs)
    return xla_metadata_call(access, inlineable="false")(array, *inputs)

"""Compiling a run's loop into a single CPU kernel, which is much of qjax's speed.

From jax 0.12, XLA does it unasked for the smallest loops. It can be asked for any, but then aborts
the process on an operation that it cannot inline. So qjax asks only on the versions it has been
tested with, and only for loops whose every operation is known to work.
"""

import importlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
from jax import lax
from jax.extend import core

from qjax.parts.matmul import inlines

AUTOMATIC = jax.__version_info__ >= (0, 12)
_TESTED = jax.__version_info__ < (0, 13)
_SCATTERS = ("scatter", "scatter-add") if jax.__version_info__ >= (0, 12, 2) else ()
_INLINABLE = frozenset(
    """abs add add_any and argmax argmin bitcast_convert_type broadcast_in_dim clamp closed_call
    concatenate cond convert_element_type copy copy_p cos cumsum custom_jvp_call custom_vjp_call div
    dynamic_slice dynamic_update_slice eq erf_inv exp floor gather ge gt integer_pow iota is_finite
    jit le le_to log log1p logistic lt lt_to max min mul ne neg not optimization_barrier or pad pow
    random_bits random_fold_in random_split random_unwrap random_wrap reduce reduce_and reduce_max
    reduce_min reduce_or reduce_sum rem reshape rev round rsqrt scan select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin slice split sqrt square squeeze stack
    stop_gradient sub tan tanh tile transpose unstack while xor dot_general""".split()  # noqa: SIM905
)


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _is_small_product(equation: Any) -> bool:
    left, right = (variable.aval.shape for variable in equation.invars)
    (contracted_left, contracted_right), _ = equation.params["dimension_numbers"]
    plain = (*contracted_left, *contracted_right) == (len(left) - 1, len(right) - 2)
    return plain and len(left) > 1 and inlines(left[-2], left[-1], right[-1])


def _flops(equation: Any) -> int:
    """Of a product or a convolution."""
    right, numbers = equation.invars[1].aval, equation.params["dimension_numbers"]
    if equation.primitive.name == "dot_general":
        depth = math.prod(right.shape[axis] for axis in numbers[0][1])
    else:
        depth = right.size // right.shape[numbers.rhs_spec[0]]
    return 2 * depth * equation.outvars[0].aval.size


class Work(NamedTuple):
    """What kind of operations a function has."""

    is_small: bool  # no product or convolution that is better left to a library
    is_inlinable: bool
    flops: int  # in products and convolutions, with every branch and loop taken once


def survey(jaxpr: Any) -> Work:
    """Look through a traced function."""
    equations = list(_equations(jaxpr))
    names = {equation.primitive.name for equation in equations}
    products = [equation for equation in equations if equation.primitive.name == "dot_general"]
    convolutions = [each for each in equations if each.primitive.name == "conv_general_dilated"]
    is_small = not convolutions and all(map(_is_small_product, products))
    is_inlinable = _TESTED and is_small and names <= {*_INLINABLE, *_SCATTERS}
    return Work(is_small, is_inlinable, sum(map(_flops, products + convolutions)))


def options(is_small: bool, has_all_cores: bool = False) -> dict[str, Any]:
    """Compiler options for the CPU. A run keeps to one thread unless its products can use more."""
    chosen: dict[str, Any] = {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_copy_insertion_use_region_analysis": True,  # or jax 0.10 copies a table each step
    }
    if is_small or not has_all_cores:
        chosen["xla_cpu_multi_thread_eigen"] = False
        chosen["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"  # in order
    if is_small:  # keep the products as `qjax.parts.matmul` laid them out, and call no library
        chosen["xla_cpu_experimental_ynn_fusion_type"] = ""
        chosen["xla_disable_hlo_passes"] = "transpose-folding,dot_merger"
    return chosen


def as_one(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` marked to compile as one kernel, if that is safe.

    Its last argument is the carry of its loop, or `()`. The program must be compiled with
    `options(is_small=True)`.
    """

    def marked(*inputs: Any) -> Any:
        traced = jax.jit(function)
        has_empty_input = any(leaf.size == 0 for leaf in jax.tree.leaves(inputs))
        if has_empty_input or not survey(jax.make_jaxpr(traced)(*inputs).jaxpr).is_inlinable:
            return traced(*inputs)
        # The emitter fails on an input that nothing uses, so all are also returned.
        call = _metadata_call()(
            lambda *inputs: (traced(*inputs), inputs[:-1]),
            xla_cpu_small_call="true",
            inlineable="false",
        )
        return lax.optimization_barrier(call(*inputs))[0]

    return marked


def _metadata_call() -> Any:
    home = "scheduling_groups" if jax.__version_info__ < (0, 11) else "xla_metadata"
    return importlib.import_module(f"jax.experimental.{home}").xla_metadata_call

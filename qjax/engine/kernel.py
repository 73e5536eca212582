"""Compiling a run's loop into a single CPU kernel, which is most of qjax's speed.

XLA does it by itself from jax 0.12. Before that it must be asked, and it aborts the process on an
operation that it cannot inline, so the request is made only for loops of operations known to work.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax import lax
from jax.extend import core

from qjax.parts.matmul import inlines

AUTOMATIC = jax.__version_info__ >= (0, 12)
_INLINABLE = frozenset(
    """abs add add_any and argmax argmin bitcast_convert_type broadcast_in_dim clamp closed_call
    concatenate cond convert_element_type copy copy_p cos cumsum custom_jvp_call custom_vjp_call div
    dynamic_slice dynamic_update_slice eq erf_inv exp floor gather ge gt integer_pow iota is_finite
    jit le le_to log log1p logistic lt lt_to max min mul ne neg not optimization_barrier or pad pow
    random_bits random_fold_in random_split random_unwrap random_wrap reduce reduce_and reduce_max
    reduce_min reduce_or reduce_sum rem reshape rev round rsqrt scan select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin slice split sqrt square squeeze stack
    stop_gradient sub tan tanh tile transpose unstack while xor""".split()  # noqa: SIM905
)


def options(by_request: bool = False) -> dict[str, Any]:
    """Compiler options for one run on one core."""
    chosen: dict[str, Any] = {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_multi_thread_eigen": False,
    }
    if by_request:
        chosen["xla_cpu_experimental_ynn_fusion_type"] = ""
        chosen["xla_disable_hlo_passes"] = "small-while-loop-hoisting,transpose-folding"
    return chosen


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _is_inlinable(equation: Any) -> bool:
    if equation.primitive.name != "dot_general":
        return equation.primitive.name in _INLINABLE
    left, right = (variable.aval.shape for variable in equation.invars)
    (contracted_left, contracted_right), _ = equation.params["dimension_numbers"]
    plain = (*contracted_left, *contracted_right) == (len(left) - 1, len(right) - 2)
    return plain and len(left) > 1 and inlines(*left[-2:], right[-1])


def can_request(step: Callable[..., Any], *inputs: Any) -> bool:
    """Whether a loop over `step` is safe to pass to `request`."""
    return all(map(_is_inlinable, _equations(jax.make_jaxpr(step)(*inputs).jaxpr)))


def request(loop: Callable[..., Any]) -> Callable[..., Any]:
    """`loop`, whose last argument is its carry, marked to compile as one kernel."""
    from jax.experimental.scheduling_groups import xla_metadata_call

    def marked(*inputs: Any) -> Any:
        # The emitter fails on an input that nothing uses, so all are also returned.
        call = xla_metadata_call(
            lambda *inputs: (loop(*inputs), inputs[:-1]),
            xla_cpu_small_call="true",
            inlineable="false",
        )
        return lax.optimization_barrier(call(*inputs))[0]

    return marked

"""The graph of a function of one observation, as ONNX operations on a batch of them."""

import math
import string
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from qjax.errors import InputError
from qjax.onnx.builder import Batch, Builder, Operand, whole
from qjax.tracing.emitter import Emitter
from qjax.tracing.graph import Op, reads

_ELEMENTWISE = dict(
    pair.split(":")
    for pair in """abs:Abs add:Add add_any:Add and:And ceil:Ceil cos:Cos div:Div eq:Equal erf:Erf
    exp:Exp floor:Floor ge:GreaterOrEqual gt:Greater le:LessOrEqual log:Log logistic:Sigmoid lt:Less
    max:Max min:Min mul:Mul neg:Neg not:Not or:Or pow:Pow sign:Sign sin:Sin sqrt:Sqrt sub:Sub
    tanh:Tanh copy:Identity copy_p:Identity""".split()  # noqa: SIM905
)
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
_POOLS = {"reduce_window_sum": ("ReduceSum", 0.0), "reduce_window_max": ("ReduceMax", -np.inf)}
_MOVES = ("slice", "rev", "tile", "split", "unstack", "gather", "dynamic_slice")
_ONE = np.ones((), np.float32)


def _shifted(axes: Sequence[int]) -> list[int]:
    return [axis + 1 for axis in axes]


def _refusal(op: Op) -> InputError:
    return InputError(
        f"this policy uses the operation `{op.name}` in a way that cannot be exported"
    )


class Converter(Emitter):
    """What does not depend on the observation is computed now, and becomes a constant."""

    def __init__(self, builder: Builder) -> None:
        super().__init__()
        self.to = builder

    def emit(self, op: Op, inputs: list[Any]) -> Sequence[Any]:
        if not any(isinstance(self.known.get(value), Batch) for value in reads(op)):
            return Emitter(self.known).emit(op, inputs)
        if op.name.startswith("debug_"):
            return []
        inputs = [x if isinstance(x, Batch) else np.asarray(x) for x in inputs]
        if op.name in _MOVES and not any(isinstance(x, Batch) for x in inputs[1:]):
            return self._moved(op, *inputs)
        if op.name in _ELEMENTWISE:
            made = self.to.node(_ELEMENTWISE[op.name], *self._aligned(op, inputs))
        elif op.name in _REDUCTIONS:
            axes = whole(*_shifted(op.params["axes"]))
            options = {"keepdims": 0, "noop_with_empty_axes": 1}
            made = self.to.node(_REDUCTIONS[op.name], inputs[0], axes, **options)
        elif op.name in _POOLS:
            made = self._pooled(op, inputs[0])
        elif hasattr(self, f"_{op.name}"):
            made = getattr(self, f"_{op.name}")(op, *inputs)
        else:
            raise _refusal(op)
        return [made if isinstance(made, Batch) else Batch(made, op.outputs[0].shape)]

    def _aligned(self, op: Op, inputs: Sequence[Operand]) -> list[Operand]:
        """ONNX broadcasts from the last axis, so a batch of scalars needs the others' rank."""
        ones = (1,) * len(op.outputs[0].shape)
        is_scalar = [isinstance(x, Batch) and not x.shape for x in inputs]
        pairs = zip(inputs, is_scalar, strict=True)
        return [self.to.reshaped(x, ones) if grows else x for x, grows in pairs]  # type: ignore[arg-type]

    def _taken(self, array: Batch, places: Any, filler: Any = None) -> str:
        """The numbers at flat `places` of each item. The place after the last holds `filler`."""
        flat: Any = self.to.reshaped(array, (math.prod(array.shape),))
        if filler is not None:
            flat = self.to.node("Pad", flat, whole(0, 0, 0, 1), filler)
        return self.to.node("Gather", flat, np.asarray(places, np.int64), axis=1)

    @staticmethod
    def _places(array: Operand) -> np.ndarray:
        return np.arange(math.prod(array.shape), dtype=np.int32).reshape(array.shape)

    def _moved(self, op: Op, array: Batch, *indices: np.ndarray) -> list[Batch]:
        """An operation that only moves numbers does the same to their places."""
        moved = Emitter().emit(op, [self._places(array), *indices])
        return [Batch(self._taken(array, places), places.shape) for places in moved]

    def _pad(self, op: Op, array: Batch, filler: np.ndarray) -> str:
        places = self._places(array)
        return self._taken(array, self.plain(op, places, np.int32(places.size)), filler)

    def _pooled(self, op: Op, array: Batch) -> str:
        (kind, filler), given, places = _POOLS[op.name], op.params, self._places(array)
        if {*given["base_dilation"], *given["window_dilation"]} != {1}:
            raise _refusal(op)
        padded = np.pad(places, given["padding"], constant_values=places.size)
        windows = np.lib.stride_tricks.sliding_window_view(padded, given["window_dimensions"])
        windows = windows[tuple(slice(None, None, step) for step in given["window_strides"])]
        windows = windows.reshape(*op.outputs[0].shape, -1)
        taken = self._taken(array, windows, np.array(filler, np.float32))
        return self.to.node(kind, taken, whole(-1), keepdims=0)

    def _dynamic_slice(self, op: Op, array: Operand, *starts: Operand) -> Batch:
        """A look-up, as in a table."""
        sizes, places = op.params["slice_sizes"], self._places(array)
        index: Any = places[tuple(map(slice, sizes))].reshape(1, -1)
        for start, size, length, stride in zip(
            starts, sizes, array.shape, np.array(places.strides) // 4, strict=True
        ):
            column = self.to.cast(self.to.reshaped(self.to.batched(start), (1,)), np.int32)
            inside = self.to.node(
                "Clip", column, *(np.array(x, np.int32) for x in (0, length - size))
            )
            index = self.to.node(
                "Add", index, self.to.node("Mul", inside, np.array([stride], np.int32))
            )
        if isinstance(array, Batch):
            flat = self.to.reshaped(array, (places.size,))
            return self.to.reshaped(self.to.node("GatherElements", flat, index, axis=1), sizes)
        return self.to.reshaped(self.to.node("Gather", array.ravel(), index), sizes)

    def _gather(self, op: Op, table: Operand, indices: Batch) -> Batch:
        """Whole rows of a constant, as in an embedding."""
        numbers, sizes = op.params["dimension_numbers"], op.params["slice_sizes"]
        trailing = tuple(range(len(op.outputs[0].shape)))[len(indices.shape) - 1 :]
        is_rows = numbers.start_index_map == (0,) and numbers.offset_dims == trailing
        if isinstance(table, Batch) or not is_rows or sizes != (1, *table.shape[1:]):
            raise _refusal(op)
        return self.to.reshaped(self.to.node("Gather", table, indices), op.outputs[0].shape)

    def _reshape(self, op: Op, array: Batch) -> Batch:
        if op.params.get("dimensions") is not None and op.name == "reshape":
            raise _refusal(op)
        return self.to.reshaped(array, op.outputs[0].shape)

    _squeeze = _reshape

    def _broadcast_in_dim(self, op: Op, array: Batch) -> Batch | str:
        shape = op.outputs[0].shape
        sizes = dict(zip(op.params["broadcast_dimensions"], array.shape, strict=True))
        spread = self.to.reshaped(array, tuple(sizes.get(axis, 1) for axis in range(len(shape))))
        return spread if spread.shape == shape else self.to.node("Expand", spread, whole(1, *shape))

    def _transpose(self, op: Op, array: Batch) -> str:
        return self.to.node("Transpose", array, perm=[0, *_shifted(op.params["permutation"])])

    def _concatenate(self, op: Op, *arrays: Operand) -> str:
        return self.to.node(
            "Concat", *map(self.to.batched, arrays), axis=op.params["dimension"] + 1
        )

    def _stack(self, op: Op, *arrays: Operand) -> str:
        axis = op.params["axis"] + 1
        items = [self.to.node("Unsqueeze", self.to.batched(x), whole(axis)) for x in arrays]
        return self.to.node("Concat", *items, axis=axis)

    def _convert_element_type(self, op: Op, array: Batch) -> str:
        if (dtype := op.outputs[0].aval.dtype).kind == "V":
            raise InputError(f"this policy computes in {dtype}, which cannot be exported")
        return self.to.cast(array, dtype)

    def _select_n(self, op: Op, *inputs: Operand) -> str:
        if op.inputs[0].aval.dtype != bool:
            raise _refusal(op)
        flag, *options = self._aligned(op, inputs)
        if (dtype := op.outputs[0].aval.dtype).itemsize >= 4:
            return self.to.node("Where", flag, *options[::-1])
        wide = [self.to.cast(x, np.int32) for x in options[::-1]]  # runtimes lack the narrow ones
        return self.to.cast(self.to.node("Where", flag, *wide), dtype)

    def _clamp(self, op: Op, *inputs: Operand) -> str:
        low, array, high = self._aligned(op, inputs)
        return self.to.node("Min", self.to.node("Max", array, low), high)

    def _ne(self, op: Op, *inputs: Operand) -> str:
        return self.to.node("Not", self.to.node("Equal", *self._aligned(op, inputs)))

    def _rem(self, op: Op, *inputs: Operand) -> str:
        return self.to.node("Mod", *self._aligned(op, inputs), fmod=1)

    def _square(self, op: Op, array: Batch) -> str:
        return self.to.node("Mul", array, array)

    def _integer_pow(self, op: Op, array: Batch) -> str:
        return self.to.node("Pow", array, np.array(op.params["y"], op.outputs[0].aval.dtype))

    def _rsqrt(self, op: Op, array: Batch) -> str:
        return self.to.node("Reciprocal", self.to.node("Sqrt", array))

    def _log1p(self, op: Op, array: Batch) -> str:
        return self.to.node("Log", self.to.node("Add", array, _ONE))

    def _expm1(self, op: Op, array: Batch) -> str:
        return self.to.node("Sub", self.to.node("Exp", array), _ONE)

    def _erfc(self, op: Op, array: Batch) -> str:
        return self.to.node("Sub", _ONE, self.to.node("Erf", array))

    def _is_finite(self, op: Op, array: Batch) -> str:
        return self.to.node("Less", self.to.node("Abs", array), np.inf * _ONE[None])

    def _dot_general(self, op: Op, left: Operand, right: Operand) -> str:
        (summed, other_summed), (kept, other_kept) = op.params["dimension_numbers"]
        is_dense = isinstance(right, np.ndarray) and right.ndim == 2 and not kept
        if is_dense and (summed, other_summed) == ((len(left.shape) - 1,), (0,)):
            return self.to.node("MatMul", left, right)
        first = string.ascii_lowercase[: len(left.shape)]
        shared = dict(zip((*other_summed, *other_kept), (*summed, *kept), strict=True))
        second = "".join(
            first[shared[axis]] if axis in shared else string.ascii_lowercase[12 + axis]
            for axis in range(len(right.shape))
        )
        free = [x for x in first + second if (x in first) != (x in second)]
        terms = ["z" * isinstance(x, Batch) + axes for x, axes in ((left, first), (right, second))]
        result = "".join(["z", *(first[axis] for axis in kept), *free])
        return self.to.node("Einsum", left, right, equation=f"{','.join(terms)}->{result}")

    def _conv_general_dilated(self, op: Op, images: Batch, kernel: Operand) -> str:
        given, shape = op.params, op.outputs[0].shape
        before, weights, after = given["dimension_numbers"]
        if isinstance(kernel, Batch) or {*given["lhs_dilation"], given["batch_group_count"]} != {1}:
            raise _refusal(op)
        ordered = self.to.node("Transpose", images, perm=[0, *_shifted(before)])
        convolved = self.to.node(
            "Conv",
            self.to.reshaped(ordered, tuple(images.shape[axis] for axis in before[1:])),
            np.asarray(jnp.transpose(kernel, weights)),
            strides=given["window_strides"],
            pads=[pair[end] for end in (0, 1) for pair in given["padding"]],
            dilations=given["rhs_dilation"],
            group=given["feature_group_count"],
        )
        ordered = self.to.reshaped(convolved, tuple(shape[axis] for axis in after)).name
        return self.to.node("Transpose", ordered, perm=[0, *_shifted(np.argsort(after).tolist())])

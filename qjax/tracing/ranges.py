"""The lowest and the highest that a graph's integers can be."""

import math
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from qjax.tracing.graph import Graph, Op, Value
from qjax.types import Tree

Range = tuple[int, int]
Known = Mapping[Value, Range]
_UNKNOWN = (-(2**63), 2**63)
_PASSING = """broadcast_in_dim squeeze reshape copy copy_p slice dynamic_slice transpose reduce_max
    reduce_min convert_element_type""".split()  # noqa: SIM905


def _spanning(ranges: Sequence[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _arithmetic(name: str, first: Range, second: Range) -> Range:
    pairs = [(a, b) for a in first for b in second]
    if name in ("min", "max"):
        ends = [min(pair) if name == "min" else max(pair) for pair in pairs]
    elif name in ("add", "sub", "mul"):
        ends = [{"add": a + b, "sub": a - b, "mul": a * b}[name] for a, b in pairs]
    elif name == "and" and (first[0] >= 0 or second[0] >= 0):
        ends = [0, min(high for low, high in (first, second) if low >= 0)]
    elif name == "shift_right_arithmetic" and second[0] >= 0:
        ends = [a >> b for a, b in pairs]
    elif name == "div" and second[0] > 0:
        ends = [math.trunc(a / b) for a, b in pairs]
    elif name == "rem" and second[0] > 0:
        ends = [0 if first[0] >= 0 else 1 - second[1], second[1] - 1]
    else:
        return _UNKNOWN
    return min(ends), max(ends)


class Ranges:
    """Of each value's numbers, given the `known` ranges of a graph's inputs."""

    def __init__(self, known: Known | None = None) -> None:
        self.found = dict(known or {})

    def __call__(self, value: Value) -> Range:
        if value not in self.found:
            self.found[value] = self._range(value)
        return self.found[value]

    def _range(self, value: Value) -> Range:
        dtype = value.aval.dtype
        if dtype == np.dtype(bool):
            return 0, 1
        if dtype not in (np.dtype(np.int32), np.dtype(np.uint32)) or not value.aval.size:
            return _UNKNOWN
        widest = np.iinfo(dtype).min, np.iinfo(dtype).max
        if isinstance(value.constant, np.ndarray):
            return int(value.constant.min()), int(value.constant.max())
        low, high = self._made(value.maker, value) if value.maker else widest
        return (low, high) if widest[0] <= low and high <= widest[1] else widest

    def _made(self, op: Op, value: Value) -> Range:
        if op.name in _PASSING:
            return self(op.inputs[0])
        if op.name == "cond":
            return _spanning([self(body.outputs[op.outputs.index(value)]) for body in op.bodies])
        if op.name == "select_n" and self.is_false(op.inputs[0]):
            return self(op.inputs[1])
        if op.name in ("select_n", "concatenate", "stack"):
            return _spanning(list(map(self, op.inputs[op.name == "select_n" :])))
        if op.name in ("argmax", "argmin"):
            return 0, op.inputs[0].shape[op.params["axes"][0]] - 1
        if op.name == "iota":
            return 0, value.shape[op.params["dimension"]] - 1
        if op.name == "reduce_sum":
            (low, high), count = self(op.inputs[0]), op.inputs[0].aval.size // value.aval.size
            return low * count, high * count
        if len(op.inputs) == 2 and not op.bodies:
            return _arithmetic(op.name, self(op.inputs[0]), self(op.inputs[1]))
        return _UNKNOWN

    def is_false(self, flag: Value) -> bool:
        """Whether it is a test for a negative number that cannot be one."""
        test = flag.made_by("lt")
        if test is None or test.inputs[0].aval.dtype != np.int32:
            return False
        return self(test.inputs[0])[0] >= 0 and self(test.inputs[1]) == (0, 0)


def ranges_of_inputs(graph: Graph, examples: Sequence[Tree]) -> Known:
    """The ranges of a graph's integer inputs over `examples` of its first argument."""
    columns = zip(graph.inputs, zip(*map(jax.tree.leaves, examples), strict=True), strict=False)
    return {
        value: (int(min(column)), int(max(column)))
        for value, column in columns
        if value.aval.dtype == np.int32 and not value.shape
    }


def steady_ranges(first: Sequence[Value], step: Graph) -> Known:
    """Ranges of the last inputs of `step` that hold however often its outputs are fed back."""
    carried = list(zip(step.inputs[-len(first) :], step.outputs, strict=True))
    known = dict(zip(step.inputs[-len(first) :], map(Ranges(), first), strict=True))
    for turn in range(len(carried) + 4):
        after = Ranges(known)
        wider = {x: _spanning([known[x], after(new)]) for x, new in carried if x in known}
        if wider == known:
            return known
        known = {x: wide for x, wide in wider.items() if turn < 3 or wide == known[x]}
    return {}

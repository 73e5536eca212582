"""What can be known of a graph before it runs: how often its loops turn, and how much it does."""

import math

from qjax.tracing.graph import Graph, Op
from qjax.tracing.ranges import Ranges


def most_turns(op: Op, ranges: Ranges) -> int | None:
    """A bound for a `scan`, or for a `while` that counts up by one; None if there is none."""
    if op.name == "scan":
        return op.params["length"]
    test, body = op.bodies
    compare = test.outputs[0].made_by("lt")
    if compare is None or compare.inputs[0] not in test.inputs:
        return None
    counter, limit = test.inputs.index(compare.inputs[0]), compare.inputs[1]
    step = body.outputs[counter].made_by("add")
    if (
        step is None
        or step.inputs[0] is not body.inputs[counter]
        or ranges(step.inputs[1]) != (1, 1)
    ):
        return None
    if limit in test.inputs:
        place = test.inputs.index(limit)
        if body.outputs[place] is not body.inputs[place]:
            return None
        limit = op.inputs[place]
    turns = ranges(limit)[1] - ranges(op.inputs[counter])[0]
    return max(turns, 0) if turns < 2**30 else None


def product_flops(op: Op) -> int:
    """Of a matrix product or a convolution; 0 for any other operation."""
    if op.name not in ("dot_general", "conv_general_dilated"):
        return 0
    right, numbers = op.inputs[1].aval, op.params["dimension_numbers"]
    if op.name == "dot_general":
        depth = math.prod(right.shape[axis] for axis in numbers[0][1])
    else:
        depth = right.size // right.shape[numbers.rhs_spec[0]]
    return 2 * depth * op.outputs[0].aval.size


def most_work(graph: Graph, ranges: Ranges) -> int:
    """About the most floating-point operations of one run through it."""
    total = 0
    for op in graph.ops:
        inside = [most_work(body, ranges) for body in op.bodies]
        if op.name == "cond":
            total += max(inside)
        elif op.bodies:
            total += sum(inside) * (most_turns(op, ranges) or 1)
        else:
            is_write = op.name.startswith(("scatter", "dynamic_update"))
            touched = op.inputs[1:] if is_write else op.outputs
            total += product_flops(op) + sum(value.aval.size for value in touched)
    return total

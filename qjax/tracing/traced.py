"""A function of pytrees, traced once and then run by any emitter."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np
from jax.extend import core

from qjax.sources import array_digest, digest, places_of
from qjax.tracing.emitter import Emitter
from qjax.tracing.graph import Graph, Op, Value, graph_of, reads
from qjax.types import Tree

_MOST_HOISTED_BYTES = 2**16


def shapes_of(tree: Tree) -> Tree:
    """Its leaves' shapes and dtypes."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


class Traced:
    """`function` as it was when this was made, constants included."""

    def __init__(self, function: Callable[..., Tree], *examples: Tree) -> None:
        leaves, structure = jax.tree.flatten(shapes_of(examples))
        # A new function each time, since JAX remembers the traces of one that it has seen.
        make_jaxpr: Any = jax.make_jaxpr
        trace = make_jaxpr(
            lambda *flat: function(*jax.tree.unflatten(structure, flat)), return_shape=True
        )
        jaxpr, shapes = trace(*leaves)
        self.graph, self.result = graph_of(jaxpr), shapes_of(shapes)

    def run(self, emitter: Emitter, *arguments: Tree) -> Tree:
        """Its result for `arguments`."""
        outputs = emitter.run(self.graph, jax.tree.leaves(arguments, emitter.is_value))
        return jax.tree.unflatten(jax.tree.structure(self.result), outputs)

    def prelude(self, emitter: Emitter, *leading: Tree) -> dict[Value, Any]:
        """The small values that follow from its first arguments alone, for a loop to reuse."""
        leaves = jax.tree.leaves(leading)
        emitter.known.update(zip(self.graph.inputs, leaves, strict=False))
        ops = _depending_only_on(self.graph, self.graph.inputs[: len(leaves)])
        emitter.run_ops(ops)
        return {value: emitter.known[value] for op in ops for value in op.outputs}

    @functools.cached_property
    def identity(self) -> str:
        """A digest that is equal for two functions only if they compute the same."""
        return digest(_described(self.graph, {}))

    @property
    def prints(self) -> bool:
        """Whether it calls `jax.debug`, which its identity leaves out."""
        return any(op.name.startswith("debug_") for op in self.graph.walk())


def _depending_only_on(graph: Graph, inputs: Collection[Value]) -> list[Op]:
    fixed, ops = set(inputs), []
    for op in graph.walk():
        is_fixed = all(value in fixed or value.constant is not None for value in reads(op))
        is_small = all(value.nbytes <= _MOST_HOISTED_BYTES for value in op.outputs)
        # A broadcast costs nothing where it is used, and a pass over memory anywhere else.
        is_free = op.name in ("broadcast_in_dim", "iota") and op.outputs[0].aval.size > 1
        if is_fixed and is_small and not (op.bodies or op.has_effects or is_free):
            ops.append(op)
            fixed.update(op.outputs)
    return ops


def _described(graph: Graph, numbers: dict[Value, Any]) -> list[Any]:
    def name(value: Value) -> Any:
        if value not in numbers:
            kind = (
                value.aval.str_short() if value.constant is None else array_digest(value.constant)
            )
            numbers[value] = len(numbers)
            return kind.lstrip("~")
        return numbers[value]

    lines: list[Any] = [list(map(name, graph.inputs))]
    for op in graph.ops:
        if not op.name.startswith("debug_"):  # printing changes no result
            bodies = [_described(body, numbers) for body in op.bodies]
            lines.append(
                (op.name, _plain(op.params), bodies, list(map(name, op.inputs + op.outputs)))
            )
    return [*lines, list(map(name, graph.outputs))]


def _plain(value: Any) -> Any:
    """A primitive's parameter without its addresses. Python in it is identified by its source."""
    if value is None or isinstance(value, bool | int | float | str | np.dtype | enum.Enum):
        return str(value)
    if isinstance(value, dict):
        return sorted((key, _plain(item)) for key, item in value.items() if "sharding" not in key)
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return _described(graph_of(value), {})
    if callable(value) and not isinstance(value, type) or dataclasses.is_dataclass(value):
        return sorted(places_of({"callback": value}).items())
    return text if " at 0x" not in (text := repr(value)) else type(value).__name__

"""Runs a graph's operations again under a new trace. A subclass replaces some with its own."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from qjax.tracing.graph import Graph, Op, Value


class Emitter:
    """A method named after a primitive, `emit_dot_general(op, *inputs)`, takes its place.

    It may return `NotImplemented` to leave an operation as it was.
    """

    def __init__(self, known: dict[Value, Any] | None = None) -> None:
        self.known: dict[Value, Any] = dict(known or {})
        self.given = frozenset(self.known)

    def is_value(self, node: Any) -> bool:
        """Whether a pytree stands for one array."""
        return False

    def read(self, value: Value) -> Any:
        """What stands for `value` now."""
        return self.known[value] if value.constant is None else value.constant

    def run(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        """The graph's outputs. What a body makes of the values around it stays in the body."""
        outer = self.known
        self.known = outer | dict(zip(graph.inputs, inputs, strict=True))
        self.run_ops(graph.ops)
        outputs, self.known = [self.read(value) for value in graph.outputs], outer
        return outputs

    def run_ops(self, ops: Sequence[Op]) -> None:
        """Give each operation's outputs their values."""
        for op in ops:
            if not op.outputs or op.outputs[0] not in self.given:
                outputs = self.emit(op, [self.read(value) for value in op.inputs])
                self.known.update(zip(op.outputs, outputs, strict=True))

    def emit(self, op: Op, inputs: list[Any]) -> Sequence[Any]:
        """One operation's outputs."""
        rule = getattr(self, f"emit_{op.name.replace('-', '_')}", None)
        outputs = NotImplemented if rule is None else rule(op, *inputs)
        if outputs is NotImplemented:
            outputs = self.plain(op, *inputs)
        return outputs if isinstance(outputs, list | tuple) else [outputs]

    def plain(self, op: Op, *inputs: Any) -> Any:
        """The primitive itself."""
        return op.primitive.bind(*inputs, **op.primitive.get_bind_params(op.params))

    def carried(self, new: Any, old: Any) -> Any:
        """What leaves a body, in the form of `old`, which entered it; None stands for an array."""
        return new

    def emit_while(self, op: Op, *carry: Any) -> Any:
        test, body = op.bodies
        return lax.while_loop(
            lambda now: self.run(test, now)[0],
            lambda now: list(map(self.carried, self.run(body, now), now)),
            list(carry),
        )

    def emit_cond(self, op: Op, index: Any) -> Any:
        branches = [
            lambda body=body: [self.carried(x, None) for x in self.run(body, ())]
            for body in op.bodies
        ]
        flag = op.inputs[0].made_by("convert_element_type")
        if len(branches) == 2 and flag and flag.inputs[0].aval.dtype == bool:
            return lax.cond(jnp.asarray(self.read(flag.inputs[0])), branches[1], branches[0])
        return lax.switch(index, branches)

    def emit_scan(self, op: Op, *inputs: Any) -> Any:
        options = dict(op.params)
        carried = options.pop("carried")

        def step(carry: list[Any], items: list[Any]) -> tuple[list[Any], list[Any]]:
            outputs = [self.carried(x, None) for x in self.run(op.bodies[0], [*carry, *items])]
            return outputs[:carried], outputs[carried:]

        carry, stacked = lax.scan(step, list(inputs[:carried]), list(inputs[carried:]), **options)
        return [*carry, *stacked]

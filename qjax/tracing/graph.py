"""A jaxpr with its calls inlined, its repeats merged and its needless work dropped.

The bodies of loops and branches read the values around them directly.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core

from qjax.sources import array_digest

_CALLS = {
    "jit": "jaxpr",
    "checkpoint": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
_SMALL = 4096
_large_constants: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()


@dataclasses.dataclass(eq=False, slots=True)
class Value:
    """An input, a constant, or what an operation gives."""

    aval: Any
    constant: Any = None
    maker: "Op | None" = dataclasses.field(default=None, repr=False)
    users: "list[Op | None]" = dataclasses.field(
        default_factory=list, repr=False
    )  # None: an output

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its array."""
        return self.aval.shape

    @property
    def nbytes(self) -> int:
        """Of its array."""
        return self.aval.size * self.aval.dtype.itemsize

    def made_by(self, *names: str) -> "Op | None":
        """Its maker, if that is one of `names`."""
        return self.maker if self.maker is not None and self.maker.name in names else None


@dataclasses.dataclass(eq=False, slots=True)
class Op:
    """One primitive. A `while` takes only its carry, a `cond` its index, a `scan` no constants."""

    name: str
    primitive: Any
    params: dict[str, Any]
    inputs: list[Value]
    outputs: list[Value]
    bodies: "tuple[Graph, ...]" = ()
    has_effects: bool = False
    source: Any = None


@dataclasses.dataclass(eq=False, slots=True)
class Graph:
    """Operations in order."""

    inputs: list[Value]
    ops: list[Op]
    outputs: list[Value]

    def walk(self) -> Iterator[Op]:
        """Every operation, those in bodies too."""
        for op in self.ops:
            yield op
            for body in op.bodies:
                yield from body.walk()


def reads(op: Op) -> Iterator[Value]:
    """Every value that an operation or its bodies read."""
    yield from op.inputs
    for body in op.bodies:
        yield from body.outputs
        for inner in body.ops:
            yield from reads(inner)


def _until_all_end(params: dict[str, Any], *inputs: Any) -> list[Any]:
    """A `while` under `vmap` has a test for each lane. This is the same loop with one test."""
    middle, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    test = functools.partial(core.jaxpr_as_fun(params["cond_jaxpr"]), *inputs[:middle])
    body = functools.partial(core.jaxpr_as_fun(params["body_jaxpr"]), *inputs[middle:end])

    def turn(now: list[Any]) -> list[Any]:
        (goes_on,) = test(*now)
        return [
            lax.select(lax.broadcast_in_dim(goes_on, old.shape, range(goes_on.ndim)), new, old)
            for new, old in zip(body(*now), now, strict=True)
        ]

    return lax.while_loop(lambda now: test(*now)[0].any(), turn, list(inputs[end:]))


def _owned(array: np.ndarray) -> np.ndarray:
    """A copy, since compiled code can share memory with a constant that the user later changes.

    Graphs share one copy of a large one.
    """
    if array.size <= _SMALL:
        return array.copy()
    name = array_digest(array)
    if (copy := _large_constants.get(name)) is None:
        copy = _large_constants[name] = array.copy()
    return copy


class _Builder:
    def __init__(self) -> None:
        self.constants: dict[Any, Value] = {}
        self.call_site: Any = None
        self.scopes: list[tuple[list[Op], dict[Any, Op]]] = []

    def constant(self, value: Any, aval: Any) -> Value:
        is_key = jax.dtypes.issubdtype(aval.dtype, jax.dtypes.extended)
        if not (is_key or isinstance(value, jax.core.Tracer)):
            value = _owned(np.asarray(value, aval.dtype))
        is_small = isinstance(value, np.ndarray) and value.size <= _SMALL
        key = (value.dtype, value.shape, value.tobytes()) if is_small else id(value)
        return self.constants.setdefault(key, Value(aval, value))

    def graph(self, closed: Any, given: Sequence[Value]) -> Graph:
        """`closed` as a body of its own, whose first inputs are `given`."""
        inputs = [Value(var.aval) for var in getattr(closed, "jaxpr", closed).invars[len(given) :]]
        self.scopes.append(([], {}))
        outputs = self.inline(closed, [*given, *inputs])
        return Graph(inputs, self.scopes.pop()[0], outputs)

    def inline(self, closed: Any, inputs: Sequence[Value]) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        pairs = zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True)
        known = {var: self.constant(value, var.aval) for var, value in pairs}
        known |= dict(zip(jaxpr.invars, inputs, strict=True))

        def read(atom: Any) -> Value:
            return (
                self.constant(atom.val, atom.aval)
                if isinstance(atom, core.Literal)
                else known[atom]
            )

        for equation in jaxpr.eqns:
            known.update(
                zip(
                    equation.outvars,
                    self.add(equation, list(map(read, equation.invars))),
                    strict=True,
                )
            )
        return list(map(read, jaxpr.outvars))

    def call(self, function: Callable[..., Any], inputs: list[Value]) -> list[Value]:
        shapes = [jax.ShapeDtypeStruct(value.shape, value.aval.dtype) for value in inputs]
        return self.inline(jax.make_jaxpr(function)(*shapes), inputs)

    def add(self, equation: Any, inputs: list[Value]) -> list[Value]:
        name, params, bodies = equation.primitive.name, equation.params, ()
        if name in _CALLS and _CALLS[name] in params:
            # JAX remembers a jitted helper's trace with the place of its first call.
            outer, self.call_site = self.call_site, self.call_site or equation.source_info
            outputs, self.call_site = self.inline(params[_CALLS[name]], inputs), outer
            return outputs
        if name == "call_hi_primitive" and not equation.effects:  # a function not yet spelled out
            return self.call(functools.partial(equation.primitive.to_lojax, **params), inputs)
        if name == "while" and params["cond_jaxpr"].out_avals[0].shape:
            return self.call(functools.partial(_until_all_end, params), inputs)
        if name in ("while", "cond", "scan"):
            inputs, params, bodies = self.control(equation, inputs)
        elif (simpler := self.simplified(equation, inputs)) is not None:
            return [simpler]
        key = None
        if not (bodies or equation.effects):
            key = name, *map(id, inputs), *params.items()
            try:
                same = next((seen[key] for _, seen in self.scopes if key in seen), None)
            except TypeError:
                key = same = None
            if same is not None:
                return same.outputs
        op = Op(
            name,
            equation.primitive,
            params,
            inputs,
            [],
            bodies,
            bool(equation.effects),
            self.call_site or equation.source_info,
        )
        op.outputs = [Value(var.aval, maker=op) for var in equation.outvars]
        ops, seen = self.scopes[-1]
        ops.append(op)
        seen[key] = op
        return op.outputs

    def simplified(self, equation: Any, inputs: list[Value]) -> Value | None:
        """What plain indexing and weak types leave behind."""
        name, aval = equation.primitive.name, equation.outvars[0].aval if equation.outvars else None
        known = [value.constant for value in inputs]
        if (
            name == "stop_gradient"
            or name == "convert_element_type"
            and inputs[0].aval.dtype == equation.params["new_dtype"]
        ):
            return inputs[0]
        if name == "select_n" and isinstance(known[0], np.ndarray) and not known[0].shape:
            return inputs[1 + int(known[0])]
        if name in ("lt", "eq") and all(isinstance(x, np.ndarray) and not x.shape for x in known):
            return self.constant(
                known[0] < known[1] if name == "lt" else known[0] == known[1], aval
            )
        return None

    def control(
        self, equation: Any, inputs: list[Value]
    ) -> tuple[list[Value], dict[str, Any], Any]:
        params = equation.params
        if equation.primitive.name == "cond":
            return (
                inputs[:1],
                {},
                tuple(self.graph(branch, inputs[1:]) for branch in params["branches"]),
            )
        if equation.primitive.name == "while":
            middle, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            test = self.graph(params["cond_jaxpr"], inputs[:middle])
            return inputs[end:], {}, (test, self.graph(params["body_jaxpr"], inputs[middle:end]))
        if "num_consts" in params:
            given, carried = params["num_consts"], params["num_carry"]
        else:
            given, carried = map(len, params["ft_in"].unpack()[:2])
        own = {name: params[name] for name in ("length", "reverse", "unroll")} | {
            "carried": carried
        }
        return inputs[given:], own, (self.graph(params["jaxpr"], inputs[:given]),)


def _prune(graph: Graph, needed: set[Value]) -> None:
    """Drop what nothing in `needed` depends on, and note each value's users."""
    kept = []
    for value in graph.outputs:
        needed.add(value)
        value.users.append(None)
    for op in reversed(graph.ops):
        if not op.has_effects and needed.isdisjoint(op.outputs):
            continue
        if op.name == "cond":
            used = [index for index, value in enumerate(op.outputs) if value in needed]
            owners: list[Op | Graph] = [op, *op.bodies]
            for owner in owners:
                owner.outputs = [owner.outputs[index] for index in used]
        for body in op.bodies:
            _prune(body, needed)
        for value in op.inputs:
            needed.add(value)
            value.users.append(op)
        kept.append(op)
    graph.ops = kept[::-1]


def _sink(graph: Graph) -> None:
    """Move work on a few numbers, such as making a key, into the one branch that needs it."""
    homes: dict[Op | None, Graph] = {}
    kept = []
    for op in reversed(graph.ops):
        if op.name == "cond":
            homes |= {inner: body for body in op.bodies for inner in body.walk()}
        home, *others = {homes.get(x) for value in op.outputs for x in value.users} or {None}
        is_small = all(value.aval.size <= 2 for value in (*op.inputs, *op.outputs))
        if home and is_small and not (others or op.bodies or op.has_effects):
            home.ops.insert(0, op)
            homes[op] = home
        else:
            kept.append(op)
    graph.ops = kept[::-1]
    for op in kept:
        for body in op.bodies:
            _sink(body)


def graph_of(jaxpr: Any) -> Graph:
    """The graph of what `jax.make_jaxpr` gives."""
    graph = _Builder().graph(jaxpr, ())
    _prune(graph, set())
    _sink(graph)
    return graph

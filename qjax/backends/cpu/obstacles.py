"""What keeps a loop from compiling as one kernel."""

from collections.abc import Iterable
from pathlib import Path

import jax
import numpy as np

from qjax.backends.cpu import indexing, kernel, products
from qjax.loop.program import Program
from qjax.tracing.graph import Graph, Op
from qjax.tracing.traced import Traced
from qjax.types import Tree

_PACKAGE = str(Path(__file__).parents[2])


def obstacle(graph: Graph) -> Op | None:
    """The first operation that keeps a graph out of a single kernel, after this pass."""
    for op in graph.walk():
        kinds = [value.aval.dtype for value in (*op.inputs, *op.outputs)]
        is_plain = all(kind in kernel.DTYPES for kind in kinds if isinstance(kind, np.dtype))
        is_known = op.name in kernel.INLINABLE or indexing.is_simple_scatter(op)
        if not (is_plain and (is_known or op.name == "dot_general" and products.is_small(op))):
            return op
    return None


def can_fuse(pieces: Iterable[Traced], operands: Tree) -> bool:
    """Whether a loop of those pieces can be one kernel, in a program that is not heavy."""
    is_whole = all(leaf.size for leaf in jax.tree.leaves(operands))
    return is_whole and kernel.is_available() and not any(obstacle(x.graph) for x in pieces)


def products_in(graph: Graph) -> list[Op]:
    """Its matrix products and convolutions."""
    return [op for op in graph.walk() if op.name in ("dot_general", "conv_general_dilated")]


def needs_library(graph: Graph) -> bool:
    """Whether it has a product or a convolution that is better left to a library."""
    return not all(op.name == "dot_general" and products.is_small(op) for op in products_in(graph))


def is_heavy(program: Program) -> bool:
    """Whether anything after its start needs a library."""
    return any(needs_library(piece.graph) for piece in program.pieces[1:])


def explain(program: Program, name: str) -> list[str]:
    """Which operation, if any, costs a program's small steps their single kernel."""
    found = obstacle(program.step.graph) if not needs_library(program.step.graph) else None
    if found is None or not kernel.is_available():
        return []
    frames = found.source.traceback.frames if found.source.traceback else ()
    own = [x for x in frames if "site-packages" not in x.file_name and _PACKAGE not in x.file_name]
    place = f" ({own[0].file_name}, line {own[0].line_num})" if own else ""
    odd = [
        x.aval.dtype for x in (*found.inputs, *found.outputs) if x.aval.dtype not in kernel.DTYPES
    ]
    what = f"`{found.name}`" + (
        f" in {odd[0]}" if odd and found.name in (*kernel.INLINABLE, "dot_general") else ""
    )
    return [
        f"{name}: {what}{place} keeps its steps from compiling as one kernel,"
        " which is often several times as fast."
    ]

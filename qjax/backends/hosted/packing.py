"""A call pays for each array that it returns, so the small ones travel together."""

import math
from typing import Any

import jax
import numpy as np

from qjax.types import Tree

_SMALL = 512  # bytes in a row


class Packing:
    """For stacks shaped like `example`: one array for the small leaves of each dtype."""

    def __init__(self, example: Tree) -> None:
        self.likes, self.structure = jax.tree.flatten(example)
        self.groups: dict[Any, list[int]] = {}
        self.alone: list[int] = []
        for number, like in enumerate(self.likes):
            is_small = isinstance(like.dtype, np.dtype) and like.size <= _SMALL * like.shape[0] // 4
            (self.groups.setdefault(like.dtype, []) if is_small else self.alone).append(number)

    def pack(self, tree: Tree, numpy: Any = np) -> list[Any]:
        """The few arrays."""
        leaves, rows = jax.tree.leaves(tree), self.likes[0].shape[0]
        flat = (
            [numpy.reshape(numpy.asarray(leaves[n]), (rows, -1)) for n in x]
            for x in self.groups.values()
        )
        return [*(numpy.concatenate(parts, 1) for parts in flat), *(leaves[n] for n in self.alone)]

    def unpack(self, arrays: list[Any], numpy: Any = np) -> Tree:
        """The tree again."""
        leaves = dict(zip(self.alone, arrays[len(self.groups) :], strict=True))
        for numbers, array in zip(self.groups.values(), arrays, strict=False):
            first, array = 0, numpy.array(array)
            for number in numbers:
                shape = self.likes[number].shape
                leaves[number] = array[:, first : (first := first + math.prod(shape[1:]))].reshape(
                    shape
                )
        return jax.tree.unflatten(self.structure, [leaves[n] for n in range(len(leaves))])

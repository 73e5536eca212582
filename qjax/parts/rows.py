"""Many items of one pytree structure, stored so that each is read or written in one piece."""

import dataclasses
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax

from qjax.types import Array, Tree

_MOST_WORDS = 64  # a larger field has an array of its own, in its own dtype


def _shares_the_row(like: jax.ShapeDtypeStruct) -> bool:
    return like.dtype.name in ("float32", "int32", "uint32", "bool") and like.size <= _MOST_WORDS


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rows:
    """An item's small fields lie side by side in one row of 32-bit words."""

    words: Array
    large: tuple[Array, ...]
    fields: tuple[jax.ShapeDtypeStruct, ...] = dataclasses.field(metadata={"static": True})
    structure: Any = dataclasses.field(metadata={"static": True})

    @classmethod
    def of_zeros(cls, example: Tree, number: int) -> Self:
        """Room for `number` items shaped like `example`."""
        leaves, structure = jax.tree.flatten(example)
        fields = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        width = sum(like.size for like in fields if _shares_the_row(like))
        large = (jnp.zeros((number, *x.shape), x.dtype) for x in fields if not _shares_the_row(x))
        return cls(jnp.zeros((number, width), jnp.int32), tuple(large), fields, structure)

    def __len__(self) -> int:
        return len(self.words)

    def set(self, slots: Array, items: Tree) -> Self:
        """With `items`, whose leading axes are those of `slots`, in those slots."""
        words, large = [], []
        for field, like in zip(self.structure.flatten_up_to(items), self.fields, strict=True):
            field = jnp.asarray(field, like.dtype)
            if not _shares_the_row(like):
                large.append(field)
            else:
                bits = (
                    jnp.int32(field)
                    if like.dtype == bool
                    else lax.bitcast_convert_type(field, jnp.int32)
                )
                words.append(bits.reshape(*slots.shape, -1))
        stores = zip((self.words, *self.large), (jnp.concatenate(words, -1), *large), strict=True)
        row, *rest = (store.at[slots].set(new, mode="promise_in_bounds") for store, new in stores)
        return dataclasses.replace(self, words=row, large=tuple(rest))

    def __getitem__(self, slots: Array) -> Tree:
        """The items in `slots`."""
        words, large, first, fields = self.words[slots], iter(self.large), 0, []
        for like in self.fields:
            if not _shares_the_row(like):
                fields.append(next(large)[slots])
                continue
            bits = words[..., first : (first := first + math.prod(like.shape))].reshape(
                *slots.shape, *like.shape
            )
            fields.append(
                bits != 0 if like.dtype == bool else lax.bitcast_convert_type(bits, like.dtype)
            )
        return self.structure.unflatten(fields)

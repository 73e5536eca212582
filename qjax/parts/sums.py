"""Float32 sums that stay right over billions of terms (Kahan, 1965)."""

from typing import NamedTuple, Self

import jax.numpy as jnp

from qjax.types import Array, Real


class Sum(NamedTuple):
    """A running sum, and what rounding has kept out of it so far.

    Without `lost`, terms under half a unit in the last place vanish while rare large ones land.
    """

    value: Array
    lost: Array

    @classmethod
    def starting_at(cls, value: Real) -> Self:
        """A sum with nothing lost."""
        return cls(value := jnp.asarray(value, jnp.float32), jnp.zeros_like(value))

    def plus(self, term: Real) -> Self:
        """The sum with one more term."""
        owed = term + self.lost
        value = self.value + owed
        return type(self)(value, owed - (value - self.value))

    def plus_at(self, index: tuple[Array, ...], term: Real) -> Self:
        """An array of sums with a term added at `index`, which must exist and not repeat."""
        entry = Sum(self.value[index], self.lost[index]).plus(term)
        pairs = zip(self, entry, strict=True)
        return type(self)(*(array.at[index].set(new, mode="clip") for array, new in pairs))

"""Replay memories. Each returns weights and takes priorities, so a learner needs no branches."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from qjax.parts import random
from qjax.parts.control import rows, write
from qjax.parts.sum_tree import SumTree

_PACKED_LIMIT = 64  # words; a larger item is not worth the copy into and out of a row


class Experience(NamedTuple):
    """A stored transition, of one step or of n. It carries its own discount."""

    obs: Any
    action: Any
    reward: Any
    discount: Any
    next_obs: Any


class Memory(NamedTuple):
    """A replay's contents. Small 32-bit fields share one row, so a sample is one gather."""

    packed: jax.Array
    apart: tuple[jax.Array, ...]
    added: jax.Array
    priorities: SumTree | None = None
    top_priority: jax.Array | None = None


class Sample(NamedTuple):
    """A batch, where it came from, and the weight of each item in the loss."""

    items: Any
    slots: jax.Array
    weights: jax.Array


def _packs(field: Any) -> bool:
    return field.dtype.itemsize == 4 and field.size <= _PACKED_LIMIT


@dataclasses.dataclass(frozen=True)
class Replay:
    """A ring of `capacity` items shaped like `example`, sampled evenly with replacement."""

    capacity: int
    example: Any

    def init(self) -> Memory:
        """An empty memory. Every field keeps its own dtype."""
        fields = jax.tree.leaves(self.example)
        width = sum(field.size for field in fields if _packs(field))
        apart = [jnp.zeros((self.capacity, *f.shape), f.dtype) for f in fields if not _packs(f)]
        return Memory(jnp.zeros((self.capacity, width), jnp.int32), tuple(apart), jnp.int32(0))

    def size(self, memory: Memory) -> jax.Array:
        """How many items there are."""
        return jnp.minimum(memory.added, self.capacity)

    def _next_slots(self, memory: Memory, number: int) -> jax.Array:
        return lax.rem(memory.added + lax.iota(jnp.int32, number), jnp.int32(self.capacity))

    def add(self, memory: Memory, items: Any) -> Memory:
        """Store a batch of items over the oldest ones."""
        likes = jax.tree.leaves(self.example)
        pairs = list(zip(jax.tree.leaves(items), likes, strict=True))
        fields = [(jnp.asarray(field, like.dtype), _packs(like)) for field, like in pairs]
        number = len(fields[0][0])
        slots = self._next_slots(memory, number)

        def put(store: jax.Array, new: jax.Array) -> jax.Array:
            if number == 1:
                return write(store, new, slots[0])
            return store.at[slots].set(new, mode="promise_in_bounds", unique_indices=True)

        words = [lax.bitcast_convert_type(f, jnp.int32).reshape(number, -1) for f, p in fields if p]
        large = [field for field, packs in fields if not packs]
        return memory._replace(
            packed=put(memory.packed, jnp.concatenate(words, 1)),
            apart=tuple(map(put, memory.apart, large)),
            added=memory.added + number,
        )

    def get(self, memory: Memory, slots: jax.Array) -> Any:
        """The items in `slots [B]`."""
        packed, apart, column = rows(memory.packed, slots), iter(memory.apart), 0
        likes, structure = jax.tree.flatten(self.example)
        fields = []
        for like in likes:
            if _packs(like):
                words = packed[:, column : column + math.prod(like.shape)]
                fields.append(lax.bitcast_convert_type(words, like.dtype).reshape(-1, *like.shape))
                column += like.size
            else:
                fields.append(rows(next(apart), slots))
        return jax.tree.unflatten(structure, fields)

    def _draw(self, memory: Memory, key: jax.Array, number: int) -> tuple[jax.Array, jax.Array]:
        return random.below(key, self.size(memory), (number,)), jnp.ones(number, jnp.float32)

    def sample(self, memory: Memory, key: jax.Array, number: int) -> Sample:
        """A batch of `number` items."""
        slots, weights = self._draw(memory, key, number)
        return Sample(self.get(memory, slots), slots, weights)

    def prioritize(self, memory: Memory, slots: jax.Array, errors: jax.Array) -> Memory:
        """Take note of the errors that the items in `slots` had."""
        return memory


class LatestReplay(Replay):
    """No replay at all: every batch is the latest transitions."""

    def _draw(self, memory: Memory, key: jax.Array, number: int) -> tuple[jax.Array, jax.Array]:
        latest = memory._replace(added=memory.added - number)
        return self._next_slots(latest, number), jnp.ones(number, jnp.float32)


@dataclasses.dataclass(frozen=True)
class PrioritizedReplay(Replay):
    """Proportional prioritised replay with importance weights (Schaul et al., 2016)."""

    exponent: Any = 0.6
    correction: Any = 0.4

    def init(self) -> Memory:
        return (
            super()
            .init()
            ._replace(priorities=SumTree.empty(self.capacity), top_priority=jnp.float32(1))
        )

    def add(self, memory: Memory, items: Any) -> Memory:
        """New items get the highest priority so far, so that each is likely to be seen."""
        assert memory.priorities is not None and memory.top_priority is not None
        slots = self._next_slots(memory, len(jax.tree.leaves(items)[0]))
        priorities = memory.priorities.set(slots, jnp.full(slots.shape, memory.top_priority))
        return super().add(memory, items)._replace(priorities=priorities)

    def _draw(self, memory: Memory, key: jax.Array, number: int) -> tuple[jax.Array, jax.Array]:
        assert memory.priorities is not None
        strata = (lax.iota(jnp.float32, number) + random.uniform(key, (number,))) / number
        slots, priorities = memory.priorities.find(strata)
        logs = jnp.log(priorities)
        # (N p)^−β, scaled so that the batch's largest weight is 1.
        return slots, jnp.exp(self.correction * (jnp.min(logs) - logs))

    def prioritize(self, memory: Memory, slots: jax.Array, errors: jax.Array) -> Memory:
        assert memory.priorities is not None and memory.top_priority is not None
        values = jnp.exp(self.exponent * jnp.log(jnp.abs(errors) + 1e-6))
        return memory._replace(
            priorities=memory.priorities.set(slots, values),
            top_priority=jnp.maximum(memory.top_priority, jnp.max(values)),
        )

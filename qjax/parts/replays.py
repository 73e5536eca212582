"""The `replay` slot: where batches come from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from qjax.parts import random
from qjax.parts.rows import Rows
from qjax.parts.sum_tree import SumTree
from qjax.schedules import Schedule
from qjax.settings import rate, static
from qjax.slots import Part
from qjax.types import Array, Flag, Key, Legal, Memory, State, Tree


class Experience(NamedTuple):
    """A stored transition, of one step or of n. It carries its own discount."""

    obs: Memory
    action: Array
    reward: Array
    discount: Array
    next_obs: Memory
    legal: Legal = None
    next_legal: Legal = None


class Ring(NamedTuple):
    """A replay's contents. The newest item takes the place of the oldest."""

    items: Rows
    added: Array
    priorities: State = None

    @property
    def capacity(self) -> int:
        """How many items fit."""
        return len(self.items)

    @property
    def size(self) -> Array:
        """How many there are."""
        return jnp.minimum(self.added, self.capacity)

    def slots_from(self, first: Array, number: int) -> Array:
        """Where `number` items are, starting with the one that was added as number `first`."""
        return (first + jnp.arange(number, dtype=jnp.int32)) % self.capacity


class Sample(NamedTuple):
    """A batch, where it came from, and the weight of each item in the loss."""

    items: Tree
    slots: Array
    weights: Array


class Replay(Part):
    """A ring of items. Subclasses give `draw`."""

    replay_size: int = static(20_000, "transitions kept", low=1, high=100_000_000)

    def capacity(self, at_once: int) -> int:
        """How many items to keep, if up to `at_once` are added or drawn together."""
        return self.replay_size

    def init(self, example: Tree, at_once: int = 1) -> Ring:
        """No items yet. They will be shaped like `example`."""
        return Ring(Rows.of_zeros(example, self.capacity(at_once)), jnp.int32(0))

    def add(self, ring: Ring, items: Tree, keep: Flag = True) -> Ring:
        """Store a batch of items. Unless they are to `keep`, the next ones take their place."""
        number = len(jax.tree.leaves(items)[0])
        slots = ring.slots_from(ring.added, number)
        return ring._replace(
            items=ring.items.set(slots, items), added=ring.added + number * jnp.int32(keep)
        )

    def draw(self, ring: Ring, key: Key, number: int) -> tuple[Array, Array]:
        """The slots `[number]` of a batch, and their weights in the loss."""
        raise NotImplementedError(f"{type(self).__name__} does not define draw(ring, key, number)")

    def sample(self, ring: Ring, key: Key, number: int) -> Sample:
        """A batch of `number` items."""
        slots, weights = self.draw(ring, key, number)
        return Sample(ring.items[slots], slots, weights)

    def prioritize(self, ring: Ring, slots: Array, errors: Array) -> Ring:
        """Take note of the errors that the items in `slots` had."""
        return ring


class Uniform(Replay, name="uniform"):
    """Every item is as likely as the next, with replacement."""

    def draw(self, ring: Ring, key: Key, number: int) -> tuple[Array, Array]:
        return random.below(key, ring.size, (number,)), jnp.ones(number, jnp.float32)


class Latest(Replay, name="latest"):
    """No replay at all: every batch is the latest transitions."""

    def capacity(self, at_once: int) -> int:
        return at_once

    def draw(self, ring: Ring, key: Key, number: int) -> tuple[Array, Array]:
        return ring.slots_from(ring.added - number, number), jnp.ones(number, jnp.float32)


class Priorities(NamedTuple):
    """Of a prioritised replay's items, with the highest so far."""

    tree: SumTree
    highest: Array


class Prioritized(Replay, name="prioritized"):
    """Items with larger errors more often, with importance weights (Schaul et al., 2016)."""

    priority_exponent: float = rate(0.6, "α of prioritised replay", low=0, high=1)
    importance_exponent: float = rate(
        Schedule(0.4, 1.0, 100.0, "%"), "β of its weights", low=0, high=1
    )

    def init(self, example: Tree, at_once: int = 1) -> Ring:
        ring = super().init(example, at_once)
        return ring._replace(priorities=Priorities(SumTree.empty(ring.capacity), jnp.float32(1)))

    def add(self, ring: Ring, items: Tree, keep: Flag = True) -> Ring:
        """New items get the highest priority so far, so that each is likely to be seen."""
        tree, highest = ring.priorities
        slots = ring.slots_from(ring.added, len(jax.tree.leaves(items)[0]))
        priorities = Priorities(tree.set(slots, jnp.full(slots.shape, highest)), highest)
        return super().add(ring, items, keep)._replace(priorities=priorities)

    def draw(self, ring: Ring, key: Key, number: int) -> tuple[Array, Array]:
        strata = (jnp.arange(number, dtype=jnp.float32) + random.uniform(key, (number,))) / number
        slots, priorities = ring.priorities.tree.find(strata)
        # (N p)^−β, scaled so that the batch's largest weight is 1.
        return slots, jnp.exp(self.importance_exponent * jnp.log(priorities.min() / priorities))

    def prioritize(self, ring: Ring, slots: Array, errors: Array) -> Ring:
        tree, highest = ring.priorities
        values = jnp.exp(self.priority_exponent * jnp.log(jnp.abs(errors) + 1e-6))
        highest = jnp.maximum(highest, jnp.max(values))
        return ring._replace(priorities=Priorities(tree.set(slots, values), highest))

"""The shapes of an environment's observations and actions."""

import collections
import dataclasses
from typing import Any, Self

import jax
import numpy as np

from qjax.types import Json, Observation, Tree


@dataclasses.dataclass(frozen=True)
class Spec:
    """All that an agent knows of its environment.

    Attributes:
        num_states: How many observations there are, if they are the integers from 0; else 0.
        factors: Sizes of the digits that make up such an integer, if it has several.
        frame_stack: How many of the latest frames the observation's first axis holds; else 0.
        masked: Whether some actions are illegal at times.
        low, high: Bounds of the observation: none, one for all its numbers, or one for each.
        parts: If the observation is a pytree, a spec for each leaf of its `structure`.
    """

    num_actions: int
    obs_shape: tuple[int, ...] = ()
    obs_dtype: str = "int32"
    num_states: int = 0
    factors: tuple[int, ...] = ()
    frame_stack: int = 0
    masked: bool = False
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    parts: tuple["Spec", ...] = ()
    structure: Any = None

    @classmethod
    def of(cls, num_actions: int, obs: Observation, **more: Any) -> Self:
        """For observations shaped like `obs`."""
        leaves, structure = jax.tree.flatten(obs)
        if _is_array(structure):
            return cls(num_actions, obs.shape, obs.dtype.name, **more)
        parts = tuple(cls.of(num_actions, leaf) for leaf in leaves)
        return cls(num_actions, parts=parts, structure=structure, **more)

    def bounded(self, low: Any, high: Any) -> Self:
        """This spec with those bounds, if all of them are finite."""
        ends = [np.broadcast_to(np.asarray(end, float), self.obs_shape) for end in (low, high)]
        if not all((np.abs(end) < 1e30).all() and end.size for end in ends):
            return self
        low, high = (end.ravel()[: 1 if np.ptp(end) == 0 else None].tolist() for end in ends)
        return dataclasses.replace(self, low=tuple(low), high=tuple(high))

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """`low` and `high` in the observation's shape."""
        shape: Any = self.obs_shape
        low, high = (np.resize(np.array(end, np.float32), shape) for end in (self.low, self.high))
        return low, high

    def blank_obs(self, *batch: int) -> Observation:
        """An observation of zeros, with leading axes `batch`."""
        if self.parts:
            return self.structure.unflatten([part.blank_obs(*batch) for part in self.parts])
        return np.zeros(batch + self.obs_shape, self.obs_dtype)

    def to_json(self) -> Json:
        """The spec as plain data."""
        fields = {name: list(x) if isinstance(x, tuple) else x for name, x in vars(self).items()}
        outline = _outline(self.blank_obs(0)) if self.parts else None
        return fields | {"parts": [part.to_json() for part in self.parts], "structure": outline}

    @classmethod
    def from_json(cls, record: Json) -> Self:
        """The spec that gave `record`. Users' own containers come back as named tuples."""
        fields: Any = {name: tuple(x) if isinstance(x, list) else x for name, x in record.items()}
        if record.get("parts"):
            fields["parts"] = tuple(map(cls.from_json, record["parts"]))
            fields["structure"] = jax.tree.structure(_skeleton(record["structure"]))
        return cls(**fields)


def _is_array(structure: Any) -> bool:
    return structure.node_data() is None


def _outline(tree: Tree) -> Json | None:
    children, structure = jax.tree.flatten_with_path(tree, lambda node: node is not tree)
    if _is_array(structure):
        return None
    names = [jax.tree_util.keystr(path, simple=True) for path, _ in children]
    is_plain = isinstance(tree, list) or type(tree) is tuple
    kind = "dict" if isinstance(tree, dict) else "tuple" if is_plain else "fields"
    return {"kind": kind, "names": names, "items": [_outline(child) for _, child in children]}


def _skeleton(outline: Json | None) -> Tree:
    if outline is None:
        return 0
    names, items = outline["names"], list(map(_skeleton, outline["items"]))
    if outline["kind"] == "dict":
        pairs = list(zip(names, items, strict=True))
        return dict(pairs) if names == sorted(names) else collections.OrderedDict(pairs)
    if outline["kind"] == "tuple":
        return tuple(items)
    return collections.namedtuple("Observation", names, rename=True)(*items)  # type: ignore[misc]

"""Between an environment's own spaces and the agent's arrays.

A codec is plain data, so a saved policy speaks those spaces with no Gymnasium and none of the
user's code.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from qjax.errors import InputError
from qjax.spec import Spec
from qjax.types import Json, Observation

_MOST_STATES = 10_000_000
Path = tuple[str | int, ...]

_WHOLE = (int, np.integer)


class Leaf(NamedTuple):
    """One array of an observation."""

    path: Path
    kind: str  # "choices" are one-hot to a network, "flags" and a "box" are not
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]  # one bound for all its numbers, or one for each; none if unbounded
    high: tuple[float, ...]

    @property
    def size(self) -> int:
        """How many numbers it has."""
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        """Whether it must keep its shape, for convolutions."""
        has_channels = len(self.shape) > 2 and sorted(self.shape)[-2] >= 3
        is_grey = len(self.shape) == 2 and min(self.shape) >= (3 if self.dtype == "uint8" else 8)
        return self.kind == "box" and (has_channels or is_grey)

    def digits(self) -> list[tuple[int, int]] | None:
        """The lowest value and the number of values of each of its numbers, if they are few."""
        if self.dtype.startswith("float") or not self.low or self.size > 64 and self.kind == "box":
            return None
        lows, highs = (
            np.resize(end, self.size).astype(int).tolist() for end in (self.low, self.high)
        )
        return [(low, high - low + 1) for low, high in zip(lows, highs, strict=True)]

    def spec(self, actions: int) -> Spec:
        """As a network sees it."""
        if self.kind == "choices":
            return Spec(actions, (sum(size for _, size in self.digits() or ()),), "float32")
        dtype = self.dtype if np.dtype(self.dtype).itemsize == 1 else "float32"
        return Spec(actions, self.shape, dtype, low=self.low, high=self.high)

    def value_in(self, obs: Any) -> Any:
        """Its part of an observation."""
        try:
            for key in self.path:
                obs = obs[key]
        except (KeyError, IndexError, TypeError):
            raise InputError(
                f"the observation has no part {'/'.join(map(str, self.path))}"
            ) from None
        value = obs if isinstance(obs, jax.core.Tracer) else np.asarray(obs)
        if value.shape != self.shape:
            raise InputError(f"an observation must have shape {self.shape}, got {value.shape}")
        return value


def leaves_of(space: Any, path: Path = ()) -> Iterator[Leaf | Path]:
    """The arrays of a Gymnasium space, and the paths of its parts that are no arrays."""
    from gymnasium import spaces

    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from leaves_of(part, (*path, key))
        return
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        kind, low, high = "choices", space.start, space.start + sizes - 1
    elif isinstance(space, spaces.MultiBinary):
        kind, low, high = "flags", 0, 1
    elif isinstance(space, spaces.Box):
        kind, low, high = "box", space.low, space.high
    else:
        yield path
        return
    bounds = Spec(0, tuple(map(int, space.shape))).bounded(low, high)
    yield Leaf(path, kind, bounds.obs_shape, np.dtype(space.dtype).name, bounds.low, bounds.high)


@dataclasses.dataclass(frozen=True)
class Codec:
    """Turns an environment's observations into the agent's, and numbers its actions from 0.

    Attributes:
        counts_boxes: Whether bounded integer boxes are digits of a state, too.
    """

    leaves: tuple[Leaf, ...]
    num_actions: int
    first_action: int = 0
    counts_boxes: bool = False

    @functools.cached_property
    def digits(self) -> list[tuple[int, int]]:
        """Those of a state, or none if the observations are not taken as states."""
        parts = [leaf.digits() for leaf in self.leaves]
        if None in parts or not self.counts_boxes and any(x.kind == "box" for x in self.leaves):
            return []
        digits = [digit for part in parts for digit in part or ()]
        return digits if math.prod(size for _, size in digits) <= _MOST_STATES else []

    @functools.cached_property
    def spec(self) -> Spec:
        """States if they are few, a lone box as it is, pictures by name, or else a flat vector."""
        actions, sizes = self.num_actions, tuple(size for _, size in self.digits)
        if sizes:
            return Spec(actions, num_states=math.prod(sizes), factors=sizes * (len(sizes) > 1))
        parts = {self._name(leaf): leaf.spec(actions) for leaf in self.leaves}
        if self.leaves[0].kind == "box" and not self.leaves[0].path:
            return parts[""]
        if any(leaf.is_image for leaf in self.leaves):
            specs, structure = jax.tree.flatten(parts)
            return Spec(actions, parts=tuple(specs), structure=structure)
        return Spec(actions, (sum(math.prod(x.obs_shape) for x in parts.values()),), "float32")

    @functools.cached_property
    def _plain_shape(self) -> tuple[int, ...] | None:
        """Of an observation that is one array of numbers."""
        first = self.leaves[0]
        return None if self.spec.num_states or first.path or first.kind != "box" else first.shape

    @staticmethod
    def _name(leaf: Leaf) -> str:
        return "/".join(map(str, leaf.path))

    def encode(self, obs: Any) -> Observation:
        """The agent's observation. It takes tracers too."""
        spec = self.spec
        if type(obs) is np.ndarray and obs.shape == self._plain_shape:
            return obs.astype(spec.obs_dtype)
        if spec.num_states and isinstance(obs, _WHOLE) and not spec.factors:
            is_plain = self.digits[0][0] == 0 <= obs < spec.num_states
            return obs if is_plain else self._number([obs], obs)
        values = [leaf.value_in(obs) for leaf in self.leaves]
        if self._plain_shape is not None:
            return values[0].astype(spec.obs_dtype)
        is_traced = any(isinstance(value, jax.core.Tracer) for value in values)
        if spec.num_states:
            digits = (list(x.ravel()) if is_traced else x.ravel().tolist() for x in values)
            return self._number([digit for part in digits for digit in part], obs)
        numpy: Any = jnp if is_traced else np
        arrays = {
            self._name(x): _array(x, value, numpy)
            for x, value in zip(self.leaves, values, strict=True)
        }
        if spec.parts:
            return arrays
        return numpy.concatenate([x.ravel() for x in arrays.values()], dtype=np.float32)

    def _number(self, values: list[Any], obs: Any) -> Any:
        number = 0
        for value, (lowest, size) in zip(values, self.digits, strict=True):
            if not isinstance(value, jax.core.Tracer):
                if not 0 <= value - lowest < size or value != int(value):
                    raise InputError(
                        f"{obs!r} is outside the observation space, so it is not one of the"
                        f" {self.spec.num_states} states"
                    )
                value = int(value)
            number = number * size + (value - lowest)
        return number

    def is_encoded(self, obs: Any) -> bool:
        """Whether `obs` can only be the agent's own form of an observation with several parts."""
        has_parts = self.spec.factors or not self.spec.num_states and self.leaves[0].path
        if not has_parts or self.spec.parts or isinstance(obs, Mapping | tuple):
            return False
        return np.shape(obs) == self.spec.obs_shape

    def to_json(self) -> Json:
        """The codec as plain data."""
        leaves = [[list(x) if isinstance(x, tuple) else x for x in leaf] for leaf in self.leaves]
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)} | {
            "leaves": leaves
        }

    @classmethod
    def from_json(cls, record: Json) -> Self:
        """The codec that gave `record`."""
        rows: Any = (
            [tuple(x) if isinstance(x, list) else x for x in row] for row in record["leaves"]
        )
        fields: Any = record | {"leaves": tuple(Leaf(*row) for row in rows)}
        return cls(**fields)


def _array(leaf: Leaf, value: Any, numpy: Any) -> Any:
    if leaf.kind != "choices":
        return value.astype(leaf.dtype if np.dtype(leaf.dtype).itemsize == 1 else np.float32)
    pairs = zip(value.ravel(), leaf.digits() or (), strict=True)
    hot = [digit == np.arange(low, low + size) for digit, (low, size) in pairs]
    return numpy.concatenate(hot).astype(np.float32)

"""Where runs go: tiles sized from an estimate of their memory, on cores, devices or hosts."""

import dataclasses
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from qjax.errors import InputError

AXIS = "runs"
_CPU_TILE_BYTES = 2**24
_SHORT_RUNS_AT_ONCE = 512
_CPU_LANES = 8


class Layout(NamedTuple):
    """Each of `workers` threads holds one tile at a time. On each device, a tile is `groups` in
    turn of `lanes` runs under `vmap`. Up to `spare` more threads may join for one tile each."""

    lanes: int
    groups: int
    workers: int
    spare: int = 0


class Footprint(NamedTuple):
    """Estimated bytes of one run: while it trains, and what is kept of it afterwards."""

    working: int
    kept: int


def bytes_of(tree: Any) -> int:
    """The size of a pytree of arrays or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def host_memory() -> int:
    """Bytes that this process can still take, within any container's limit."""
    free, limit = psutil.virtual_memory().available, Path("/sys/fs/cgroup/memory.max")
    allowed = limit.read_text().strip() if limit.exists() else "max"
    return free if allowed == "max" else min(free, int(allowed))


def _gigabytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GB"


def require_room(kept: int, runs: int) -> None:
    """Refuse a sweep whose results alone would not fit in memory."""
    if 2 * kept > host_memory():
        raise InputError(
            f"the networks and curves of {runs:,} runs need about {_gigabytes(2 * kept)} but"
            f" {_gigabytes(host_memory())} is free; lower seeds or the grid, or raise eval_every"
        )


@dataclasses.dataclass(frozen=True)
class Placement:
    """The devices of every process in the job, as a mesh if there are several."""

    devices: tuple[Any, ...]

    @classmethod
    def current(cls) -> "Placement":
        """All that JAX can see."""
        return cls(tuple(jax.devices()))

    @property
    def on_cpu(self) -> bool:
        """Whether the devices are CPUs."""
        return self.devices[0].platform == "cpu"

    @property
    def mesh(self) -> Mesh | None:
        """One axis of runs over the devices; None for a single device."""
        return Mesh(np.array(self.devices), (AXIS,)) if len(self.devices) > 1 else None

    def room_for(self, footprint: Footprint, culprit: str) -> int:
        """How many runs fit on each device at once. Refuses if not even one does."""
        local = [device for device in self.devices if device.process_index == jax.process_index()]
        stats = local[0].memory_stats() or {}
        free = stats.get("bytes_limit", host_memory() // len(local))
        if footprint.working > 0.9 * free:
            raise InputError(
                f"one run of {culprit} needs about {_gigabytes(footprint.working)} but"
                f" {_gigabytes(free)} is free; lower replay_size, hidden, batch_size or num_envs"
            )
        return -int(self.highest(-min(max(1, int(0.6 * free / footprint.working)), 2**30))[0])

    def layout(
        self, runs: int, room: int, run_bytes: int, is_long: bool, vectorize: bool
    ) -> Layout:
        """Tiles for `runs` runs of which `room` fit on a device.

        A CPU is fastest on one run at a time, whose weights stay in its cache. Short runs go many
        to a call, so that Python's share stays small. An accelerator wants all that fit.
        """
        each = -(-runs // len(self.devices))
        if not self.on_cpu:
            return Layout(even_share(each, room, 1), 1, 1)
        workers = 1 if self.mesh else min(cores(), runs, room)
        most = min(room // workers, max(1, _CPU_TILE_BYTES // run_bytes))
        if vectorize:
            lanes = even_share(each, min(most, _CPU_LANES if is_long else 64), workers)
            return Layout(lanes, 1, workers)
        if is_long:
            return Layout(1, 1, workers, min(workers - 1, room - workers))
        return Layout(1, even_share(each, min(most, _SHORT_RUNS_AT_ONCE), workers), workers)

    def put(self, tree: Any, split: bool) -> Any:
        """Host arrays onto the devices: split along their first axis, or whole on each."""
        if self.mesh is None:
            return jax.device_put(tree)
        sharding = NamedSharding(self.mesh, PartitionSpec(AXIS) if split else PartitionSpec())
        return jax.tree.map(
            lambda leaf: jax.make_array_from_callback(
                leaf.shape, sharding, lambda part: leaf[part]
            ),
            jax.tree.map(np.asarray, tree),
        )

    def fetch(self, tree: Any) -> Any:
        """Arrays from every device and process, as NumPy."""
        if jax.process_count() == 1:
            return jax.tree.map(np.asarray, tree)
        from jax.experimental import multihost_utils

        return multihost_utils.process_allgather(tree, tiled=True)

    def highest(self, *values: int) -> np.ndarray:
        """The maximum over all processes, so that they take each decision together."""
        own = np.array([values], np.int32)
        return own[0] if jax.process_count() == 1 else self.fetch(own).max(0)


def even_share(runs: int, most: int, workers: int) -> int:
    """The tile size up to `most` that gives every worker equal work with the least padding."""
    rounds = -(-runs // (most * workers))
    return -(-runs // (rounds * workers))

"""The cores, memory and devices that a sweep may use."""

import contextlib
import os
from pathlib import Path
from typing import Any

import jax
import psutil

from qjax.errors import InputError, unknown
from qjax.types import Tree

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def bytes_of(tree: Tree) -> int:
    """The size of a pytree of arrays or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cgroup_limits() -> list[int]:
    """Of this process's group and all above it, as under Slurm or in a container."""
    limits = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        root, name = (
            (_CGROUPS / "memory", "memory.limit_in_bytes")
            if controllers
            else (_CGROUPS, "memory.max")
        )
        for group in (Path(path), *Path(path).parents):
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int((root / group.relative_to("/") / name).read_text()))
    return limits


def host_memory() -> int:
    """Bytes that this process can still take."""
    process = psutil.Process()
    used = process.memory_info()
    free = [psutil.virtual_memory().available, *(limit - used.rss for limit in _cgroup_limits())]
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        free.append(limit - used.vms)
    return max(min(free), 0)


def device_memory(device: Any) -> int:
    """Bytes that a device can still take."""
    stats = device.memory_stats() or {}
    return (
        stats["bytes_limit"] - stats.get("bytes_in_use", 0)
        if "bytes_limit" in stats
        else host_memory()
    )


def gigabytes(size: float) -> str:
    """As text."""
    return f"{size / 2**30:,.1f} GB"


def room_for(needed: int, free: int, culprit: str) -> int:
    """How many runs of `needed` bytes to hold at once. Refuses if not even one fits."""
    if needed > 0.9 * free:
        raise InputError(
            f"one run of {culprit} needs about {gigabytes(needed)} but {gigabytes(free)} is free;"
            " lower replay_size, hidden, batch_size or num_envs"
        )
    return max(1, int(0.6 * free / max(needed, 1)))


def require_room(kept: int, runs: int) -> None:
    """Refuse a sweep whose results alone would not fit in memory."""
    if 2 * kept > host_memory():
        raise InputError(
            f"the networks and curves of {runs:,} runs need about {gigabytes(2 * kept)} but"
            f" {gigabytes(host_memory())} is free; lower seeds or the grid, or raise eval_every"
        )


def find_devices(name: str | None) -> list[Any]:
    """This process's devices of a kind such as `cpu`, `gpu` or `gpu:1`; by default JAX's."""
    kind, _, number = str(name or "auto").strip().lower().partition(":")
    if kind not in (kinds := ("auto", "cpu", "gpu", "cuda", "rocm", "tpu")):
        raise unknown("device", name, kinds)
    try:
        devices = jax.local_devices(backend=None if kind == "auto" else kind)
    except RuntimeError:
        raise InputError(f"JAX sees no {kind} here, only {jax.devices()}") from None
    if number and not (number.isdigit() and int(number) < len(devices)):
        raise InputError(f"there is no device {name}; JAX sees {devices}")
    return [devices[int(number)]] if number else devices

"""The processes of a distributed job. Each does its own share of the runs."""

import io

import jax
import numpy as np


def is_leader() -> bool:
    """Whether this process writes the folder."""
    return jax.process_index() == 0


def is_alone() -> bool:
    """Whether it is the only one."""
    return jax.process_count() == 1


def _from_all(array: np.ndarray) -> np.ndarray:
    from jax.experimental import multihost_utils

    return np.asarray(multihost_utils.process_allgather(array))


def highest(*values: int) -> list[int]:
    """The maximum over all processes, so that they take each decision together."""
    return (
        list(map(int, values))
        if is_alone()
        else _from_all(np.array(values, np.int32)).max(0).tolist()
    )


def share(items: list) -> list:
    """This process's part of `items`, which must be the same in all."""
    return items[jax.process_index() :: jax.process_count()]


def from_all(data: bytes) -> list[io.BytesIO]:
    """What each process gives."""
    sizes = _from_all(np.array([len(data)], np.int32))[:, 0]
    padded = _from_all(np.frombuffer(data.ljust(sizes.max(), b"\0"), np.uint8))
    return [io.BytesIO(row[:size].tobytes()) for row, size in zip(padded, sizes, strict=True)]

"""The saved progress of an unfinished sweep: finished runs, and whole states of those under way."""

import threading
import time
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from qjax.engine.files import read_arrays, write_arrays
from qjax.engine.groups import Arrays

_SHORTEST_INTERVAL = 2.0  # seconds
_WORK_PER_SAVE = 50  # so that saving takes about 2% of the time, whatever the state's size
_ADVICE = "delete it to run those seeds again"


class Work(NamedTuple):
    """Runs to do together: from their saved state if they have one."""

    ids: np.ndarray
    state: list[np.ndarray] | None = None


def joined(pieces: list[Arrays]) -> Arrays:
    """The pieces' rows together, in the order of their `ids`, each run once."""
    _, order = np.unique(np.concatenate([piece["ids"] for piece in pieces]), return_index=True)
    return {name: np.concatenate([piece[name] for piece in pieces])[order] for name in pieces[0]}


class Timer:
    """Says when a worker should next save."""

    def __init__(self, interval: float | None) -> None:
        self.fixed, self.cost, self.last = interval, 0.0, time.monotonic()

    def is_due(self) -> bool:
        """Whether the interval has passed."""
        adaptive = max(_SHORTEST_INTERVAL, _WORK_PER_SAVE * self.cost)
        return time.monotonic() - self.last >= (adaptive if self.fixed is None else self.fixed)

    def saved(self, began: float) -> None:
        """Note a save that started at `began`."""
        self.last = time.monotonic()
        self.cost = self.last - began


class Checkpoints:
    """One group's progress: in memory, and in `directory` if there is one."""

    def __init__(self, directory: Path | None, group: int) -> None:
        self.directory, self.prefix = directory, f"{group}-"
        self.writes = directory is not None and jax.process_index() == 0
        self.finished: list[Arrays] = []
        self._flushed = 0
        self._lock = threading.Lock()

    def _files(self, kind: str) -> list[Path]:
        return sorted(self.directory.glob(f"{self.prefix}{kind}-*.npz")) if self.directory else []

    def _path(self, kind: str, ids: np.ndarray) -> Path:
        assert self.directory is not None
        return self.directory / f"{self.prefix}{kind}-{ids[0]}-{len(ids)}.npz"

    def pending(self, runs: np.ndarray, size: int) -> list[Work]:
        """What is left of `runs`, in tiles of up to `size`, whatever size they were saved in."""
        self.finished = [read_arrays(path, _ADVICE) for path in self._files("done")]
        self._flushed = len(self.finished)
        left, work = set(runs.tolist()), []
        left.difference_update(*(piece["ids"].tolist() for piece in self.finished))
        for path in sorted(self._files("state"), key=lambda path: -path.stat().st_mtime_ns):
            saved = read_arrays(path, _ADVICE)
            ids = saved.pop("ids")
            rows = np.flatnonzero([run in left for run in ids.tolist()])
            left -= set(ids.tolist())
            for first in range(0, len(rows), size):
                part = rows[first : first + size]
                whole = len(part) == len(ids)
                work.append(Work(ids[part], [x if whole else x[part] for x in saved.values()]))
        fresh = np.array(sorted(left), int)
        return work + [Work(fresh[first : first + size]) for first in range(0, len(fresh), size)]

    def add(self, ids: np.ndarray, arrays: Arrays) -> None:
        """Keep finished runs. They reach the disk at the next `flush`."""
        with self._lock:
            self.finished.append({"ids": ids, **arrays})

    def flush(self) -> None:
        """Save the runs finished since the last time, then drop the states that they outdate."""
        with self._lock:
            if not self.writes or self._flushed == len(self.finished):
                return
            new = joined(self.finished[self._flushed :])
            write_arrays(self._path("done", new["ids"]), new)
            for piece in self.finished[self._flushed :]:
                self._path("state", piece["ids"]).unlink(missing_ok=True)
            self._flushed = len(self.finished)

    def save(self, ids: np.ndarray, state: list[np.ndarray]) -> None:
        """Save a tile that is under way."""
        self.flush()
        if self.writes:
            arrays = {str(place): leaf[: len(ids)] for place, leaf in enumerate(state)}
            write_arrays(self._path("state", ids), {"ids": ids, **arrays})

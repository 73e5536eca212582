"""The progress of an unfinished sweep: finished runs, and whole states of those under way."""

import contextlib
import functools
import re
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from qjax.backends.work import Rows, RunId, Work
from qjax.store import rows
from qjax.store.files import PARTIAL, make_folder, read_arrays, write_arrays
from qjax.types import Arrays

FOLDER = "checkpoints"
_OURS = re.compile(rf"qjax-(done|state)-[0-9a-f]{{32}}\.npz|\.\d+-\d+{re.escape(PARTIAL)}")
LARGE_BYTES = 2**27  # a replay that was read in whole would be in memory twice
_ADVICE = "delete it to run those seeds again"


def files_in(directory: Path, kind: str = "") -> list[Path]:
    """qjax's own files among the checkpoints of the sweep in `directory`."""
    try:
        paths = sorted((directory / FOLDER).iterdir())
    except OSError:  # there is no such folder
        return []
    return [
        path for path in paths if (found := _OURS.fullmatch(path.name)) and kind in ("", found[1])
    ]


def _with_ids(saved: Rows) -> Arrays:
    keys, seeds = zip(*saved.runs, strict=True)
    return {"key": np.array(keys, "S16"), "seed": np.array(seeds, np.uint32), **saved.arrays}


def _ids(arrays: Arrays) -> list[RunId]:
    return list(map(RunId, np.char.decode(arrays["key"]).tolist(), arrays["seed"].tolist()))


def finished_in(directory: Path) -> Iterator[tuple[str, Arrays]]:
    """The runs that have ended since the result was last written."""
    for path in files_in(directory, "done"):
        yield from rows.from_members(read_arrays(path, _ADVICE))


def curves_in(directory: Path) -> Iterator[tuple[str, Arrays]]:
    """The curves so far of the runs under way, with how many `evaluations` each has had."""
    wanted = re.compile(r"(key|seed|evaluations)\.npy|curves/.*").fullmatch
    for path in sorted(files_in(directory, "state"), reverse=True):
        yield from rows.split(read_arrays(path, _ADVICE, lambda name: bool(wanted(name))))


def clear(directory: Path) -> None:
    """Delete what qjax wrote there, and the folder if that empties it."""
    for path in files_in(directory):
        path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        (directory / FOLDER).rmdir()


class Checkpoints:
    """In memory, and under `directory` if there is one."""

    def __init__(self, directory: Path | None) -> None:
        self.directory, self.is_lasting = directory, directory is not None
        self.finished: list[tuple[str, Arrays]] = []
        self._saved = 0
        self._lock = threading.Lock()
        self._holders: dict[
            Path, set[RunId]
        ] = {}  # the runs for which each state file is the latest
        self._places: dict[RunId, tuple[int, Path, int]] = {}

    def resume(self, done: set[RunId]) -> None:
        """Find the furthest saved state of each run that is not `done`."""
        for path in files_in(self.directory, "state") if self.directory else ():
            saved = read_arrays(
                path, _ADVICE, lambda name: name in ("key.npy", "seed.npy", "step.npy")
            )
            self._holders[path] = set()
            for row, (run, step) in enumerate(
                zip(_ids(saved), saved["step"].tolist(), strict=True)
            ):
                if run not in done and step >= self._places.get(run, (-1,))[0]:
                    self._places[run] = step, path, row
        for run, (_, path, _) in self._places.items():
            self._holders[path].add(run)
        self._holders = {path: runs for path, runs in self._holders.items() if runs}

    def saved_work(self, runs: list[RunId]) -> list[Work]:
        """Those of `runs` that have a saved state, which loads when its turn comes."""
        by_file: dict[Path, dict[int, RunId]] = {}
        for run in filter(self._places.__contains__, runs):
            by_file.setdefault(self._places[run][1], {})[self._places[run][2]] = run
        ordered = {path: sorted(own.items()) for path, own in by_file.items()}
        return [
            Work([run for _, run in own], functools.partial(_load, path, [row for row, _ in own]))
            for path, own in ordered.items()
        ]

    def add(self, finished: Rows) -> None:
        """Keep finished runs. They reach the disk at the next `save`."""
        with self._lock:
            self.finished += rows.split(_with_ids(finished))

    def _write(self, kind: str, arrays: Arrays) -> Path:
        assert self.directory is not None
        make_folder(self.directory / FOLDER)
        # Later names sort later.
        path = (
            self.directory
            / FOLDER
            / f"qjax-{kind}-{time.time_ns():016x}{uuid.uuid4().hex[:16]}.npz"
        )
        write_arrays(path, arrays)
        return path

    def _outdate(self, runs: set[RunId]) -> None:
        for path, held in list(self._holders.items()):
            held -= runs
            if not held:
                self._holders.pop(path)
                path.unlink(missing_ok=True)

    def save(self, under_way: Rows | None) -> None:
        """Save the newly finished runs and those under way; then drop what they outdate."""
        with self._lock:
            if self.is_lasting and (new := self.finished[self._saved :]):
                self._write("done", rows.to_members(rows.merged(new)))
                self._saved += len(new)
                self._outdate({RunId(key, seed) for key, x in new for seed in x["seed"].tolist()})
        if self.is_lasting and under_way is not None:
            path = self._write("state", _with_ids(under_way))
            with self._lock:
                self._outdate(set(under_way.runs))
                self._holders[path] = set(under_way.runs)


def _load(path: Path, own: list[int]) -> Arrays:
    arrays = read_arrays(path, _ADVICE, map_from=LARGE_BYTES)
    return arrays if len(own) == len(arrays["seed"]) else rows.taken(arrays, np.array(own))

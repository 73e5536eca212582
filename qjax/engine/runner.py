"""Running a group's tiles in short compiled segments, between which Python has its turn."""

import contextlib
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import jax
import numpy as np

from qjax.engine.checkpoints import Checkpoints, Timer, Work, joined
from qjax.engine.compiled import CompiledDriver
from qjax.engine.groups import Arrays, Group
from qjax.engine.hosted import HostedDriver
from qjax.engine.placement import Layout, Placement, require_room

Driver = CompiledDriver | HostedDriver
_SEGMENT_SECONDS = 0.2
_FIRST_FUEL, _MOST_FUEL = 16, 2**30


@contextlib.contextmanager
def _stopping_on_signals() -> Iterator[threading.Event]:
    """Ctrl-C or SIGTERM asks the workers to save and stop; a second one interrupts at once."""
    stop = threading.Event()

    def request_stop(*_: Any) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    in_main = threading.current_thread() is threading.main_thread()
    kinds = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    previous = {kind: signal.signal(kind, request_stop) for kind in kinds}
    try:
        yield stop
    finally:
        for kind, handler in previous.items():
            signal.signal(kind, signal.SIG_DFL if handler is None else handler)


def _padded(rows: np.ndarray, size: int) -> np.ndarray:
    """`rows` with the last repeated, since every tile has the compiled size."""
    return rows if len(rows) == size else rows[np.minimum(np.arange(size), len(rows) - 1)]


def _deal(work: list[Work], layout: Layout) -> "list[queue.SimpleQueue[Work]]":
    """Empty `work` into a queue for each thread.

    The workers share one. Tiles that would leave cores idle in a last round get threads of their
    own instead, and share the cores with the first round.
    """
    odd = len(work) % layout.workers if len(work) > layout.workers else 0
    shared: queue.SimpleQueue[Work] = queue.SimpleQueue()
    own: list[queue.SimpleQueue[Work]] = [
        queue.SimpleQueue() for _ in range(odd if odd <= layout.spare else 0)
    ]
    for todo in own + [shared] * (len(work) - len(own)):
        todo.put(work.pop(0))
    return [shared] * layout.workers + own


class _Worker:
    """Takes tiles from a queue and runs each to its end."""

    def __init__(self, sweep: "Runner", driver: Driver, checkpoints: Checkpoints) -> None:
        self.sweep, self.checkpoints = sweep, checkpoints
        self.driver: Any = driver  # each kind has its own kind of tile
        self.fuel = _FIRST_FUEL

    def run(self, todo: "queue.SimpleQueue[Work]", timer: Timer) -> None:
        with contextlib.suppress(queue.Empty):
            while self._run_tile(todo.get_nowait(), timer):
                pass

    def _open(self, work: Work) -> Any:
        ids = _padded(work.ids, self.driver.size)
        if work.state is None:
            return self.driver.start(ids)
        return self.driver.restore(ids, [_padded(leaf, len(ids)) for leaf in work.state])

    def _run_tile(self, work: Work, timer: Timer) -> bool:
        """Returns whether to go on."""
        sweep, ids, tile, counted = self.sweep, work.ids, self._open(work), 0.0
        del work  # a restored state can be large
        while True:
            began = time.monotonic()
            tile, progress = self.driver.advance(tile, self.fuel, sweep.stop.is_set)
            is_done, share = bool(progress.min() >= 1), float(progress[: len(ids)].sum())
            sweep.report(share - counted)
            counted, speedup = share, min(_SEGMENT_SECONDS / (time.monotonic() - began), 8)
            # A last segment is cut short, so its time says little.
            fuel = self.fuel if is_done and speedup > 1 else int(self.fuel * speedup)
            wishes = sweep.stop.is_set(), timer.is_due(), min(max(fuel, 1), _MOST_FUEL)
            stop, save, self.fuel = sweep.placement.highest(*wishes).tolist()
            outcome = self.driver.finish(tile, sweep.stop.is_set) if is_done else None
            if outcome is not None:
                self.checkpoints.add(ids, self.driver.group.arrays(ids, outcome))
            stop = stop or (is_done and outcome is None)
            if (stop or save) and self.checkpoints.directory is not None:
                began = time.monotonic()
                if outcome is None:
                    self.checkpoints.save(ids, self.driver.snapshot(tile))
                self.checkpoints.flush()
                timer.saved(began)
            if stop:
                sweep.stop.set()
                sweep.stopped = True
            if stop or is_done:
                return not stop


class Runner:
    """Runs a study's groups. Building it checks that they fit, and compiles nothing."""

    def __init__(self, groups: list[Group]) -> None:
        self.placement = Placement.current()
        self.drivers: list[Driver] = [
            (HostedDriver if group.hosted else CompiledDriver)(group, self.placement)
            for group in groups
        ]
        kept = sum(group.footprint.kept * len(group.runs) for group in groups)
        require_room(kept, sum(len(group.runs) for group in groups))
        self.stop, self.stopped = threading.Event(), False
        self.compile_seconds = self.run_seconds = 0.0

    def run(
        self, directory: Path | None, interval: float | None, report: Callable[[float], None]
    ) -> list[Arrays]:
        """Each group's results. Raises `KeyboardInterrupt`, after saving, if asked to stop."""
        self.report = report
        books = [Checkpoints(directory, index) for index in range(len(self.drivers))]
        todo = [
            book.pending(d.group.runs, d.size) for book, d in zip(books, self.drivers, strict=True)
        ]
        self.placement.highest(0)  # no process writes until all have read
        threads = max(driver.layout.workers + driver.layout.spare for driver in self.drivers)
        timers = [Timer(interval) for _ in range(threads)]
        for driver, book, work in zip(self.drivers, books, todo, strict=True):
            self.report(sum(len(piece["ids"]) for piece in book.finished))
            if work:
                self._run_group(driver, book, work, timers, is_last=driver is self.drivers[-1])
        return [joined(book.finished) for book in books]

    def _run_group(
        self,
        driver: Driver,
        book: Checkpoints,
        work: list[Work],
        timers: list[Timer],
        is_last: bool,
    ) -> None:
        began = time.monotonic()
        driver.prepare()
        ready = time.monotonic()
        queues = _deal(work, driver.layout)
        with _stopping_on_signals() as self.stop, ThreadPoolExecutor(len(queues), "qjax") as pool:
            jobs = [
                pool.submit(_Worker(self, driver, book).run, todo, timer)
                for todo, timer in zip(queues, timers, strict=False)
            ]
            while (state := wait(jobs, 0.1, FIRST_EXCEPTION)).not_done:
                if any(job.exception() for job in state.done):
                    self.stop.set()
                    break
        for job in jobs:
            job.result()
        # With several processes, only a stop that all have agreed on counts.
        stopped = self.stopped or (self.stop.is_set() and jax.process_count() == 1)
        if stopped or not is_last:
            book.flush()
        if stopped:
            raise KeyboardInterrupt
        self.compile_seconds += ready - began
        self.run_seconds += time.monotonic() - ready

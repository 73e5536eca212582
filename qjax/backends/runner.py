"""Threads that take tiles to their ends in short segments, saving and reporting between them."""

import collections
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from qjax.backends import resources, team
from qjax.backends.signals import Stopping, in_background
from qjax.backends.work import Driver, Job, OutOfMemory, Rows, RunId, Segment, Work
from qjax.errors import unknown
from qjax.loop.program import Program

BACKENDS = ("auto", "cpu", "accelerator")
_SHORTEST_INTERVAL = 2.0  # seconds
_WORK_PER_SAVE = 50  # so that saving takes about 2% of the time, whatever the state's size
_BYTES_SAVED_IN_A_SECOND = 5 * 10**8


class Group(NamedTuple):
    """The runs of jobs that share a program."""

    program: Program
    jobs: dict[str, Job]
    runs: list[RunId]


class Keeper(Protocol):
    """Where progress goes."""

    is_lasting: bool

    def add(self, finished: Rows) -> None: ...
    def save(self, under_way: Rows | None) -> None: ...

    def saved_work(self, runs: list[RunId]) -> list[Work]:
        """Those of `runs` that have a saved state."""


def drivers_for(groups: list[Group], device: str | None, backend: str | None) -> list[Driver]:
    """One for each group, on the devices named. Refuses what would not fit."""
    devices, backend = resources.find_devices(device), str(backend or "auto").strip().lower()
    if backend not in BACKENDS:
        raise unknown("back end", backend, BACKENDS)
    on_cpu = backend == "cpu" or backend == "auto" and devices[0].platform == "cpu"
    devices = resources.find_devices("cpu") if on_cpu else devices
    runs = sum(len(group.runs) for group in groups)
    resources.require_room(
        sum(resources.bytes_of(x.program.run.log) * len(x.runs) for x in groups), runs
    )

    def driver(program: Program, jobs: dict[str, Job], ids: list[RunId]) -> Any:
        if program.hosted:
            from qjax.backends.hosted.driver import HostedDriver

            return HostedDriver(program, jobs, devices[0], on_cpu, len(ids), runs == 1)
        if on_cpu:
            from qjax.backends.cpu.driver import CpuDriver

            return CpuDriver(program, jobs, devices[0], runs == 1)
        from qjax.backends.accelerator.driver import AcceleratorDriver

        return AcceleratorDriver(program, jobs, devices, -(-len(ids) // len(jobs)))

    return [driver(*group) for group in groups]


class _Timer:
    """Says when a thread should next save."""

    def __init__(self, interval: float | None) -> None:
        self.fixed, self.cost, self.last = interval, 0.0, time.monotonic()

    def is_due(self, state_bytes: int) -> bool:
        cost = self.cost or state_bytes / _BYTES_SAVED_IN_A_SECOND
        interval = (
            max(_SHORTEST_INTERVAL, _WORK_PER_SAVE * cost) if self.fixed is None else self.fixed
        )
        return time.monotonic() - self.last >= interval

    def saved(self, began: float) -> None:
        self.last = time.monotonic()
        self.cost = self.last - began


class Runner:
    """Runs groups with their drivers. `watch` hears of every segment, in the calling thread."""

    def __init__(
        self,
        keeper: Keeper,
        stopping: Stopping,
        interval: float | None,
        watch: Callable[[Segment], None],
    ) -> None:
        self.keeper, self.stopping, self.interval, self.watch = keeper, stopping, interval, watch
        self.todo: collections.deque[tuple[Driver, Work]] = collections.deque()
        self.news: queue.SimpleQueue[Segment | None] = queue.SimpleQueue()
        self.errors: list[BaseException] = []
        self.is_halted = False
        self.seconds = {"compile": 0.0, "run": 0.0}

    def _halts(self) -> bool:
        return self.is_halted or self.stopping.is_asked

    def _run_tile(self, driver: Driver, work: Work, worker: int, timer: _Timer) -> None:
        tile = driver.open(work, worker)
        try:
            while True:
                segment = tile.advance(self._halts)
                for finished in segment.finished:
                    self.keeper.add(finished)
                self.news.put(segment)
                halts = self._halts()
                if self.keeper.is_lasting and (halts or timer.is_due(driver.state_bytes)):
                    began = time.monotonic()
                    self.keeper.save(None if segment.is_over else tile.snapshot())
                    timer.saved(began)
                if halts or segment.is_over:
                    return
        finally:
            tile.close()

    def _work(self, worker: int, most_tiles: float) -> None:
        timer = _Timer(self.interval)
        try:
            while most_tiles > 0 and not self._halts():
                try:
                    driver, work = self.todo.popleft()
                except IndexError:
                    return
                most_tiles -= 1
                try:
                    self._run_tile(driver, work, worker, timer)
                except OutOfMemory:
                    if len(work.runs) == 1:
                        raise
                    self.todo.extendleft(
                        (driver, half) for half in work.in_parts(-(-len(work.runs) // 2))
                    )
        except BaseException as error:
            self.errors.append(error)
            self.is_halted = True
        finally:
            self.news.put(None)

    def _drain(self, timeout: float) -> int:
        """Pass the news on. Returns how many threads have ended meanwhile."""
        ended, until = 0, time.monotonic() + timeout
        while not ended and time.monotonic() < until:
            try:
                news = self.news.get(timeout=timeout)
                ended += news is None
                if news is not None and not self.errors:
                    self.watch(news)
            except queue.Empty:
                break
            except Exception as error:  # in the user's callback: save first
                self.errors.append(error)
                self.is_halted = True
        return ended

    def _run_tiles(self, workers: int, has_spare_room: bool) -> None:
        # Tiles that would leave cores idle in a last round share them with the first round.
        odd = len(self.todo) % workers if len(self.todo) > workers and has_spare_room else 0
        limits = [1.0] * odd + [float("inf")] * min(workers, len(self.todo))
        for worker, limit in enumerate(limits):
            threading.Thread(
                target=self._work, args=(worker, limit), name="qjax", daemon=True
            ).start()
        running = len(limits)
        while running:
            running -= self._drain(0.1)
            if not team.is_alone():
                self.is_halted |= bool(team.highest(self._halts(), True)[0])

    def run(self, groups: list[Group], drivers: list[Driver]) -> None:
        """Raises `KeyboardInterrupt`, after saving, if asked to stop."""
        began = time.monotonic()
        in_background([driver.prepare for driver in drivers], resources.cores())
        by_workers: dict[Any, list[Any]] = collections.defaultdict(list)
        for group, driver in zip(groups, drivers, strict=True):
            saved = self.keeper.saved_work(group.runs)
            resumed = {run for work in saved for run in work.runs}
            tiles = driver.tiles([run for run in group.runs if run not in resumed], saved)
            by_workers[type(driver), driver.workers] += [
                (place / len(tiles), driver, x) for place, x in enumerate(tiles)
            ]
        self.stopping.check()
        team.highest(0)  # no process writes until all have read
        ready = time.monotonic()
        with self.stopping.put_off():
            for (_, workers), placed in by_workers.items():
                self.todo.extend(x[1:] for x in sorted(placed, key=lambda x: x[0]))
                self._run_tiles(
                    workers, all(getattr(x[1], "room", 0) >= 2 * workers for x in placed)
                )
            while not team.is_alone():  # until the others have ended too
                is_halted, is_running = team.highest(self._halts(), False)
                self.is_halted |= bool(is_halted)
                if not is_running:
                    break
            self.seconds = {"compile": ready - began, "run": time.monotonic() - ready}
            if self._halts():
                self.keeper.save(None)
                raise self.errors[0] if self.errors else KeyboardInterrupt

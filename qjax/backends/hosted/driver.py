"""How many threads and worker processes step a sweep's Python environments."""

import contextlib
import threading
from typing import Any

from qjax.backends import resources
from qjax.backends import work as works
from qjax.backends.cpu.driver import scratch_bytes
from qjax.backends.cpu.obstacles import explain
from qjax.backends.hosted.calls import Calls
from qjax.backends.hosted.tile import HostedTile
from qjax.backends.work import Job, RunId, Work
from qjax.loop.program import Program
from qjax.tracing.bounds import most_work
from qjax.tracing.ranges import Ranges

SLOW_STEP = 120e-6  # seconds of a step, times the cores that could share the steps
WORTH_A_WORKER = 3.0  # seconds of all that a sweep will take
_MOST_RUNS, _LEAST_TO_SPLIT = 256, 8
_HEAVY_STEP = 2 * 10**7  # operations; a call of its own then costs nothing
_OPERATION_SECONDS = 2e-12  # at best, since a learner's bound counts updates that it may skip


class HostedDriver:
    """While one tile's environments step, another learns."""

    def __init__(
        self,
        program: Program,
        jobs: dict[str, Job],
        device: Any,
        on_cpu: bool,
        runs: int,
        is_alone: bool,
    ) -> None:
        self.program, self.jobs, self.device, self.on_cpu = program, jobs, device, on_cpu
        job = next(iter(jobs.values()))
        cores = resources.cores()
        run_bytes = resources.bytes_of(program.run)
        needed = int(1.1 * run_bytes) + scratch_bytes(program)
        room = resources.room_for(needed, resources.device_memory(device), job.name)
        budget, envs = job.task.budget, job.task.agent.parallel_envs
        seconds = max(each.host.habits().step_seconds for each in jobs.values() if each.host)
        steps = runs * budget.likely_steps
        operations = most_work(program.step.graph, Ranges()) if on_cpu else 0
        is_heavy = operations > _HEAVY_STEP
        # Threads share Python well enough while the learners, which release it, are the slow part.
        least = max(SLOW_STEP, operations * _OPERATION_SECONDS / envs * is_heavy) / cores
        is_slow = seconds > least and seconds * steps > WORTH_A_WORKER
        is_slow &= cores > 1 and runs * envs > 1
        threads = cores if is_slow or is_heavy else 2 if runs >= _LEAST_TO_SPLIT else 1
        self.workers = min(threads if on_cpu else 1, runs, room, cores)
        most = 1 if is_heavy else max(1, min(room, _MOST_RUNS) // self.workers)
        self.size = works.tile_size(runs, most, self.workers)
        self.processes = cores // self.workers if is_slow else 0
        self.takes_turns = self.workers > 1 and not (is_slow or is_heavy)
        self.turn = threading.Lock() if self.takes_turns else contextlib.nullcontext()
        self.state_bytes, self.has_all_cores = self.size * run_bytes, is_alone

    def notes(self) -> list[str]:
        return explain(self.program, next(iter(self.jobs.values())).name) if self.on_cpu else []

    def prepare(self) -> None:
        self.calls = Calls(self.program, self.size, self.device, self.on_cpu, self.has_all_cores)

    def tiles(self, fresh: list[RunId], saved: list[Work]) -> list[Work]:
        by_seed = sorted(fresh, key=lambda run: run.seed)
        return [tile for work in [*saved, Work(by_seed)] for tile in work.in_parts(self.size)]

    def open(self, work: Work, worker: int) -> HostedTile:
        return HostedTile(self, work)

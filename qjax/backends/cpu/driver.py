"""Each core runs one seed at a time, so that its weights stay in the core's cache.

The compiled program never depends on how many seeds or points there are, so neither does a result.
"""

import itertools
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qjax.backends import resources
from qjax.backends import work as works
from qjax.backends.cpu import kernel
from qjax.backends.cpu.advance import Advancer, Fuel, Sitting, once
from qjax.backends.cpu.obstacles import explain, products_in
from qjax.backends.cpu.rewrites import Rewriter
from qjax.backends.work import Compiled, Job, Rows, RunId, Segment, Stop, Work
from qjax.loop import log as logs
from qjax.loop.program import SEED, Program
from qjax.loop.state import Log, Run, Task
from qjax.parts.control import pick
from qjax.tracing.bounds import most_work
from qjax.tracing.ranges import Ranges, ranges_of_inputs
from qjax.types import AnyArray, Array, Params, Tree

FIRST_FUEL = 16
_MOST_WORK_IN_A_SEGMENT = 15 * 10**10  # about a second of a core
_LONG_RUN = 3 * 10**8  # operations; a shorter one is not worth a call of its own
_MOST_SHORT_RUNS, _SMALL_STATE = 64, 2**20


class _Carry(NamedTuple):
    done: AnyArray  # how many of the tile's runs are finished
    is_fresh: AnyArray  # the next has not begun
    run: Tree
    sitting: Sitting
    logs: Log | None  # of those finished, if there is room for several


def scratch_bytes(program: Program) -> int:
    """A bound on what a step holds beside the run itself."""
    ops = products_in(program.step.graph)
    return 8 * sum(value.nbytes for op in ops for value in (*op.inputs, *op.outputs))


class CpuDriver:
    """Short runs go many to a call, one after another, so that Python's share stays small."""

    def __init__(
        self, program: Program, jobs: dict[str, Job], device: Any, has_all_cores: bool
    ) -> None:
        self.program = program
        self.jobs = jobs
        self.device = device
        self.has_all_cores = has_all_cores
        job, run_bytes = next(iter(jobs.values())), resources.bytes_of(program.run)
        room = resources.room_for(
            2 * run_bytes + scratch_bytes(program), resources.host_memory(), job.name
        )
        self.workers, self.room, self.state_bytes = min(resources.cores(), room), room, run_bytes
        known = ranges_of_inputs(program.step.graph, [each.task for each in jobs.values()])
        work = max(most_work(program.step.graph, Ranges(known)), 1)
        # Steps are cheap until learning starts, so by their timing alone a segment would be long.
        self.most_fuel = min(max(_MOST_WORK_IN_A_SEGMENT // work, 1), 2**30)
        steps = job.task.budget.likely_steps
        is_short = steps * work < _LONG_RUN and run_bytes < _SMALL_STATE and program.given is None
        fitting = _SMALL_STATE // resources.bytes_of(program.run.log)
        self.capacity = min(_MOST_SHORT_RUNS, fitting) if is_short else 1
        self.fuel = [FIRST_FUEL, FIRST_FUEL]

    def notes(self) -> list[str]:
        return explain(self.program, next(iter(self.jobs.values())).name)

    def _start(self, task: Task, seed: Array, given: Params) -> Run:
        return self.program.start.run(Rewriter(), task, seed, given)

    def _advance(self, task: Task, seeds: Array, count: Array, fuel: Fuel, carry: _Carry) -> Tree:
        def one_run(now: tuple[_Carry, Fuel]) -> tuple[_Carry, Fuel]:
            (done, is_fresh, run, sitting, kept), fuel = now
            if kept is not None:
                run = once(is_fresh, lambda _: self._start(task, seeds[done], None), run)
            run, sitting, fuel = self.advancer.advance(task, run, sitting, fuel)
            is_done = logs.is_finished(task, run.log)
            if kept is not None:
                kept = jax.tree.map(
                    lambda old, new: lax.dynamic_update_index_in_dim(old, new, done, 0),
                    kept,
                    run.log,
                )
            return _Carry(done + is_done, is_done, run, sitting, kept), fuel

        carry, fuel = lax.while_loop(
            lambda now: (now[0].done < count) & (now[1].train > 0) & (now[1].play > 0),
            one_run,
            (carry, fuel),
        )
        live, log = carry.run.live, carry.run.log
        faults = jax.tree.map(
            jnp.logical_or, log.faults, self.program.faults.run(Rewriter(), task, live)
        )
        return carry, fuel, logs.progress(task, live, log), faults

    def prepare(self) -> None:
        program, whole = self.program, np.int32(0)
        self.advancer = Advancer(program)
        kept = works.stack_of(program.run.log, self.capacity) if self.capacity > 1 else None
        self.blank = _Carry(
            whole, np.True_, program.run, jax.eval_shape(self.advancer.no_sitting), kept
        )
        # While all cores are busy, a library's scratch space piles up until the call ends. So
        # cheap steps before learning starts must not earn much fuel for the dear ones after.
        self.growth = 2 if self.advancer.needs_library else 8
        options = kernel.options(self.advancer.needs_library, self.has_all_cores)
        how = {"options": options, "sharding": jax.device_put(0, self.device).sharding}
        seeds, fuel, key = works.stack_of(SEED, self.capacity), Fuel(whole, whole), program.code_key
        result = self.blank, fuel, 0, program.faults.result
        self.advance = Compiled(
            (key, "advance"),
            self._advance,
            (program.example, seeds, whole, fuel, self.blank),
            result,
            donate=4,
            **how,
        )
        if self.capacity == 1:
            self.start = Compiled(
                (key, "start"),
                self._start,
                (program.example, SEED, program.given),
                program.run,
                **how,
            )

    def tiles(self, fresh: list[RunId], saved: list[Work]) -> list[Work]:
        """Every point's first seeds come before any point's later ones."""
        size = min(self.capacity, max(1, -(-len(fresh) // (2 * self.workers))))
        points = [
            Work(list(runs)).in_parts(size)
            for _, runs in itertools.groupby(sorted(fresh), lambda x: x.key)
        ]
        rounds = [tile for each in itertools.zip_longest(*points) for tile in each if tile]
        return [tile for work in saved for tile in work.in_parts(1)] + rounds

    def open(self, work: Work, worker: int) -> "CpuTile":
        return CpuTile(self, work)


def adapted(fuel: int, seconds: float, growth: int) -> int:
    """The fuel for a segment of the right length, after one of `fuel` took `seconds`."""
    return max(1, int(fuel * min(works.SEGMENT_SECONDS / max(seconds, 1e-6), growth)))


class CpuTile:
    """Some seeds of one job."""

    def __init__(self, driver: CpuDriver, work: Work) -> None:
        self.driver = driver
        self.runs = work.runs
        self.job = driver.jobs[work.runs[0].key]
        self.reported = 0
        self.seeds = np.resize(works.seed_words(work.runs), (driver.capacity, 2))
        carry = works.zeros_of(driver.blank._replace(run=None))
        if work.load is not None:
            run = pick(works.runs_from(driver.program, work.load()), 0)
        elif driver.capacity > 1:
            run, carry = works.zeros_of(driver.program.run), carry._replace(is_fresh=np.True_)
        else:
            given = self.job.given and self.job.given(work.runs[0].seed)
            run = driver.start(self.job.task, self.seeds[0], given)
        self.carry = carry._replace(run=run)

    def _spend_fuel(self) -> float:
        """One call. Returns the share of the run under way that is done."""
        driver, began, (train, play) = self.driver, time.monotonic(), self.driver.fuel
        given = Fuel(np.int32(min(train, driver.most_fuel)), np.int32(min(play, 2**30)))
        inputs = self.job.task, self.seeds, np.int32(len(self.runs)), given, self.carry
        self.carry, left, share, faults = driver.advance(*inputs)
        share, seconds = float(share), time.monotonic() - began
        for kind in range(2):  # a kind that was not used up can only be shown to be too much
            used = int(given[kind]) - int(left[kind])
            if used >= given[kind] or seconds > 2 * works.SEGMENT_SECONDS and used > 0:
                driver.fuel[kind] = adapted(min(used, int(given[kind])), seconds, driver.growth)
        works.raise_faults(faults, self.job.name)
        return share

    def advance(self, stop: Stop) -> Segment:
        share = self._spend_fuel()
        done, is_fresh = int(self.carry.done), bool(self.carry.is_fresh)
        finished, first, self.reported = [], self.reported, done
        if done > first:
            kept = self.carry.logs
            log = (
                self._stacked(self.carry.run.log)
                if kept is None
                else pick(works.to_host(kept), slice(first, done))
            )
            finished.append(Rows(self.runs[first:done], works.outcome_of(log, self.job)))
        if is_fresh:
            return Segment(finished, None, 0.0, done == len(self.runs))
        log = self.carry.run.log
        curves = works.curves_of(log, self.job.task.budget.evaluations)
        return Segment(finished, Rows([self.runs[done]], self._stacked(curves)), share, False)

    @staticmethod
    def _stacked(tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: leaf[None], works.to_host(tree))

    def snapshot(self) -> Rows | None:
        if self.carry.is_fresh:
            return None
        state = works.state_of(self._stacked(self.carry.run), self.job.task.budget.evaluations)
        return Rows([self.runs[int(self.carry.done)]], state)

    def close(self) -> None:
        del self.carry

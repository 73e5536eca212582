"""Tiles of as many runs as fit on a device."""

import collections
import contextlib
import functools
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from qjax.backends import resources
from qjax.backends import work as works
from qjax.backends.accelerator.lanes import Lanes, fixed_leaves
from qjax.backends.work import Compiled, Job, OutOfMemory, Rows, RunId, Segment, Stop, Work
from qjax.loop.program import SEED, Program
from qjax.loop.rollout import Exam
from qjax.loop.state import Task
from qjax.parts.control import pick
from qjax.tracing.bounds import most_work
from qjax.tracing.ranges import Ranges, ranges_of_inputs
from qjax.types import Tree

_LONGEST_SCAN, _MOST_WORK_IN_A_SCAN = 250, 2 * 10**11
_WIDEST_EXAM, _PLAY_SCAN = 32, 50


def _compiled_in(task: Task) -> tuple[int, ...]:
    pairs = zip(jax.tree.leaves(task), fixed_leaves(task), strict=True)
    return tuple(int(leaf) for leaf, is_fixed in pairs if is_fixed)


class Cohort:
    """The compiled functions for `size` runs that agree in their whole numbers."""

    def __init__(self, program: Program, tasks: list[Task], size: int, device: Any) -> None:
        self.program, self.size, self.task = program, size, tasks[0]
        columns = zip(*map(jax.tree.leaves, tasks), strict=True)
        varies = tuple(
            any(not np.array_equal(x, column[0]) for x in column[1:]) for column in columns
        )
        ranges = Ranges(ranges_of_inputs(program.step.graph, tasks))
        self.lanes = Lanes(program, tasks[0], varies, ranges)
        self.key = program.code_key, _compiled_in(tasks[0]), varies
        self.sharding = jax.device_put(0, device).sharding
        limit = _MOST_WORK_IN_A_SCAN // (100 if device.platform == "cpu" else 1)
        self.length = min(
            max(limit // (size * most_work(program.step.graph, ranges)), 1), _LONGEST_SCAN
        )
        self.functions: dict[Any, Compiled] = {}
        if (
            self.task.budget.unit == "steps"
        ):  # a length that divides the usual stretch needs no rest
            stretch = -(-int(self.task.budget.eval_every) // self.task.agent.parallel_envs)
            self.length = next(
                (n for n in range(self.length, self.length // 4, -1) if not stretch % n),
                self.length,
            )

    def compiled(
        self, name: str, fixed: tuple[int, ...], inputs: Tree, donate: Any = ()
    ) -> Compiled:
        """The method `name` of `Lanes`, with its first arguments `fixed`."""
        if (name, fixed) not in self.functions:
            function = functools.partial(getattr(self.lanes, name), *fixed)
            how = {"donate": donate, "sharding": self.sharding}
            self.functions[name, fixed] = Compiled(
                (self.key, name, fixed), function, inputs, jax.eval_shape(function, *inputs), **how
            )
        return self.functions[name, fixed]

    def call(self, name: str, fixed: tuple[int, ...], *inputs: Tree, donate: Any = ()) -> Tree:
        """Run it, after compiling it if this is the first time."""
        return self.compiled(name, fixed, inputs, donate)(*inputs)

    def prepare(self) -> None:
        """Compile what the first tile will call, so that no signal waits for it."""
        budget, lanes = self.task.budget, self.lanes
        settings = lanes.settings([self.task] * self.size)
        runs = works.stack_of(self.program.run, self.size)
        exam = jax.eval_shape(
            jax.vmap(functools.partial(Exam.empty, len(self.program.info_names))), runs.log.patience
        )
        stretches = {int(budget.eval_every), int(budget.total) % int(budget.eval_every)}
        envs = self.task.agent.parallel_envs
        if budget.unit == "steps" and any(steps % (envs * self.length) for steps in stretches):
            self.compiled("train", (1,), (settings, runs), 1)
        for width in {
            min(count, _WIDEST_EXAM) for count in (budget.eval_episodes, budget.final_episodes)
        }:
            dealt = settings, runs.seed, runs.log, np.int32(0)
            table = jax.eval_shape(functools.partial(lanes.deal, width), *dealt)
            self.compiled("deal", (width,), dealt)
            self.compiled(
                "play", (min(self.length, _PLAY_SCAN), width), (settings, table, exam.patience), 1
            )
            self.compiled("collect", (width,), (settings, table, exam))
        self.compiled("record", (), (settings, runs.log, exam, runs.log.waiting))
        self.compiled("status", (), (settings, runs))

    def bytes_needed(self) -> int:
        """As the compiler counts them."""
        settings = self.lanes.settings([self.task] * self.size)
        self.compiled(
            "start", (), (settings, *works.stack_of((SEED, self.program.given), self.size))
        )
        runs = works.stack_of(self.program.run, self.size)
        sizes: Any = self.compiled(
            "train", (self.length,), (settings, runs), 1
        ).flat.memory_analysis()
        held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return held + sizes.temp_size_in_bytes + resources.bytes_of(runs.log)


class AcceleratorDriver:
    """Each device has a thread, and takes one tile at a time."""

    def __init__(
        self, program: Program, jobs: dict[str, Job], devices: list[Any], seeds: int
    ) -> None:
        self.program, self.jobs, self.devices, self.workers = program, jobs, devices, len(devices)
        self.name = next(iter(jobs.values())).name
        self.free = min(map(resources.device_memory, devices))
        self.tasks: dict[Any, list[Task]] = collections.defaultdict(list)
        self.kinds = {key: _compiled_in(job.task) for key, job in jobs.items()}
        for key, job in jobs.items():
            self.tasks[self.kinds[key]].append(job.task)
        room = resources.room_for(resources.bytes_of(program.run), self.free, self.name)
        self.runs = {kind: seeds * len(tasks) for kind, tasks in self.tasks.items()}
        self.most = min(room, max(self.runs.values()))
        self.state_bytes = self.most * resources.bytes_of(program.run)
        self.cohorts: dict[Any, Cohort] = {}

    def notes(self) -> list[str]:
        return []

    def _size(self, runs: int) -> int:
        return works.tile_size(runs, self.most, self.workers)

    def cohort(self, kind: Any, size: int, worker: int) -> Cohort:
        """For tiles of `size` on that worker's device."""
        if (kind, size, worker) not in self.cohorts:
            self.cohorts[kind, size, worker] = Cohort(
                self.program, self.tasks[kind], size, self.devices[worker]
            )
        return self.cohorts[kind, size, worker]

    def prepare(self) -> None:
        for kind, runs in self.runs.items():
            while (
                needed := self.cohort(kind, size := self._size(runs), 0).bytes_needed()
            ) > 0.8 * self.free:
                if size == 1:
                    resources.room_for(needed, self.free, self.name)
                    break
                self.most = max(1, min(size - 1, int(0.7 * size * self.free / needed)))
            self.cohort(kind, size, 0).prepare()

    def tiles(self, fresh: list[RunId], saved: list[Work]) -> list[Work]:
        """A tile's runs share their whole numbers and their step."""
        tiles = []
        for work in [*saved, Work(fresh)]:
            steps = work.load()["step"].tolist() if work.load else [0] * len(work.runs)
            rows = collections.defaultdict(list)
            for row, (run, step) in enumerate(zip(work.runs, steps, strict=True)):
                rows[self.kinds[run.key], step].append(row)
            for (kind, _), alike in rows.items():
                tiles += work.part(alike).in_parts(self._size(self.runs[kind]))
        return tiles

    def open(self, work: Work, worker: int) -> "AcceleratorTile":
        kind = self.kinds[work.runs[0].key]
        usual = self._size(self.runs[kind])
        with _watching_memory(self.name):
            size = usual if 2 * len(work.runs) > usual + 1 else len(work.runs)
            return AcceleratorTile(self.cohort(kind, size, worker % self.workers), self.jobs, work)


@contextlib.contextmanager
def _watching_memory(name: str) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise OutOfMemory(
            f"one run of {name} does not fit on the device; lower replay_size or hidden"
        ) from error


class AcceleratorTile:
    """Runs on one device. A tile that is not full repeats its last."""

    def __init__(self, cohort: Cohort, jobs: dict[str, Job], work: Work) -> None:
        self.cohort, self.jobs, self.ids = cohort, jobs, work.runs
        rows = work.padded_rows(cohort.size)
        padded = [work.runs[row] for row in rows]
        self.job, self.budget = jobs[padded[0].key], cohort.task.budget
        self.settings = jax.device_put(
            cohort.lanes.settings([jobs[run.key].task for run in padded]), cohort.sharding
        )
        if work.load is None:
            given = works.first_params(jobs, padded)
            self.runs = cohort.call("start", (), self.settings, works.seed_words(padded), given)
        else:
            self.runs = jax.device_put(
                pick(works.runs_from(cohort.program, work.load()), rows), cohort.sharding
            )
        self.turns = self._turns()

    def _turns(self) -> Iterator[None]:
        """The whole of the work, with a pause after every call."""
        call, last = self.cohort.call, int(self.budget.evaluations)
        while True:
            waiting, done = np.array(self.runs.log.waiting), np.array(self.runs.log.evaluations)
            if done.min() >= last + 2:
                return
            is_final = done.min() >= last
            if (chosen := waiting & (is_final | (done < last))).any():
                yield from self._examine(
                    chosen, self.budget.final_episodes if is_final else self.budget.eval_episodes
                )
                continue
            lengths = [self.cohort.length]
            if self.budget.unit == "steps":
                mark = min((done[0] + 1) * int(self.budget.eval_every), int(self.budget.total))
                owed = max(
                    -(
                        -(mark - int(self.runs.live.step[0]))
                        // self.cohort.task.agent.parallel_envs
                    ),
                    0,
                )
                lengths = lengths * min(owed // lengths[0], 4) or [1] * owed or [0]
            for length in lengths:
                self.runs = call("train", (length,), self.settings, self.runs, donate=1)
                yield

    def _examine(self, chosen: np.ndarray, episodes: int) -> Iterator[None]:
        call, log, width = self.cohort.call, self.runs.log, min(episodes, _WIDEST_EXAM)
        infos, length = len(self.cohort.program.info_names), min(self.cohort.length, _PLAY_SCAN)
        exam = jax.vmap(functools.partial(Exam.empty, infos))(log.patience)
        for first in range(0, episodes, width):
            table = call(
                "deal",
                (width,),
                self.settings,
                self.runs.seed,
                log._replace(waiting=chosen),
                np.int32(first),
            )
            is_playing = True
            while is_playing:
                table, is_playing = call(
                    "play", (length, width), self.settings, table, exam.patience, donate=1
                )
                yield
            exam = call("collect", (width,), self.settings, table, exam)
        self.runs = self.runs._replace(log=call("record", (), self.settings, log, exam, chosen))

    def advance(self, stop: Stop) -> Segment:
        with _watching_memory(self.job.name):
            until, is_over = time.monotonic() + works.SEGMENT_SECONDS, True
            for _ in self.turns:
                if stop() or time.monotonic() > until:
                    is_over = False
                    break
            shares, faults = works.to_host(self.cohort.call("status", (), self.settings, self.runs))
            works.raise_faults(faults, self.job.name)
            if is_over:
                return Segment(
                    [Rows(self.ids, works.outcome_of(self._own(self.runs.log), self.job))],
                    None,
                    0.0,
                    True,
                )
            curves = pick(
                works.curves_of(self.runs.log, self.budget.evaluations), slice(len(self.ids))
            )
            return Segment([], Rows(self.ids, curves), float(shares[: len(self.ids)].sum()), False)

    def _own(self, tree: Tree) -> Tree:
        return works.first_rows(tree, len(self.ids))

    def snapshot(self) -> Rows:
        return Rows(self.ids, works.state_of(self._own(self.runs), self.budget.evaluations))

    def close(self) -> None:
        del self.runs, self.turns

"""Python steps the environments, and one compiled call for each step learns and acts for a tile."""

import collections
import json
import time
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from qjax.backends import work as works
from qjax.backends.hosted.pen import EVALUATE, FINAL, Place
from qjax.backends.hosted.workers import Herd
from qjax.backends.work import Rows, Segment, Stop, Work
from qjax.loop import columns
from qjax.loop.program import Seen, blank_seen
from qjax.loop.state import Live, Run
from qjax.parts.control import pick
from qjax.types import Arrays, Tree

if TYPE_CHECKING:
    from qjax.backends.hosted.driver import HostedDriver

_NOT_REPEATABLE = (
    "the environment did not repeat itself from the same seed and actions, so the episode under way"
    " was cut as if by a time limit"
)
_ANOTHER_WORLD = (
    "the environment built another world than before, so the runs under way start again"
)


class HostedTile:
    """Runs and their environments. Rows beyond the runs are never chosen."""

    def __init__(self, driver: "HostedDriver", work: Work) -> None:
        self.driver, self.calls, self.ids, self.work = driver, driver.calls, work.runs, work
        self.padded = [work.runs[row] for row in work.padded_rows(driver.size)]
        self.jobs = [driver.jobs[run.key] for run in self.padded]
        self.task, self.is_own = self.jobs[0].task, np.arange(driver.size) < len(work.runs)
        self.envs, self.rows = self.task.agent.parallel_envs, self.task.budget.evaluations
        fixed = works.stacked([job.task for job in self.jobs]), works.seed_words(self.padded)
        self.tasks, self.seeds = jax.device_put(fixed, driver.device)
        self.infos: list[dict[str, dict[str, float]]] = [{} for _ in work.runs]  # by evaluation
        self.herd, self.is_live = self._herd(), False
        self.viewed: Seen | None = None
        self.turns = self._turns()

    @property
    def live(self) -> Live:
        """The runs' state. A step passes it on packed."""
        return self.calls.packing.unpack(self.packed)

    def _herd(self) -> Herd:
        pairs = zip(self.jobs, self.ids, strict=False)
        places = [
            Place(job.host, job.host.habits(), run.seed, x)
            for job, run in pairs
            if job.host
            for x in range(self.envs)
        ]
        together = self.envs if any(place.habits.drawn for place in places) else 1
        return Herd(places, blank_seen(self.task, len(places)), self.driver.processes, together)

    def _by_run(self, tree: Tree) -> Tree:
        """A row for each place as `[size, E, …]`."""
        size, lacking = self.driver.size, self.driver.size > len(self.ids)
        grow = lambda x: np.resize(x, (size * self.envs, *x.shape[1:])) if lacking else x  # noqa: E731
        return jax.tree.map(lambda x: grow(x).reshape(size, self.envs, *x.shape[1:]), tree)

    def _by_place(self, values: list[Any], nothing: Any) -> list[Any]:
        """A value for each run's first place."""
        return [
            x for value in values[: len(self.ids)] for x in (value, *[nothing] * (self.envs - 1))
        ]

    def _zeros(self, example: Tree) -> Tree:
        zeros = works.zeros_of(works.stack_of(example, self.driver.size))
        return jax.device_put(zeros, self.driver.device, may_alias=False)

    def _obey(self, orders: np.ndarray, going: np.ndarray) -> None:
        actions = np.where(going[:, None], orders[:, :-1], -2)[: len(self.ids)]
        self.seen: Seen = self.herd.call("step", actions.ravel().tolist())
        self.is_due = going & (orders[:, -1] > 0)

    def _start(self) -> None:
        given = works.first_params(self.driver.jobs, self.padded)
        fixed = (
            self.tasks,
            self.seeds,
            given,
            self._by_run(self.herd.call("start").facing),
        )
        (_, live, self.log), orders = self.calls.start(
            fixed, None, self.calls.chosen(np.ones_like(self.is_own))
        )
        self.packed = self.calls.packing.pack(live)
        self._obey(np.asarray(orders), self.is_own)

    def _restore(self, saved: Arrays) -> Iterator[None]:
        notes = [json.loads(bytes(row).rstrip(b"\0")) for row in saved["notes"]]
        actions = [
            row[row >= 0].tolist()
            for row in saved["actions"].reshape(len(self.ids) * self.envs, -1)
        ]
        places = [place for note in notes for place in note["places"]]
        if not all(
            self.herd.call(
                "rewind", [(*x, played) for x, played in zip(places, actions, strict=True)]
            )
        ):
            warnings.warn(_ANOTHER_WORLD, stacklevel=1)
            self.herd.close()
            self.herd = self._herd()
            return self._start()
        while not all(self.herd.call("catch_up")):
            yield
        blanks, structure = jax.tree.flatten(blank_seen(self.task))
        leaves = [saved[f"seen/{n}"].reshape(-1, *x.shape) for n, x in enumerate(blanks)]
        seen = jax.tree.unflatten(structure, leaves)
        self.seen, strayed = self.herd.call("rejoin", seen)
        if any(strayed):
            warnings.warn(_NOT_REPEATABLE, stacklevel=1)
        rows = self.work.padded_rows(self.driver.size)
        runs = works.runs_from(self.driver.program, saved)
        _, live, self.log = jax.device_put(
            runs if self.is_own.all() else pick(runs, rows), self.driver.device
        )
        self.packed = self.calls.packing.pack(live)
        self.is_due = saved["is_due"][rows] & self.is_own
        self.infos = [note["infos"] for note in notes]
        return None

    def _turns(self) -> Iterator[None]:
        """The whole of the work, with a pause wherever a checkpoint can be taken."""
        if self.work.load is None:
            self._start()
        else:
            yield from self._restore(self.work.load())
        self.is_live = True
        while True:
            while self.is_due.any():
                yield from self._examine(self.is_due)
            going = self.is_own & (np.asarray(self.log.evaluations) < self.rows)
            if not going.any():
                return
            yield from self._train(going)

    def _train(self, going: np.ndarray) -> Iterator[None]:
        chosen = jax.device_put(self.calls.chosen(going), self.driver.device)
        step = self.calls.step.flat
        fixed = jax.tree.leaves((self.tasks, self.seeds, self.log.evaluations))
        carry = [*jax.device_put(self.packed, self.driver.device), self._zeros(self.calls.orders)]
        views = self._views()
        while not self.is_due.any():
            carry = step(fixed + views, carry, [chosen])
            self.packed, orders = carry[:-1], np.array(carry[-1])
            with self.driver.turn:
                self._obey(orders, going)
                views = self._views()
            yield

    def _views(self) -> list[Any]:
        """What the environments showed, as a step takes it.

        JAX lets go of Python for each NumPy array that it takes in. Another tile would then step
        its environments before this one has begun to learn, and the two would never overlap. So
        tiles that take turns hand their arrays over within their turn.
        """
        if self.viewed is not self.seen or not self.is_own.all():  # a local pen fills the same ones
            self.viewed, self.views = self.seen, jax.tree.leaves(self._by_run(self.seen))
        return self.calls.take_in.flat(self.views) if self.driver.takes_turns else self.views

    def _examine(self, chosen: np.ndarray) -> Iterator[None]:
        calls, numbers, rows = self.calls, np.array(self.log.evaluations), self.calls.chosen(chosen)
        blank = self.log, *self._zeros((calls.paper, calls.sitting))
        self.log, paper, sitting = calls.open((self.tasks, self.seeds, self.live), blank, rows)
        uses = [
            (FINAL, 0) if number >= self.rows else (EVALUATE, number) for number in numbers.tolist()
        ]
        names = [
            (run.seed, *use) if x else None
            for run, use, x in zip(self.padded, uses, chosen, strict=True)
        ]
        self.herd.call("begin_exams", self._by_place(names, None))
        fixed, carry = jax.tree.leaves((self.tasks, paper)), jax.tree.leaves(sitting)
        while (playing := chosen & ((actions := np.array(carry[-1])) != -2)).any():
            seen = self.herd.call(
                "play", self._by_place(np.where(playing, actions, -2).tolist(), -2)
            )
            views = [leaf[:, 0] for leaf in jax.tree.leaves(self._by_run(seen))]
            carry = calls.play.flat(fixed + views, carry, [calls.chosen(playing)])
            yield
        exam = jax.tree.unflatten(calls.play.structure, carry).exam
        infos = self.herd.call("end_exams", self._by_place(chosen.tolist(), False))[:: self.envs]
        for row in np.flatnonzero(chosen):
            self.infos[row][str(numbers[row])] = infos[row]
        blank = self.log, *self._zeros((np.False_, self.driver.program.faults.result))
        self.log, is_due, faults = calls.close((self.tasks, exam, self.live), blank, rows)
        works.raise_faults(faults, self.jobs[0].name)
        self.is_due = np.array(is_due)

    def _own(self, tree: Tree) -> Tree:
        return works.first_rows(tree, len(self.ids))

    def _reported(self) -> Arrays:
        """The environments' own numbers, as columns."""
        found: Arrays = collections.defaultdict(
            lambda: np.full((len(self.ids), self.rows + 2), np.nan, np.float32)
        )
        for row, infos in enumerate(self.infos):
            for number, info in infos.items():
                for name, value in info.items():
                    found[columns.of_env(name, self.log.curves)][row, int(number)] = value
        curves = {f"curves/{name}": x[:, : self.rows] for name, x in found.items()}
        return curves | {f"summary/{name}": x[:, self.rows] for name, x in found.items()}

    def _curves(self) -> Arrays:
        reported = {name: x for name, x in self._reported().items() if name.startswith("curves/")}
        return self._own(works.curves_of(self.log, self.rows)) | reported

    def advance(self, stop: Stop) -> Segment:
        return self._advanced(stop)._replace(files=self.herd.files())

    def _advanced(self, stop: Stop) -> Segment:
        until = time.monotonic() + works.SEGMENT_SECONDS
        for _ in self.turns:
            if stop() or time.monotonic() > until:
                break
        else:
            outcome = works.outcome_of(self._own(self.log), self.jobs[0]) | self._reported()
            return Segment([Rows(self.ids, outcome)], None, 0.0, True)
        if not self.is_live:
            return Segment([], None, 0.0, False)
        budget = self.task.budget
        spent = np.array(budget.spent(self.live.step, self.live.tally.episodes))[: len(self.ids)]
        return Segment(
            [],
            Rows(self.ids, self._curves()),
            float(np.minimum(spent / budget.total, 0.999).sum()),
            False,
        )

    def snapshot(self) -> Rows | None:
        """The runs, and what it takes to play each environment back to where it stands."""
        if not self.is_live:
            return None
        histories, count = self.herd.call("histories"), len(self.ids)
        actions = np.full((len(histories), 1 + max(len(x[2]) for x in histories)), -1, np.int32)
        for row, (*_, played) in zip(actions, histories, strict=True):
            row[: len(played)] = played
        places = [
            [x[:2] for x in histories[first : first + self.envs]]
            for first in range(0, len(histories), self.envs)
        ]
        notes = [
            json.dumps({"places": own, "infos": infos})
            for own, infos in zip(places, self.infos, strict=True)
        ]
        seen = {
            f"seen/{n}": x[:count] for n, x in enumerate(jax.tree.leaves(self._by_run(self.seen)))
        }
        state = works.state_of(self._own(Run(self.seeds, self.live, self.log)), self.rows)
        extras = {
            "actions": actions.reshape(count, self.envs, -1),
            "notes": np.array(notes, "S"),
            "is_due": self.is_due[:count],
        }
        return Rows(self.ids, state | self._curves() | seen | extras)

    def close(self) -> None:
        self.herd.close()

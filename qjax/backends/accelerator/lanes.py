"""All of a tile's runs under `vmap`, in scans of a fixed length.

The runs of a tile step together, so a branch on the clock stays a branch. One that has spent a
budget in episodes steps on with the rest, and only its log stands still.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qjax.loop import log as logs
from qjax.loop import rollout, steps
from qjax.loop.program import Program
from qjax.loop.rollout import Exam
from qjax.loop.state import Live, Log, Run, Task
from qjax.parts import random
from qjax.parts.control import select, when
from qjax.tracing.bounds import most_turns
from qjax.tracing.emitter import Emitter
from qjax.tracing.graph import Op
from qjax.tracing.ranges import Ranges
from qjax.types import Array, Tree

_MOST_FIXED_TURNS = 4096
# `vmap` axes of runs whose clocks agree.
ONE_CLOCK: Any = Live._make([None] + [0] * (len(Live._fields) - 1))


class Rewriter(Emitter):
    """Emits a graph for an accelerator, given the ranges of the agent's whole numbers."""

    def __init__(self, ranges: Ranges | None = None) -> None:
        super().__init__()
        self.ranges = ranges or Ranges()

    def emit_dot_general(self, op: Op, *inputs: Array) -> Any:
        """In float32, where a GPU would use TF32."""
        precision = op.params["precision"] or (lax.Precision.HIGHEST,) * 2
        return op.primitive.bind(*inputs, **op.params | {"precision": precision})

    emit_conv_general_dilated = emit_dot_general

    def emit_while(self, op: Op, *carry: Any) -> Any:
        """The host must read each test of a loop of unknown length, so give it a known one."""
        turns, (test, body) = most_turns(op, self.ranges), op.bodies
        if turns is None or turns > _MOST_FIXED_TURNS:
            return super().emit_while(op, *carry)
        counter, limit = test.outputs[0].maker.inputs  # type: ignore[union-attr]
        limit = op.inputs[test.inputs.index(limit)] if limit in test.inputs else limit
        first = self.ranges(op.inputs[test.inputs.index(counter)])[1]
        is_exact = self.ranges(limit)[0] - first == turns

        def turn(now: list[Any], _: None) -> tuple[list[Any], None]:
            if is_exact:
                return self.run(body, now), None
            return when(self.run(test, now)[0], lambda now: self.run(body, now), now), None

        carried = [jnp.asarray(value) for value in carry]
        return turn(carried, None)[0] if turns == 1 else lax.scan(turn, carried, length=turns)[0]


class Lanes:
    """A program's pieces over stacks of runs. Each function takes the settings first.

    Settings are a list of the task's leaves that all runs share, and one of those stacked. The
    agent's and the budget's whole numbers are in neither: they are compiled in.
    """

    def __init__(
        self, program: Program, task: Task, varies: tuple[bool, ...], ranges: Ranges
    ) -> None:
        self.program, self.varies, self.ranges = program, varies, ranges
        self.leaves, self.structure = jax.tree.flatten(task)
        self.is_fixed = fixed_leaves(task)

    def settings(self, tasks: list[Task]) -> Tree:
        """Of runs with those tasks."""
        columns = list(zip(*map(jax.tree.leaves, tasks), strict=True))
        kinds = list(zip(columns, self.varies, self.is_fixed, strict=True))
        shared = [column[0] for column, varies, is_fixed in kinds if not (varies or is_fixed)]
        return shared, [np.stack(column) for column, varies, _ in kinds if varies]

    def each(
        self,
        function: Callable[..., Tree],
        settings: Tree,
        *stacks: Tree,
        axes: Any = 0,
        out: Any = 0,
    ) -> Tree:
        """`function(task, …)` over the runs."""

        def one(varying: list[Array], *inputs: Tree) -> Tree:
            sources = iter(settings[0]), iter(varying)
            kinds = zip(self.leaves, self.varies, self.is_fixed, strict=True)
            leaves = [
                leaf if is_fixed else next(sources[varies]) for leaf, varies, is_fixed in kinds
            ]
            return function(jax.tree.unflatten(self.structure, leaves), *inputs)

        in_axes = (0, *axes) if isinstance(axes, tuple) else 0
        return jax.vmap(one, in_axes, out)(settings[1], *stacks)

    def piece(self, name: str) -> Callable[..., Tree]:
        """One of the program's, for one run."""
        return lambda *inputs: getattr(self.program, name).run(Rewriter(self.ranges), *inputs)

    def start(self, settings: Tree, seeds: Array, given: Tree) -> Run:
        """The runs at step 0."""
        return self.each(self.piece("start"), settings, seeds, given)

    def step(self, settings: Tree, seeds: Array, live: Live) -> Live:
        """One step of runs with one clock."""
        return self.each(
            self.piece("step"), settings, seeds, live, axes=(0, ONE_CLOCK), out=ONE_CLOCK
        )

    def _owing(self, settings: Tree, live: Live, evaluations: Array) -> Array:
        return self.each(steps.owes_steps, settings, live, evaluations, axes=(ONE_CLOCK, 0))

    def _with_due_rows(self, settings: Tree, live: Live, log: Log) -> Log:
        is_due = ~self._owing(settings, live, log.evaluations) & ~log.waiting
        is_due &= log.evaluations < self.program.example.budget.evaluations

        def opened(log: Log) -> Log:
            after = self.each(self.piece("open_row"), settings, live, log, axes=(ONE_CLOCK, 0))
            return jax.vmap(select)(is_due, after, log)

        return when(jnp.any(is_due), opened, log)

    def train(self, length: int, settings: Tree, runs: Run) -> Run:
        """`length` steps, and the rows that fall due.

        With a budget in steps, the caller stops at each mark. With one in episodes, the runs wait
        while any of them has a second evaluation due before its first is played.
        """
        budget = self.program.example.budget

        def step(carry: tuple[Live, Log]) -> tuple[Live, Log]:
            live = self.step(settings, runs.seed, carry[0])
            return live, carry[1] if budget.unit == "steps" else self._with_due_rows(
                settings, live, carry[1]
            )

        def unless_blocked(carry: tuple[Live, Log]) -> tuple[Live, Log]:
            live, log = carry
            ahead = log.evaluations + log.waiting
            has_more = ahead < budget.evaluations
            return when(
                jnp.any(has_more) & ~jnp.any(has_more & ~self._owing(settings, live, ahead)),
                step,
                carry,
            )

        turn = step if budget.unit == "steps" else unless_blocked
        live = runs.live._replace(step=runs.live.step[0])
        (live, log), _ = lax.scan(
            lambda carry, _: (turn(carry), None), (live, runs.log), length=length
        )
        log = self._with_due_rows(settings, live, log)
        return Run(
            runs.seed, live._replace(step=jnp.broadcast_to(live.step, runs.live.step.shape)), log
        )

    def deal(self, width: int, settings: Tree, seeds: Array, log: Log, first: Array) -> Tree:
        """`width` greedy episodes of each run, numbered from `first`."""

        def one(task: Task, seed: Array, log: Log) -> Tree:
            params, key, wanted = logs.exam_of(task, seed, log)
            numbers = first + jnp.arange(width, dtype=jnp.int32)
            keys = jax.vmap(random.fold, (None, 0))(key, numbers)
            games = jax.vmap(lambda key: self.piece("reset")(task, params, key))(keys)
            return params, jax.random.key_data(keys), log.waiting & (numbers < wanted), games

        return self.each(one, settings, seeds, log)

    def play(
        self, length: int, width: int, settings: Tree, table: Tree, patience: Array
    ) -> tuple[Tree, Array]:
        """Up to `length` more steps of each, and whether any has more to play."""

        def one(task: Task, table: Tree, patience: Array) -> tuple[Tree, Array]:
            params, words, counts, games = table

            def goes_on(counts: Array, game: Tree) -> Array:
                return counts & ~rollout.is_over(task, game[1], patience)

            def move(words: Array, counts: Array, game: Tree) -> Tree:
                after = self.piece("play")(task, params, random.from_words(words), *game)
                return select(goes_on(counts, game), after, game)

            games, _ = lax.scan(
                lambda games, _: (jax.vmap(move, axis_size=width)(words, counts, games), None),
                games,
                length=length,
            )
            return (params, words, counts, games), jnp.any(jax.vmap(goes_on)(counts, games))

        table, is_playing = self.each(one, settings, table, patience)
        return table, jnp.any(is_playing)

    def collect(self, width: int, settings: Tree, table: Tree, exam: Exam) -> Exam:
        """Add up the episodes on the table."""

        def one(task: Task, table: Tree, exam: Exam) -> Exam:
            def add(exam: Exam, item: Tree) -> tuple[Exam, None]:
                return select(item[0], exam.add(task, item[1]), exam), None

            return lax.scan(add, exam, (table[2], table[3][1]), length=width)[0]

        return self.each(one, settings, table, exam)

    def record(self, settings: Tree, log: Log, exam: Exam, chosen: Array) -> Log:
        """Write down the `chosen` runs' scores."""

        def one(task: Task, log: Log, exam: Exam, is_chosen: Array) -> Log:
            return select(
                is_chosen, self.piece("record")(task, log, exam.score(self.program.info_names)), log
            )

        return self.each(one, settings, log, exam, chosen)

    def status(self, settings: Tree, runs: Run) -> Tree:
        """Each run's progress and faults."""

        def one(task: Task, run: Run) -> Tree:
            is_training = run.log.evaluations + run.log.waiting < task.budget.evaluations
            now = self.piece("faults")(task, run.live)
            faults = jax.tree.map(lambda old, new: old | new & is_training, run.log.faults, now)
            return logs.progress(task, run.live, run.log), faults

        return self.each(one, settings, runs)


def fixed_leaves(task: Task) -> list[bool]:
    """Which of a task's leaves decide when something happens, and so are compiled in."""
    is_whole = functools.partial(
        jax.tree.map, lambda leaf: leaf.dtype == np.int32 and not leaf.shape
    )
    never = functools.partial(jax.tree.map, lambda _: False)
    return jax.tree.leaves(
        (is_whole(task.agent), never(task.env), is_whole(task.budget), never(task.truth))
    )

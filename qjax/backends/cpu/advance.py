"""One run's training and evaluations as loops that can pause anywhere."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from qjax.backends.cpu import kernel
from qjax.backends.cpu.obstacles import can_fuse, is_heavy
from qjax.backends.cpu.rewrites import Rewriter
from qjax.loop import log as logs
from qjax.loop import rollout, steps
from qjax.loop.program import Program
from qjax.loop.rollout import Episode, Exam
from qjax.loop.state import Live, Log, Run, Task
from qjax.parts import random
from qjax.parts.control import repeat
from qjax.tracing.ranges import Ranges, steady_ranges
from qjax.types import AnyArray, Array, Tree, World

_EVALUATION_FUEL = 50  # of either kind, for what an evaluation costs beside its steps


class Fuel(NamedTuple):
    """How many more steps of each kind to take before a pause."""

    train: AnyArray
    play: AnyArray


class Sitting(NamedTuple):
    """An evaluation under way. A checkpoint leaves it out, and a resumed run plays it again."""

    exam: Exam
    is_playing: Array
    world: World
    episode: Episode


def once(condition: Array, change: Callable[[Tree], Tree], state: Tree) -> Tree:
    """Unlike `lax.cond`, it works in place. The barrier keeps XLA from hoisting its work out."""
    return repeat(condition, lambda _, now: change(lax.optimization_barrier(now)), state)


class Advancer:
    """Runs a program's pieces through the CPU's pass, as one kernel where they can be."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.needs_library = is_heavy(program)
        first = program.start.graph.outputs[1 : 1 + len(jax.tree.leaves(program.run.live))]
        self.ranges = Ranges(steady_ranges(first, program.step.graph))

    def _loop(
        self, pieces: Tree, function: Callable[[Tree, Tree], Tree], fixed: Tree, carry: Tree
    ) -> Tree:
        if not self.needs_library and can_fuse(pieces, (fixed, carry)):
            return kernel.as_one(function, fixed, carry)
        return function(fixed, carry)

    def no_sitting(self) -> Sitting:
        """Zeros, with no evaluation under way."""
        world, episode = jax.tree.map(
            lambda x: jnp.zeros(x.shape, x.dtype), self.program.reset.result
        )
        return Sitting(
            Exam.empty(len(episode.info), jnp.int32(0)), jnp.bool_(False), world, episode
        )

    def _train(
        self, fixed: tuple[Task, Array, Array], carry: tuple[Live, Array]
    ) -> tuple[Live, Array]:
        task, seed, evaluations = fixed
        prelude = self.program.step.prelude(Rewriter(), task, seed)
        return lax.while_loop(
            lambda now: steps.owes_steps(task, now[0], evaluations) & (now[1] > 0),
            lambda now: (
                self.program.step.run(Rewriter(prelude, self.ranges), task, seed, now[0]),
                now[1] - 1,
            ),
            carry,
        )

    def _examine(self, fixed: Tree, carry: tuple[Sitting, Array]) -> tuple[Sitting, Array]:
        task, params, words, wanted = fixed
        prelude = self.program.play.prelude(Rewriter(), task)

        def one_episode(carry: tuple[Sitting, Array]) -> tuple[Sitting, Array]:
            (exam, is_playing, *game), fuel = carry
            key = random.fold(random.from_words(words), exam.episodes)
            game = once(
                ~is_playing,
                lambda _: self.program.reset.run(Rewriter(), task, params, key),
                tuple(game),
            )
            (world, episode), fuel = lax.while_loop(
                lambda now: ~rollout.is_over(task, now[0][1], exam.patience) & (now[1] > 0),
                lambda now: (
                    self.program.play.run(Rewriter(prelude), task, params, key, *now[0]),
                    now[1] - 1,
                ),
                (game, fuel),
            )
            is_over = rollout.is_over(task, episode, exam.patience)
            exam = once(is_over, lambda exam: exam.add(task, episode), exam)
            return Sitting(exam, ~is_over, world, episode), fuel

        return lax.while_loop(
            lambda now: (now[0].exam.episodes < wanted) & (now[1] > 0), one_episode, carry
        )

    def advance(
        self, task: Task, run: Run, sitting: Sitting, fuel: Fuel
    ) -> tuple[Run, Sitting, Fuel]:
        """Train and evaluate until the run is finished, or one kind of fuel is spent."""
        program, seed = self.program, run.seed

        def stretch(carry: tuple[Live, Log, Sitting, Fuel]) -> tuple[Live, Log, Sitting, Fuel]:
            live, log, sitting, (train, play) = carry
            live, train = self._loop(
                [program.step], self._train, (task, seed, log.evaluations), (live, train)
            )
            is_due = ~steps.owes_steps(task, live, log.evaluations) & ~log.waiting
            log = repeat(
                is_due,
                lambda _, log: program.open_row.run(
                    Rewriter(), task, *lax.optimization_barrier((live, log))
                ),
                log,
            )
            params, key, wanted = logs.exam_of(task, seed, log)
            is_new = (sitting.exam.episodes == 0) & ~sitting.is_playing
            exam = sitting.exam._replace(
                patience=jnp.where(is_new, log.patience, sitting.exam.patience)
            )
            fixed = task, params, jax.random.key_data(key), jnp.where(log.waiting, wanted, 0)
            sitting, play = self._loop(
                [program.reset, program.play],
                self._examine,
                fixed,
                (sitting._replace(exam=exam), play),
            )

            def close(now: tuple[Log, Exam]) -> tuple[Log, Exam]:
                log = program.record.run(Rewriter(), task, now[0], now[1].score(program.info_names))
                return log, self.no_sitting().exam

            log, exam = once(sitting.exam.episodes >= wanted, close, (log, sitting.exam))
            return live, log, sitting._replace(exam=exam), Fuel(train - _EVALUATION_FUEL, play)

        live, log, sitting, fuel = lax.while_loop(
            lambda now: ~logs.is_finished(task, now[1]) & (now[3].train > 0) & (now[3].play > 0),
            stretch,
            (run.live, run.log, sitting, fuel),
        )
        return Run(seed, live, log), sitting, fuel

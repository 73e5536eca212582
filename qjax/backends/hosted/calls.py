"""The compiled half of a hosted tile: each call does one thing for all the chosen runs."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax.backends import resources
from qjax.backends import work as works
from qjax.backends.accelerator import lanes
from qjax.backends.cpu import kernel
from qjax.backends.cpu.in_turn import RowRewriter, in_turn, is_only_sliced
from qjax.backends.cpu.obstacles import can_fuse, is_heavy
from qjax.backends.hosted.packing import Packing
from qjax.loop import log as logs
from qjax.loop import rollout, steps
from qjax.loop.program import SEED, Program, blank_seen
from qjax.loop.rollout import Episode, Exam
from qjax.loop.state import Live, Log, Run
from qjax.parts import random
from qjax.parts.control import select
from qjax.tracing.traced import Traced
from qjax.types import AnyArray, Array, Params, Tree


class Paper(NamedTuple):
    """What an evaluation asks of a run."""

    params: Params
    words: AnyArray
    wanted: AnyArray


class Sitting(NamedTuple):
    """An evaluation under way."""

    exam: Exam
    episode: Episode
    action: Array  # −1 to begin an episode, −2 when all are played


class Calls:
    """Each is called with what it only reads, what it changes, and `chosen(rows)`."""

    def __init__(
        self, program: Program, size: int, device: Any, on_cpu: bool, has_all_cores: bool
    ) -> None:
        self.program, self.size, self.on_cpu = program, size, on_cpu
        self.is_heavy = is_heavy(program)
        options = kernel.options(self.is_heavy, has_all_cores) if on_cpu else None
        self.how = {"options": options, "sharding": jax.device_put(0, device).sharding, "donate": 1}
        task, (_, live, log), whole = program.example, program.run, np.int32(0)
        envs, (action, episode) = task.agent.parallel_envs, program.reset.result
        self.orders = np.zeros(envs + 1, np.int32)
        self.paper = Paper(log.params, SEED, whole)
        self.sitting = Sitting(jax.eval_shape(lambda: Exam.empty(0, jnp.int32(0))), episode, action)
        seen, self.packing = blank_seen(task, envs), Packing(works.stack_of(live, size))
        wanted = [
            (self._step, (task, SEED, whole, seen), (live, self.orders), program.step),
            (self._start, (task, SEED, program.given, seen.facing), (program.run, self.orders)),
            (self._open, (task, SEED, live), (log, self.paper, self.sitting)),
            (self._play, (task, self.paper, blank_seen(task)), self.sitting, program.play),
            (self._close, (task, self.sitting.exam, live), (log, np.False_, program.faults.result)),
        ]
        with ThreadPoolExecutor(resources.cores()) as pool:
            calls = pool.map(lambda each: self._compile(*each), wanted)
            self.step, self.start, self.open, self.play, self.close = calls

    @functools.cached_property
    def take_in(self) -> works.Compiled:
        """Puts what the environments showed on the device, much faster than `jax.device_put`."""
        task = self.program.example
        seen = works.stack_of(blank_seen(task, task.agent.parallel_envs), self.size)
        return works.Compiled("take in", lambda x: x, (seen,), seen, sharding=self.how["sharding"])

    def chosen(self, rows: np.ndarray) -> np.ndarray:
        """A mask of runs, as the calls take it: their numbers, and last how many they are."""
        numbers = np.flatnonzero(rows)
        return np.array(
            [*numbers, *[self.size] * (self.size - len(numbers)), len(numbers)], np.int32
        )

    def _run(self, piece: Traced, *inputs: Tree) -> Tree:
        return piece.run(RowRewriter() if self.on_cpu else lanes.Rewriter(), *inputs)

    def _start(self, fixed: Tree, carry: Tree) -> tuple[Run, Array]:
        run, actions = self._run(self.program.start, *fixed)
        return run, jnp.append(actions, jnp.int32(0))

    def _step(self, fixed: Tree, carry: tuple[Live, Array]) -> tuple[Live, Array]:
        """Learn, then act. Whether an evaluation is due rides behind the actions: one transfer."""
        task, seed, evaluations, seen = fixed
        live, actions = self._run(self.program.step, task, seed, carry[0], seen)
        return live, jnp.append(actions, jnp.int32(~steps.owes_steps(task, live, evaluations)))

    def _open(self, fixed: Tree, carry: Tree) -> tuple[Log, Paper, Sitting]:
        (task, seed, live), (log, _, sitting) = fixed, carry
        log = select(log.waiting, log, self._run(self.program.open_row, task, live, log))
        params, key, wanted = logs.exam_of(task, seed, log)
        paper = Paper(params, jax.random.key_data(key), jnp.int32(wanted))
        return log, paper, Sitting(Exam.empty(0, log.patience), sitting.episode, jnp.int32(-1))

    def _play(self, fixed: Tree, sitting: Sitting) -> Sitting:
        (task, paper, seen), exam = fixed, sitting.exam
        key = random.fold(random.from_words(paper.words), exam.episodes)
        action, episode = self._run(
            self.program.play, task, paper.params, key, sitting.action, sitting.episode, seen
        )
        is_over = rollout.is_over(task, episode, exam.patience)
        exam = select(is_over, exam.add(task, episode), exam)
        return Sitting(
            exam, episode, jnp.where(is_over, -1 - (exam.episodes >= paper.wanted), action)
        )

    def _close(self, fixed: Tree, carry: Tree) -> Tree:
        """Also whether another evaluation is due at once."""
        task, exam, live = fixed
        log = self._run(self.program.record, task, carry[0], exam.score(()))
        is_due = log.waiting | ~steps.owes_steps(task, live, log.evaluations)
        return log, is_due & ~logs.is_finished(task, log), log.faults

    def _compile(
        self,
        function: Callable[[Tree, Tree], Tree],
        fixed: Tree,
        carry: Tree,
        piece: Traced | None = None,
    ) -> works.Compiled:
        is_step, in_place = function == self._step, set()
        if is_step:
            first = len(jax.tree.leaves(fixed[:2]))
            inputs = self.program.step.graph.inputs[first : first + len(jax.tree.leaves(carry[0]))]
            in_place = {number for number, value in enumerate(inputs) if is_only_sliced(value)}

        def pack(carry: Tree) -> Tree:
            return (self.packing.pack(carry[0], jnp), carry[1]) if is_step else carry

        def unpack(carry: Tree) -> Tree:
            return (self.packing.unpack(carry[0], jnp), carry[1]) if is_step else carry

        def one_by_one(fixed: Tree, carry: Tree, chosen: Array) -> Tree:
            def loop(given: Tree, carry: Tree) -> Tree:
                carry = unpack(carry)
                if self.size == 1:  # a stack of one is its run, with no copy
                    after = function(*jax.tree.map(lambda leaf: leaf[0], (given[0], carry)))
                    return pack(jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], after))
                return pack(in_turn(function, given[0], carry, given[1], given[1][-1], in_place))

            if piece and not self.is_heavy and can_fuse([piece], (fixed, carry)):
                return kernel.as_one(loop, (fixed, chosen), carry)
            return loop((fixed, chosen), carry)

        def together(fixed: Tree, carry: Tree, chosen: Array) -> Tree:
            if is_step:  # a run that is not chosen has finished, and may step on
                axes, (live, orders) = (lanes.ONE_CLOCK, 0), unpack(carry)
                live, orders = jax.vmap(function, (0, axes), axes)(
                    fixed, (live._replace(step=live.step[chosen[0]]), orders)
                )
                return pack((live._replace(step=jnp.broadcast_to(live.step, (self.size,))), orders))
            is_chosen = jnp.zeros(self.size, bool).at[chosen[:-1]].set(True, mode="drop")
            return jax.vmap(select)(is_chosen, jax.vmap(function)(fixed, carry), carry)

        stacks = (
            works.stack_of(fixed, self.size),
            jax.eval_shape(pack, works.stack_of(carry, self.size)),
        )
        over_rows, is_start = one_by_one if self.on_cpu else together, function == self._start

        def from_nothing(fixed: Tree, _: None, chosen: Array) -> Tree:
            """Zeros that were passed in would be a second replay in memory."""
            return over_rows(fixed, jax.tree.map(jnp.zeros_like, stacks[1]), chosen)

        key = self.program.code_key, function.__name__, self.on_cpu
        return works.Compiled(
            key,
            from_nothing if is_start else over_rows,
            (stacks[0], None if is_start else stacks[1], self.chosen(np.zeros(0))),
            stacks[1],
            **self.how,
        )

"""Tiles of runs in Gymnasium environments: Python steps them, and one jitted call for each step
learns and acts for all the runs."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax.core import TimeStep
from qjax.engine import kernel, loop
from qjax.engine.copies import EVALUATE, FINAL, TRAIN, Copy, Examiner, examine
from qjax.engine.evaluation import Score, final_gamma, record
from qjax.engine.groups import Group, Stop, Structure, TileOutcome, progress_of, results_of
from qjax.engine.placement import Layout, Placement, cores, even_share
from qjax.engine.plan import Point
from qjax.engine.state import LOCKSTEP, Live, Log, Run, Stream, Task, stream
from qjax.errors import InputError
from qjax.parts import policies, random
from qjax.parts.control import select

_LEAST_RUNS_TO_SPLIT, _MOST_RUNS = 8, 256
_NOT_REPEATABLE = (
    "the environment did not repeat itself from the same seed and actions, so the episode under way"
    " was cut as if by a time limit"
)


class _Seen(NamedTuple):
    """What the environments gave for the latest actions, not yet learned from. All `[T, E, …]`."""

    action: np.ndarray
    obs: np.ndarray
    outcome: np.ndarray  # reward, terminated, truncated
    facing: np.ndarray  # the observation after any reset


def _per_env(task: Task, tree: Any) -> Any:
    return tree if task.agent.parallel_envs > 1 else jax.tree.map(lambda leaf: leaf[0], tree)


def _is_due(task: Task, live: Live, evaluations: jax.Array) -> jax.Array:
    return ~loop.owes_steps(task, live, evaluations) & (evaluations < task.budget.evaluations)


def _begin(task: Task, seed: jax.Array, obs: jax.Array) -> tuple[Run, jax.Array]:
    run = loop.begin(task, seed, None, _per_env(task, obs))
    return run, loop.act(task, seed, run.live).reshape(-1)


def _step(task: Task, seed: jax.Array, live: Live, evaluations: jax.Array, seen: _Seen) -> Any:
    """Learn, then act. The flag for an evaluation rides behind the actions: one transfer."""
    action, obs, outcome, facing = _per_env(task, seen)
    timestep = TimeStep(obs, outcome[..., 0], outcome[..., 1] > 0, outcome[..., 2] > 0)
    live = loop.absorb(task, seed, live, action, timestep, facing)
    return live, jnp.append(loop.act(task, seed, live), jnp.int32(_is_due(task, live, evaluations)))


def _choose(task: Task, seed: jax.Array, params: Any, number: Any, obs: Any, tick: Any) -> Any:
    q = task.agent.q_values(params, obs)
    return policies.greedy(random.fold(stream(seed, Stream.EVALUATE, number), tick), q), jnp.max(q)


def _record(task: Task, live: Live, log: Log, score: Score, is_due: jax.Array) -> Any:
    log = select(is_due, record(task, live, log, score), log)
    return log, _is_due(task, live, log.evaluations)


def _conclude(task: Task, log: Log, final: Score, best: Score) -> TileOutcome:
    return results_of(task, loop.conclude(task, log, final, best))


class _Programs:
    """The functions above, jitted and mapped over a tile. Each takes the tile's settings first."""

    def __init__(self, structure: Structure, on_cpu: bool, is_small: bool) -> None:
        def program(function: Any, axes: Any, out_axes: Any = 0, **options: Any) -> Any:
            def over_tile(settings: Any, *inputs: Any) -> Any:
                def one(varying: Any, *inputs: Any) -> Any:
                    return function(structure.task(settings[0], varying), *inputs)

                return jax.vmap(one, (0, *axes), out_axes)(settings[1], *inputs)

            return jax.jit(
                over_tile, compiler_options=kernel.options(is_small) if on_cpu else None, **options
            )

        live = LOCKSTEP.live
        self.begin = program(_begin, (0, 0), (LOCKSTEP._replace(log=0), 0))
        self.step = program(_step, (0, live, 0, 0), (live, 0), donate_argnums=2)
        self.params = program(lambda task, live: task.agent.params(live.agent), (live,))
        self.choose = program(_choose, (0, 0, 0, 0, None))
        self.record = program(_record, (live, 0, 0, 0))
        self.conclude = program(_conclude, (0, 0, 0))


_programs = functools.lru_cache(maxsize=32)(_Programs)


@dataclasses.dataclass
class HostedTile:
    """Runs and their environments. A run that has finished keeps its log and idles."""

    settings: Any
    points: list[Point]
    seeds: list[int]
    copies: list[list[Copy]]  # [T, E]
    exam_copies: list[Copy]
    is_due: np.ndarray
    runs: Any = None
    seen: Any = None


class HostedDriver:
    """Runs tiles of one group."""

    def __init__(self, group: Group, placement: Placement) -> None:
        if jax.process_count() > 1:
            raise InputError(
                "Gymnasium environments run in one process; split the seeds by first_seed"
            )
        self.group, self.placement = group, Placement(placement.devices[:1])
        runs, room = len(group.runs), self.placement.room_for(group.footprint, group.name)
        # Two tiles take turns at the interpreter: one learns while the other's environments step.
        split = placement.on_cpu and min(runs, room) >= _LEAST_RUNS_TO_SPLIT and cores() > 1
        workers = 2 if split else 1
        self.size = even_share(runs, min(room, _MOST_RUNS) // workers, workers)
        self.layout, self.budget = Layout(self.size, 1, workers), group.point.budget
        self.spec, self.envs = group.point.agent.spec, group.point.agent.parallel_envs

    def prepare(self) -> None:
        """Compile the step. The other programs are small, and compile at their first call."""
        task, run = self.group.example()
        obs, flags = self.spec.blank_obs(self.envs), np.zeros((self.envs, 3), np.float32)
        seen = _Seen(np.zeros(self.envs, np.int32), obs, flags, obs)
        traced = jax.make_jaxpr(_step)(task, run.seed, run.live, run.log.evaluations, seen)
        is_small = kernel.survey(traced.jaxpr).is_small
        self.programs = _programs(self.group.structure, self.placement.on_cpu, is_small)

        def stacked(like: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((self.size, *like.shape), like.dtype)

        (seed, live, log), seen = jax.tree.map(stacked, (run, seen))
        inputs = seed, live._replace(step=run.live.step), log.evaluations, seen
        self.step = self.programs.step.lower(
            self.group.structure.shapes(self.size), *inputs
        ).compile()

    def _open(self, ids: np.ndarray) -> HostedTile:
        (varying, seeds), points = self.group.inputs(ids), self.group.points_of(ids)
        return HostedTile(
            settings=jax.device_put((self.group.shared, varying)),
            points=points,
            seeds=seeds[:, 1].tolist(),
            copies=[[Copy(point.env) for _ in range(self.envs)] for point in points],
            exam_copies=[Copy(point.env) for point in points],
            is_due=np.zeros(self.size, bool),
        )

    def start(self, ids: np.ndarray) -> HostedTile:
        """The runs `ids`, with their first actions taken."""
        tile, obs = self._open(ids), self.spec.blank_obs(self.size, self.envs)
        for row, column in np.ndindex(self.size, self.envs):
            obs[row, column] = tile.copies[row][column].reset((tile.seeds[row], TRAIN, column), 0)
        tile.runs, action = self.programs.begin(tile.settings, self.group.inputs(ids)[1], obs)
        self._step_envs(tile, np.asarray(action), range(self.size))
        return tile

    def _step_envs(self, tile: HostedTile, action: np.ndarray, rows: Iterable[int]) -> None:
        obs, restarts = self.spec.blank_obs(self.size, self.envs), []
        outcome, chosen = np.zeros((self.size, self.envs, 3), np.float32), action.tolist()
        for row in rows:
            for column, copy in enumerate(tile.copies[row]):
                obs[row, column], reward, terminated, truncated = copy.step(chosen[row][column])
                outcome[row, column] = reward, terminated, truncated
                if terminated or truncated:
                    restarts.append((row, column, copy))
        facing = obs.copy()
        for row, column, copy in restarts:
            facing[row, column] = copy.reset((tile.seeds[row], TRAIN, column), copy.episode + 1)
        tile.seen = _Seen(action, obs, outcome, facing)

    def _score(
        self, tile: HostedTile, params: Any, rows: Iterable[int], final: bool, interrupted: Stop
    ) -> Score | None:
        numbers = np.array(tile.runs.log.evaluations)
        episodes = self.budget.final_episodes if final else self.budget.eval_episodes
        examiners = {}
        for row in rows:
            name = tile.seeds[row], FINAL if final else EVALUATE, int(numbers[row])
            gamma = float(final_gamma(tile.points[row].agent))
            examiners[row] = Examiner(tile.exam_copies[row], name, episodes, gamma)

        def choose(obs: np.ndarray, tick: int) -> Any:
            inputs = tile.runs.seed, params, tile.runs.log.evaluations, obs, np.int32(tick)
            return tuple(map(np.asarray, self.programs.choose(tile.settings, *inputs)))

        if not examine(examiners, self.spec.blank_obs(self.size), choose, interrupted):
            return None
        any_one = next(iter(examiners.values()))
        scores = [examiners.get(row, any_one).score() for row in range(self.size)]
        return Score._make(map(np.array, zip(*scores, strict=True)))

    def _evaluate(self, tile: HostedTile, interrupted: Stop) -> bool:
        """Do the evaluations that are due. If interrupted, they stay due."""
        while tile.is_due.any():
            _, live, log = tile.runs
            rows = np.flatnonzero(tile.is_due).tolist()
            score = self._score(
                tile, self.programs.params(tile.settings, live), rows, False, interrupted
            )
            if score is None:
                return False
            log, is_due = self.programs.record(tile.settings, live, log, score, tile.is_due)
            tile.runs, tile.is_due = tile.runs._replace(log=log), np.array(is_due)
        return True

    def _train(self, tile: HostedTile, rows: list[int], fuel: int, interrupted: Stop) -> int:
        """Step until an evaluation is due. Returns the fuel left."""
        seed, live, log = tile.runs
        while fuel > 0 and not tile.is_due.any():
            live, decided = self.step(tile.settings, seed, live, log.evaluations, tile.seen)
            decided = np.asarray(decided)
            self._step_envs(tile, decided[:, :-1], rows)
            tile.is_due, fuel = decided[:, -1] > 0, 0 if interrupted() else fuel - 1
        tile.runs = Run(seed, live, log)
        return fuel

    def advance(
        self, tile: HostedTile, fuel: int, interrupted: Stop
    ) -> tuple[HostedTile, np.ndarray]:
        """Up to `fuel` more steps of each run. Also returns the share of each that is done."""
        while fuel > 0 and self._evaluate(tile, interrupted):
            going = np.array(tile.runs.log.evaluations) < self.budget.evaluations
            if not going.any():
                break
            fuel = self._train(tile, np.flatnonzero(going).tolist(), fuel, interrupted)
        return tile, np.asarray(progress_of(self.budget, tile.runs))

    def finish(self, tile: HostedTile, interrupted: Stop) -> TileOutcome | None:
        """The results of runs that have spent their budget; None if interrupted."""
        log, rows = tile.runs.log, range(self.size)
        final = self._score(tile, log.params, rows, True, interrupted)
        best = self._score(tile, log.best_params, rows, True, interrupted)
        if final is None or best is None:
            return None
        for copy in itertools.chain(tile.exam_copies, *tile.copies):
            copy.env.close()
        return jax.device_get(self.programs.conclude(tile.settings, log, final, best))

    def snapshot(self, tile: HostedTile) -> list[np.ndarray]:
        """The runs, and what it takes to play each environment back to where it stands."""
        copies = list(itertools.chain(*tile.copies))
        played = np.full((len(copies), 1 + max(len(copy.actions) for copy in copies)), -1, np.int32)
        for row, copy in zip(played, copies, strict=True):
            row[: 1 + len(copy.actions)] = copy.episode, *copy.actions
        live = tile.runs.live._replace(step=np.full(self.size, tile.runs.live.step))
        runs = map(np.asarray, jax.tree.leaves(tile.runs._replace(live=live)))
        return [played.reshape(self.size, self.envs, -1), tile.is_due, *tile.seen, *runs]

    def restore(self, ids: np.ndarray, arrays: list[np.ndarray]) -> HostedTile:
        """The tile that gave `snapshot`. An episode that does not play back the same is cut."""
        tile, (played, is_due, *rest) = self._open(ids), arrays
        seen, runs = _Seen(*rest[:4]), self.group.run_from(rest[4:])
        going = runs.log.evaluations < self.budget.evaluations
        for row, column in itertools.product(np.flatnonzero(going), range(self.envs)):
            copy, name = tile.copies[row][column], (tile.seeds[row], TRAIN, column)
            episode, *actions = played[row, column][played[row, column] >= 0].tolist()
            obs = copy.play_back(name, episode, actions)
            if obs is None or not np.array_equal(
                np.asarray(obs, seen.obs.dtype), seen.facing[row, column]
            ):
                warnings.warn(_NOT_REPEATABLE, stacklevel=1)
                seen.outcome[row, column, 2] = 1
                seen.facing[row, column] = copy.reset(name, episode + 1)
        tile.runs = jax.device_put(runs._replace(live=runs.live._replace(step=runs.live.step[0])))
        tile.is_due, tile.seen = is_due, seen
        return tile

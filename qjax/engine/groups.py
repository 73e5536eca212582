"""Points that share one compiled program, and the inputs and outputs of their tiles."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax.agents.deep import DeepAgent
from qjax.core import Env
from qjax.engine import loop
from qjax.engine.budget import Budget
from qjax.engine.evaluation import q_table
from qjax.engine.placement import Footprint, bytes_of
from qjax.engine.plan import Point, check_agent
from qjax.engine.state import Run, Task
from qjax.engine.truth import Reference, reference_for
from qjax.envs.gymnasium import Gymnasium
from qjax.errors import InputError
from qjax.settings import as_arrays

Stop = Callable[[], bool]  # whether the user has asked to stop
Arrays = dict[str, np.ndarray]  # each with one row for each run


class TileOutcome(NamedTuple):
    """What finished runs hand back."""

    trained: loop.Trained
    q: Any  # [S, A] in a finite environment with a known optimum, else None


def results_of(task: Task, trained: loop.Trained) -> TileOutcome:
    """One run's outcome, with the table that the exact solver judges."""
    return TileOutcome(trained, None if task.truth is None else q_table(task.agent, trained.params))


def progress_of(budget: Budget, runs: Run) -> jax.Array:
    """The share of each run that is done: exactly 1 only after its last evaluation."""
    share = budget.clock(runs.live.step, runs.live.tally.episodes).progress
    return jnp.where(runs.log.evaluations >= budget.evaluations, 1, jnp.minimum(share, 0.999))


@dataclasses.dataclass(frozen=True)
class Structure:
    """All that a compiled program depends on. Settings that no run varies are passed once."""

    tree: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    varies: tuple[bool, ...]
    budget: Budget

    def task(self, shared: Any, varying: Any) -> Task:
        """One run's task from the two kinds of leaves."""
        sources = iter(shared), iter(varying)
        return self.tree.unflatten([next(sources[varies]) for varies in self.varies])

    def shapes(self, runs: int) -> tuple[list[Any], list[Any]]:
        """The shared leaves, and the varying ones of a tile of `runs`."""
        pairs = list(zip(self.leaves, self.varies, strict=True))
        varying = [jax.ShapeDtypeStruct((runs, *x.shape), x.dtype) for x, varies in pairs if varies]
        return [leaf for leaf, varies in pairs if not varies], varying


class _Member(NamedTuple):
    number: int
    point: Point
    reference: Reference | None
    leaves: list[np.ndarray]


class Group:
    """The runs of points with one structure. Run `i` is seed `i % seeds` of point `i // seeds`."""

    def __init__(self, tree: Any, members: list[_Member], seeds: range) -> None:
        self.members, self.seeds = {member.number: member for member in members}, seeds
        self.point = members[0].point
        self.name = f"{self.point.agent_entry.name} on {self.point.env_entry.name}"
        self.hosted = isinstance(self.point.env, Gymnasium)
        self.runs = np.concatenate(
            [index * len(seeds) + np.arange(len(seeds)) for index in self.members]
        )
        columns = list(zip(*(member.leaves for member in members), strict=True))
        varies = [any(not np.array_equal(x, column[0]) for x in column[1:]) for column in columns]
        shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in members[0].leaves)
        self.structure = Structure(tree, shapes, tuple(varies), self.point.budget)
        self.shared = [
            column[0] for column, varied in zip(columns, varies, strict=True) if not varied
        ]
        self._task: Task = tree.unflatten(members[0].leaves)
        if _has_custom_code(self.point):
            check_agent(self._task)

    def example(self) -> tuple[Task, Run]:
        """The first point's task, and the shapes of a run of it."""
        return self._task, self._run

    @functools.cached_property
    def _run(self) -> Run:
        seed, agent = np.zeros(2, np.uint32), self._task.agent
        if not self.hosted:
            return jax.eval_shape(loop.start, self._task, seed)
        envs = (agent.parallel_envs,) if agent.parallel_envs > 1 else ()
        return jax.eval_shape(loop.begin, self._task, seed, None, agent.spec.blank_obs(*envs))

    @functools.cached_property
    def footprint(self) -> Footprint:
        """The state and one copy of it, and room for an update's gradients and activations."""
        log, agent, scratch = self._run.log, self._task.agent, 0
        if isinstance(agent, DeepAgent):
            rows = max(agent.batch_size, agent.num_envs, self.point.budget.final_episodes)
            spec = agent.spec
            inputs = sum(spec.factors) or spec.num_states or math.prod(spec.obs_shape)
            per_row = inputs * (16 if len(spec.obs_shape) > 1 else 1) + sum(agent.hidden)
            scratch = 16 * rows * (per_row + agent.num_atoms**2) + 4 * bytes_of(log.params)
        copies = 1.1 if self.hosted else 2
        return Footprint(int(copies * bytes_of(self._run)) + scratch, bytes_of(log) + 256)

    def is_long(self, step_flops: int) -> bool:
        """Whether one run takes long enough, about 20 ms, to be worth a call of its own."""
        budget, deep = self.point.budget, isinstance(self.point.agent, DeepAgent)
        steps = budget.total * (1 if budget.unit == "steps" else 30)
        return steps >= (2_000 if deep else 2_000_000) or steps * step_flops >= 2e9

    def points_of(self, ids: np.ndarray) -> list[Point]:
        """The point of each run."""
        return [self.members[index].point for index in ids // len(self.seeds)]

    def inputs(self, ids: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The varying settings of runs `ids`, and their seeds as the words of `jax.random.key`."""
        members = [self.members[index] for index in ids // len(self.seeds)]
        places = np.flatnonzero(self.structure.varies)
        varying = [np.stack([member.leaves[place] for member in members]) for place in places]
        seeds = (self.seeds.start + ids % len(self.seeds)).astype(np.uint32)
        return varying, np.stack([np.zeros_like(seeds), seeds], 1)

    def run_from(self, arrays: list[np.ndarray]) -> Run:
        """Saved arrays as runs of this group."""
        likes, tree = jax.tree.flatten(self._run)
        if [(x.shape[1:], x.dtype) for x in arrays] != [(x.shape, x.dtype) for x in likes]:
            raise InputError(f"the checkpoint of {self.name} holds a state of other shapes")
        return jax.tree.unflatten(tree, arrays)

    def arrays(self, ids: np.ndarray, outcome: TileOutcome) -> Arrays:
        """A tile's outcome under flat names, with the exact solver's verdicts added."""
        trained, q = jax.tree.map(lambda leaf: np.array(leaf[: len(ids)]), outcome)
        summary = dict(trained.summary)
        if q is not None:
            summary["value_error"] = trained.curves["value_error"][:, -1]
            owners = ids // len(self.seeds)
            for index in np.unique(owners):
                reference = self.members[index].reference
                assert reference is not None
                for name, values in reference.columns(q[owners == index]).items():
                    summary.setdefault(name, np.zeros(len(ids), values.dtype))[owners == index] = (
                        values
                    )
            if "regret" in summary:  # one action is no collapse if it is the best policy
                summary["collapsed"] = summary["collapsed"] & (summary["regret"] != 0)
        if self.point.agent.predicts:
            summary["collapsed"] = np.zeros(len(ids), bool)
        parts = {"summary": summary, "curves": trained.curves}
        parts |= {"last": named_leaves(trained.params), "best": named_leaves(trained.best_params)}
        return {f"{part}/{name}": x for part, table in parts.items() for name, x in table.items()}


def named_leaves(tree: Any) -> dict[str, Any]:
    """A pytree's leaves under their paths."""
    leaves = jax.tree.leaves_with_path(tree)
    return {
        jax.tree_util.keystr(path, simple=True, separator="/") or "table": x for path, x in leaves
    }


def _has_custom_code(point: Point) -> bool:
    slots = [getattr(point.agent, name, None) for name in ("network", "loss", "optimizer")]
    return not point.agent.is_built_in() or any(
        slot is not None and not isinstance(slot, str) for slot in slots
    )


def group_points(points: list[Point], seeds: range) -> list[Group]:
    """Sort points into groups, each of which compiles once."""
    groups: dict[Any, list[_Member]] = defaultdict(list)
    for index, point in enumerate(points):
        reference = reference_for(point.agent, point.env)
        # A Gymnasium environment is stepped from Python, so its settings are no part of a program.
        env = Env() if isinstance(point.env, Gymnasium) else point.env
        task = Task(point.agent, env, point.budget, reference.truth if reference else None)
        leaves, tree = jax.tree.flatten(as_arrays(task))
        leaves = [np.asarray(leaf) for leaf in leaves]
        key = tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        groups[key].append(_Member(index, point, reference, leaves))
    return [Group(tree, members, seeds) for (tree, _), members in groups.items()]

"""What a back end is asked to run, and what it hands back."""

import collections
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from qjax.core import HostEnv
from qjax.errors import InputError
from qjax.loop import columns
from qjax.loop.program import Program
from qjax.loop.state import Log, Task
from qjax.types import Arrays, Params, Tree

Stop = Callable[[], bool]  # whether to stop as soon as possible
SEGMENT_SECONDS = 0.2


class Job(NamedTuple):
    """One agent in one environment with one choice of settings."""

    key: str
    name: str
    task: Task
    host: HostEnv | None = None
    given: Callable[[int], Params] | None = None  # the parameters that a seed starts from


class RunId(NamedTuple):
    """One seed of a job."""

    key: str
    seed: int


class Work(NamedTuple):
    """Runs to do together: from the state that `load` gives, if there is one."""

    runs: list[RunId]
    load: Callable[[], Arrays] | None = None

    def part(self, rows: Sequence[int]) -> "Work":
        """Some of its runs."""
        whole = self.load
        if len(rows) == len(self.runs):
            return self
        load = whole and (lambda: {name: x[list(rows)] for name, x in whole().items()})
        return Work([self.runs[row] for row in rows], load)

    def padded_rows(self, size: int) -> np.ndarray:
        """A row for each of `size` places, with the last repeated in those to spare."""
        return np.minimum(np.arange(size), len(self.runs) - 1)

    def in_parts(self, size: int) -> list["Work"]:
        """Up to `size` runs each."""
        rows = range(len(self.runs))
        return [self.part(rows[first : first + size]) for first in rows[::size]]


class Rows(NamedTuple):
    """Some runs' arrays, with a row for each."""

    runs: list[RunId]
    arrays: Arrays


class Segment(NamedTuple):
    """Where a tile stands after a short stretch of work."""

    finished: list[Rows]  # since the last one
    under_way: Rows | None  # their curves and `evaluations`
    share: float  # of a run, summed over those under way
    is_over: bool
    files: Mapping[str, str] = {}  # digests of those that its environments have begun to read


class Tile(Protocol):
    """Runs that one thread takes to their ends."""

    def advance(self, stop: Stop) -> Segment: ...
    def close(self) -> None: ...

    def snapshot(self) -> Rows | None:
        """The whole state of the runs under way. It is valid until the next `advance`."""


class Driver(Protocol):
    """Runs the jobs of one program. Making one checks that they fit, and compiles nothing."""

    workers: int  # how many tiles may run at once
    state_bytes: int  # of a tile

    def prepare(self) -> None: ...
    def tiles(self, fresh: list[RunId], saved: list[Work]) -> list[Work]: ...
    def open(self, work: Work, worker: int) -> Tile: ...
    def notes(self) -> list[str]: ...


class OutOfMemory(InputError):
    """A tile did not fit. A smaller one may."""


def tile_size(runs: int, most: int, workers: int) -> int:
    """Of equal tiles of up to `most` runs, as few as keep every worker busy."""
    rounds = -(-runs // (most * workers))
    return -(-runs // (rounds * workers))


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def to_host(tree: Tree) -> Tree:
    """In NumPy, with keys as their words. On a CPU the arrays may be views."""
    return jax.tree.map(lambda x: np.asarray(jax.random.key_data(x) if _is_key(x) else x), tree)


def first_rows(tree: Tree, count: int) -> Tree:
    """Those of a stack, in NumPy."""
    return jax.tree.map(lambda leaf: leaf[:count], to_host(tree))


def from_host(array: Any, like: Any) -> Any:
    """What `to_host` made of something of the dtype of `like`."""
    if not _is_key(like):
        return array
    return jax.random.wrap_key_data(array, impl=jax.random.key_impl(jnp.zeros((), like.dtype)))


def named_leaves(tree: Tree) -> dict[str, Any]:
    """A pytree's leaves under their paths."""
    leaves = jax.tree.leaves_with_path(tree)
    return {
        jax.tree_util.keystr(path, simple=True, separator="/") or "table": x for path, x in leaves
    }


def seed_words(runs: Sequence[RunId]) -> np.ndarray:
    """Their seeds `[N, 2]`, as the words of `jax.random.key`."""
    return np.array([(0, run.seed) for run in runs], np.uint32).reshape(-1, 2)


def curves_of(log: Log, rows: int) -> Arrays:
    """What has been logged of the runs in a stack of logs."""
    curves = {f"curves/{name}": np.array(curve) for name, curve in log.curves.items()}
    return curves | {"evaluations": np.minimum(np.array(log.evaluations), rows)}


def state_of(run: Tree, rows: int) -> Arrays:
    """A stack of runs as a checkpoint holds it."""
    leaves = {f"state/{place}": leaf for place, leaf in enumerate(jax.tree.leaves(run))}
    return leaves | curves_of(run.log, rows) | {"step": run.live.step}


def runs_from(program: Program, arrays: Arrays) -> Tree:
    """The stack of runs that gave `state_of`."""
    likes, structure = jax.tree.flatten(program.run)
    leaves = [from_host(arrays[f"state/{place}"], like) for place, like in enumerate(likes)]
    return jax.tree.unflatten(structure, leaves)


def raise_faults(faults: dict[str, Any], name: str) -> None:
    """Stop the sweep if any applies."""
    for message, flags in faults.items():
        if np.any(flags):
            raise InputError(f"{name}: {message}")


def outcome_of(log: Log, job: Job) -> Arrays:
    """A stack of finished runs' logs, in NumPy, as a result holds them."""
    raise_faults(log.faults, job.name)
    with np.errstate(all="ignore"):
        summary = columns.summary_of(log, job.task.agent)
    parts = {"summary": summary, "curves": log.curves, "last": named_leaves(log.params)}
    parts |= {"best": named_leaves(log.best_params), "snapshots": named_leaves(log.snapshots)}
    arrays = {f"{part}/{name}": x for part, table in parts.items() for name, x in table.items()}
    arrays |= {name: x for name, x in (("q", log.q), ("offered", log.offered)) if x is not None}
    return {name: np.array(x) for name, x in arrays.items()}


_executables: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
_lock = threading.Lock()


class Compiled:
    """`function` compiled for the shapes of `examples`, or taken from an earlier one with that key.

    Equal keys must mean equal traces. Only leaves cross into it, so classes may be redefined.
    """

    def __init__(
        self, key: Hashable, function: Callable[..., Tree], examples: Tree, result: Tree, **how: Any
    ) -> None:
        self.structure = jax.tree.structure(result)
        leaves, structures = zip(*map(jax.tree.flatten, examples), strict=True)
        shapes = [
            [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=how.get("sharding")) for x in each]
            for each in leaves
        ]
        key = key, tuple(map(tuple, shapes)), str(how)

        def flat(*arguments: list[Any]) -> list[Any]:
            return jax.tree.leaves(function(*map(jax.tree.unflatten, structures, arguments)))

        if (executable := _executables.get(key)) is None:
            lowered = jax.jit(
                flat, donate_argnums=how.get("donate", ()), out_shardings=how.get("sharding")
            ).lower(*shapes)
            executable = lowered.compile(how.get("options"))
        with _lock:
            self.flat = _executables[key] = executable
            _executables.move_to_end(key)
            if len(_executables) > 128:
                _executables.popitem(last=False)

    def __call__(self, *arguments: Tree) -> Tree:
        return jax.tree.unflatten(self.structure, self.flat(*map(jax.tree.leaves, arguments)))


def stack_of(tree: Tree, *lead: int) -> Tree:
    """The shapes of `tree` behind the axes `lead`."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*lead, *x.shape), x.dtype), tree)


def zeros_of(tree: Tree) -> Tree:
    """Zeros in NumPy, where its dtypes allow, with the shapes of `tree`."""
    return jax.tree.map(lambda x: (jnp if _is_key(x) else np).zeros(x.shape, x.dtype), tree)


def stacked(trees: Sequence[Tree]) -> Tree:
    """The leaves of `trees` with a new leading axis."""
    return jax.tree.map(lambda *leaves: (jnp if _is_key(leaves[0]) else np).stack(leaves), *trees)


def first_params(jobs: dict[str, Job], runs: Sequence[RunId]) -> Params:
    """A stack of what those runs start from; None if they start afresh."""
    given = [start(run.seed) for run in runs if (start := jobs[run.key].given)]
    return stacked(given) if given else None

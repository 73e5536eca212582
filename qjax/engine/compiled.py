"""Tiles of runs in JAX environments: one compiled program each to start, advance and finish."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import PartitionSpec

from qjax.engine import kernel, loop
from qjax.engine.groups import Group, Stop, Structure, TileOutcome, progress_of, results_of
from qjax.engine.placement import AXIS, Layout, Placement
from qjax.engine.state import LOCKSTEP, Log, Run

_SEGMENT_FLOPS = 30 * 10**9  # under half a second of one core


class _Programs(NamedTuple):
    start: Callable[..., Any]
    advance: Callable[..., Any]
    finish: Callable[..., Any]


def _over_tile(layout: Layout, each: Callable[..., Any], *tile: Any) -> Any:
    """Map `each`, a function of `[lanes]` runs or of one, over a device's share of a tile."""
    if layout.lanes > 1:
        return each(*tile)
    if layout.groups > 1:
        return lax.map(lambda one: each(*one), tile)
    return jax.tree.map(lambda leaf: leaf[None], each(*jax.tree.map(lambda leaf: leaf[0], tile)))


def _in_lockstep(advance: Callable[[Any, Run], Run], varying: Any, runs: Run) -> Run:
    """`vmap` over runs whose clocks agree."""

    def clocks(runs: Run, change: Callable[[jax.Array], jax.Array]) -> Run:
        live = runs.live._replace(step=change(runs.live.step))
        return Run(runs.seed, live, runs.log._replace(evaluations=change(runs.log.evaluations)))

    after = jax.vmap(advance, (0, LOCKSTEP), LOCKSTEP)(
        varying, clocks(runs, lambda clock: clock[0])
    )
    return clocks(after, lambda clock: jnp.broadcast_to(clock, runs.live.step.shape))


@functools.lru_cache(maxsize=32)
def _programs(
    structure: Structure, layout: Layout, placement: Placement, work: kernel.Work
) -> _Programs:
    lanes = jax.vmap if layout.lanes > 1 else lambda function: function

    fused = placement.on_cpu and work.is_inlinable and layout.lanes == 1
    is_alone = layout.workers == 1 and placement.mesh is None
    fuse = kernel.as_one if fused else lambda function: function

    def start(shared: Any, varying: Any, seeds: jax.Array) -> Run:
        each = lanes(lambda varying, seed: loop.start(structure.task(shared, varying), seed))
        return _over_tile(layout, each, varying, seeds)

    def advance(shared: Any, varying: Any, runs: Run) -> tuple[Run, jax.Array]:
        shared, fuel = shared

        def one(varying: Any, run: Run) -> Run:
            return loop.advance(structure.task(shared, varying), run, fuel, fuse)

        in_steps = layout.lanes > 1 and structure.budget.unit == "steps"
        each = functools.partial(_in_lockstep, one) if in_steps else lanes(one)
        runs = _over_tile(layout, each, varying, runs)
        return runs, progress_of(structure.budget, runs)

    def finish(shared: Any, varying: Any, ends: tuple[jax.Array, Log]) -> TileOutcome:
        def one(varying: Any, seed: jax.Array, log: Log) -> TileOutcome:
            task = structure.task(shared, varying)
            return results_of(task, loop.finish(task, seed, log, fuse))

        return _over_tile(layout, lanes(one), varying, *ends)

    # Compiling runs beside the tracing of the next program.
    pool = ThreadPoolExecutor(3, "qjax-compile")

    def build(function: Any, *inputs: Any, donate: Any = ()) -> tuple[Any, Any]:
        if placement.mesh is not None:
            whole, split = PartitionSpec(), PartitionSpec(AXIS)
            function = jax.shard_map(
                function,
                mesh=placement.mesh,
                in_specs=(whole, split, split),
                out_specs=split,
                check_vma=False,
            )
        lowered = jax.jit(function, donate_argnums=donate).lower(*inputs)
        options = kernel.options(work.is_small, is_alone) if placement.on_cpu else None
        return pool.submit(lowered.compile, options), lowered.out_info

    size = layout.lanes * layout.groups * len(placement.devices)
    shared, varying = structure.shapes(size)
    starting, runs = build(start, shared, varying, jax.ShapeDtypeStruct((size, 2), np.uint32))
    runs = jax.tree.map(lambda like: jax.ShapeDtypeStruct(like.shape, like.dtype), runs)
    fuel = jax.ShapeDtypeStruct((), np.int32)
    advancing, _ = build(advance, (shared, fuel), varying, runs, donate=2)
    finishing, _ = build(finish, shared, varying, (runs.seed, runs.log))
    pool.shutdown(wait=False)
    return _Programs(starting.result(), advancing.result(), finishing.result())


class CompiledTile(NamedTuple):
    """Runs on the devices, with the settings in which they differ."""

    varying: Any
    runs: Run


class CompiledDriver:
    """Runs tiles of one group."""

    def __init__(self, group: Group, placement: Placement) -> None:
        self.group, self.placement = group, placement
        task, run = group.example()
        self.work = kernel.survey(jax.make_jaxpr(loop.step)(task, run.seed, run.live).jaxpr)
        # Outside one kernel each operation costs a dispatch, which lanes share.
        piecemeal = self.work.is_small and not (self.work.is_inlinable or kernel.AUTOMATIC)
        vectorize = piecemeal and task.budget.unit == "steps"
        room = placement.room_for(group.footprint, group.name)
        self.layout = placement.layout(
            len(group.runs),
            room,
            group.footprint.working,
            group.is_long(self.work.flops),
            vectorize,
        )
        on_device = self.layout.lanes * self.layout.groups
        self.size = on_device * len(placement.devices)
        # Steps are cheap until learning starts, so their timing alone would make a segment so
        # long that Ctrl-C waits and XLA's scratch buffers pile up.
        flops = _SEGMENT_FLOPS * (1 if placement.on_cpu else 100)
        self.most_fuel = max(1, flops // max(1, self.work.flops * on_device))

    def prepare(self) -> None:
        """Compile."""
        self.programs = _programs(self.group.structure, self.layout, self.placement, self.work)
        self.shared = self.placement.put(self.group.shared, split=False)

    def start(self, ids: np.ndarray) -> CompiledTile:
        """The runs `ids` at step 0."""
        varying, seeds = self.placement.put(self.group.inputs(ids), split=True)
        return CompiledTile(varying, self.programs.start(self.shared, varying, seeds))

    def advance(
        self, tile: CompiledTile, fuel: int, interrupted: Stop
    ) -> tuple[CompiledTile, np.ndarray]:
        """Up to `fuel` more loop steps of each run. Also returns the share of each that is done."""
        shared = self.shared, self.placement.put(np.int32(min(fuel, self.most_fuel)), split=False)
        runs, progress = self.programs.advance(shared, tile.varying, tile.runs)
        return tile._replace(runs=runs), self.placement.fetch(progress)

    def finish(self, tile: CompiledTile, interrupted: Stop) -> TileOutcome | None:
        """The results of runs that have spent their budget."""
        ends = tile.runs.seed, tile.runs.log
        return self.placement.fetch(self.programs.finish(self.shared, tile.varying, ends))

    def snapshot(self, tile: CompiledTile) -> list[np.ndarray]:
        """The whole state, as arrays with one row for each run."""
        return self.placement.fetch(jax.tree.leaves(tile.runs))

    def restore(self, ids: np.ndarray, arrays: list[np.ndarray]) -> CompiledTile:
        """The tile that gave `snapshot`."""
        varying = self.placement.put(self.group.inputs(ids)[0], split=True)
        return CompiledTile(varying, self.placement.put(self.group.run_from(arrays), split=True))

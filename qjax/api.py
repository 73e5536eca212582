"""The doors to a study: `sweep` runs one, and `load` opens what it saved."""

import contextlib
import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from qjax.errors import InputError
from qjax.result import Result
from qjax.store import folder, growth, rows
from qjax.study.file import read_study
from qjax.study.study import Study
from qjax.sweeping import Options, run_study


def described(given: dict[str, Any], **defaults: Any) -> tuple[Study, Options]:
    """What the arguments of `sweep` ask for. None stands for a default."""
    study, options = (
        {f.name: given[f.name] for f in dataclasses.fields(kind) if given.get(f.name) is not None}
        for kind in (Study, Options)
    )
    if given.get("study") is None:
        return Study(**defaults | study), Options(**options)
    return read_study(Path(given["study"]), **defaults).overridden(study), Options(**options)


def sweep(
    agent: Any = None,
    env: Any = None,
    *,
    seeds: int | None = None,
    first_seed: int | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    final_episodes: int | None = None,
    eval_epsilon: float | None = None,
    settings: dict[str, Any] | None = None,
    grid: dict[str, Any] | None = None,
    search: dict[str, Any] | None = None,
    samples: int | None = None,
    search_seed: int | None = None,
    snapshots: bool | None = None,
    start_from: str | Path | None = None,
    name: str | None = None,
    study: str | Path | None = None,
    out: str | Path | None = None,
    progress: bool = True,
    checkpoint_every: float | None = None,
    device: str | None = None,
    backend: str | None = None,
    tensorboard: bool = False,
    on_evaluation: Callable[[dict[str, Any]], Any] | None = None,
) -> Result:
    """Train every seed of every agent and setting in every environment.

    Args:
        agent: A name, an `Agent` or its class, or a table such as `{"use": "dqn", "hidden": 256}`;
            a list of those; or a mapping from labels to them. By default, the recommended one.
        env: The same for environments, as `make_env` takes them.
        seeds: How many, 50 by default, counting from `first_seed`.
        steps: The budget of each run, or `episodes`. By default, the recommended one.
        eval_every: Steps or episodes between greedy evaluations of `eval_episodes` episodes.
        final_episodes: Fresh episodes for the last and best policies; at least 20 by default.
        eval_epsilon: The chance of a random action in all of those.
        settings: Values for the agents, and for the environments under `env.NAME`.
        grid: Lists of values; every combination runs.
        search: `"uniform(a, b)"`, `"log(a, b)"`, `"int(a, b)"` or a list, drawn `samples` times.
        snapshots: Keep each run's table or network at every evaluation.
        start_from: A result whose last tables or networks the runs begin from.
        study: A TOML file, which the other arguments override.
        out: A folder for the result and its checkpoints. Only what it lacks is run.
        checkpoint_every: Seconds between checkpoints; by default they take 2% of the time.
        device: `cpu`, `gpu`, `tpu` or one of several, such as `gpu:1`; by default all of JAX's.
        backend: `cpu` or `accelerator`; by default the one that suits the device.
        tensorboard: Write TensorBoard's files under `out`.
        on_evaluation: Called with each row of the curves as it comes, as a dict.
    """
    wanted, options = described(locals())
    return Result.of(wanted, run_study(wanted, options))


def _merged(first: folder.Contents, second: folder.Contents) -> folder.Contents:
    manifest, keys = growth.joined(first.manifest, second.manifest)
    names = dict(zip((point["key"] for point in second.manifest["points"]), keys, strict=True))
    for old, arrays in second.runs.items():
        there = first.runs.get(names[old], {"seed": np.array([], int)})
        seeds, here, other = np.intersect1d(arrays["seed"], there["seed"], return_indices=True)
        scores = [name for name in arrays if name.startswith("curves/") and name in there]
        if len(seeds) and not all(
            np.array_equal(arrays[x][here], there[x][other], equal_nan=True) for x in scores
        ):
            raise growth.Conflict(f"both ran seed {seeds[0]}, with different results")
    pairs = zip(first[1:], second[1:], strict=True)
    runs, under_way = (
        rows.merged([*a.items(), *((names[key], x) for key, x in b.items())]) for a, b in pairs
    )
    return folder.Contents(manifest, runs, under_way)


def read(*directories: str | Path) -> folder.Contents:
    """What one or more folders hold, together."""
    if not directories:
        raise InputError("give a folder to load")
    contents = folder.read(Path(directories[0]))
    for directory in directories[1:]:
        try:
            contents = _merged(contents, folder.read(Path(directory)))
        except growth.Conflict as error:
            raise InputError(
                f"the runs in {directory} conflict with those before it ({error})"
            ) from None
    return contents


def load(directory: str | Path, *more: str | Path) -> Result:
    """A sweep as it stands, finished or not; or several as one, if their runs do not conflict.

    Loading reads arrays and JSON only: it never unpickles, imports or writes.
    """
    return Result(read(directory, *more))


def cache_compilations() -> None:
    """Keep compiled programs on disk for later processes, as the command line does.

    They go where `JAX_COMPILATION_CACHE_DIR` says, or else to the user's cache folder.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "qjax")
        with contextlib.suppress(OSError):  # with nowhere to write, just compile each time
            home.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(home))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)

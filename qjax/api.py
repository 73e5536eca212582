"""The entry points: `train` for one pure run, `sweep` for a study, `load` for a saved one."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from qjax.analysis import result as results
from qjax.core import Agent, Env
from qjax.engine import folder, loop, recommended
from qjax.engine.budget import Budget
from qjax.engine.groups import group_points
from qjax.engine.plan import plan
from qjax.engine.runner import Runner
from qjax.engine.state import Task
from qjax.engine.study import Study
from qjax.engine.study_file import read_study
from qjax.envs.gymnasium import Gymnasium
from qjax.envs.registry import make_env
from qjax.errors import InputError
from qjax.settings import Rule, as_arrays, coerce


class Result(results.Result):
    """Every run of a sweep: tables, statistics, figures and policies."""

    study: Study | None = None

    def confirm(
        self,
        metric: str = "final_return",
        statistic: str = "mean",
        seeds: int | None = None,
        out: str | Path | None = None,
        progress: bool = True,
    ) -> "Result":
        """Run the best agent and setting again on the next seeds, which did not pick it."""
        study = self.study
        if study is None:
            with tempfile.TemporaryDirectory() as directory:
                (path := Path(directory, folder.STUDY)).write_text(self.manifest["study"], "utf-8")
                study = read_study(path)
        winners = [series.labels for series in self.best(metric, statistic).series]
        points = [point for point in plan(study) if point.labels() in winners]
        if len(points) != len(winners):
            raise InputError("the saved study no longer gives the settings that it ran with")
        chosen = {key: [value] for key, value in points[0].choice.items()}
        budget = points[0].budget  # the default one depends on which agents take part
        length: Any = {budget.unit: budget.total} if len({p.budget for p in points}) == 1 else {}
        fresh = dataclasses.replace(
            study,
            agent=[points[0].agent_entry] if study.agent else None,
            env=[point.env_entry for point in points],
            seeds=study.seeds if seeds is None else seeds,
            first_seed=self.seeds.stop,
            settings={k: v for k, v in study.settings.items() if any(k in p.used for p in points)},
            grid=chosen,
            search=None,
            **length,
        )
        return run_study(fresh, out, progress=progress)


@jax.jit
def _train(task: Task, key: jax.Array) -> loop.Trained:
    seed = jax.random.key_data(key)[-2:]
    run = loop.advance(task, loop.start(task, seed), loop.ENDLESS)
    return loop.finish(task, seed, run.log)._replace(state=run.live.agent)


def train(
    agent: Agent | str,
    env: Env | str,
    key: jax.Array,
    *,
    steps: int | None = None,
    episodes: int | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    final_episodes: int | None = None,
) -> loop.Trained:
    """Train one run as a pure function, which `jax.jit` and `jax.vmap` take.

    It can be mapped over `key` and over any number in `agent` or `env`. `jax.random.key(n)` gives
    the run that a sweep calls seed n.
    """
    world = make_env(env)
    name = recommended.task_name(env, world)
    if isinstance(world, Gymnasium):
        raise InputError("a Gymnasium environment is not a pure function; use qjax.sweep")
    if not isinstance(key, jax.Array) or jnp.shape(jax.random.key_data(key))[:-1] != ():
        raise InputError("key must be one key, such as jax.random.key(0); use jax.vmap for many")
    learner = recommended.agent_for(agent, name).configure({}).bind(world.spec())
    length = {"steps": steps, "episodes": episodes}
    if steps is None and episodes is None:
        length |= recommended.budget(name, world, [learner])
    budget = Budget.of(
        **length, eval_every=eval_every, eval_episodes=eval_episodes, final_episodes=final_episodes
    )
    return _train(as_arrays(Task(learner, world, budget)), key)


@contextlib.contextmanager
def _progress_bar(runs: int, wanted: bool) -> Iterator[Callable[[float], None]]:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not wanted or not (console.is_terminal or console.is_jupyter) or jax.process_index() > 0:
        yield lambda _: None
        return
    columns = *progress.Progress.get_default_columns(), progress.TimeElapsedColumn()
    with progress.Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(f"{runs:,} runs", total=runs)
        yield lambda done: bar.advance(task, done)


def run_study(
    study: Study,
    out: str | Path | None = None,
    *,
    progress: bool = True,
    checkpoint_every: float | None = None,
) -> Result:
    """Run `study`, or resume it, or load it if `out` already holds it finished."""
    if checkpoint_every is not None:
        checkpoint_every = coerce("checkpoint_every", Rule("number", low=0), checkpoint_every)
    points, directory = plan(study), None if out is None else Path(out)
    seeds = range(study.first_seed, study.first_seed + study.seeds)
    manifest, runner = folder.manifest_of(study, points), Runner(group_points(points, seeds))
    writes = directory is not None and jax.process_index() == 0
    with folder.writing(directory, manifest) if directory and writes else contextlib.nullcontext():
        is_finished = writes and directory is not None and folder.is_finished(directory)
        if runner.placement.highest(is_finished)[0] and directory:
            result = Result(folder.read_manifest(directory), folder.read_data(directory), points)
        else:
            with _progress_bar(len(points) * study.seeds, progress) as report:
                groups = runner.run(
                    directory and directory / folder.CHECKPOINTS, checkpoint_every, report
                )
            result = Result(manifest, groups, points)
            result.seconds = {"compile": runner.compile_seconds, "run": runner.run_seconds}
            if directory and writes:
                folder.write_data(directory, groups)
        if directory and writes:
            result.write_tables(directory)
    result.study = study
    return result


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
    settings: dict[str, Any] | None = None,
    grid: dict[str, Any] | None = None,
    search: dict[str, Any] | None = None,
    samples: int | None = None,
    search_seed: int | None = None,
    name: str | None = None,
    study: str | Path | None = None,
    out: str | Path | None = None,
    progress: bool = True,
    checkpoint_every: float | None = None,
) -> Result:
    """Train every seed of every agent and setting in every environment.

    Args:
        agent: A name, an `Agent`, or a table such as `{"use": "dqn", "hidden": 256}`;
            a list of those; or a mapping from labels to them. By default, the recommended one.
        env: The same for environments, as `make_env` takes them.
        seeds: How many, 50 by default, counting from `first_seed`.
        steps: The budget of each run, or `episodes`. By default, the recommended one.
        eval_every: Steps or episodes between greedy evaluations of `eval_episodes` episodes.
        final_episodes: Fresh episodes for the last and best policies; at least 20 by default.
        settings: Values for the agents, and for the environments under `env.NAME`.
        grid: Lists of values; every combination runs.
        search: `"uniform(a, b)"`, `"log(a, b)"`, `"int(a, b)"` or a list, drawn `samples` times.
        study: A TOML file, which the other arguments override.
        out: A folder for the result and its checkpoints. The same call on it resumes.
        checkpoint_every: Seconds between checkpoints; by default they take 2% of the time.
    """
    given = {key: value for key, value in locals().items() if value is not None}
    fields = {
        field.name: given[field.name] for field in dataclasses.fields(Study) if field.name in given
    }
    described = Study(**fields) if study is None else read_study(Path(study)).overridden(fields)
    return run_study(described, out, progress=progress, checkpoint_every=checkpoint_every)


def load(directory: str | Path) -> Result:
    """A finished sweep. Loading reads arrays and JSON only: it never unpickles or imports."""
    return Result(folder.read_manifest(Path(directory)), folder.read_data(Path(directory)))


def cache_compilations() -> None:
    """Keep compiled programs on disk for later processes, as the command line does.

    They go where `JAX_COMPILATION_CACHE_DIR` says, or else to the user's cache folder.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "qjax")
        with contextlib.suppress(OSError):  # with nowhere to write, just compile each time
            home.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(home))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)

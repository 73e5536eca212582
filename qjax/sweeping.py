"""Running a study into a folder: what is there already is kept, and only the rest is run."""

import contextlib
import dataclasses
import functools
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qjax.analysis.data import Data, Series, area_under, series_of
from qjax.analysis.text import csv_text
from qjax.backends import resources, team
from qjax.backends.runner import Group, Runner, drivers_for
from qjax.backends.signals import Stopping, in_background
from qjax.backends.work import RunId, Segment
from qjax.core import HostEnv
from qjax.errors import InputError
from qjax.reading import first_changed
from qjax.rules import Rule, coerce
from qjax.starts import tracer_for
from qjax.store import checkpoints, folder, growth, rows
from qjax.store import manifest as manifests
from qjax.store.files import pack_arrays, read_arrays
from qjax.store.folder import Contents
from qjax.study.file import study_text
from qjax.study.plan import Choice, Point, plan
from qjax.study.study import Study
from qjax.study.trace import Traced, Tracer
from qjax.types import Arrays, Json
from qjax.watching import Board, Callback, watching


@dataclasses.dataclass(frozen=True)
class Options:
    """How to run a study. `qjax.sweep` documents the fields."""

    out: str | Path | None = None
    progress: bool = True
    checkpoint_every: float | None = None
    device: str | None = None
    backend: str | None = None
    tensorboard: bool = False
    on_evaluation: Callback | None = None


class Outcome(NamedTuple):
    """The runs that a study asked for."""

    contents: Contents
    points: dict[str, Point]  # by key
    seconds: dict[str, float]  # empty if nothing was run
    notes: list[str]


def _manifest(study: Study, traced: list[Traced], device: str | None) -> Json:
    more = {
        "seeds": [[study.seed_range.start, study.seed_range.stop]],
        "versions": manifests.versions(),
    }
    devices = resources.find_devices(device)
    hosted = {id(x.point.env): x.point.env for x in traced if isinstance(x.point.env, HostEnv)}
    return {
        "format": manifests.FORMAT,
        "name": study.name,
        "keys": study.keys,
        "versions": manifests.versions(),
        "device": f"{len(devices)} × {devices[0].device_kind}",
        "study": study_text(study),
        "points": [each.record | more for each in traced],
        "exports": {},
        "files": {k: v for env in hosted.values() for k, v in env.habits().files.items()},
    }


def _missing(study: Study, keys: list[str], runs: rows.ByPoint) -> list[RunId]:
    done = {key: set(runs[key]["seed"].tolist()) if key in runs else set() for key in keys}
    return [RunId(key, seed) for key in keys for seed in study.seed_range if seed not in done[key]]


def _joined(directory: Path, study: Study, wanted: Json) -> tuple[Contents, list[str]]:
    """What the folder holds, under the manifest that it is to have."""
    saved = folder.read(directory)
    try:
        if path := first_changed(saved.manifest["files"]):
            raise growth.Conflict(
                f"the code of your own environment, or its data, has changed: {path}"
            )
        manifest, keys = growth.joined(saved.manifest, wanted, takes_older=True)
        if any("q" in x for x in saved.runs.values()) or _missing(study, keys, saved.runs):
            if saved.manifest["format"] != manifests.FORMAT:
                raise growth.Conflict(
                    "it has format 1, which does not grow; qjax.load(A, B) merges folders"
                )
            manifest, keys = growth.joined(saved.manifest, wanted)
    except growth.Conflict as error:
        raise InputError(
            f"{directory} holds a sweep with other settings ({error}); choose another folder"
        ) from None
    return saved._replace(manifest=manifest), keys


def _groups(traced: dict[str, Traced], todo: list[RunId]) -> list[Group]:
    groups: dict[int, Group] = {}
    for run in todo:
        each = traced[run.key]
        group = groups.get(id(each.program)) or groups.setdefault(
            id(each.program), Group(each.program, {}, [])
        )
        if run.key not in group.jobs:
            group.jobs[run.key] = each.job(run.key)
        group.runs.append(run)
    return list(groups.values())


def _completed(traced: Traced, arrays: Arrays) -> Arrays:
    """With the columns that are worked out once runs have ended."""
    if "summary/auc" in arrays or "q" not in arrays and traced.reference is not None:
        return arrays
    arrays = arrays | {"summary/auc": area_under(arrays, traced.point.budget.unit)}
    return arrays if traced.reference is None else traced.reference.completed(arrays)


def _from_all(pieces: list[tuple[str, Arrays]]) -> list[tuple[str, Arrays]]:
    if team.is_alone():
        return pieces
    pack_arrays(file := io.BytesIO(), rows.to_members(rows.merged(pieces)))
    return [
        piece
        for data in team.from_all(file.getvalue())
        for piece in rows.from_members(read_arrays(data, ""))
    ]


@contextlib.contextmanager
def _together() -> Iterator[None]:
    """If one process is refused, all are."""
    try:
        yield
    except InputError:
        team.highest(1)
        raise
    if team.highest(0)[0]:
        raise InputError("another process of this job was refused; its message says why")


def _outline(manifest: Json) -> list[Any]:
    """What its tables and its report show of it."""
    return [manifest["name"], *((x["labels"], x["seeds"]) for x in manifest["points"])]


def _tables(contents: Contents) -> Callable[[str], str]:
    data = Data(contents.manifest, series_of(contents._replace(under_way={})))
    return lambda name: csv_text(data.columns("summary" if name == "runs.csv" else "curves"))


class _Sweep:
    def __init__(
        self, study: Study, options: Options, tracer: Tracer | None, choices: list[Choice] | None
    ) -> None:
        self.study, self.options, self.stopping = study, options, Stopping()
        self.tracer, self.choices = tracer, choices
        self.directory = None if options.out is None else Path(options.out)
        self.writes = self.directory is not None and team.is_leader()
        self.interval = options.checkpoint_every
        if self.interval is not None:
            self.interval = coerce("checkpoint_every", Rule("number", low=0), self.interval)
        if options.tensorboard and self.directory is None:
            raise InputError("tensorboard needs a folder to write to: give out")
        self.board = (
            Board(self.directory / "tensorboard")
            if options.tensorboard and self.directory
            else None
        )

    def _trace(self) -> list[Traced]:
        tracer = self.tracer or tracer_for(self.study)
        points = plan(self.study, self.choices)
        return tracer.trace_all(points, self.stopping.check)

    def run(self) -> Outcome:
        with self.stopping.listening(), contextlib.ExitStack() as stack:
            with _together():
                traced = self._trace()
                wanted = _manifest(self.study, traced, self.options.device)
                self._settle(traced, wanted)  # so that a refusal leaves no folder behind
                if self.writes and self.directory:
                    stack.enter_context(folder.locked(self.directory))
                    self._settle(traced, wanted, is_locked=True)
            return self._finish(self._run())

    def _settle(self, traced: list[Traced], wanted: Json, is_locked: bool = False) -> None:
        """Decide what there is to run. A sweep that is to grow is read only under the lock."""
        self.is_new = self.directory is None or not folder.holds_a_sweep(self.directory)
        needs_lock = self.writes and not self.is_new
        if needs_lock != is_locked:
            return
        self.held, keys = Contents(wanted, {}, {}), [point["key"] for point in wanted["points"]]
        if self.directory is not None and not self.is_new:
            self.held, keys = _joined(self.directory, self.study, wanted)
        self.traced, self.wanted = dict(zip(keys, traced, strict=True)), wanted
        self.todo = _missing(self.study, keys, self.held.runs)
        self.groups = _groups(self.traced, team.share(self.todo))
        self.drivers = drivers_for(self.groups, self.options.device, self.options.backend)

    def _run(self) -> Runner | None:
        self.keeper = checkpoints.Checkpoints(self.directory)
        if not self.todo:
            return None
        self.keeper.resume(
            {RunId(key, seed) for key, x in self.held.runs.items() for seed in x["seed"].tolist()}
        )
        if self.writes and self.directory:
            folder.announce(self.directory, self.held.manifest)
        labels = {key: each.point.labels for key, each in self.traced.items()}
        counts = (
            (key, x["seed"].tolist(), x["evaluations"].tolist())
            for key, x in self.held.under_way.items()
        )
        told = {
            RunId(key, seed): count
            for key, seeds, done in counts
            for seed, count in zip(seeds, done, strict=True)
        }
        options = self.options
        with watching(
            labels, team.share(self.todo), told, options.progress, self.board, options.on_evaluation
        ) as watch:
            runner = Runner(
                self.keeper, self.stopping, self.interval, functools.partial(self._hear, watch)
            )
            runner.run(self.groups, self.drivers)
        return runner

    def _hear(self, watch: Callable[[Segment], None], segment: Segment) -> None:
        """A file that an environment first reads during a run is a part of it from then on."""
        known = self.held.manifest["files"]
        if new := {path: x for path, x in segment.files.items() if path not in known}:
            known.update(new)
            if self.writes and self.directory:
                manifests.write(self.directory, self.held.manifest)
        watch(segment)

    def _finish(self, runner: Runner | None) -> Outcome:
        try:
            contents = in_background(
                [functools.partial(self._gathered, _from_all(self.keeper.finished))]
            )[0]
            if self.writes and self.directory:
                self._write(self.directory, contents, runner is not None)
        except BaseException:
            with contextlib.suppress(InputError):
                self.keeper.save(None)
            raise
        seeds = self.study.seed_range
        records = {point["key"]: point for point in contents.manifest["points"]}
        own = {key: contents.runs[key] for key in self.traced}
        own = {
            key: rows.taken(x, slice(*np.searchsorted(x["seed"], [seeds.start, seeds.stop])))
            for key, x in own.items()
        }
        points = [
            records[key] | {name: new[name] for name in ("labels", "seeds")}
            for key, new in zip(own, self.wanted["points"], strict=True)
        ]
        notes = list(dict.fromkeys(note for driver in self.drivers for note in driver.notes()))
        older = {
            x["versions"].get("qjax-rl", "0.1.0"): x["versions"]["jax"]
            for x in points
            if x["program"] != self.traced[x["key"]].record["program"]
        }
        notes += [
            f"these runs are from qjax {qjax} with jax {jax}; use a new folder to run them again."
            for qjax, jax in older.items()
        ]
        manifest = self.wanted | {"points": points, "versions": contents.manifest["versions"]}
        return Outcome(
            Contents(manifest, own, {}),
            {key: x.point for key, x in self.traced.items()},
            runner.seconds if runner else {},
            notes,
        )

    def _gathered(self, new: list[tuple[str, Arrays]]) -> Contents:
        """All finished runs. Another study's that lack their last columns stay as checkpoints."""
        if self.held.manifest["format"] != manifests.FORMAT:
            return self.held
        ended = (
            list(checkpoints.finished_in(self.directory))
            if self.directory and not self.is_new
            else []
        )
        fresh = rows.merged(piece for piece in [*ended, *new] if piece[0] in self.traced)
        self.leaves_others = any(key not in self.traced for key, _ in ended)
        self.is_changed = bool(fresh)
        whole = (
            folder.read_result(self.directory, self.held.manifest)
            if self.directory and ended
            else self.held.runs
        )
        runs = rows.merged(
            [*whole.items(), *((key, _completed(self.traced[key], x)) for key, x in fresh.items())]
        )
        order = [point["key"] for point in self.held.manifest["points"]]
        return self.held._replace(runs={key: runs[key] for key in order if key in runs})

    def _write(self, directory: Path, contents: Contents, has_run: bool) -> None:
        manifest, table = contents.manifest, _tables(contents)
        if manifest["format"] == manifests.FORMAT and (
            self.is_changed or _outline(manifest) != _outline(manifests.read(directory))
        ):
            if not has_run:
                folder.announce(directory, manifest)
            tables = dict(
                zip(
                    folder.TABLES,
                    in_background([functools.partial(table, name) for name in folder.TABLES]),
                    strict=True,
                )
            )
            series: list[Series] = series_of(contents)
            folder.commit(
                directory,
                manifest,
                contents.runs,
                tables,
                not any(x.missing.size for x in series),
                not self.leaves_others,
            )
        folder.restore_exports(directory, manifest, table)


def run_study(
    study: Study,
    options: Options,
    tracer: Tracer | None = None,
    choices: list[Choice] | None = None,
) -> Outcome:
    """Run what `options.out` lacks of `study`, or of its other settings with `choices`."""
    return _Sweep(study, options, tracer, choices).run()

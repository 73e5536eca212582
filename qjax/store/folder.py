"""A result's folder: its lock, its data, and the tables that are exported beside them."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qjax.errors import InputError
from qjax.sources import digest
from qjax.store import checkpoints, format_1, rows
from qjax.store import manifest as manifests
from qjax.store.files import PARTIAL, free_name, make_folder, read_arrays, write_arrays, write_bytes
from qjax.store.rows import ByPoint
from qjax.types import Json

STUDY, DATA = "study.toml", "result.npz"
TABLES = ("runs.csv", "curves.csv")
_LOCK = ".lock"


class Contents(NamedTuple):
    """All that a folder holds."""

    manifest: Json
    runs: ByPoint  # finished
    under_way: ByPoint  # the curves so far of others


@contextlib.contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Hold `directory` for one sweep. The system frees the lock even if the process is killed."""
    import filelock

    make_folder(directory)
    lock: filelock.BaseFileLock = filelock.FileLock(directory / _LOCK, timeout=0)
    try:
        try:
            lock.acquire()
        except NotImplementedError:  # this file system has no flock, so the file itself is the lock
            (lock := filelock.SoftFileLock(directory / _LOCK, timeout=0)).acquire()
    except filelock.Timeout:
        raise InputError(
            f"another process is writing to {directory}; if none is, a killed one left its lock on"
            f" a file system without flock: delete {directory / _LOCK}"
        ) from None
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror or error}") from error
    try:
        yield
    finally:
        lock.release()


def holds_a_sweep(directory: Path) -> bool:
    """Refuses a folder that has a result's files, but not qjax's."""
    if os.path.lexists(directory / manifests.SETTINGS):
        return True
    for name in (DATA, *TABLES, STUDY):
        if os.path.lexists(directory / name):
            raise InputError(f"{directory} already has a {name}; choose another folder")
    return False


def read_result(directory: Path, manifest: Json) -> ByPoint:
    """The runs in `result.npz`."""
    if not (directory / DATA).exists():
        if manifest["format"] == 1:
            raise InputError(
                f"{directory} holds an unfinished sweep, which only qjax"
                f" {manifest['versions'].get('qjax-rl', '0.1.0')} can go on with"
            )
        return {}
    members = read_arrays(directory / DATA, "delete it to run the sweep again")
    if manifest["format"] == 1:
        return rows.merged(format_1.runs_from(members, manifest))
    is_whole = all("key" in block and "seed" in block for block in rows.blocks_of(members))
    runs = rows.merged(rows.from_members(members)) if is_whole else None
    planned = {point["key"]: manifests.seeds_of(point) for point in manifest["points"]}
    if runs is None or not all(
        np.isin(x["seed"], planned.get(key, ())).all() for key, x in runs.items()
    ):
        raise InputError(
            f"{directory / DATA} belongs to another sweep; delete it to run this one again"
        )
    return runs


def read(directory: Path) -> Contents:
    """A folder as it stands, even while a sweep writes to it. Nothing in it is touched."""

    def listing() -> list[object]:
        paths = [directory / manifests.SETTINGS, directory / DATA]
        return [
            checkpoints.files_in(directory, "done"),
            *(os.path.exists(x) and os.stat(x).st_ino for x in paths),
        ]

    while True:
        before, states = listing(), checkpoints.files_in(directory, "state")
        try:
            manifest = manifests.read(directory)
            under_way = rows.merged(checkpoints.curves_in(directory))
            ended = list(checkpoints.finished_in(directory))
            runs = rows.merged([*read_result(directory, manifest).items(), *ended])
        except InputError:
            if before == listing() and states == checkpoints.files_in(directory, "state"):
                raise
        else:
            if before[1:] == listing()[1:]:
                return Contents(manifest, runs, under_way)


def _export(directory: Path, manifest: Json, texts: dict[str, bytes]) -> None:
    """Write files that users may edit. An edited one is moved aside, never overwritten.

    The manifest lists each one's digest before it appears, so that a kill leaves none in doubt.
    """
    exports = manifest["exports"]
    for name, text in texts.items():
        exports[name] = [*exports.get(name, ()), digest(text)]
    manifests.write(directory, manifest)
    for name, text in texts.items():
        path = directory / name
        if path.exists() and digest(path.read_bytes()) not in exports[name]:
            path.rename(free_name(path.with_stem(f"{path.stem}-edited")))
        write_bytes(path, text)
        exports[name] = exports[name][-1:]


def add_exports(directory: Path, texts: dict[str, str]) -> None:
    """Write more such files into a result's folder."""
    with locked(directory):
        manifest = manifests.read(directory)
        _export(directory, manifest, {name: text.encode() for name, text in texts.items()})
        manifests.write(directory, manifest)


def _studies(manifest: Json) -> dict[str, bytes]:
    more = enumerate(manifest.get("more_studies", ()), 2)
    return {STUDY: manifest["study"].encode()} | {
        f"study-{number}.toml": text.encode() for number, text in more
    }


def announce(directory: Path, manifest: Json) -> None:
    """Save what is to be run."""
    for leftover in [
        *directory.glob(f".*{PARTIAL}"),
        *(directory / checkpoints.FOLDER).glob(f".*{PARTIAL}"),
    ]:
        leftover.unlink(missing_ok=True)
    known = manifest["exports"]
    _export(
        directory,
        manifest,
        {name: x for name, x in _studies(manifest).items() if digest(x) not in known.get(name, ())},
    )


def commit(
    directory: Path,
    manifest: Json,
    runs: ByPoint,
    tables: dict[str, str],
    is_finished: bool,
    has_all_ended: bool,
) -> None:
    """Save every finished run, and only then drop the checkpoints that this outdates."""
    _export(directory, manifest, {name: text.encode() for name, text in tables.items()})
    write_arrays(directory / DATA, rows.to_members(runs))
    if is_finished:
        checkpoints.clear(directory)
    for path in checkpoints.files_in(directory, "done") if has_all_ended else ():
        path.unlink()


def restore_exports(directory: Path, manifest: Json, table: Callable[[str], str]) -> None:
    """Write whichever of the tables and the study is missing."""
    for name in (*TABLES, STUDY):
        if not os.path.lexists(directory / name):
            write_bytes(
                directory / name, (manifest["study"] if name == STUDY else table(name)).encode()
            )

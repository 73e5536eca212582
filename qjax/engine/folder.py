"""A result's folder: its settings, its lock, its checkpoints and its data."""

import contextlib
import importlib.metadata
import json
import platform
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax

from qjax.engine.describe import fingerprint
from qjax.engine.files import PARTIAL, read_arrays, write_arrays, write_text
from qjax.engine.groups import Arrays
from qjax.engine.plan import Point
from qjax.engine.study import Study
from qjax.engine.study_file import study_text
from qjax.errors import InputError

FORMAT = 1
SETTINGS, STUDY, DATA, CHECKPOINTS = "settings.json", "study.toml", "result.npz", "checkpoints"
TABLES = ("runs.csv", "curves.csv")
_LOCK = ".lock"
_PACKAGES = ("qjax-rl", "jax", "jaxlib", "flax", "optax", "numpy", "gymnasium", "gymnax", "ale-py")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def manifest_of(study: Study, points: list[Point]) -> dict[str, Any]:
    """What `settings.json` holds."""
    return {
        "format": FORMAT,
        "name": study.name,
        "seeds": study.seeds,
        "first_seed": study.first_seed,
        "keys": study.keys,
        "versions": _versions(),
        "device": f"{jax.device_count()} × {jax.devices()[0].device_kind}",
        "study": study_text(study),
        "points": [point.record() for point in points],
    }


def _checksum(manifest: dict[str, Any]) -> str:
    return fingerprint(json.dumps({k: v for k, v in manifest.items() if k != "checksum"}))


def read_manifest(directory: Path) -> dict[str, Any]:
    """The saved settings of a sweep, finished or not."""
    path = directory / SETTINGS
    if not path.is_file():
        raise InputError(f"{directory} holds no qjax result: it has no {SETTINGS}")
    try:
        manifest = json.loads(path.read_text(encoding="utf-8-sig"))
        if manifest["format"] > FORMAT:
            raise InputError(
                f"{directory} has format {manifest['format']}; upgrade qjax to open it"
            )
        if manifest["checksum"] != _checksum(manifest):
            raise ValueError("its checksum does not match")
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged or was edited ({error}); restore it from a copy"
        ) from error
    return manifest


def _first_difference(saved: Any, wanted: Any, name: str) -> str | None:
    if saved == wanted:
        return None
    if isinstance(saved, dict) and isinstance(wanted, dict):
        keys = sorted(saved | wanted, key=lambda key: key == "fingerprint")
        return next(
            filter(None, (_first_difference(saved.get(k), wanted.get(k), k) for k in keys)), None
        )
    if name == "points" and len(saved) == len(wanted):
        return next(filter(None, map(_first_difference, saved, wanted, ["point"] * len(saved))))
    if name == "points":
        return f"{len(saved)} combinations of agent and settings there, {len(wanted)} here"
    if name == "fingerprint":
        return "the code of your own agent, network or environment has changed"
    return f"{name} is {saved!r:.40} there and {wanted!r:.40} here"


def _claim(directory: Path, manifest: dict[str, Any]) -> None:
    """Make sure that `directory` is new, or holds this very sweep."""
    if not (directory / SETTINGS).exists():
        for name in (DATA, CHECKPOINTS, *TABLES, STUDY):
            if (directory / name).exists():
                raise InputError(f"{directory} already has a {name}; choose another folder")
        stamped = manifest | {"checksum": _checksum(manifest)}
        write_text(directory / SETTINGS, json.dumps(stamped, indent=1, ensure_ascii=False))
        return
    saved, wanted = read_manifest(directory), json.loads(json.dumps(manifest))
    for key in ("seeds", "first_seed", "points"):
        if difference := _first_difference(saved[key], wanted[key], key):
            raise InputError(
                f"{directory} holds a sweep with other settings ({difference});"
                " choose another folder"
            )


@contextlib.contextmanager
def writing(directory: Path, manifest: dict[str, Any]) -> Iterator[None]:
    """Hold `directory` for one sweep. The system frees the lock even if the process is killed."""
    lock = filelock.FileLock(directory / _LOCK, timeout=0)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"another process is writing to {directory}") from None
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror or error}") from error
    try:
        _claim(directory, manifest)
        if not (directory / STUDY).exists():
            write_text(directory / STUDY, manifest["study"])
        if not is_finished(directory):
            try:
                (directory / CHECKPOINTS).mkdir(exist_ok=True)
            except OSError as error:
                raise InputError(f"cannot write to {directory}: {error.strerror}") from error
            for leftover in (directory / CHECKPOINTS).glob(f"*{PARTIAL}"):
                leftover.unlink()
        yield
        shutil.rmtree(directory / CHECKPOINTS, ignore_errors=True)
    finally:
        lock.release()


def is_finished(directory: Path) -> bool:
    """Whether the sweep in `directory` has ended."""
    return (directory / DATA).exists()


def write_data(directory: Path, groups: list[Arrays]) -> None:
    """Save every group's scores, curves and networks. This is what marks a sweep finished."""
    flat = {f"{index}/{name}": x for index, group in enumerate(groups) for name, x in group.items()}
    write_arrays(directory / DATA, flat)


def read_data(directory: Path) -> list[Arrays]:
    """What `write_data` saved."""
    if not is_finished(directory):
        raise InputError(
            f"the sweep in {directory} is not finished; run its command again to resume"
        )
    groups: dict[str, Arrays] = {}
    for name, values in read_arrays(directory / DATA, "delete it to run the sweep again").items():
        index, _, key = name.partition("/")
        groups.setdefault(index, {})[key] = values
    return list(groups.values())

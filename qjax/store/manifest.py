"""`settings.json`: every point that a folder holds or is to hold, with all its settings."""

import contextlib
import functools
import importlib.metadata
import json
import os
import platform
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from qjax.errors import InputError
from qjax.sources import digest
from qjax.store import format_1
from qjax.store.files import write_text
from qjax.types import Json

FORMAT = 2
SETTINGS = "settings.json"
_PACKAGES = (
    "qjax-rl",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "numpy",
    "gymnasium",
    "gymnax",
    "pgx",
    "ale-py",
)


@functools.cache
def versions() -> dict[str, str]:
    """Of Python, and of the packages that a result may depend on."""
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def seeds_of(record: Json) -> np.ndarray:
    """The seeds that a point is to have, in order."""
    return np.concatenate([np.arange(first, stop) for first, stop in record["seeds"]])


def united(ranges: Iterable[list[int]]) -> list[list[int]]:
    """`[first, stop]` pairs that cover the same seeds, and neither touch nor overlap."""
    result: list[list[int]] = []
    for first, stop in sorted(ranges):
        if result and first <= result[-1][1]:
            result[-1][1] = max(result[-1][1], stop)
        else:
            result.append([first, stop])
    return result


def _checksum(stored: Json) -> str:
    return digest(json.dumps({key: value for key, value in stored.items() if key != "checksum"}))


def write(directory: Path, manifest: Json) -> None:
    """Each environment is written once, however many points it has."""
    names: dict[int, str] = {}
    for env in (point["env"] for point in manifest["points"]):
        if id(env) not in names:
            names[id(env)] = digest(env)
    envs = {names[id(point["env"])]: point["env"] for point in manifest["points"]}
    points = [point | {"env": names[id(point["env"])]} for point in manifest["points"]]
    stored = manifest | {"points": points, "envs": envs}
    stored["checksum"] = _checksum(json.loads(json.dumps(stored)))
    write_text(
        directory / SETTINGS,
        json.dumps(stored, indent=1 if len(points) < 1000 else None, ensure_ascii=False),
    )


def read(directory: Path) -> Json:
    """The saved settings of a sweep, finished or not. An older format is converted in memory."""
    path = directory / SETTINGS
    if not os.path.isfile(path):
        raise InputError(f"{directory} holds no qjax result: it has no {SETTINGS}")
    try:
        stored = json.loads(path.read_text(encoding="utf-8-sig"))
        if stored["format"] > FORMAT:
            raise InputError(f"{directory} has format {stored['format']}; upgrade qjax to open it")
        if stored["checksum"] != (format_1.checksum if stored["format"] == 1 else _checksum)(
            stored
        ):
            raise ValueError("its checksum does not match")
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged or was edited ({error}); restore it from a copy"
        ) from error
    if stored["format"] == 1:
        return format_1.manifest_from(stored)
    del stored["checksum"]
    envs = stored.pop("envs")
    return stored | {"points": [point | {"env": envs[point["env"]]} for point in stored["points"]]}

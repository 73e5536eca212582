"""Studies as TOML files."""

import dataclasses
import functools
import re
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from qjax.agents.presets import all_presets
from qjax.envs.maps import read_map, read_text
from qjax.envs.registry import ENVS, is_map_file, make_env
from qjax.errors import InputError, unknown
from qjax.settings import Settings
from qjax.study.describe import plain, source_of
from qjax.study.study import Entry, Study, entries, flatten

_MAX_BYTES = 64_000_000
_FIELDS = [field.name for field in dataclasses.fields(Study)]
_SPELLINGS = {"set": "settings", "agents": "agent", "envs": "env"}


@functools.cache
def _known_words() -> set[str]:
    owners = [*all_presets().values(), *map(make_env, ENVS)]
    settings = {name for owner in owners for name in owner.rules()}
    return settings | {*_FIELDS, "use", "start", "end", "length"}


def _tidy_keys(value: Any, where: str) -> Any:
    """qjax's own keys in lower case with underscores. Users' labels and settings stay as typed."""
    if isinstance(value, list):
        return [_tidy_keys(item, where) for item in value]
    if not isinstance(value, dict):
        return value
    tidy: dict[str, Any] = {}
    for key, item in value.items():
        name = key.strip().lower().replace("-", "_")
        is_ours = name == key or not where or set(name.split(".")) <= _known_words()
        name = name if is_ours else key
        name = _SPELLINGS.get(name, name) if not where else name
        if name in tidy:
            raise InputError(f"{where}{key} is given twice")
        tidy[name] = _tidy_keys(item, f"{where}{key}.")
    return tidy


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place, lines = re.search(r"line (\d+)", str(error)), text.splitlines()
        line = lines[min(int(place[1]) if place else len(lines), len(lines)) - 1].strip()
        raise InputError(f"not valid TOML: {error}: {line[:80]!r}") from None


def _beside(entry: Entry, folder: Path) -> Entry:
    """A map's path is relative to the study file that names it."""
    return entry._replace(source=str(folder / entry.source)) if is_map_file(entry.source) else entry


def read_study(path: Path, **defaults: Any) -> Study:
    """The study in a TOML file."""
    text = read_text(path, _MAX_BYTES, "study file")
    try:
        fields = _tidy_keys(_parse(text), "")
        for key in fields:
            if key not in _FIELDS:
                if any(agent.accepts(key) for agent in all_presets().values()):
                    raise InputError(f"{key} is a setting; put it under [set] or [grid]")
                raise unknown("key", key, [name.replace("settings", "set") for name in _FIELDS])
        for table in ("settings", "grid", "search"):
            for key in set(flatten(fields.get(table, {}), table)) & set(_FIELDS):
                raise InputError(f"{key} must stand above the first [table]")
        for side in ("agent", "env"):
            for entry in entries(fields.get(side), side):
                if not isinstance(entry.source, str):
                    raise InputError(f"{side} must be a name in quotes, got {entry.source!r}")
        fields["env"] = [_beside(entry, path.parent) for entry in entries(fields.get("env"), "env")]
        if isinstance(fields.get("start_from"), str):
            fields["start_from"] = path.parent / fields["start_from"]
        return Study(**defaults | fields)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _table(entry: Entry) -> dict[str, Any]:
    source, settings = entry.source, entry.settings
    if is_map_file(source):  # the map itself, so that the study outlives the file
        source, settings = "GridWorld", {"layout": read_map(Path(source))} | settings
    elif isinstance(source, Settings):
        source, settings = source_of(source), source.settings_in_use() | settings
    return plain({"name": entry.name, "use": source} | settings)


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return ["none" if item is None else _without_none(item) for item in value]
    return value


def study_text(study: Study) -> str:
    """TOML that `read_study` turns back into `study`, if its own code can be imported."""
    fields = {name: getattr(study, name) for name in _FIELDS}
    for side in ("agent", "env"):
        fields[side] = [_table(entry) for entry in fields[side]]
    fields["set"] = fields.pop("settings")
    fields["start_from"] = study.start_from and str(Path(study.start_from).resolve())
    unused = () if study.search else ("samples", "search_seed")
    fields = {key: value for key, value in fields.items() if value and key not in unused}
    return tomli_w.dumps(_without_none(plain(fields)), multiline_strings=True)

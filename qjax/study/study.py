"""What to run: agents, environments, seeds, a budget and the settings to vary."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from qjax.errors import InputError
from qjax.rules import Rule, coerce

MAX_RUNS = 1_000_000
_SHARE = Rule("number", low=0, high=1)
_RANGE = re.compile(r"(uniform|log|int)\(([^,]+),([^,]+)\)")


class Entry(NamedTuple):
    """An agent or an environment in a study: its label, where it comes from, its own settings."""

    name: str
    source: Any
    settings: dict[str, Any]


def flatten(table: Any, what: str, prefix: str = "") -> dict[str, Any]:
    """Nested tables as dotted keys, so that `env.slip` means the same however it is written."""
    if not isinstance(table, Mapping):
        raise InputError(f"{what} must be a table of settings, got {table!r}")
    flat: dict[str, Any] = {}
    for key, value in table.items():
        names = list(value) if isinstance(value, Mapping) else []
        nested = names and all(isinstance(name, str) for name in names)
        flat |= flatten(value, what, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def _entry(item: Any, what: str, name: str | None = None) -> Entry:
    if isinstance(item, Entry):
        return item
    settings = flatten(item, what) if isinstance(item, Mapping) else {"use": item}
    name, source = settings.pop("name", name), settings.pop("use", None)
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    if source is None and name is None:
        raise InputError(f'an {what} table needs `use`, such as use = "…"')
    if name is None:
        name = (
            source
            if isinstance(source, str)
            else getattr(source, "__name__", type(source).__name__)
        )
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"{what} needs a name as text, got {name!r}")
    return Entry(name, name if source is None else source, settings)


def entries(given: Any, what: str) -> tuple[Entry, ...]:
    """One item, a list, or a mapping from labels; an item is a name, an object or a table."""
    if isinstance(given, Mapping) and "use" not in given and "name" not in given:
        found = [_entry(item, what, name) for name, item in given.items()]
    elif isinstance(given, list | tuple) and not isinstance(given, Entry):
        found = [_entry(item, what) for item in given]
    else:
        found = [] if given is None else [_entry(given, what)]
    names = [entry.name for entry in found]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"two {what}s are both called {twice!r}; give each its own name")
    return tuple(found)


def _options(key: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{key} must list its values, such as [0.1, 0.5]; got {values!r}")
    options = values.tolist() if hasattr(values, "tolist") else list(values)
    if not options:
        raise InputError(f"{key} lists no values")
    return options


def search_range(key: str, space: Any) -> tuple[str, Any]:
    """`uniform`, `log` or `int` with its two bounds, or `choice` with its options."""
    if not isinstance(space, str):
        return "choice", _options(key, space)
    match = _RANGE.fullmatch(space.strip().lower())
    if not match:
        raise InputError(
            f"search {key} must be uniform(a, b), log(a, b), int(a, b) or a list; got {space!r}"
        )
    kind = match[1]
    rule = Rule("count" if kind == "int" else "number", positive=kind == "log")
    low, high = (coerce(f"search {key}", rule, bound.strip()) for bound in match.groups()[1:])
    if low > high:
        raise InputError(f"search {key}: {low} is above {high}")
    return kind, (low, high)


def _draw(key: str, space: Any, generator: np.random.Generator, samples: int) -> list[Any]:
    kind, given = search_range(key, space)
    if kind == "choice":
        return [given[index] for index in generator.integers(len(given), size=samples)]
    low, high = given
    if kind == "int":
        return generator.integers(low, high, size=samples, endpoint=True).tolist()
    shares = generator.random(samples)
    values = low * (high / low) ** shares if kind == "log" else low + (high - low) * shares
    return [min(max(float(f"{value:.4g}"), low), high) for value in values]


@dataclasses.dataclass(frozen=True)
class Study:
    """A sweep's whole description. `qjax.sweep` documents the fields."""

    agent: Any = None
    env: Any = None
    name: str = ""
    seeds: int = 50
    first_seed: int = 0
    steps: int | None = None
    episodes: int | None = None
    eval_every: int | None = None
    eval_episodes: int | None = None
    final_episodes: int | None = None
    eval_epsilon: float | None = None
    snapshots: bool = False
    start_from: str | None = None
    settings: Any = None
    grid: Any = None
    search: Any = None
    samples: int = 20
    search_seed: int = 0

    def __post_init__(self) -> None:
        tidy = {
            "agent": entries(self.agent, "agent"),
            "env": entries(self.env, "env"),
            "name": coerce("name", Rule("text"), self.name),
            "seeds": coerce("seeds", Rule("count", low=1, high=MAX_RUNS), self.seeds),
            "first_seed": coerce(
                "first_seed", Rule("count", low=0, high=2**32 - 1), self.first_seed
            ),
            "settings": flatten(self.settings or {}, "set"),
            "grid": {k: _options(k, v) for k, v in flatten(self.grid or {}, "grid").items()},
            "search": flatten(self.search or {}, "search"),
            "samples": coerce("samples", Rule("count", low=1, high=MAX_RUNS), self.samples),
            "snapshots": coerce("snapshots", Rule("flag"), self.snapshots),
            "start_from": self.start_from and os.fspath(self.start_from),
            "eval_epsilon": self.eval_epsilon and coerce("eval_epsilon", _SHARE, self.eval_epsilon),
            "search_seed": coerce("search_seed", Rule("count", low=0), self.search_seed),
        }
        for name in ("steps", "episodes", "eval_every", "eval_episodes", "final_episodes"):
            if getattr(self, name) is not None:
                tidy[name] = coerce(name, Rule("count", low=1), getattr(self, name))
        for name, value in tidy.items():
            object.__setattr__(self, name, value)
        if self.first_seed + self.seeds > 2**32:
            raise InputError(f"seeds must stay below {2**32:,}; lower first_seed")
        keys = [*self.settings, *self.grid, *self.search]
        if twice := next((key for key in keys if keys.count(key) > 1), None):
            raise InputError(f"{twice} is given in more than one of set, grid and search")
        sizes = [self.seeds, len(self.env), len(self.agent) or 1, *map(len, self.grid.values())]
        runs = math.prod(sizes) * (self.samples if self.search else 1)
        if runs > MAX_RUNS:
            raise InputError(f"this study has {runs:,} runs; the limit is {MAX_RUNS:,}")

    def overridden(self, fields: dict[str, Any]) -> "Study":
        """This study with `fields` on top. Settings merge key by key, wherever each one stood."""
        tables = {
            name: flatten(fields.get(name, {}), name) for name in ("settings", "grid", "search")
        }
        moved = {key for table in tables.values() for key in table}
        for name, table in tables.items():
            tables[name] = {k: v for k, v in getattr(self, name).items() if k not in moved} | table
        budget = {"steps": None, "episodes": None} if {"steps", "episodes"} & set(fields) else {}
        # A name picks the file's entry of that name, settings and all.
        for side in ("agent", "env"):
            if side in fields:
                known = {entry.name: entry for entry in getattr(self, side)}
                given = entries(fields[side], side)
                fields = fields | {
                    side: [known.get(e.name, e) if e.source is e.name else e for e in given]
                }
        changes: Any = budget | fields | tables
        return dataclasses.replace(self, **changes)

    @property
    def seed_range(self) -> range:
        """The seeds to run."""
        return range(self.first_seed, self.first_seed + self.seeds)

    @property
    def keys(self) -> list[str]:
        """The settings that vary."""
        return [*self.grid, *self.search]

    def draws(self) -> list[dict[str, Any]]:
        """The random search's settings, or one empty set. A key's draws ignore the other keys."""
        columns = {
            key: _draw(
                key, space, np.random.default_rng([self.search_seed, *key.encode()]), self.samples
            )
            for key, space in self.search.items()
        }
        rows = zip(*columns.values(), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows] or [{}]

"""The runs of a finished sweep, as labelled tables."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from qjax.engine.groups import Arrays
from qjax.errors import InputError, unknown

_FIRST = [
    "steps",
    "episodes",
    "train_return",
    "eval_return",
    "final_return",
    "best_return",
    "start_value",
    "diverged",
]
LOWER_IS_BETTER = ("regret", "value_error", "loss", "final_length", "train_length")


def _words(labels: dict[str, Any], keys: list[str]) -> str:
    return ", ".join(labels[k] if k in ("agent", "env") else f"{k}={labels[k]}" for k in keys)


class Series(NamedTuple):
    """All seeds of one agent in one environment with one choice of settings."""

    record: dict[str, Any]  # its entry in settings.json
    arrays: Arrays  # one row for each seed

    @property
    def labels(self) -> dict[str, Any]:
        """`agent`, `env` and the varied settings that apply to it."""
        return self.record["labels"]

    def __str__(self) -> str:
        return _words(self.labels, list(self.labels))

    def part(self, name: str) -> Arrays:
        """The `summary`, the `curves`, or the `last` or `best` networks."""
        prefix = f"{name}/"
        found = {
            key.removeprefix(prefix): x for key, x in self.arrays.items() if key.startswith(prefix)
        }
        return {key: found[key] for key in _FIRST if key in found} | found

    def column(self, part: str, metric: str) -> np.ndarray:
        """One metric of the `summary` or the `curves`."""
        if f"{part}/{metric}" not in self.arrays:
            raise unknown("metric", metric, self.part(part))
        return self.arrays[f"{part}/{metric}"].astype(float)


def split_into_series(manifest: dict[str, Any], groups: list[Arrays]) -> list[Series]:
    """Each point's rows, in the order of the study."""
    seeds, found = manifest["seeds"], {}
    for group in groups:
        for first in range(0, len(group["ids"]), seeds):
            found[group["ids"][first] // seeds] = {
                k: x[first : first + seeds] for k, x in group.items()
            }
    return [Series(record, found[index]) for index, record in enumerate(manifest["points"])]


def _matches(label: Any, wanted: Any) -> bool:
    if isinstance(wanted, list):
        return any(_matches(label, one) for one in wanted)
    return bool(label == ("x".join(map(str, wanted)) if isinstance(wanted, tuple) else wanted))


class Data:
    """Labelled runs: what `Result` holds, and what tables and figures read."""

    def __init__(self, manifest: dict[str, Any], series: list[Series]) -> None:
        self.manifest, self.series = manifest, series

    def subset(self, series: list[Series]) -> Self:
        """The same result with only `series`."""
        narrowed = object.__new__(type(self))
        cached = ("runs", "curves", "varying")
        vars(narrowed).update(
            {k: v for k, v in vars(self).items() if k not in cached}, series=series
        )
        return narrowed

    @property
    def seeds(self) -> range:
        """The seeds that every series ran."""
        return range(
            self.manifest["first_seed"], self.manifest["first_seed"] + self.manifest["seeds"]
        )

    @property
    def keys(self) -> list[str]:
        """The columns that tell series apart."""
        return ["agent", "env", *self.manifest["keys"]]

    def values(self, key: str) -> list[Any]:
        """The distinct values of a key, in order."""
        return list(dict.fromkeys(one.labels[key] for one in self.series if key in one.labels))

    @functools.cached_property
    def varying(self) -> list[str]:
        """The keys that take more than one value here."""
        return [key for key in self.keys if len(self.values(key)) > 1]

    def name(self, series: Series, without: tuple[str, ...] = ()) -> str:
        """A series' name in a legend: only what sets it apart."""
        shown = [key for key in self.varying if key in series.labels and key not in without]
        return _words(series.labels, shown) or series.labels["agent"]

    def select(self, labels: dict[str, Any] | None = None, /, **more: Any) -> Self:
        """The series with these labels; a list matches any of its values.

        Use the mapping for dotted keys: `select({"env.slip": 0.1}, agent="sarsa")`.
        """
        wanted = (labels or {}) | more
        for key in wanted:
            if key not in self.keys:
                raise unknown("key", key, self.keys)
        chosen = [
            s for s in self.series if all(_matches(s.labels.get(k), v) for k, v in wanted.items())
        ]
        if not chosen:
            raise InputError(
                f"no runs have {wanted}; there are { {k: self.values(k) for k in wanted} }"
            )
        return self.subset(chosen)

    def only(self, purpose: str) -> Series:
        """The single series, or an error that says how to pick one."""
        if len(self.series) > 1:
            keys = ", ".join(self.varying or self.keys)
            raise InputError(f"{purpose} needs one agent and setting; select by {keys}")
        return self.series[0]

    def by_env(self) -> Iterator[tuple[str, Self]]:
        """Each environment's name and its series."""
        return ((env, self.select(env=env)) for env in self.values("env"))

    def across_envs(self) -> dict[str, list[Series]]:
        """For each agent and setting, its series in every environment."""
        groups: dict[str, list[Series]] = {}
        for one in self.series:
            groups.setdefault(self.name(one, without=("env",)), []).append(one)
        return groups

    def _table(self, part: str) -> pd.DataFrame:
        frames = []
        for one in self.series:
            columns = one.part(part)
            seeds = np.repeat(self.seeds, columns["steps"].size // len(self.seeds))
            labels = {key: one.labels.get(key) for key in self.keys if key != "env"}
            values = {name: x.ravel() for name, x in columns.items()}
            frames.append(
                pd.DataFrame({**labels, "seed": seeds, **values, "env": one.labels["env"]})
            )
        table = pd.concat(frames, ignore_index=True).infer_objects()
        return table[[*table.columns.drop("env"), "env"]]

    @functools.cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each run."""
        return self._table("summary")

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """One row for each run and evaluation."""
        return self._table("curves")

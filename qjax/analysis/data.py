"""The runs of a sweep, as labelled tables."""

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from qjax.errors import InputError, unknown
from qjax.store import rows
from qjax.store.folder import Contents
from qjax.store.manifest import seeds_of
from qjax.types import Arrays, Json

if TYPE_CHECKING:
    import pandas as pd

_FIRST = "steps episodes train_return eval_return final_return best_return start_value diverged"
LOWER_IS_BETTER = ("regret", "value_error", "loss", "final_length", "train_length")
_NO_RUNS = {"seed": np.zeros(0, np.uint32)}


def _words(labels: dict[str, Any], keys: list[str]) -> str:
    return ", ".join(labels[k] if k in ("agent", "env") else f"{k}={labels[k]}" for k in keys)


def area_under(curves: Arrays, unit: str) -> np.ndarray:
    """The mean greedy return over the run, each evaluation standing for the stretch before it."""
    widths = np.diff(curves[f"curves/{unit}"].astype(float), prepend=0)
    with np.errstate(invalid="ignore"):
        return ((widths * curves["curves/eval_return"]).sum(1) / widths.sum(1)).astype(np.float32)


class Series(NamedTuple):
    """All seeds of one agent in one environment with one choice of settings."""

    record: Json  # its entry in settings.json
    arrays: Arrays  # one row for each finished run
    under_way: Arrays = _NO_RUNS  # the curves so far of others

    @property
    def labels(self) -> dict[str, Any]:
        """`agent`, `env` and the varied settings that apply to it."""
        return self.record["labels"]

    @property
    def seeds(self) -> np.ndarray:
        """Of its finished runs."""
        return self.arrays["seed"].astype(np.int64)

    @property
    def missing(self) -> np.ndarray:
        """The seeds that are still to finish."""
        planned = seeds_of(self.record)
        return planned[:0] if len(planned) == len(self.seeds) else np.setdiff1d(planned, self.seeds)

    def __str__(self) -> str:
        return _words(self.labels, list(self.labels))

    def part(self, name: str) -> Arrays:
        """The `summary`, the `curves`, or the `last` or `best` networks."""
        prefix = f"{name}/"
        found = {
            key.removeprefix(prefix): x for key, x in self.arrays.items() if key.startswith(prefix)
        }
        return {key: found[key] for key in _FIRST.split() if key in found} | found

    def has(self, part: str, metric: str) -> bool:
        """Whether `column` can give it."""
        return (
            f"{part}/{metric}" in self.arrays
            or (part, metric) == ("summary", "auc")
            and bool(self.seeds.size)
        )

    def column(self, part: str, metric: str) -> np.ndarray:
        """One metric of the `summary` or the `curves`."""
        if not self.seeds.size:
            raise InputError(f"no run of {self} has finished yet")
        if not self.has(part, metric):
            raise unknown("metric", metric, self.part(part))
        stored = self.arrays.get(f"{part}/{metric}")
        return (
            area_under(self.arrays, self.record["budget"]["unit"]) if stored is None else stored
        ).astype(float)

    def curves_so_far(self) -> Arrays:
        """`seed`, `evaluations` and the curves of every run that has had an evaluation."""
        pieces = [self.under_way] if self.under_way["seed"].size else []
        if self.seeds.size:
            curves = {f"curves/{name}": x for name, x in self.part("curves").items()}
            whole = np.full(len(self.seeds), curves["curves/steps"].shape[1])
            pieces.insert(0, {"seed": self.arrays["seed"], "evaluations": whole, **curves})
        return rows.joined(pieces) if pieces else _NO_RUNS


def series_of(contents: Contents) -> list[Series]:
    """In the order of the study."""
    found = []
    for record in contents.manifest["points"]:
        runs, others = (each.get(record["key"], _NO_RUNS) for each in contents[1:])
        if others["seed"].size:
            others = rows.taken(
                others, ~np.isin(others["seed"], runs["seed"]) & (others["evaluations"] > 0)
            )
        found.append(Series(record, runs, others))
    return found


def _matches(label: Any, wanted: Any) -> bool:
    if isinstance(wanted, list):
        return any(_matches(label, one) for one in wanted)
    return bool(label == ("x".join(map(str, wanted)) if isinstance(wanted, tuple) else wanted))


class Data:
    """Labelled runs: what `Result` holds, and what tables and figures read."""

    def __init__(self, manifest: Json, series: list[Series]) -> None:
        self.manifest, self.series = manifest, series
        self.all_agents = self.values("agent")  # so that an agent keeps its colour in any selection

    def subset(self, series: list[Series]) -> Self:
        """The same result with only `series`."""
        narrowed = object.__new__(type(self))
        cached = ("runs", "curves", "varying")
        vars(narrowed).update(
            {k: v for k, v in vars(self).items() if k not in cached}, series=series
        )
        return narrowed

    def having(self, metric: str, part: str = "summary") -> Self:
        """The series that have finished runs with that column."""
        found = [series for series in self.series if series.has(part, metric)]
        if not found:
            known = {name: None for series in self.series for name in series.part(part)}
            raise (
                unknown("metric", metric, known) if known else InputError("no run has finished yet")
            )
        return self if len(found) == len(self.series) else self.subset(found)

    @property
    def seeds(self) -> Sequence[int]:
        """Those that any series has finished."""
        seeds = np.unique(np.concatenate([series.seeds for series in self.series])).tolist()
        return (
            range(seeds[0], seeds[-1] + 1) if seeds and seeds[-1] - seeds[0] < len(seeds) else seeds
        )

    def seed_count(self) -> str:
        """How many finished seeds each series has, in words."""
        counts = [len(series.seeds) for series in self.series]
        fewest, most = min(counts), max(counts)
        return (
            f"{most:,} seed{'s' * (most != 1)}"
            if fewest == most
            else f"{fewest:,} to {most:,} seeds"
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

    def columns(self, part: str) -> dict[str, np.ndarray]:
        """The `summary` or the `curves` as columns. Labels are objects, and None if unset."""
        pieces = [_rows(series, part) for series in self.series]
        sizes = [len(piece["seed"]) for piece in pieces]

        def label(key: str) -> np.ndarray:
            return np.repeat(
                np.array([series.labels.get(key) for series in self.series], object), sizes
            )

        def numbers(name: str) -> np.ndarray:
            given = [piece[name] for piece in pieces if name in piece]
            kind = object if given[0].dtype == bool else np.result_type(given[0], np.float32)
            gaps = (
                x[name] if name in x else np.full(n, np.nan, kind)
                for x, n in zip(pieces, sizes, strict=True)
                if n
            )
            return np.concatenate(list(gaps) or given)

        table = {key: label(key) for key in self.keys if key != "env"}
        for name in {name: None for piece in pieces for name in piece}:
            table[f"reported_{name}" if name in table else name] = numbers(name)
        return table | {"env": label("env")}

    def _table(self, part: str) -> "pd.DataFrame":
        import pandas as pd  # slow to import, and the command line has no use for it

        return pd.DataFrame(self.columns(part)).infer_objects()

    @functools.cached_property
    def runs(self) -> "pd.DataFrame":
        """One row for each finished run."""
        return self._table("summary")

    @functools.cached_property
    def curves(self) -> "pd.DataFrame":
        """One row for each run and evaluation, those of unfinished runs too."""
        return self._table("curves")


def _rows(series: Series, part: str) -> Arrays:
    if part == "summary":
        return {"seed": series.seeds, **series.part(part)}
    if not (arrays := series.curves_so_far())["seed"].size:
        return {"seed": series.seeds}
    curves = Series(series.record, arrays).part(part)
    has_come = np.arange(curves["steps"].shape[1])[None] < arrays["evaluations"][:, None]
    seeds = np.repeat(arrays["seed"].astype(np.int64), arrays["evaluations"])
    return {"seed": seeds, **{name: x[has_come] for name, x in curves.items()}}

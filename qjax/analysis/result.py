"""The result of a sweep."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from qjax.analysis import export, stats, tables
from qjax.analysis.data import LOWER_IS_BETTER, Data, Series, split_into_series
from qjax.analysis.saved import Policy, policy_of, saved_env
from qjax.core import Agent
from qjax.engine import folder
from qjax.engine.files import write_text
from qjax.engine.groups import Arrays
from qjax.engine.plan import Point
from qjax.envs.grid import GridWorld
from qjax.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _figures() -> Any:
    from qjax.analysis import figures  # Matplotlib is slow to import, and most sweeps draw nothing

    return figures


def _written(text: str, path: str | Path | None) -> str:
    if path is not None:
        write_text(Path(path), text)
    return text


class Result(Data):
    """Every run of a sweep. `runs` and `curves` are pandas tables.

    Attributes:
        manifest: The full settings and versions, as in settings.json.
        seconds: Time spent compiling and running, if this process ran the sweep.
    """

    def __init__(
        self, manifest: dict[str, Any], groups: list[Arrays], points: list[Point] | None = None
    ) -> None:
        super().__init__(manifest, split_into_series(manifest, groups))
        self.seconds: dict[str, float] = {}
        self._points = {repr(point.labels()): point for point in points or ()}

    def point_of(self, series: Series) -> Point | None:
        """The objects that a series ran with, if this process has them."""
        return self._points.get(repr(series.labels))

    def __str__(self) -> str:
        return "\n".join(
            [tables.caption(self), self.table().to_string(index=False), *self.warnings()]
        )

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from qjax.analysis.report import notebook_table

        return notebook_table(self)

    def table(self, statistic: str = "mean") -> pd.DataFrame:
        """The main scores with their 95% intervals, as text."""
        return tables.overview(self, statistic)

    def warnings(self) -> list[str]:
        """A line for each series with runs that diverged, collapsed, loop or stopped early."""
        return tables.warnings(self)

    def scores(self, metric: str = "final_return") -> np.ndarray:
        """One series' value of a column of `runs`, by seed."""
        return self.only("scores").column("summary", metric)

    def estimate(
        self, metric: str = "final_return", statistic: str = "mean", confidence: float = 0.95
    ) -> stats.Estimate:
        """One series' `mean`, `median`, `iqm` or `sd`, with its interval."""
        return stats.estimate(self.scores(metric), statistic, confidence)

    def summary(
        self, metric: str = "final_return", statistic: str = "mean", confidence: float = 0.95
    ) -> pd.DataFrame:
        """For each series: the statistic, its interval, and the spread between runs."""
        return tables.summary(self, metric, statistic, confidence)

    def aggregate(
        self,
        metric: str = "final_return",
        statistic: str = "iqm",
        ranges: tables.Ranges | None = None,
        confidence: float = 0.95,
    ) -> pd.DataFrame:
        """One score over all environments, with a stratified interval.

        Each environment's scores are first scaled from its `(low, high)` in `ranges` to [0, 1],
        by default from its worst and best run.
        """
        return tables.aggregate(self, metric, statistic, ranges, confidence)

    def compare(
        self,
        first: str | dict[str, Any],
        second: str | dict[str, Any],
        metric: str = "final_return",
        statistic: str = "mean",
        confidence: float = 0.95,
    ) -> tables.Comparison:
        """The paired difference `first − second`, and the chance that `first` scores higher.

        Each side is an agent's name, or labels as for `select`.
        """
        sides = [self.select({"agent": s} if isinstance(s, str) else s) for s in (first, second)]
        return tables.compare(self, sides[0], sides[1], metric, statistic, confidence)

    def best(self, metric: str = "final_return", statistic: str = "mean") -> Self:
        """The agent and setting that scored best. Its score flatters it: see `confirm`."""
        groups = list(self.across_envs().values())
        scores = tables.aggregate(self, metric, statistic, None, 0.95)[statistic].to_numpy()
        scores = -scores if metric in LOWER_IS_BETTER else scores
        return self.subset(groups[int(np.argmax(np.where(np.isnan(scores), -np.inf, scores)))])

    def to_csv(self, path: str | Path | None = None) -> str:
        """`runs` as CSV text, also written to `path` if given."""
        return _written(export.csv_text(self.runs), path)

    def to_markdown(self, path: str | Path | None = None, statistic: str = "mean") -> str:
        """`table` in Markdown."""
        return _written(export.markdown_text(self.table(statistic)), path)

    def to_latex(self, path: str | Path | None = None, statistic: str = "mean") -> str:
        """`table` in LaTeX, for the booktabs package."""
        return _written(export.latex_text(self.table(statistic)), path)

    def write_tables(self, directory: Path) -> None:
        """Write whichever of runs.csv and curves.csv is missing."""
        for name in folder.TABLES:
            if not (directory / name).exists():
                write_text(directory / name, export.csv_text(getattr(self, Path(name).stem)))

    def plot(
        self, metric: str = "eval_return", statistic: str = "mean", ax: "Axes | None" = None
    ) -> "Axes":
        """Learning curves of a column of `curves`, with 95% bands."""
        return _figures().curves(self, metric, statistic, ax)

    def plot_runs(self, metric: str = "eval_return", ax: "Axes | None" = None) -> "Axes":
        """Every seed's own curve."""
        return _figures().every_run(self, metric, ax)

    def plot_sensitivity(
        self,
        key: str | None = None,
        metric: str = "final_return",
        statistic: str = "mean",
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The score against one varied setting."""
        return _figures().sensitivity(self, key, metric, statistic, ax)

    def plot_heatmap(
        self,
        x: str | None = None,
        y: str | None = None,
        metric: str = "final_return",
        statistic: str = "mean",
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The score over a grid of two settings."""
        return _figures().heatmap(self, x, y, metric, statistic, ax)

    def plot_intervals(
        self,
        metric: str = "final_return",
        statistic: str = "mean",
        ranges: tables.Ranges | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Each agent and setting's score with its interval, as in `aggregate`."""
        return _figures().intervals(self, metric, statistic, ranges, ax)

    def plot_profile(
        self,
        metric: str = "final_return",
        ranges: tables.Ranges | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Performance profiles: the share of runs that reach each score."""
        return _figures().profile(self, metric, ranges, ax)

    def plot_policy(
        self, seed: int | None = None, which: str = "last", ax: "Axes | None" = None
    ) -> "Axes":
        """One run's values, actions and path on a grid world; by default the median run's."""
        from qjax.analysis.policy_maps import policy_map

        series = self.only("a policy map")
        env = saved_env(series)
        if not isinstance(env, GridWorld):
            raise InputError("a policy map needs a grid world")
        if seed is None:
            seed = self.seeds[np.argsort(self.scores(), kind="stable")[len(self.seeds) // 2]]
        title = f"{series}, seed {seed}"
        return policy_map(env, self.policy(seed, which), title, ax)

    def top_run(self, which: str = "best", seed: int | None = None) -> tuple[Self, int]:
        """The series and seed whose `best` or `last` policy scored highest."""
        if seed is not None and seed not in self.seeds:
            raise InputError(f"seed {seed} is not among {self.seeds[0]} to {self.seeds[-1]}")
        if len(self.values("env")) > 1:
            raise InputError(f"there are several environments; pick one of {self.values('env')}")
        metric = "best_return" if which == "best" else "final_return"
        scores = np.array([series.column("summary", metric) for series in self.series])
        scores = np.where([seed in (None, each) for each in self.seeds], scores, -np.inf)
        index, row = np.unravel_index(np.argmax(scores), scores.shape)
        return self.subset([self.series[index]]), self.seeds[row]

    def policy(
        self, seed: int | None = None, which: str = "best", agent: Agent | None = None
    ) -> Policy:
        """A run's `best` or `last` policy as a function; by default that of the top run.

        A loaded result needs `agent` if that was your own class or had your own network.
        """
        chosen, seed = self.top_run(which, seed)
        point = self.point_of(chosen.series[0])
        agent = agent or (point.agent if point else None)
        return policy_of(chosen.series[0], self.seeds.index(seed), which, agent)

    def play(self, path: str | Path, seed: int | None = None, which: str = "best") -> float:
        """Write a GIF of one greedy episode, and return what it scored."""
        from qjax.analysis import playback

        chosen, seed = self.top_run(which, seed)
        env = saved_env(chosen.series[0])
        if env is None:
            raise InputError("playback draws only the built-in worlds and maps")
        moments = playback.play_episode(env, chosen.policy(seed, which), seed)
        playback.write_gif(env, moments, Path(path))
        return moments[-1].total

    def report(self, directory: str | Path) -> Path:
        """Write a self-contained report.html, and its figures, into `directory`."""
        from qjax.analysis.report import write_report

        return write_report(self, Path(directory))

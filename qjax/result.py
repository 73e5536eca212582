"""The result of a sweep."""

import dataclasses
import functools
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from qjax.analysis import rebuild, stats, tables, text
from qjax.analysis.data import Data, Series, series_of
from qjax.analysis.policy import Policy, policy_of
from qjax.analysis.task_table import TaskTable, task_table, written
from qjax.core import Agent, Environment
from qjax.errors import InputError
from qjax.store import folder
from qjax.study.file import read_study
from qjax.study.plan import Point, plan
from qjax.study.study import Study
from qjax.sweeping import Options, Outcome, run_study

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

    from qjax.analysis.style import Where


def _figures() -> Any:
    from qjax.analysis import figures  # Matplotlib is slow to import, and most sweeps draw nothing

    return figures


def _frame(rows: tables.Rows) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows)


class Result(Data):
    """Every run of a sweep. `runs` and `curves` are pandas tables.

    Attributes:
        manifest: The full settings and versions, as in settings.json.
        seconds: Time spent compiling and running, if this process ran any of the sweep.
        notes: What this process can tell of its speed or its age.
    """

    def __init__(
        self, contents: folder.Contents, trust: rebuild.Trust = rebuild.trusts_nothing
    ) -> None:
        super().__init__(contents.manifest, series_of(contents))
        self.seconds: dict[str, float] = {}
        self.notes: list[str] = []
        self.study: Study | None = None
        self._points: dict[str, Point] = {}
        self._trust = trust

    @classmethod
    def of(cls, study: Study, outcome: Outcome) -> Self:
        """With the objects that it ran with."""
        result = cls(outcome.contents)
        result.study, result._points, result.seconds, result.notes = study, *outcome[1:]
        return result

    def __str__(self) -> str:
        overview = text.plain_text(tables.grid_of(tables.overview(self)))
        return "\n".join([tables.caption(self), overview, *self.warnings(), *self.notes])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from qjax.analysis.report import notebook_table

        return notebook_table(self)

    def table(self, statistic: str = "mean") -> "pd.DataFrame":
        """The main scores with their 95% intervals, as text."""
        return _frame(tables.overview(self, statistic)).fillna("")

    def warnings(self) -> list[str]:
        """Which runs are missing, diverged, collapsed, loop or stopped early."""
        return tables.warnings(self)

    @property
    def missing(self) -> "pd.DataFrame":
        """One row for each run that is still to finish."""
        return _frame(
            [
                series.labels | {"seed": seed}
                for series in self.series
                for seed in series.missing.tolist()
            ]
        )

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
    ) -> "pd.DataFrame":
        """For each series: the statistic, its interval, and the spread between runs."""
        return _frame(tables.summary(self, metric, statistic, confidence))

    def aggregate(
        self,
        metric: str = "final_return",
        statistic: str = "iqm",
        ranges: tables.Ranges | None = None,
        confidence: float = 0.95,
    ) -> "pd.DataFrame":
        """One score over all environments, with a stratified interval.

        Each environment's scores are first scaled from its `(low, high)` in `ranges` to [0, 1],
        by default from its worst and best run.
        """
        return _frame(tables.aggregate(self, metric, statistic, ranges, confidence))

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

    def best(
        self, metric: str = "final_return", statistic: str = "mean", lowest: bool | None = None
    ) -> Self:
        """The agent and setting that scored best. Its score flatters it: see `confirm`.

        Give `lowest=True` for a metric of your own where less is better.
        """
        return self.subset(tables.ranking(self, metric, statistic, lowest)[0])

    def best_of_each(
        self, metric: str = "final_return", statistic: str = "mean", lowest: bool | None = None
    ) -> Self:
        """Each agent's best setting, over all environments: ready to `compare` or to `plot`."""
        return self.subset(tables.best_of_each(self, metric, statistic, lowest))

    def by_task(
        self, metric: str = "final_return", statistic: str = "mean", lowest: bool | None = None
    ) -> TaskTable:
        """A table of tasks by each agent's best setting, with the winners in bold."""
        return task_table(self.best_of_each(metric, statistic, lowest), metric, statistic, lowest)

    def confirm(
        self,
        metric: str = "final_return",
        statistic: str = "mean",
        seeds: int | None = None,
        out: str | Path | None = None,
        progress: bool = True,
    ) -> Self:
        """Run the best agent and setting again on the next seeds, which did not pick it."""
        winners = self.best(metric, statistic).series
        for study in [self.study] if self.study else self._saved_studies():
            points = [
                x
                for x in plan(study)
                if any(x.labels.items() <= each.labels.items() for each in winners)
            ]
            if len(points) == len(winners):
                fresh = _only(
                    study, points, study.seeds if seeds is None else seeds, self.seeds[-1] + 1
                )
                return self.of(fresh, run_study(fresh, Options(out, progress)))
        raise InputError("the saved study no longer gives the settings that it ran with")

    def _saved_studies(self) -> list[Study]:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, folder.STUDY)
            texts = [self.manifest["study"], *self.manifest.get("more_studies", ())]
            return [read_study(path) for each in texts if path.write_text(each, "utf-8")]

    def to_csv(self, path: str | Path | None = None) -> str:
        """`runs` as CSV text, also written to `path` if given."""
        return written(text.csv_text(self.columns("summary")), path)

    def to_markdown(self, path: str | Path | None = None, statistic: str = "mean") -> str:
        """`table` in Markdown."""
        return written(text.markdown_text(tables.grid_of(tables.overview(self, statistic))), path)

    def to_latex(self, path: str | Path | None = None, statistic: str = "mean") -> str:
        """`table` in LaTeX, for the booktabs package."""
        return written(text.latex_text(tables.grid_of(tables.overview(self, statistic))), path)

    def plot(
        self, metric: str = "eval_return", statistic: str = "mean", ax: "Where" = None
    ) -> "Axes":
        """A column of `curves`, with 95% bands and a panel for each environment."""
        return _figures().curves(self, metric, statistic, ax)

    def plot_runs(self, metric: str = "eval_return", ax: "Where" = None) -> "Axes":
        """Every seed's own curve."""
        return _figures().every_run(self, metric, ax)

    def plot_sensitivity(
        self,
        key: str | None = None,
        metric: str = "final_return",
        statistic: str = "mean",
        ax: "Where" = None,
    ) -> "Axes":
        """The score against one varied setting."""
        return _figures().sensitivity(self, key, metric, statistic, ax)

    def plot_heatmap(
        self,
        x: str | None = None,
        y: str | None = None,
        metric: str = "final_return",
        statistic: str = "mean",
        ax: "Where" = None,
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
        """Performance profiles: the share of runs that pass each score."""
        return _figures().profile(self, metric, ranges, ax)

    def _median_seed(self) -> int:
        order = np.argsort(self.scores(), kind="stable")
        return int(self.series[0].seeds[order[len(order) // 2]])

    def plot_policy(
        self, seed: int | None = None, which: str | int = "last", ax: Any = None
    ) -> "Axes":
        """One run's values and actions, as `qjax.draw` shows them; by default the median run's."""
        from qjax.analysis.drawing import draw

        series, seed = self.only("a policy map"), self._median_seed() if seed is None else seed
        return draw(
            self._env(series, None), self.policy(seed, which), title=f"{series}, seed {seed}", ax=ax
        )

    def animate(self, path: str | Path, seed: int | None = None) -> Path:
        """Write a GIF of one run's values and arrows as they change. It needs `snapshots=True`."""
        from qjax.analysis.animation import animate

        series, seed = self.only("an animation"), self._median_seed() if seed is None else seed
        unit, last = series.record["budget"]["unit"], self.policy(seed, -1)
        marks = series.column("curves", unit)[row := series.seeds.tolist().index(seed)]
        frames = [
            policy_of(series, row, number, last.agent, last.params) for number in range(len(marks))
        ]
        return animate(
            self._env(series, None),
            frames,
            path,
            [f"{series.labels['agent']} after {x:,.0f} {unit}" for x in marks],
        )

    def top_run(self, which: str | int = "best", seed: int | None = None) -> tuple[Self, int]:
        """The series and seed whose `best` or `last` policy scored highest."""
        metric = "best_return" if which == "best" else "final_return"
        if len(self.values("env")) > 1:
            raise InputError(f"there are several environments; pick one of {self.values('env')}")
        runs = [
            (score, series, each)
            for series in self.having(metric).series
            for each, score in zip(
                series.seeds.tolist(),
                np.nan_to_num(series.column("summary", metric), nan=-np.inf),
                strict=True,
            )
            if seed in (None, each)
        ]
        if not runs:
            raise InputError(f"seed {seed} is not among {self.seeds[0]} to {self.seeds[-1]}")
        _, series, seed = max(runs, key=lambda run: run[0])
        return self.subset([series]), seed

    def _agent(self, series: Series, given: Any) -> Agent:
        if given is not None:
            return rebuild.as_trained(given, series.record)
        point = self._points.get(series.record["key"])
        is_current = point and not series.record["program"].startswith("format 1")
        agent = (
            point.agent if point and is_current else rebuild.saved_agent(series.record, self._trust)
        )
        if agent is None:
            raise InputError("this run used your own agent or network; pass it as agent=")
        return agent

    def _env(self, series: Series, given: Any) -> Environment:
        point = self._points.get(series.record["key"])
        if given is None and point is not None:
            return point.env
        env = (
            rebuild.saved_env(series.record, self._trust)
            if given is None
            else rebuild.with_settings(given, series.record)
        )
        if env is None:
            raise InputError(
                f"this run used your own environment, {series.record['env']['use']};"
                " name it with --env, or pass it as env="
            )
        return env.as_states() if series.record["spec"]["num_states"] else env

    def policy(
        self, seed: int | None = None, which: str | int = "best", agent: Any = None
    ) -> Policy:
        """A run's `best` or `last` policy, or its numbered snapshot; by default the top run's.

        A loaded result needs `agent` if that was your own class or had your own network.
        """
        chosen, seed = self.top_run(which, seed)
        series = chosen.series[0]
        return policy_of(
            series, series.seeds.tolist().index(seed), which, self._agent(series, agent)
        )

    def play(
        self,
        path: str | Path,
        seed: int | None = None,
        which: str = "best",
        agent: Any = None,
        env: Any = None,
    ) -> float:
        """Write a GIF of one greedy episode, and return what it scored.

        A loaded result needs `env` if that was your own.
        """
        from qjax.analysis import playback

        chosen, seed = self.top_run(which, seed)
        return playback.play(
            self._env(chosen.series[0], env), chosen.policy(seed, which, agent), seed, Path(path)
        )

    def export(
        self, path: str | Path, seed: int | None = None, which: str = "best", agent: Any = None
    ) -> Path:
        """Write that policy as an ONNX model from a batch of observations to action values."""
        from qjax.onnx.export import write_model

        return write_model(self.policy(seed, which, agent), Path(path))

    def report(self, directory: str | Path) -> Path:
        """Write a self-contained report.html, and its figures, into `directory`."""
        from qjax.analysis.drawing import can_draw
        from qjax.analysis.report import write_report

        def drawer(series: Series) -> Any:
            is_ours = (
                series.record["env"]["use"].startswith("qjax.") and series.record["is_built_in"]
            )
            is_drawn = (
                is_ours
                and series.record["agent"]["settings"].get("history", 1) == 1
                and can_draw(self._env(series, None))
            )
            return functools.partial(self.subset([series]).plot_policy) if is_drawn else None

        return write_report(self, Path(directory), drawer)


def _only(study: Study, points: list[Point], seeds: int, first_seed: int) -> Study:
    """The study of `points`, which differ only in their environments, on other seeds."""
    budget = points[0].budget  # the default one depends on which agents take part
    length: Any = (
        {budget.unit: budget.total} if len({point.budget for point in points}) == 1 else {}
    )
    return dataclasses.replace(
        study,
        agent=[points[0].agent_entry] if study.agent else None,
        env=[point.env_entry for point in points],
        seeds=seeds,
        first_seed=first_seed,
        settings={k: v for k, v in study.settings.items() if any(k in x.used for x in points)},
        grid={key: [value] for point in points for key, value in point.choice.items()},
        search=None,
        **length,
    )

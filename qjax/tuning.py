"""A search for settings: Optuna proposes trials, and sweeps of successive halving score them."""

import dataclasses
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qjax import api
from qjax.analysis.data import LOWER_IS_BETTER, series_of
from qjax.analysis.text import csv_text
from qjax.errors import InputError, require, unknown
from qjax.loop.columns import OWN
from qjax.result import Result
from qjax.rules import Rule, coerce
from qjax.starts import tracer_for
from qjax.store import folder
from qjax.store.labels import label_of
from qjax.study.describe import plain
from qjax.study.file import study_text
from qjax.study.plan import Choice, Point, plan
from qjax.study.study import Study, search_range
from qjax.study.trace import Tracer
from qjax.sweeping import Options, run_study

if TYPE_CHECKING:
    import pandas as pd

BATCH, KEPT = 12, 2  # trials that begin together, and those of them that run to the end
# How many times shorter the first round is. One seed of half the budget ranks trials far better
# than two of a quarter, which favour whatever learns soonest.
SHORTER = 2
FEW_SEEDS, FINALISTS = 2, 4  # of the whole search, only the finalists get the other seeds
_FRESH_SEEDS = 10
_BEST, _TRIALS = "best.toml", "trials.csv"
_USUAL = {
    "learning_rate": "log(1e-4, 1e-2)",
    "target_period": "int(10, 1000)",
    "trace_decay": "uniform(0, 1)",
}
_USUAL_FOR_TABLES = _USUAL | {"learning_rate": "log(0.01, 1)", "epsilon": "log(0.01, 1)"}


class Tuned(NamedTuple):
    """What a search found."""

    settings: dict[str, Any]  # the winner's
    result: Result  # of those settings, on seeds that did not pick them
    trials: "pd.DataFrame"
    steps: int  # that the trials took in all
    path: Path | None  # the winner as a study file


@dataclasses.dataclass
class _Trial:
    params: dict[str, Any]  # as Optuna has them
    choice: Choice
    scores: list[np.ndarray] = dataclasses.field(default_factory=list)  # [environments], by round


def _record(trials: list[_Trial], scores: np.ndarray) -> None:
    for trial, row in zip(trials, scores, strict=True):
        trial.scores.append(row)


class _Search:
    def __init__(self, study: Study, options: Options, metric: str, lowest: bool | None) -> None:
        self.optuna = require("optuna", "tune")
        self.study, self.options, self.metric = study, options, metric
        self.sign = -1 if (metric in LOWER_IS_BETTER if lowest is None else lowest) else 1
        self.ranges = {key: search_range(key, space) for key, space in study.search.items()}
        self.tracer, points = tracer_for(study), plan(study)
        self.budgets = {point.env_entry.name: point.budget for point in points}
        _require_metric(self.tracer, points[0], metric)
        self.trials: list[_Trial] = []
        self.steps = 0

    def _distribution(self, kind: str, given: Any) -> Any:
        kinds = self.optuna.distributions
        if kind == "choice":
            return kinds.CategoricalDistribution(range(len(given)))
        if kind == "int":
            return kinds.IntDistribution(*given)
        return kinds.FloatDistribution(*given, log=kind == "log")

    def _value(self, key: str, drawn: Any) -> Any:
        kind, given = self.ranges[key]
        if kind == "choice":
            return given[drawn]
        return drawn if kind == "int" else min(max(float(f"{drawn:.4g}"), given[0]), given[1])

    def merits(self, trials: list[_Trial], round_: int) -> np.ndarray:
        """Higher is better. Several environments count alike, whatever their units."""
        scores = self.sign * np.stack([trial.scores[round_] for trial in trials])
        seen = np.ma.masked_invalid([x.scores[0] for x in self.trials])
        spread = np.ma.filled(seen.max(0) - seen.min(0), 0)
        return np.nan_to_num(np.mean(scores / np.where(spread > 0, spread, 1), 1), nan=-np.inf)

    def best(self, trials: list[_Trial], round_: int, count: int) -> list[_Trial]:
        """The `count` best in that round."""
        return [trials[i] for i in np.argsort(-self.merits(trials, round_), kind="stable")[:count]]

    def _proposals(self, count: int) -> list[_Trial]:
        """The sampler learns the history anew, so a search that resumes proposes the same."""
        optuna = self.optuna
        seed = np.random.default_rng([self.study.search_seed, len(self.trials)]).integers(2**32)
        sampler = optuna.samplers.TPESampler(seed=int(seed), n_startup_trials=BATCH)
        history = optuna.create_study(sampler=sampler, direction="maximize")
        space = {key: self._distribution(*pair) for key, pair in self.ranges.items()}
        merits = self.merits(self.trials, -1).tolist() if self.trials else []
        for trial, merit in zip(self.trials, merits, strict=True):
            is_dropped = len(trial.scores) == 1
            outcome = (
                {"state": optuna.trial.TrialState.PRUNED, "intermediate_values": {0: merit}}
                if is_dropped
                else {"value": merit}
            )
            history.add_trial(
                optuna.trial.create_trial(params=trial.params, distributions=space, **outcome)
            )
        drawn = [history.ask(space).params for _ in range(count // 2)]
        # Scores are noisy, and TPE alone would settle around the first lucky ones.
        history.sampler = optuna.samplers.RandomSampler(seed=int(seed) // 2)
        drawn += [history.ask(space).params for _ in range(count - len(drawn))]
        return [
            _Trial(x, {key: self._value(key, value) for key, value in x.items()}) for x in drawn
        ]

    def _score(self, trials: list[_Trial], seeds: range, shorter: int, name: str) -> np.ndarray:
        """One round. Its budgets have as many evaluations as the study's, to share its compile."""
        scores, out = np.zeros((len(trials), len(self.budgets))), self.options.out
        for place, entry in enumerate(self.study.env):
            budget = self.budgets[entry.name]
            every = -(-budget.eval_every // shorter)
            length: Any = {budget.unit: min(every * budget.evaluations, budget.total)}
            study = dataclasses.replace(
                self.study,
                env=entry,
                first_seed=seeds.start,
                seeds=len(seeds),
                eval_every=every,
                **length,
            )
            where = out and Path(out, "trials", name + f"-{place + 1}" * (len(self.budgets) > 1))
            options = dataclasses.replace(self.options, out=where)
            outcome = run_study(study, options, self.tracer, [trial.choice for trial in trials])
            for series in series_of(outcome.contents):
                own = outcome.points[series.record["key"]].choice
                rows = [
                    all(x.choice[k] is v or x.choice[k] == v for k, v in own.items())
                    for x in trials
                ]
                scores[rows, place] = series.column("summary", self.metric).mean()
                self.steps += int(series.column("summary", "steps").sum())
        return scores

    def run_batch(self, count: int) -> None:
        """All on a short budget, and the best of them on the whole."""
        self.trials += (trials := self._proposals(count))
        name, seeds = f"{-(-len(self.trials) // BATCH):03}", self.study.seed_range[:FEW_SEEDS]
        _record(trials, self._score(trials, seeds[:1], SHORTER, f"{name}-short"))
        trials = self.best(trials, 0, math.ceil(count * KEPT / BATCH))
        _record(trials, self._score(trials, seeds, 1, name))

    def winner(self) -> _Trial:
        """The best of the finalists, over all seeds."""
        trials = self.best([trial for trial in self.trials if len(trial.scores) == 2], 1, FINALISTS)
        scores = np.stack([trial.scores[1] for trial in trials])
        if others := self.study.seed_range[FEW_SEEDS:]:
            total = FEW_SEEDS * scores + len(others) * self._score(trials, others, 1, "final")
            scores = total / self.study.seeds
        _record(trials, scores)
        return self.best(trials, 2, 1)[0]

    def table(self) -> dict[str, np.ndarray]:
        """A row for each trial, with its scores in the rounds that it reached."""
        columns = {"trial": np.arange(len(self.trials))}
        for key in self.ranges:
            columns[key] = np.array([label_of(plain(x.choice[key])) for x in self.trials], object)
        for round_, name in enumerate(("short", "whole", "all_seeds")):
            for place, env in enumerate(self.budgets):
                scores = [
                    x.scores[round_][place] if round_ < len(x.scores) else np.nan
                    for x in self.trials
                ]
                columns[name + f" {env}" * (len(self.budgets) > 1)] = np.array(scores)
        return columns


def _require_metric(tracer: Tracer, point: Point, metric: str) -> None:
    program = tracer.trace_all([point], lambda: None)[0].program
    known = sorted({*OWN, *program.run.log.curves, "auc"} - {"agent", "env", "seed", "eval_return"})
    if metric not in known and not program.hosted:  # Python may report anything
        raise unknown("metric", metric, known)


def _searched(study: Study) -> Study:
    """With a grid's values as choices, and a usual search if there is nothing to vary."""
    if len(study.agent) > 1:
        raise InputError("tune takes one agent at a time")
    search = study.search | study.grid
    if not search:
        agent = plan(study)[0].agent
        usual = _USUAL if agent.accepts("optimizer") else _USUAL_FOR_TABLES
        free = set(agent.settings_in_use()) - set(study.settings)
        search = {key: space for key, space in usual.items() if key in free}
    if not search:
        raise InputError("there is nothing to tune; give search")
    return dataclasses.replace(study, search=search, grid=None)


def tuned(given: dict[str, Any], trials: Any, metric: str, lowest: bool | None) -> Tuned:
    """`tune`, with the arguments of `sweep` in `given`."""
    import pandas as pd

    trials = coerce("trials", Rule("count", low=1, high=100_000), trials)
    study, options = api.described(given, seeds=5)
    out = options.out and Path(options.out)
    if out and folder.holds_a_sweep(out) and not (out / "trials").is_dir():
        raise InputError(f"{out} holds a sweep; choose another folder")
    search = _Search(study := _searched(study), options, metric, lowest)
    logging = search.optuna.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity(logging.WARNING)
    try:
        for first in range(0, trials, BATCH):
            search.run_batch(min(BATCH, trials - first))
    finally:
        logging.set_verbosity(verbosity)
    winner = search.winner()
    fresh = dataclasses.replace(
        study,
        search=None,
        seeds=max(study.seeds, _FRESH_SEEDS),
        first_seed=study.seed_range.stop,
    )
    # As a grid of one point, so that a longer search can add another winner to the folder.
    again = dataclasses.replace(fresh, grid={key: [x] for key, x in winner.choice.items()})
    result, table = Result.of(again, run_study(again, options, search.tracer)), search.table()
    if out:
        best = dataclasses.replace(fresh, settings=study.settings | winner.choice)
        folder.add_exports(out, {_BEST: study_text(best), _TRIALS: csv_text(table)})
    return Tuned(
        winner.choice,
        result,
        pd.DataFrame(table).infer_objects(),
        search.steps,
        out / _BEST if out else None,
    )


def tune(
    agent: Any = None,
    env: Any = None,
    *,
    trials: int = 100,
    metric: str = "final_return",
    lowest: bool | None = None,
    **options: Any,
) -> Tuned:
    """Search one agent's settings, and score the winner again on fresh seeds.

    Args:
        trials: How many settings to try. Most are dropped after one seed and half the budget.
        metric: A column of `runs`, whose mean is to be high; or low, with `lowest`.
        options: As for `sweep`. `search` has the ranges, and `seeds` is 5 by default.
    """
    known = [field.name for kind in (Study, Options) for field in dataclasses.fields(kind)]
    for name in set(options) - {*known, "study"}:
        raise unknown("argument", name, known)
    return tuned(options | {"agent": agent, "env": env}, trials, metric, lowest)

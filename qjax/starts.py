"""Runs that begin from what an earlier result learned."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qjax.analysis.data import Data, series_of
from qjax.analysis.policy import params_for
from qjax.errors import InputError
from qjax.sources import array_digest, digest
from qjax.store import folder
from qjax.study.plan import Point
from qjax.study.study import Study
from qjax.study.trace import Start, Tracer


def _starts_in(directory: Path) -> Callable[[Point], Start]:
    """Each point begins from the series with its labels, or else from the only one that is left."""
    contents = folder.read(directory)
    finished = Data(contents.manifest, series_of(contents)).having("steps")

    def start_of(point: Point) -> Start:
        fitting = finished.series
        for key, label in point.labels.items():
            fitting = [series for series in fitting if series.labels.get(key) == label] or fitting
        series = finished.subset(fitting).only(f"starting {point.name} from {directory}")
        saved = series.part("last")
        seeds = {seed: row for row, seed in enumerate(series.seeds.tolist())}
        try:
            like = params_for(point.agent, {name: x[0] for name, x in saved.items()})
        except InputError:
            raise InputError(
                f"what {series} learned in {directory} does not fit {point.name}"
            ) from None

        def params(seed: int) -> Any:
            return params_for(
                point.agent,
                {name: x[seeds.get(seed, seed % len(seeds))] for name, x in saved.items()},
                like,
            )

        return Start(params, digest(*map(array_digest, saved.values()), list(seeds)))

    return start_of


def tracer_for(study: Study) -> Tracer:
    """One that knows what the study's runs start from."""
    return Tracer(_starts_in(Path(study.start_from)) if study.start_from else None)

"""One self-contained page about a result."""

import base64
import io
import itertools
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from qjax.analysis import tables
from qjax.analysis.saved import saved_agent, saved_env
from qjax.engine import folder
from qjax.engine.files import replacing, write_text
from qjax.envs.grid import GridWorld
from qjax.errors import InputError

if TYPE_CHECKING:
    from qjax.analysis.result import Result

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("qjax.analysis", "templates"), autoescape=True
)
_MOST_LINES, _MOST_PANELS = 8, 6


class Figure(NamedTuple):
    """What a figure shows, and how to draw it."""

    about: str
    draw: Callable[[], Any]


def notebook_table(result: "Result") -> str:
    """The summary table and warnings as an HTML fragment."""
    parts: Any = _TEMPLATES.get_template("parts.html").module
    return str(parts.table(result.table(), tables.caption(result)) + parts.notes(result.warnings()))


def _metric(result: "Result") -> str:
    """Prediction agents have no policy to score, only values."""
    return (
        "value_error"
        if all("summary/true_value" in s.arrays for s in result.series)
        else "final_return"
    )


def _leaders(result: "Result", most: int) -> "Result":
    """The `most` best series, in the study's order."""
    sign = 1 if _metric(result) == "value_error" else -1
    scores = [sign * np.mean(series.column("summary", _metric(result))) for series in result.series]
    return result.subset([result.series[i] for i in sorted(np.argsort(scores)[:most])])


def _learning(result: "Result") -> Iterator[Figure]:
    shown = _leaders(result, _MOST_LINES)
    some = (
        f", for the best {len(shown.series)} of {len(result.series)}"
        if len(result.series) > _MOST_LINES
        else ""
    )
    for metric in ("eval_return", "train_return", "value_error", "start_value", "loss"):
        having = [series for series in shown.series if f"curves/{metric}" in series.arrays]
        if having:
            about = f"{metric} during training{some}"
            yield Figure(about, partial(shown.subset(having).plot, metric))
    if len(shown.series) <= 2:
        yield Figure("Every seed's greedy return", shown.plot_runs)


def _sensitivity(result: "Result") -> Iterator[Figure]:
    metric = _metric(result)
    for key in [key for key in result.varying if key not in ("agent", "env")][:_MOST_PANELS]:
        yield Figure(f"Sensitivity to {key}", partial(result.plot_sensitivity, key, metric))
    for agent in result.values("agent")[:_MOST_PANELS]:
        own = result.select(agent=agent)
        cells = np.prod([len(own.values(key)) for key in own.varying])
        if len(own.varying) == 2 and cells == len(own.series):
            yield Figure(f"{agent} over the grid", partial(own.plot_heatmap, metric=metric))


def _policies(result: "Result") -> Iterator[Figure]:
    for series in _leaders(result, _MOST_PANELS).series:
        if isinstance(saved_env(series), GridWorld) and saved_agent(series):
            yield Figure("The median run's last policy", result.subset([series]).plot_policy)


def _overall(result: "Result") -> Iterator[Figure]:
    metric, names = _metric(result), result.across_envs()
    if 1 < len(names) <= 40:
        yield Figure("Scores with intervals", partial(result.plot_intervals, metric))
    if 1 < len(names) <= _MOST_LINES:
        yield Figure("Performance profiles", partial(result.plot_profile, metric))


def _comparisons(result: "Result") -> pd.DataFrame | None:
    """The best series against each of the others."""
    metric = _metric(result)
    best, rows = result.best(metric), []
    for series in result.series:
        if series is not best.series[0]:
            found = tables.compare(result, best, result.subset([series]), metric, "mean", 0.95)
            rows.append((result.name(best.series[0]), result.name(series), *map(str, found)))
    columns = ["best", "against", f"difference in {metric}", "chance of a higher score"]
    return pd.DataFrame(rows, columns=columns) if rows else None


def _rendered(figure: Figure, path: Path) -> dict[str, str]:
    import matplotlib.pyplot as plt

    drawn, image = figure.draw().figure, io.BytesIO()
    drawn.savefig(image, format="png", dpi=130)
    plt.close(drawn)
    with replacing(path) as file:
        file.write(image.getvalue())
    return {"about": figure.about, "png": base64.b64encode(image.getvalue()).decode()}


def write_report(result: "Result", directory: Path) -> Path:
    """Write report.html. Figures are numbered, so no label of the user's reaches a path."""
    try:
        (directory / "figures").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror}") from error
    paths = (directory / "figures" / f"report-{number:02}.png" for number in itertools.count(1))

    def section(title: str, *figures: Figure, table: pd.DataFrame | None = None) -> dict[str, Any]:
        return {
            "title": title,
            "table": table,
            "figures": [_rendered(f, next(paths)) for f in figures],
        }

    sections, several = [], len(result.values("env")) > 1
    for env, part in result.by_env():
        where = f": {env}" if several else ""
        sections += [
            section(f"Learning curves{where}", *_learning(part)),
            section(f"Sensitivity{where}", *_sensitivity(part)),
            section(f"Comparisons{where}", *_overall(part), table=_comparisons(part)),
            section(f"Policies{where}", *_policies(part)),
        ]
    if several:
        sections.append(section("Across environments", *_overall(result)))
    page = _TEMPLATES.get_template("report.html").render(
        title=result.manifest["name"]
        or f"{', '.join(result.values('agent'))} on {', '.join(result.values('env'))}",
        manifest=result.manifest,
        overview=result.table(),
        caption=tables.caption(result),
        warnings=result.warnings(),
        sections=[part for part in sections if part["figures"] or part["table"] is not None],
        command=shlex.join(["qjax", "sweep", folder.STUDY, "--out", "again"]),
    )
    write_text(directory / "report.html", page)
    return directory / "report.html"

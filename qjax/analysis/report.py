"""One self-contained page about a result."""

import base64
import io
import itertools
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from qjax.analysis import tables
from qjax.analysis.data import Data, Series
from qjax.analysis.task_table import task_table
from qjax.errors import InputError
from qjax.store import folder
from qjax.store.files import free_name, make_folder, write_bytes, write_text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("qjax.analysis", "templates"), autoescape=True
)
_MOST_LINES, _MOST_PANELS, _MOST_ROWS, _MOST_WARNINGS = 40, 6, 500, 50
_MARK = "written by qjax report"
Drawer = Callable[[Series], Callable[[], Any] | None]  # how to draw a series' policy, if it can be


class Figure(NamedTuple):
    """What a figure shows, and how to draw it."""

    about: str
    draw: Callable[[], Any]


def notebook_table(data: Data) -> str:
    """The summary table and warnings as an HTML fragment."""
    parts: Any = _TEMPLATES.get_template("parts.html").module
    return str(
        parts.table(tables.grid_of(tables.overview(data)), tables.caption(data))
        + parts.notes(tables.warnings(data))
    )


def main_metric(data: Data) -> str:
    """Prediction agents have no policy to score, only values; and some tasks never end."""
    finished = [series for series in data.series if series.seeds.size]
    if finished and all(series.has("summary", "true_value") for series in finished):
        return "value_error"
    return (
        "reward_per_step" if finished and all(map(tables.never_ends, finished)) else "final_return"
    )


def _leaders(data: Data, most: int) -> tuple[Data, str]:
    """Up to `most` agents and settings, every agent's best among them, and words for that."""
    groups = data.across_envs()
    if len(groups) <= most or not len(data.seeds):
        return data.subset(
            [x for members in list(groups.values())[: max(most, 1)] for x in members]
        ), ""
    chosen = set(map(id, tables.best_of_each(data, main_metric(data))))
    others = [
        members
        for members in tables.ranking(data, main_metric(data), "mean")
        if id(members[0]) not in chosen
    ]
    chosen |= {
        id(x) for members in others[: max(most - len(data.values("agent")), 0)] for x in members
    }
    shown = data.subset([series for series in data.series if id(series) in chosen])
    return shown, f", for the best {len(shown.across_envs())} of {len(groups):,}"


def _learning(data: Data) -> Iterator[Figure]:
    from qjax.analysis import figures

    shown, some = _leaders(data, _MOST_LINES if len(data.across_envs()) <= _MOST_LINES else 10)
    known = {
        name[7:]
        for x in shown.series
        for name in (*x.arrays, *x.under_way)
        if name.startswith("curves/")
    }
    first = (
        ["reward_per_step"]
        if main_metric(data) == "reward_per_step"
        else ["eval_return", "train_return"]
    )
    usual = ["value_error", "start_value", "loss", "gradient_norm", "action_gap"]
    for metric in [*first, *tables.reported(shown), *usual]:
        if metric in known:
            yield Figure(
                f"{metric} during training{some}",
                partial(figures.curves, shown, metric, "mean", None),
            )
    if len(shown.across_envs()) <= 2 and known:
        yield Figure(
            "Every seed's greedy return", partial(figures.every_run, shown, first[0], None)
        )


def _sensitivity(data: Data) -> Iterator[Figure]:
    from qjax.analysis import figures

    metric = main_metric(data)
    keys = [key for key in data.varying if key not in ("agent", "env")]
    for key in keys:
        others = {data.name(series, (key, "env")) for series in data.series}
        is_legible = len(others) <= _MOST_LINES or len(others) > len(data.across_envs()) / 2
        shown = data if is_legible else data.subset(_best_for_each_value(data, key, metric))
        about = f"Sensitivity to {key}" + (
            "" if is_legible else ", at the best of the other settings"
        )
        yield Figure(about, partial(figures.sensitivity, shown, key, metric, "mean", None))
    for agent in data.values("agent")[:_MOST_PANELS]:
        own = data.select(agent=agent)
        varied = [key for key in own.varying if key != "env"]
        if len(varied) == 2 and np.prod([len(own.values(key)) for key in own.varying]) == len(
            own.series
        ):
            yield Figure(
                f"{agent} over the grid",
                partial(figures.heatmap, own, None, None, metric, "mean", None),
            )


def _best_for_each_value(data: Data, key: str, metric: str) -> list[Series]:
    best: dict[Any, list[Series]] = {}
    for members in tables.ranking(data, metric, "mean"):
        best.setdefault((members[0].labels["agent"], members[0].labels.get(key)), members)
    return [series for members in best.values() for series in members]


def _overall(data: Data) -> Iterator[Figure]:
    from qjax.analysis import figures

    (shown, some), metric = _leaders(data, _MOST_LINES), main_metric(data)
    if len(shown.across_envs()) > 1:
        yield Figure(
            f"Scores with intervals{some}",
            partial(figures.intervals, shown, metric, "mean", None, None),
        )
        yield Figure(
            f"Performance profiles{some}", partial(figures.profile, shown, metric, None, None)
        )


def _comparisons(data: Data) -> tables.Rows:
    """In each environment, the best series against the others."""
    rows, metric = [], main_metric(data)
    for env, part in _leaders(data, _MOST_LINES)[0].by_env():
        best, *others = (members[0] for members in tables.ranking(part, metric, "mean"))
        for series in others:
            try:
                found = tables.compare(
                    part, part.subset([best]), part.subset([series]), metric, "mean", 0.95
                )
            except InputError:  # no seeds in common
                continue
            names = {"best": part.name(best), "against": part.name(series)}
            scores = {
                f"difference in {metric}": str(found[0]),
                "chance of a higher score": str(found[1]),
            }
            rows.append(
                ({"env": env} if "env" in data.varying else {})
                | names
                | scores
                | {"they differ in": found.differing()}
            )
    return rows


def _rendered(figure: Figure, path: Path) -> dict[str, Any]:
    import matplotlib.pyplot as plt

    drawn, image = figure.draw().figure, io.BytesIO()
    drawn.savefig(image, format="png", dpi=130, metadata={"Software": _MARK})
    is_wide = drawn.get_figwidth() > 8
    plt.close(drawn)
    write_bytes(free_name(path, _MARK.encode()), image.getvalue())
    return {
        "about": figure.about,
        "png": base64.b64encode(image.getvalue()).decode(),
        "is_wide": is_wide,
    }


def write_report(data: Data, directory: Path, policy_drawer: Drawer) -> Path:
    """Write report.html, under another name if that is someone else's file.

    Figures are numbered, so no label of the user's reaches a path.
    """
    make_folder(directory / "figures")
    paths = (directory / "figures" / f"report-{number:02}.png" for number in itertools.count(1))

    def section(title: str, *figures: Figure, **more: Any) -> dict[str, Any]:
        return {
            "title": title,
            "figures": [_rendered(figure, next(paths)) for figure in figures],
        } | more

    sections = [section("Learning curves", *_learning(data))]
    if len(data.seeds):
        done, metric = data.having(main_metric(data)), main_metric(data)
        best, rows = done.subset(tables.best_of_each(done, metric)), _comparisons(done)
        if len(done.values("env")) > 1:
            table = task_table(best, metric, "mean", None)
            caption = f"Mean {metric} of each agent's best setting. Bold: the best and its ties."
            sections.append(section("By task", table=table.grid, bold=table.bold, caption=caption))
        caption = "Paired by seed [95% interval]. Being picked on these seeds flatters the best."
        drawers = filter(
            None,
            map(
                policy_drawer,
                (done if len(done.series) <= _MOST_PANELS else best).series[:_MOST_PANELS],
            ),
        )
        sections += [
            section("Sensitivity", *_sensitivity(done)),
            section(
                "Comparisons", *_overall(done), table=rows and tables.grid_of(rows), caption=caption
            ),
            section(
                "Policies", *(Figure("The median run's last policy", draw) for draw in drawers)
            ),
        ]
    (listed, some), warnings = _leaders(data, _MOST_ROWS), tables.warnings(data)
    more = [f"… and {len(warnings) - _MOST_WARNINGS:,} more."] * (len(warnings) > _MOST_WARNINGS)
    page = _TEMPLATES.get_template("report.html").render(
        title=data.manifest["name"]
        or f"{', '.join(data.values('agent'))} on {', '.join(data.values('env'))}",
        mark=_MARK,
        manifest=data.manifest,
        overview=tables.grid_of(tables.overview(listed)),
        caption=tables.caption(data) + some,
        warnings=warnings[:_MOST_WARNINGS] + more,
        sections=[part for part in sections if part["figures"] or part.get("table")],
        command=shlex.join(["qjax", "sweep", folder.STUDY, "--out", "again"]),
    )
    write_text(path := free_name(directory / "report.html", _MARK.encode()), page)
    return path

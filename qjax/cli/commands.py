"""What the commands do that run a study or read its result."""

import importlib
import os
import shutil
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import jax

from qjax import api
from qjax.analysis import tables, text
from qjax.backends import team
from qjax.cli.arguments import once, split_values
from qjax.errors import InputError
from qjax.result import Result
from qjax.store.files import free_name


def _print_in_parts(grid: text.Grid, labels: list[str]) -> None:
    """Split a table that is wider than the terminal, so that no number is folded."""
    columns = {column[0]: column for column in zip(*grid, strict=True)}
    widths = {name: 3 + max(map(len, column)) for name, column in columns.items()}
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else 200
    labels = [x for x in labels if x in columns]
    parts = [list(labels)]
    for name in [name for name in columns if name not in labels]:
        if parts[-1] != labels and sum(widths[x] for x in [*parts[-1], name]) > room:
            parts.append(list(labels))
        parts[-1].append(name)
    print(
        *(text.plain_text(list(zip(*(columns[x] for x in part), strict=True))) for part in parts),
        sep="\n\n",
    )


def _print_result(result: Result) -> None:
    print(tables.caption(result))
    _print_in_parts(tables.grid_of(tables.overview(result)), result.keys)
    for kind, lines in (("warning:", result.warnings()), ("note:", result.notes)):
        for line in lines:
            print(kind, line)


def _names(flags: list[str] | None) -> list[str] | None:
    if flags is None:
        return None
    names = [
        name for flag in flags for name in ([flag] if os.path.isfile(flag) else split_values(flag))
    ]
    return names or [""]


def _join_job(arguments: Namespace) -> None:
    by_hand = arguments.coordinator, arguments.processes, arguments.process_id
    if not arguments.distributed and by_hand == (None,) * 3:
        return
    if not arguments.distributed and None in by_hand:
        raise InputError("--coordinator, --processes and --process-id go together")
    try:
        jax.distributed.initialize(*by_hand, coordinator_bind_address=arguments.coordinator)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"cannot join a distributed job: {error}") from error


def _study_arguments(arguments: Namespace) -> dict[str, Any]:
    """The flags as the arguments of `qjax.sweep`."""
    # Each worker thread then computes for itself, with no hand-over at every Gymnasium step.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    api.cache_compilations()
    search = once(arguments.search, "--search")
    grid = once(getattr(arguments, "grid", []), "--grid")
    return vars(arguments) | {
        "agent": _names(arguments.agent),
        "env": _names(arguments.env),
        "settings": once(arguments.set, "--set"),
        "grid": {key: split_values(text) for key, text in grid.items()},
        "search": {
            k: v if len(split_values(v)) == 1 else split_values(v) for k, v in search.items()
        },
    }


def _sweep(arguments: Namespace) -> None:
    given = _study_arguments(arguments)
    _join_job(arguments)
    study, options = api.described(given)
    result = Result.of(study, api.run_study(study, options))
    if team.is_leader():
        _print_result(result)
        if result.seconds:
            print(
                "Compiled in {compile:.2f} s and ran in {run:.2f} s.".format(**result.seconds),
                end=" ",
            )
        print(f"The result is in {arguments.out}")


def _tune(arguments: Namespace) -> None:
    from qjax.tuning import tuned

    found = tuned(_study_arguments(arguments), arguments.trials, arguments.metric, arguments.lowest)
    print(
        f"The best of {len(found.trials)} trials:",
        ", ".join(f"{k}={v}" for k, v in found.settings.items()),
    )
    print("On fresh seeds:")
    _print_result(found.result)
    print(f"Its study is {found.path}")


def _report(arguments: Namespace) -> None:
    import matplotlib

    matplotlib.use("agg")
    result = api.load(*arguments.directory)
    if missing := sum(len(series.missing) for series in result.series):
        print(f"{missing:,} runs are not finished; the report says which")
    print(result.report(arguments.directory[0]))


def _reads_as(text: str, value: Any) -> bool:
    try:
        return float(text) == value
    except ValueError:
        return text.lower() == str(value).lower()


def _picked(arguments: Namespace) -> tuple[Result, int, str]:
    """The run that the flags pick. Its own code is imported if they name it, or if it is here."""

    def is_trusted(reference: str) -> bool:
        module = Path(reference.partition(":")[0].partition(".")[0])
        is_here = ":" in reference and (os.path.isfile(f"{module}.py") or os.path.isdir(module))
        return (
            reference in (arguments.env, arguments.agent)
            or is_here
            and module.name not in sys.stdlib_module_names
        )

    result = Result(api.read(arguments.directory), is_trusted)
    which = "last" if arguments.last else "best"
    wanted = {"agent": arguments.agent, "env": arguments.env or result.values("env")[0]}
    for key, typed in (wanted | dict(arguments.where)).items():
        values = result.values(key) if key in result.keys else []
        if typed is not None and not (":" in typed and len(values) == 1):
            result = result.select({key: next((v for v in values if _reads_as(typed, v)), typed)})
    return *result.top_run(which, arguments.seed), which


def _play(arguments: Namespace) -> None:
    from qjax.analysis.playback import MARK

    chosen, seed, which = _picked(arguments)
    path = free_name(
        Path(arguments.directory, "learning.gif" if arguments.learning else "play.gif"), MARK
    )
    if arguments.learning:
        importlib.import_module("matplotlib").use("agg")
        print(f"{chosen.animate(path, seed)}: {chosen.series[0]}, seed {seed}")
    else:
        score = chosen.play(path, seed, which)
        print(f"{path}: {chosen.series[0]}, seed {seed}, {which} policy, return {score:g}")


def _export(arguments: Namespace) -> None:
    chosen, seed, which = _picked(arguments)
    path = chosen.export(arguments.to, seed, which)
    print(f"{path}: {chosen.series[0]}, seed {seed}, {which} policy")


def run(arguments: Namespace) -> None:
    """The command that `arguments` name."""
    here = {"sweep": _sweep, "tune": _tune, "report": _report, "play": _play, "export": _export}
    if arguments.command in here:
        return here[arguments.command](arguments)
    return importlib.import_module(
        "qjax.cli." + ("listing" if arguments.command == "list" else "solve")
    ).run(arguments)

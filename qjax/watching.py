"""What a sweep shows while it runs: a progress display, TensorBoard files and a callback."""

import collections
import contextlib
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from qjax.analysis.stats import format_number
from qjax.backends import team
from qjax.backends.work import Rows, RunId, Segment
from qjax.errors import require
from qjax.sources import digest
from qjax.types import Json

Callback = Callable[[Json], Any]
_MOST_BARS = 12


class Display:
    """A bar for each agent, with the mean of its runs' latest greedy returns."""

    def __init__(self, bars: Any, names: dict[str, str], runs: list[RunId]) -> None:
        totals = collections.Counter(names[run.key] for run in runs)
        self.bars, self.names = bars, names
        self.tasks = {
            name: bars.add_task(name, total=total, score="") for name, total in totals.items()
        }
        self.shares: dict[str, dict[RunId, float]] = collections.defaultdict(dict)
        self.latest: dict[str, dict[RunId, float]] = collections.defaultdict(dict)
        self.sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2))

    def show(self, rows: Rows, evaluations: np.ndarray, share: float) -> None:
        """Note how those runs stand."""
        returns = rows.arrays["curves/eval_return"][
            np.arange(len(rows.runs)), evaluations - 1
        ].tolist()
        for run, value, count in zip(rows.runs, returns, evaluations.tolist(), strict=True):
            name = self.names[run.key]
            self.sums[name] += (
                share - self.shares[name].get(run, 0),
                value - self.latest[name].get(run, 0) if count else 0,
            )
            self.shares[name][run] = share
            if count:
                self.latest[name][run] = value
        for name in {self.names[run.key] for run in rows.runs}:
            (done, total), scored = self.sums[name], len(self.latest[name])
            self.bars.update(
                self.tasks[name],
                completed=done,
                score=f"return {format_number(total / scored)}" if scored else "",
            )


@contextlib.contextmanager
def _displaying(
    labels: dict[str, Json], runs: list[RunId], wanted: bool
) -> Iterator[Display | None]:
    if (
        not wanted
        or not team.is_leader()
        or not (sys.stderr.isatty() or "ipykernel" in sys.modules)
    ):
        yield None
        return
    from rich import progress
    from rich.console import Console

    several = len({each["env"] for each in labels.values()}) > 1
    names = {key: each["agent"] + f" on {each['env']}" * several for key, each in labels.items()}
    names = (
        names
        if len(set(names.values())) <= _MOST_BARS
        else dict.fromkeys(names, f"{len(runs):,} runs")
    )
    text = (
        progress.TextColumn(f"{{task.{field}}}", markup=False)
        for field in ("description", "fields[score]")
    )
    columns = (
        next(text),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        next(text),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
    ) as bars:
        yield Display(bars, names, runs)


class Board:
    """TensorBoard's files: a folder for each series, and in it one for each seed."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.library = directory, require("tensorboardX", "tensorboard")
        self.writers: dict[Path, Any] = {}

    def add(self, labels: Json, seed: int, rows: list[Json], is_last: bool) -> None:
        """Append those rows of one run."""
        text = " ".join(
            str(x) if key in ("agent", "env") else f"{key}={x}" for key, x in labels.items()
        )
        safe = re.sub(r"[^\w=. -]|^\.", "_", text)[:80]
        folder = (
            self.directory
            / (safe if safe == text else f"{safe} {digest(text)[:6]}")
            / f"seed {seed}"
        )
        if folder not in self.writers:
            folder.mkdir(parents=True, exist_ok=True)
            files = self.library.event_file_writer.EventsWriter
            self.writers[folder] = files(str(folder / "events"), f".{len(list(folder.iterdir()))}")
        event, summary = self.library.proto.event_pb2.Event, self.library.proto.summary_pb2.Summary
        for row in rows:
            values = [summary.Value(tag=name, simple_value=value) for name, value in row.items()]
            self.writers[folder].write_event(
                event(wall_time=time.time(), step=row["steps"], summary=summary(value=values))
            )
        self.writers[folder].flush()
        if is_last or len(self.writers) > 200:
            self.writers.pop(folder).close()

    def close(self) -> None:
        """Close every file."""
        while self.writers:
            self.writers.popitem()[1].close()


@contextlib.contextmanager
def watching(
    labels: dict[str, Json],
    runs: list[RunId],
    told: dict[RunId, int],
    progress: bool,
    board: Board | None,
    callback: Callback | None,
) -> Iterator[Callable[[Segment], None]]:
    """What hears of each segment. `told` counts the evaluations that an earlier process saw."""

    def tell(rows: Rows, evaluations: np.ndarray, is_last: bool) -> None:
        curves = {name[7:]: x for name, x in rows.arrays.items() if name.startswith("curves/")}
        for place, (run, count) in enumerate(zip(rows.runs, evaluations.tolist(), strict=True)):
            columns = (x[place, told.get(run, 0) : count].tolist() for x in curves.values())
            new = [dict(zip(curves, row, strict=True)) for row in zip(*columns, strict=True)]
            told[run] = count
            if board is not None and (new or is_last):
                board.add(labels[run.key], run.seed, new, is_last)
            for row in new if callback else ():
                callback(row | labels[run.key] | {"seed": run.seed})  # type: ignore[misc]

    def watch(segment: Segment) -> None:
        for rows in filter(None, [*segment.finished, segment.under_way]):
            is_last = rows is not segment.under_way
            whole = np.full(len(rows.runs), rows.arrays["curves/steps"].shape[1])
            evaluations = whole if is_last else rows.arrays["evaluations"]
            if display is not None:
                display.show(rows, evaluations, 1 if is_last else segment.share / len(rows.runs))
            if board or callback:
                tell(rows, evaluations, is_last)

    with (
        _displaying(labels, runs, progress) as display,
        contextlib.closing(board) if board else contextlib.nullcontext(),
    ):
        yield watch

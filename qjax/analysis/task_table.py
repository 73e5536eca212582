"""A paper's table: a row for each task, a column for each agent, and the winners in bold."""

import dataclasses
import math
from pathlib import Path

from qjax.analysis import tables, text
from qjax.analysis.data import Data
from qjax.analysis.stats import Estimate
from qjax.errors import InputError
from qjax.store.files import write_text


def written(content: str, path: str | Path | None) -> str:
    """`content`, after writing it to `path` if there is one."""
    if path is not None:
        write_text(Path(path), content)
    return content


@dataclasses.dataclass(frozen=True)
class TaskTable:
    """Scores with 95% intervals. Bold marks each task's best, and any that its paired interval
    cannot tell from that."""

    grid: text.Grid
    bold: frozenset[tuple[int, int]]

    def to_markdown(self, path: str | Path | None = None) -> str:
        """As Markdown, also written to `path` if given."""
        return written(text.markdown_text(self.grid, self.bold), path)

    def to_latex(self, path: str | Path | None = None) -> str:
        """As a `tabular` for the booktabs package."""
        return written(text.latex_text(self.grid, self.bold), path)

    __str__ = __repr__ = _repr_markdown_ = to_markdown


def _rounded_alike(row: list[Estimate | None]) -> list[str]:
    """To the second digit of the row's widest interval."""
    widths = [x.high - x.low for x in row if x and 0 < x.high - x.low < math.inf]
    decimals = max(1 - math.floor(math.log10(max(widths))), 0) if widths else None
    spec = "" if decimals is None or decimals > 6 else f"z.{decimals}f"
    return [format(x, spec) if x else "" for x in row]


def task_table(data: Data, metric: str, statistic: str, lowest: bool | None) -> TaskTable:
    """`data` must have one setting of each agent in each task."""
    data = data.having(metric)
    agents, grid, bold = data.values("agent"), [], set()
    for row, (env, part) in enumerate(data.by_env(), 1):
        best = part.subset(tables.ranking(part, metric, statistic, lowest)[0])
        cells: list[Estimate | None] = []
        for column, agent in enumerate(agents, 1):
            if agent not in part.values("agent"):
                cells.append(None)
                continue
            own = part.select(agent=agent)
            cells.append(tables.estimates([own.only("a table of tasks")], metric, statistic)[0])
            try:
                value, low, high = tables.compare(
                    part, best, own, metric, statistic, 0.95
                ).difference
            except InputError:  # no seeds in common
                continue
            if value == 0 or low <= 0 <= high:
                bold.add((row, column))
        grid.append([env, *_rounded_alike(cells)])
    return TaskTable([["task", *agents], *grid], frozenset(bold))

"""Tables as CSV, Markdown and LaTeX, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "\n": " ",
} | {special: "\\" + special for special in "&%$#_{}"}
Grid = Sequence[Sequence[Any]]  # the header, then the rows
Cells = Collection[tuple[int, int]]  # by row and column of a grid


def _cell(value: Any) -> Any:
    """A quote in front keeps a spreadsheet from running text as a formula."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return "" if value is None or value != value else value


def _cells(column: np.ndarray) -> list[Any]:
    if column.dtype.kind in "iu":
        return column.tolist()
    if column.dtype.kind != "f":
        values = column.tolist()
        known = {
            id(value): _cell(value) for value in {id(value): value for value in values}.values()
        }
        return [known[id(value)] for value in values]
    distinct, places = np.unique(column, return_inverse=True)  # many repeat, and printing is slow
    return np.where(np.isnan(distinct), "", distinct.astype(str)).astype(object)[places].tolist()


def csv_text(columns: Mapping[str, np.ndarray]) -> str:
    """Booleans are `true` and `false`, and a missing value is an empty cell."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))
    return text.getvalue()


def _marked(grid: Grid, escape: Any, bold: Cells, form: str) -> list[list[str]]:
    texts = [[escape(str(cell)) for cell in row] for row in grid]
    for row, column in bold:
        texts[row][column] = form % texts[row][column]
    return texts


def markdown_text(grid: Grid, bold: Cells = ()) -> str:
    """A GitHub-flavoured table."""

    def escape(text: str) -> str:
        specials = r"[\\`*<>|$&~]|(?<![^\W_])_|_(?![^\W_])|\](?=\()"
        return re.sub(specials, r"\\\g<0>", text).replace("\n", " ")

    header, *body = ("| " + " | ".join(row) + " |" for row in _marked(grid, escape, bold, "**%s**"))
    return "\n".join([header, "|" + "---|" * len(grid[0]), *body]) + "\n"


def latex_text(grid: Grid, bold: Cells = ()) -> str:
    """A `tabular` for the booktabs package."""

    def escape(text: str) -> str:
        return re.sub(r"(?<![\w-])-(?=\d|inf)", "$-$", text.translate(str.maketrans(_LATEX)))

    header, *body = (
        " & ".join(row) + r" \\" for row in _marked(grid, escape, bold, r"\textbf{%s}")
    )
    opening = r"\begin{tabular}{" + "l" * len(grid[0]) + "}"
    lines = [opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def plain_text(grid: Grid) -> str:
    """With its columns lined up."""
    texts = [[str(cell) for cell in row] for row in grid]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in texts)

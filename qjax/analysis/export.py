"""Tables as CSV, Markdown and LaTeX, in which users' text stays text."""

import re
from typing import Any

import pandas as pd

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


def _cell(value: Any) -> Any:
    """A quote in front keeps a spreadsheet from running text as a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def csv_text(table: pd.DataFrame) -> str:
    """Booleans are `true` and `false`, and a missing value is an empty cell."""
    safe = table.copy()
    for name, column in table.items():
        if column.dtype.kind not in "iuf":
            safe[name] = column.astype(object).map(
                {x: _cell(x) for x in column.dropna().unique().tolist()}
            )
    return safe.rename(columns=_cell).to_csv(index=False, lineterminator="\n")


def _rows(table: pd.DataFrame) -> list[list[str]]:
    return [[str(cell) for cell in row] for row in [table.columns, *table.to_numpy()]]


def markdown_text(table: pd.DataFrame) -> str:
    """A GitHub-flavoured table."""

    def escape(text: str) -> str:
        specials = r"[\\`*<>|$&~]|(?<![^\W_])_|_(?![^\W_])|\](?=\()"
        return re.sub(specials, r"\\\g<0>", text).replace("\n", " ")

    header, *body = ("| " + " | ".join(map(escape, row)) + " |" for row in _rows(table))
    return "\n".join([header, "|" + "---|" * len(table.columns), *body]) + "\n"


def latex_text(table: pd.DataFrame) -> str:
    """A `tabular` for the booktabs package."""
    escapes = str.maketrans(_LATEX)
    header, *body = (" & ".join(x.translate(escapes) for x in row) + r" \\" for row in _rows(table))
    opening = r"\begin{tabular}{" + "l" * len(table.columns) + "}"
    lines = [opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"

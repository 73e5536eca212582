"""Reading the maps that people type, or save from a spreadsheet."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qjax.errors import InputError

MAX_CELLS = 250_000
_MAX_BYTES = 8 * MAX_CELLS
_MEANINGS = {letter: letter for letter in "SG.#CH"} | {"F": ".", " ": ".", "*": "#", "X": "#"}
_LEGEND = "S start, G goal, . or F free, # or X or * wall, C cliff, H hole"
_BLANK = re.compile(r'[\s,;"]*')


class Row(NamedTuple):
    """A row's line, its cells as they were typed, and the column of each in an editor."""

    line: int
    cells: list[str]
    columns: list[int]


def read_text(path: Path, limit: int, kind: str) -> str:
    """A typed file's text, refusing one of more than `limit` bytes before reading it."""
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path}: a {kind} may have at most {limit:,} bytes")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}: line {line} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"cannot read the {kind} {path}: {error.strerror}") from error


def read_map(path: Path) -> str:
    """The text of a map file."""
    return read_text(path, _MAX_BYTES, "map")


def _place(row: Row, cell: int) -> str:
    column = row.columns[cell] if cell < len(row.columns) else row.columns[-1] + 1
    return f"line {row.line}, column {column}"


def _is_title(text: str) -> bool:
    """A line of words. A row of one unknown letter, or with a slip in it, is no title."""
    letters = re.sub(r'[\s,;"]', "", text).upper()
    foreign = [letter for letter in letters if letter not in _MEANINGS]
    has_words = sum(map(str.isalpha, foreign)) >= 3 and len(set(foreign)) > 1
    return has_words and 2 * len(foreign) > len(letters) or text.strip().lower().startswith("sep=")


def _delimited(number: int, text: str, delimiter: str) -> Row:
    cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    columns = [found.end() + 1 for found in re.finditer(f'(?:^|{delimiter}) *"?', text)]
    return Row(number, [cell.strip() or " " for cell in cells], columns)


def _cut(lines: list[tuple[int, str]], columns: Sequence[Sequence[int]]) -> list[Row]:
    pairs = zip(lines, columns, strict=True)
    return [Row(n, [text[i] for i in at], [i + 1 for i in at]) for (n, text), at in pairs]


def _rows(lines: list[tuple[int, str]]) -> list[Row]:
    """Cells between delimiters, or between spaces, or one for each character."""
    typed = [text for _, text in lines if text.strip()]
    for delimiter in ",;\t":
        if any(delimiter in text.strip() for text in typed) or all(delimiter in x for x in typed):
            rows = [
                _delimited(number, text, delimiter)
                for number, text in lines
                if delimiter in text or text.strip()
            ]
            if (
                all(len(cell) == 1 for row in rows for cell in row.cells)
                or delimiter != "\t"
                and all(sum(cell != " " for cell in row.cells) > 1 for row in rows)
            ):
                return _without_margins(rows)
    lines = [
        (n, re.sub(r'[,;"\t]', " ", text).rstrip())
        for n, text in lines
        if not _BLANK.fullmatch(text)
    ]
    marks = [[found.start() for found in re.finditer(r"\S", text)] for _, text in lines]
    are_apart = all(len(word) == 1 for _, text in lines for word in text.split())
    if are_apart and len(set(map(len, marks))) == 1 or not any(" " in x.strip() for _, x in lines):
        return _cut(lines, marks)
    first, step = min(at[0] for at in marks), 1
    if are_apart and all((i - first) % 2 == 0 for at in marks for i in at):
        step = 2  # spaces between the cells, and some cells left blank
    columns = [range(first, len(text), step) for _, text in lines]
    return _cut(lines, columns)


def _without_margins(rows: list[Row]) -> list[Row]:
    """Where free cells are written out, an empty row or edge is a spreadsheet's margin."""
    if not any(cell in ".Ff" for row in rows for cell in row.cells):
        return rows
    rows = [row for row in rows if set(row.cells) != {" "}]
    used = [index for row in rows for index, cell in enumerate(row.cells) if cell != " "]
    kept = slice(min(used), max(used) + 1)
    return [Row(row.line, row.cells[kept], row.columns[kept]) for row in rows]


def parse_map(text: str) -> tuple[np.ndarray, list[Row]]:
    """The map's cells as the letters `SG.#CH`, and where each stood in the text."""
    lines = list(enumerate(text.splitlines(), 1))
    typed = [(n, line) for n, line in lines if not _BLANK.fullmatch(line)]
    if not typed:
        raise InputError(f"line 1, column 1: the map is empty ({_LEGEND})")
    first = next((index for index, (_, line) in enumerate(typed) if not _is_title(line)), 0)
    if (size := sum(len(re.sub(r'[\s,;"]', "", line)) for _, line in typed[first:])) > MAX_CELLS:
        raise InputError(f"the map has {size:,} cells; the limit is {MAX_CELLS:,}")
    title = typed[first - 1] if first else (0, "")
    rows = _rows(lines[title[0] :])
    if first and title[0] + 1 == rows[0].line and len(title[1].strip()) == len(rows[0].cells):
        raise InputError(
            f"line {title[0]}, column 1: this is as wide as the map but has unknown letters;"
            " if it is a title, put a blank line after it"
        )
    if first and set(rows[0].cells) == {" "}:
        raise InputError(
            f"line {rows[0].line}, column 1: this empty row may be free cells or a gap under the"
            " title; write . for free cells, or take the title out"
        )
    for row in rows:
        for index, cell in enumerate(row.cells):
            if not cell.isascii() or cell.upper() not in _MEANINGS:
                raise InputError(f"{_place(row, index)}: unknown letter {cell!r} ({_LEGEND})")
        if len(row.cells) != (width := len(rows[0].cells)):
            raise InputError(
                f"{_place(row, min(len(row.cells), width))}: this row has {len(row.cells)}"
                f" cells, but line {rows[0].line} has {width}"
            )
    if len(rows) * width > MAX_CELLS:
        raise InputError(f"the map has {len(rows) * width:,} cells; the limit is {MAX_CELLS:,}")
    cells = np.array([[_MEANINGS[cell.upper()] for cell in row.cells] for row in rows])
    starts = np.argwhere(cells == "S").tolist()
    if len(starts) > 1:
        where = _place(rows[starts[1][0]], starts[1][1])
        raise InputError(f"{where}: a second start S; a map has exactly one")
    for letter, name in (("S", "start"), ("G", "goal")):
        if not (cells == letter).any():
            span = f"{_place(rows[0], 0)} to {_place(rows[-1], width - 1)}"
            raise InputError(f"no {name} {letter} from {span}")
    return cells, rows


def shortest_route(cells: np.ndarray, rows: list[Row], start: int, successors: np.ndarray) -> int:
    """The fewest moves, `[S, 4]`, from the start to a goal. Refuses a map that has no route."""
    letters, moves = cells.reshape(-1).tolist(), successors.tolist()
    seen, frontier, length = {start}, {start}, 0
    while frontier:
        reached, length = {there for here in frontier for there in moves[here]} - seen, length + 1
        if any(letters[there] == "G" for there in reached):
            return length
        seen |= reached
        frontier = {there for there in reached if letters[there] != "H"}
    goal_row, goal = np.argwhere(cells == "G")[0].tolist()
    row, column = divmod(start, cells.shape[1])
    raise InputError(
        f"{_place(rows[goal_row], goal)}: the goal cannot be reached from the start at"
        f" {_place(rows[row], column)}"
    )

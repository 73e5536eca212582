"""Reading the maps that people type."""

import re
from pathlib import Path

import numpy as np

from qjax.errors import InputError

MAX_CELLS = 250_000
_MAX_BYTES = 8 * MAX_CELLS
_LETTERS = "SG.F#CH"
_SEPARATOR = re.compile(r"[\s,;]")
_LEGEND = "S start, G goal, . or F free, # wall, C cliff, H hole"

Lines = list[tuple[int, str]]  # each row's line number and text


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


def _place(lines: Lines, row: int, cell: int) -> str:
    """The line and column of a cell, as an editor shows them."""
    number, text = lines[row]
    columns = [index for index, letter in enumerate(text, 1) if not _SEPARATOR.match(letter)]
    return f"line {number}, column {columns[cell] if cell < len(columns) else columns[-1] + 1}"


def _is_title(text: str) -> bool:
    """A line of words. One stray letter in a row is a typing slip, and must not be skipped."""
    letters = _SEPARATOR.sub("", text).upper()
    foreign = [letter for letter in letters if letter not in _LETTERS]
    return sum(map(str.isalpha, foreign)) >= 3 and 2 * len(foreign) > len(letters)


def parse_map(text: str) -> tuple[np.ndarray, Lines]:
    """The map's cells as upper-case letters, and where each row stood in the text.

    Case, blank lines, title lines above the map, and spaces, commas or semicolons between all
    cells make no difference.
    """
    lines = [(n, line) for n, line in enumerate(text.splitlines(), 1) if _SEPARATOR.sub("", line)]
    first = next((index for index, (_, line) in enumerate(lines) if not _is_title(line)), 0)
    titles, lines = lines[:first], lines[first:]
    rows = [_SEPARATOR.sub("", line) for _, line in lines]
    if not rows:
        raise InputError(f"line 1, column 1: the map is empty ({_LEGEND})")
    if sum(map(len, rows)) > MAX_CELLS:
        raise InputError(f"the map has {sum(map(len, rows)):,} cells; the limit is {MAX_CELLS:,}")
    if titles and len(titles[-1][1].strip()) == len(rows[0]) and titles[-1][0] + 1 == lines[0][0]:
        raise InputError(
            f"line {titles[-1][0]}, column 1: this is as wide as the map but has unknown letters;"
            " if it is a title, put a blank line after it"
        )
    for index, row in enumerate(rows):
        if stray := re.search(f"[^{_LETTERS}]", row, re.IGNORECASE | re.ASCII):
            where = _place(lines, index, stray.start())
            raise InputError(f"{where}: unknown letter {stray.group()!r} ({_LEGEND})")
        pieces = re.split(r"\s*[,;]\s*|\s+", lines[index][1].strip().strip(",;"))
        if len(pieces) > 1 and any(len(piece) != 1 for piece in pieces):
            number, line = lines[index]
            gap = re.search(r"(?<=[^\s,;])[\s,;]", line)
            raise InputError(
                f"line {number}, column {gap.end() if gap else 1}: a gap inside a row;"
                " write . for a free cell"
            )
        if len(row) != len(rows[0]):
            raise InputError(
                f"{_place(lines, index, min(len(row), len(rows[0])))}: this row has {len(row)}"
                f" cells, but line {lines[0][0]} has {len(rows[0])}"
            )
    cells = np.array([list(row.upper().replace("F", ".")) for row in rows])
    span = f"{_place(lines, 0, 0)} to {_place(lines, len(rows) - 1, len(rows[0]) - 1)}"
    starts = np.argwhere(cells == "S")
    if len(starts) > 1:
        raise InputError(f"{_place(lines, *starts[1])}: a second start S; a map has exactly one")
    for letter, name in (("S", "start"), ("G", "goal")):
        if not (cells == letter).any():
            raise InputError(f"no {name} {letter} from {span}")
    return cells, lines


def require_route(cells: np.ndarray, lines: Lines, start: int, successors: np.ndarray) -> None:
    """Refuse a map on which no moves, `[S, 4]`, lead from the start to a goal."""
    letters, moves = cells.reshape(-1).tolist(), successors.tolist()
    seen, frontier = {start}, [start]
    while frontier:
        for there in moves[frontier.pop()]:
            if letters[there] == "G":
                return
            if there not in seen and letters[there] != "H":
                seen.add(there)
                frontier.append(there)
    goal = _place(lines, *np.argwhere(cells == "G")[0])
    origin = _place(lines, *divmod(start, cells.shape[1]))
    raise InputError(f"{goal}: the goal cannot be reached from the start at {origin}")

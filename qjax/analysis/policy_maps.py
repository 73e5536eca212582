"""Learned values, actions and paths on a grid world."""

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from qjax.analysis.figures import COLORS, finish, new_axes
from qjax.analysis.saved import Policy
from qjax.engine.evaluation import q_table
from qjax.envs.grid import MOVES, GridWorld

_MOST_ARROWS = 2500


def _likeliest_path(env: GridWorld, actions: np.ndarray) -> tuple[list[int], bool]:
    """The cells visited if no move slips, and whether the path ends or comes round on itself."""
    model = env.replace(slip=0.0).model()
    path, seen = [int(model.start.argmax())], set()
    while path[-1] not in seen:
        seen.add(state := path[-1])
        path.append(int(model.successor[state, actions[state], 0]))
        if model.terminated[state, actions[state], 0]:
            return path, True
    return path, False


def policy_map(env: GridWorld, policy: Policy, title: str, ax: Axes | None) -> Axes:
    """Each cell's best value as a colour and best action as an arrow, and the greedy path."""
    cells, q = env.cells, np.asarray(q_table(policy.agent, policy.params))
    height, width = cells.shape
    ax = new_axes(ax, 7.5, float(np.clip(1.3 + 5.6 * height / width, 2.4, 6.5)))
    free = np.isin(cells, ["S", "."])
    image = ax.imshow(np.ma.masked_where(~free, q.max(1).reshape(cells.shape)), cmap="viridis")
    ground = ListedColormap(["0.88", "0.25"])
    ax.imshow(np.ma.masked_where(free, cells == "#"), cmap=ground, vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="Learned value", shrink=0.8)
    outline = [patheffects.withStroke(linewidth=2.5, foreground="white")]
    note = (
        "Colour: the random policy's value" if policy.agent.predicts else "Arrows: greedy actions"
    )
    if cells.size <= _MOST_ARROWS:
        for row, column in np.argwhere(np.isin(cells, list("SGCH"))).tolist():
            x, y, across, down = (
                (column - 0.42, row - 0.4, "left", "top")
                if free[row, column]
                else (column, row, "center", "center")
            )
            letter, size = cells[row, column], min(9, 160 / width)
            ax.text(x, y, letter, ha=across, va=down, fontsize=size, path_effects=outline)
        rows, columns = np.nonzero(free & (q.max(1) > q.min(1)).reshape(cells.shape))
        down, right = (
            0.5
            * np.array([MOVES[move] for move in env.actions])[q.argmax(1)[rows * width + columns]].T
        )
        ax.quiver(
            columns,
            rows,
            right,
            down,
            angles="xy",
            units="xy",
            scale_units="xy",
            scale=1,
            width=0.06,
            pivot="middle",
            color="white",
            edgecolor="black",
            linewidth=0.4,
            zorder=3,
        )
    if not policy.agent.predicts:
        path, ends = _likeliest_path(env, q.argmax(1))
        if env.slip <= 0.5:  # beyond that, the move chosen is not the likeliest one
            rows, columns = np.divmod(path, width)
            ax.plot(columns, rows, color=COLORS[1], linewidth=3, path_effects=outline)
            note += (
                f"; line: the path, {len(path) - 1} steps"
                if ends
                else "; line: the path, which loops"
            )
    finish(ax, title, note, "Column", "Row").grid(False)
    ax.locator_params(integer=True)
    return ax

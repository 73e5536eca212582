"""Values and policies on a grid world, or over any two-dimensional state."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from qjax.analysis.policy import Policy
from qjax.analysis.style import COLORS, finish, new_axes
from qjax.core import Environment
from qjax.envs.grid import MOVES, GridWorld
from qjax.envs.mdp_tables import reachable
from qjax.envs.registry import make_env
from qjax.errors import InputError
from qjax.exact import Solution
from qjax.loop.log import q_table

_MOST_ARROWS, _MOST_NUMBERS, _SAMPLES = 2500, 150, 120
_OUTLINE = [patheffects.withStroke(linewidth=2.5, foreground="white")]


class Shown(NamedTuple):
    """For each state, or None where there is nothing to show."""

    values: np.ndarray | None  # [S]
    chosen: np.ndarray | None  # [S, A] flags


def can_draw(env: Environment) -> bool:
    """Whether its states lie on a plane, or on a few."""
    spec = env.spec()
    has_digits = bool(spec.factors and np.prod(spec.factors[2:]) <= 8)
    return isinstance(env, GridWorld) or has_digits or spec.obs_shape == (2,) and bool(spec.low)


def _states_of(env: Environment) -> np.ndarray:
    """Every state, or points that cover a bounded plane."""
    spec = env.spec()
    if not can_draw(env):
        raise InputError(
            "only grid worlds, and states of two digits or two bounded numbers, can be drawn"
        )
    if spec.num_states:
        return np.arange(spec.num_states)
    axes = [
        np.linspace(low, high, _SAMPLES, dtype=np.float32)
        for low, high in zip(*spec.bounds(), strict=True)
    ]
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)


def _array(given: Any, states: np.ndarray) -> np.ndarray:
    if isinstance(given, Policy):
        agent = given.agent
        if not agent.spec.num_states:
            return np.asarray(jax.vmap(given.q_values)(states))
        q = np.asarray(q_table(agent, given.params))
        return q if given.offered is None else np.where(given.offered, q, -np.inf)
    if isinstance(given, dict):
        return np.array([given.get(state, np.nan) for state in states.tolist()])
    return np.array([given(state) for state in states]) if callable(given) else np.asarray(given)


def shown_of(env: Environment, values: Any, policy: Any) -> Shown:
    """What `draw` is given, checked."""
    if isinstance(values, Solution):
        values = values.q
    states, actions = _states_of(env), env.num_actions
    shapes = [
        (len(states),),
        getattr(getattr(env, "cells", None), "shape", env.spec().factors or None),
    ]
    found, chosen, is_prediction = None, None, isinstance(values, Policy) and values.agent.predicts
    if values is not None:
        found = _array(values, states).astype(float)
        if found.shape == (len(states), actions):
            best = np.fmax.reduce(found, 1)
            with np.errstate(invalid="ignore"):
                chosen = None if is_prediction else found >= (best - 1e-9 * np.abs(best))[:, None]
            found = best
        elif found.shape not in shapes:
            raise InputError(
                f"values must be V {shapes[0]} or Q {(len(states), actions)}, got {found.shape}"
            )
    if policy is not None:
        given = _array(policy.policy if isinstance(policy, Solution) else policy, states)
        if given.shape in shapes and np.isin(given, range(actions)).all():
            given = given.reshape(-1, 1) == np.arange(actions)[None]
        if given.shape != (len(states), actions):
            raise InputError(
                f"policy must be {len(states)} actions below {actions}, or their chances;"
                f" got {given.shape}"
            )
        chosen = np.isclose(given, given.max(1, keepdims=True))
    if found is None and chosen is None and not isinstance(env, GridWorld):
        raise InputError("give values or a policy to draw")
    return Shown(None if found is None else found.ravel(), chosen)


def _likeliest_path(env: GridWorld, actions: np.ndarray) -> tuple[list[int], bool]:
    """The cells visited if no move slips, and whether the path ends or comes round on itself."""
    model = env.replace(slip=0.0).table()
    path, seen = [int(model.start.argmax())], set()
    while path[-1] not in seen:
        seen.add(state := path[-1])
        path.append(int(model.successor[state, actions[state], 0]))
        if model.terminated[state, actions[state], 0]:
            return path, True
    return path, False


def _write_on_cells(
    ax: Axes, cells: np.ndarray, free: np.ndarray, values: np.ndarray | None
) -> None:
    size = min(9, 160 / max(cells.shape))
    for row, column in np.argwhere(np.isin(cells, list("SGCH"))).tolist():
        x, y, across, down = (
            (-0.44, -0.42, "left", "top") if free[row, column] else (0, 0, "center", "center")
        )
        ax.text(
            column + x,
            row + y,
            cells[row, column],
            ha=across,
            va=down,
            fontsize=size,
            path_effects=_OUTLINE,
        )
    for row, column in (
        np.argwhere(free).tolist() if values is not None and cells.size <= _MOST_NUMBERS else ()
    ):
        number = f"{values.reshape(cells.shape)[row, column] + 0.0:.3g}"  # type: ignore[union-attr]
        ax.text(
            column + 0.46,
            row + 0.46,
            number,
            ha="right",
            va="bottom",
            fontsize=min(8, 80 / max(cells.shape)),
            path_effects=_OUTLINE,
            zorder=4,
        )


def _on_grid(env: GridWorld, shown: Shown, title: str, ax: Any, limits: Any) -> Axes:
    cells, (values, chosen), note = env.cells, shown, ""
    height, width = cells.shape
    ax = new_axes(ax, 7.5, float(np.clip(1.3 + 5.6 * height / width, 2.4, 6.5)))
    free = np.isin(cells, ["S", "."])
    if values is not None:
        image = ax.imshow(
            np.ma.masked_where(~free, values.reshape(cells.shape)), cmap="viridis", clim=limits
        )
        ax.figure.colorbar(image, ax=ax, label="Value", shrink=0.8)
    ax.imshow(
        np.ma.masked_where(free, cells == "#"),
        cmap=ListedColormap(["0.88", "0.25"]),
        vmin=0,
        vmax=1,
    )
    if cells.size <= _MOST_ARROWS:
        _write_on_cells(ax, cells, free, values)
    if chosen is not None and cells.size <= _MOST_ARROWS:
        states, actions = np.nonzero(chosen & free.reshape(-1, 1) & ~chosen.all(1, keepdims=True))
        (rows, columns), is_alone = np.divmod(states, width), chosen.sum(1)[states] == 1
        down, right = np.array([MOVES[move] for move in env.actions])[actions].T
        back, reach = np.where(is_alone, 0.22, 0), np.where(is_alone, 0.44, 0.3)
        sizes: dict[str, Any] = {
            "angles": "xy",
            "units": "xy",
            "scale_units": "xy",
            "scale": 1,
            "width": 0.045,
        }
        ax.quiver(
            columns - back * right,
            rows - back * down,
            reach * right,
            reach * down,
            **sizes,
            color="white",
            edgecolor="black",
            linewidth=0.4,
            zorder=3,
        )
        note = "Arrows: best actions"
    if chosen is not None and env.slip <= 0.5 and not chosen[env.table().start.argmax()].all():
        path, ends = _likeliest_path(env, chosen.argmax(1))
        ax.plot(*np.divmod(path, width)[::-1], color=COLORS[1], linewidth=3, path_effects=_OUTLINE)
        note += (
            f"; line: the path, {len(path) - 1} steps" if ends else "; line: the path, which loops"
        )
    finish(ax, title, note.lstrip("; "), "Column", "Row").grid(False)
    ax.locator_params(integer=True)
    return ax


def _on_plane(env: Environment, shown: Shown, title: str, ax: Any, limits: Any) -> Axes:
    """A row of panels for each value of any further digits: the values, and the best action."""
    spec, model = env.spec(), env.model() if env.num_states else None
    shape = spec.factors or (_SAMPLES, _SAMPLES)
    hidden = np.zeros(np.prod(shape), bool) if model is None else ~reachable(model)
    layers: list[tuple[str, np.ndarray]] = [] if shown.values is None else [("Value", shown.values)]
    layers += [] if shown.chosen is None else [("Best action", shown.chosen.argmax(1))]
    depth = int(np.prod(shape[2:]))
    names = env.observation_names or [f"Observation {n}" for n in range(len(shape))]
    if ax is None:
        size = 4.4 * len(layers), 3.5 * depth
        ax = plt.subplots(depth, len(layers), figsize=size, layout="constrained")[1]
    axes = iter(np.ravel(ax))
    ends = (
        [(-0.5, size - 0.5) for size in shape[:2]]
        if spec.num_states
        else list(zip(*spec.bounds(), strict=True))
    )
    for level in range(depth):
        for (kind, array), panel in zip(layers, axes, strict=False):
            plane = np.ma.masked_where(hidden, array).reshape(*shape[:2], depth)[..., level].T
            options: dict[str, Any] = {
                "origin": "lower",
                "aspect": "auto",
                "extent": (*ends[0], *ends[1]),
            }
            if kind == "Value":
                panel.figure.colorbar(
                    panel.imshow(plane, cmap="viridis", clim=limits, **options),
                    ax=panel,
                    label=kind,
                )
            else:
                _draw_actions(panel, plane, env, options)
            part = f", {names[2].lower()} = {level}" if depth > 1 else ""
            finish(panel, title, kind + part, names[0], names[1]).grid(False)
            if model is not None:
                used = np.argwhere(~hidden.reshape(*shape[:2], depth).all(-1))
                panel.set(
                    xlim=(used[:, 0].min() - 0.5, used[:, 0].max() + 0.5),
                    ylim=(used[:, 1].min() - 0.5, used[:, 1].max() + 0.5),
                )
                panel.locator_params(integer=True)
    return np.ravel(ax)[0]


def _draw_actions(ax: Axes, plane: np.ndarray, env: Environment, options: dict[str, Any]) -> None:
    colours = [COLORS[action % len(COLORS)] for action in range(env.num_actions)]
    ax.imshow(
        plane,
        cmap=ListedColormap(colours),
        clim=(-0.5, env.num_actions - 0.5),
        interpolation="nearest",
        **options,
    )
    names = env.action_names or list(map(str, range(env.num_actions)))
    patches = [Patch(color=colour, label=name) for colour, name in zip(colours, names, strict=True)]
    ax.legend(handles=patches, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)


def draw(
    env: Any,
    values: Any = None,
    policy: Any = None,
    *,
    title: str = "",
    ax: Any = None,
    limits: Any = None,
) -> Axes:
    """Draw values as colours and a policy as arrows, on a map or over a state of two numbers.

    Args:
        env: As for `make_env`.
        values: V `[S]` or in the grid's shape, Q `[S, A]`, a function of the state that gives
            either, a saved policy or a `Solution`. Q also gives its greedy policy.
        policy: Actions `[S]`, chances `[S, A]`, or such a function.
        limits: The lowest and the highest value of the colour scale.
    """
    world = env if isinstance(env, Environment) else make_env(env)
    on: Callable[..., Axes] = _on_grid if isinstance(world, GridWorld) else _on_plane
    return on(world, shown_of(world, values, policy), title, ax, limits)

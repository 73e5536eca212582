"""From the tables and arrays in which people write MDPs to a `FiniteMDP`'s fields."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qjax.core import Model
from qjax.errors import InputError

OUTCOME_FIELDS = ("probability", "successor", "reward", "terminated")
_MOST_OUTCOMES = 200_000_000
Fields = dict[str, Any]


def _start_odds(start: Any, states: int) -> np.ndarray:
    if np.ndim(start):
        return np.asarray(start, float)
    if start not in range(states):
        raise InputError(f"the start {start} is not one of the {states} states")
    return (np.arange(states) == start).astype(float)


def _fields(pairs: np.ndarray, outcomes: np.ndarray, idle: np.ndarray) -> Fields:
    """Outcomes `[N, 4]` of the sorted `pairs [N]`. An `idle [S, A]` pair just ends the episode."""
    kept = ~idle.ravel()[pairs]
    pairs, outcomes = pairs[kept], outcomes[kept]
    places = np.arange(len(pairs)) - np.searchsorted(pairs, pairs)
    if idle.size * (depth := places.max(initial=0) + 1) > _MOST_OUTCOMES:
        raise InputError(
            f"{idle.size:,} pairs with up to {depth:,} outcomes each pass the limit of"
            f" {_MOST_OUTCOMES:,} in all"
        )
    table = np.zeros((4, idle.size, depth))
    table[:, pairs, places] = outcomes.T
    rows = np.flatnonzero(idle)
    table[0, rows, 0], table[1, rows, 0], table[3, rows, 0] = 1, rows // idle.shape[1], 1
    return dict(zip(OUTCOME_FIELDS, table.reshape(4, *idle.shape, depth), strict=True))


def _numbered(table: Any, what: str) -> dict[int, Any]:
    items = dict(table) if isinstance(table, Mapping) else dict(enumerate(table))
    if not all(isinstance(key, int | np.integer) and key >= 0 for key in items):
        raise InputError(f"{what} must be numbered from 0")
    return dict(sorted(items.items()))


def from_table(table: Any, start: Any) -> Fields:
    """The fields of Gymnasium's `P`."""
    states = {s: _numbered(actions, "actions") for s, actions in _numbered(table, "states").items()}
    if list(states) != list(range(len(states))) or not any(states.values()):
        raise InputError("states must be numbered from 0 with no gaps, and have actions")
    allowed = np.zeros((len(states), 1 + max(max(x, default=0) for x in states.values())), bool)
    pairs, rows = [], []
    for state, actions in states.items():
        for action, outcomes in actions.items():
            if any(np.shape(outcome) != (4,) for outcome in outcomes):
                raise InputError(
                    f"P[{state}][{action}] must list (probability, successor, reward, terminated)"
                )
            allowed[state, action] = len(outcomes) > 0
            pairs += [state * allowed.shape[1] + action] * len(outcomes)
            rows += list(outcomes)
    outcomes = _numbers(rows, "the outcomes").reshape(-1, 4)
    others = {
        "start": _start_odds(start, len(states)),
        "allowed": None if allowed.all() else allowed,
    }
    return _fields(np.array(pairs, int), outcomes, ~allowed) | others


def _numbers(given: Any, what: str) -> np.ndarray:
    try:
        return np.asarray(given, float)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be a rectangular array of numbers") from None


def _is_sparse(given: Any) -> bool:
    is_list = isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.dtype(object)
    return hasattr(given, "tocsr") or is_list and any(hasattr(item, "tocsr") for item in given)


def _by_pair(given: Any, what: str, action_first: bool) -> tuple[Any, int]:
    """A sparse `[S·A, S]` matrix, and A."""
    from scipy import sparse

    if _is_sparse(given) and (not action_first or hasattr(given, "tocsr")):
        raise InputError(
            f"sparse {what} must be a list of one [S, S] matrix for each action, with"
            " action_first=True"
        )
    if not _is_sparse(given):
        given = _numbers(given, what)
        if given.ndim != 3 or given.shape[1 if action_first else 0] != given.shape[2]:
            other = "; for [A, S, S] pass action_first=True"
            wanted = "[A, S, S]" if action_first else "[S, A, S]"
            hint = other if given.ndim == 3 and not action_first else ""
            raise InputError(f"{what} must be {wanted}, got {given.shape}{hint}")
        given = given if action_first else given.swapaxes(0, 1)
    matrices = [sparse.csr_array(matrix, dtype=float) for matrix in given]
    states, actions = matrices[0].shape[0], len(matrices)
    if any(matrix.shape != (states, states) for matrix in matrices):
        raise InputError(f"every action's {what} must be {states} × {states}")
    order = np.arange(states * actions).reshape(actions, states).T.ravel()
    return sparse.vstack(matrices, "csr")[order], actions


def _rewards(
    given: Any, pairs: np.ndarray, after: np.ndarray, shape: Any, action_first: bool
) -> Any:
    if _is_sparse(given) or np.ndim(given := _numbers(given, "rewards")) == 3:
        matrix, actions = _by_pair(given, "rewards", action_first)
        if (matrix.shape[1], actions) == shape:
            return np.ravel(matrix[pairs, after])
    elif given.shape == shape or action_first and given.shape == shape[:1]:
        return np.broadcast_to(given.reshape(shape[0], -1), shape).ravel()[pairs]
    wanted = "[S], [S, A] or [A, S, S]" if action_first else "[S, A] or [S, A, S]"
    raise InputError(f"rewards must be {wanted}, with S={shape[0]} and A={shape[1]}")


def from_arrays(
    transitions: Any, rewards: Any, start: Any, terminal: Any, allowed: Any, action_first: bool
) -> Fields:
    """The fields of arrays of chances and rewards."""
    matrix, actions = _by_pair(transitions, "transitions", action_first)
    matrix.eliminate_zeros()
    shape, entries = (matrix.shape[1], actions), matrix.tocoo()
    terminal = np.asarray(terminal)
    terminal = np.flatnonzero(terminal) if terminal.dtype == bool else terminal
    if not np.isin(terminal, range(shape[0])).all():
        raise InputError(f"terminal must list states below {shape[0]}, got {terminal}")
    if allowed is not None and np.shape(allowed) != shape:
        raise InputError(f"allowed must have shape {shape}, got {np.shape(allowed)}")
    is_terminal = np.isin(range(shape[0]), terminal)
    idle = is_terminal[:, None] | ~np.asarray(np.ones(shape) if allowed is None else allowed, bool)
    paid = _rewards(rewards, entries.row, entries.col, shape, action_first)
    outcomes = np.stack([entries.data, entries.col, paid, is_terminal[entries.col]], 1)
    others = {"start": _start_odds(start, shape[0]), "allowed": allowed}
    return _fields(entries.row, outcomes, idle) | others


def reachable(model: Model) -> np.ndarray:
    """The states `[S]` in which an agent can come to act."""
    going = (model.probability > 0) & ~model.terminated & model.allowed[..., None]
    seen, frontier = model.start > 0, np.flatnonzero(model.start > 0)
    while len(frontier):
        frontier = np.unique(model.successor[frontier][going[frontier]])
        frontier = frontier[~seen[frontier]]
        seen[frontier] = True
    return seen


def playable(model: Model) -> np.ndarray:
    """`model.allowed`, with every action allowed in a state that has none and is never played."""
    stuck = ~model.allowed.any(1)
    if stuck.any() and (played := stuck & reachable(model)).any():
        raise InputError(
            f"state {played.argmax()} has no legal action, but an episode can reach it and not end"
        )
    return model.allowed | stuck.reshape(-1, 1)

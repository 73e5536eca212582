"""Copies of a hosted environment that one process steps, resets and plays back."""

import collections
import numbers
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from qjax.core import Copy, Habits, HostEnv, Sighting
from qjax.errors import InputError
from qjax.loop.log import STUCK
from qjax.loop.program import Seen
from qjax.loop.steps import View
from qjax.sources import digest

TRAIN, EVALUATE, FINAL = range(3)
_MASK = 2**64 - 1


class Place(NamedTuple):
    """One training environment of one run."""

    env: HostEnv
    habits: Habits
    seed: int
    column: int


def episode_seed(*name: int) -> int:
    """A seed for `reset` that follows from `name` alone, by SplitMix64's mixing."""
    state = 0
    for word in name:
        state = (state + word + 0x9E3779B97F4A7C15) & _MASK
        state = ((state ^ state >> 30) * 0xBF58476D1CE4E5B9) & _MASK
        state = ((state ^ state >> 27) * 0x94D049BB133111EB) & _MASK
        state ^= state >> 31
    return state >> 33


class _Player:
    """A copy, and what it takes to bring a new one to where it stands."""

    def __init__(self, copy: Copy, name: tuple[int, ...], keeps_all: bool = False) -> None:
        self.copy, self.name, self.keeps_all = copy, name, keeps_all
        self.episode = self.first_episode = -1
        self.actions: list[int] = []
        self.now: Sighting

    def reset(self) -> Sighting:
        self.episode += 1
        if not self.keeps_all or self.first_episode < 0:
            self.actions, self.first_episode = [], self.episode
        return self._checked(self.copy.reset(episode_seed(*self.name, self.episode)))

    def step(self, action: int) -> Sighting:
        self.actions.append(action)
        self.now = seen = self.copy.step(action)
        return seen if seen.legal is None else self._checked(seen)

    def _checked(self, seen: Sighting) -> Sighting:
        if seen.legal is not None and not (seen.terminated or seen.truncated or seen.legal.any()):
            raise InputError(STUCK)
        self.now = seen
        return seen


def _means(infos: list[Mapping[str, Any]]) -> dict[str, float]:
    """Of each number. A flag that an episode did not give counts as false."""
    values = collections.defaultdict(list)
    for name, value in (pair for info in infos for pair in info.items()):
        is_number = isinstance(value, numbers.Real | np.bool_)
        if is_number or getattr(value, "shape", None) == () and value.dtype.kind in "biuf":
            values[str(name)].append(value)
    flags = {
        name for name, x in values.items() if name == "is_success" or np.asarray(x).dtype == bool
    }
    return {
        name: float(np.sum(x) / len(infos if name in flags else x)) for name, x in values.items()
    }


class Pen:
    """Arrays in and out have a row for each place. An action of −2 leaves a place alone."""

    def __init__(self, places: Sequence[Place], blank: Seen) -> None:
        self.places, self.seen = places, jax.tree.map(np.array, blank)
        self.players = [
            _Player(x.env.open(), (x.seed, TRAIN, x.column), x.habits.carries_state) for x in places
        ]
        for index, place in enumerate(places):
            if place.habits.drawn and place.column:
                self.players[index].copy.mirror(self.players[index - 1].copy)
        self.worlds = [
            x.habits.world_of(player.copy) for x, player in zip(places, self.players, strict=True)
        ]
        self.examiners: dict[int, _Player] = {}
        self.infos: dict[int, list[Mapping[str, Any]]] = {}
        self.exam_seen = jax.tree.map(np.array, blank)
        self.backlog: list[collections.deque[int]] = []

    @staticmethod
    def _show(view: View, row: int, seen: Sighting) -> None:
        if isinstance(view.obs, np.ndarray):
            view.obs[row] = seen.obs
        else:
            for name, array in view.obs.items():
                array[row] = seen.obs[name]
        if view.legal is not None:
            view.legal[row] = seen.legal

    def _note(self, into: Seen, row: int, seen: Sighting) -> None:
        into.reward[row], into.terminated[row], into.truncated[row] = seen[2:5]
        self._show(into.after, row, seen)

    def start(self) -> Seen:
        """Each place's first view, as `facing`."""
        for row, player in enumerate(self.players):
            self._show(self.seen.facing, row, player.reset())
        return self.seen

    def step(self, actions: list[int]) -> Seen:
        """One training step, and a reset where it ends an episode."""
        into = self.seen
        for row, (player, action) in enumerate(zip(self.players, actions, strict=True)):
            if action >= 0:
                obs, legal, reward, terminated, truncated, _ = seen = player.step(action)
                into.reward[row], into.terminated[row], into.truncated[row] = (
                    reward,
                    terminated,
                    truncated,
                )
                if legal is None and type(obs) is not dict and not (terminated or truncated):
                    into.after.obs[row] = into.facing.obs[row] = obs  # most steps, in short
                else:
                    self._show(into.after, row, seen)
                    self._show(
                        into.facing, row, player.reset() if terminated or truncated else seen
                    )
        return into

    def begin_exams(self, names: list[tuple[int, ...] | None]) -> None:
        """Ready an evaluation for each place that has a name for one."""
        for row, name in enumerate(names):
            if name is not None:
                copy = (
                    self.examiners[row].copy
                    if row in self.examiners
                    else self.places[row].env.open()
                )
                if self.places[row].habits.mirrors:
                    copy.mirror(self.players[row].copy)
                self.examiners[row], self.infos[row] = _Player(copy, name), []

    def play(self, actions: list[int]) -> Seen:
        """One step of the evaluations. An action of −1 begins the next episode."""
        for row, action in enumerate(actions):
            if action == -1:
                self._end_episode(row)
                self._note(self.exam_seen, row, self.examiners[row].reset())
            elif action >= 0:
                self._note(self.exam_seen, row, self.examiners[row].step(action))
        return self.exam_seen

    def _end_episode(self, row: int) -> None:
        if self.examiners[row].episode >= 0:
            self.infos[row].append(dict(self.examiners[row].now.info))

    def end_exams(self, chosen: list[bool]) -> list[dict[str, float]]:
        """What the chosen places' episodes reported at their ends."""
        for row in np.flatnonzero(chosen).tolist():
            self._end_episode(row)
        return [
            _means(self.infos[row]) if is_chosen else {} for row, is_chosen in enumerate(chosen)
        ]

    def histories(self) -> list[tuple[str, int, list[int]]]:
        """For each place: its world, an episode, and the actions since that began."""
        return [
            (world, x.first_episode, x.actions)
            for world, x in zip(self.worlds, self.players, strict=True)
        ]

    def rewind(self, histories: list[tuple[str, int, list[int]]]) -> list[bool]:
        """Begin to play those back. Returns which places have the same world as then."""
        for player, (_, episode, _) in zip(self.players, histories, strict=True):
            player.episode = episode - 1
            player.reset()
        self.backlog = [collections.deque(actions) for _, _, actions in histories]
        return [world == history[0] for world, history in zip(self.worlds, histories, strict=True)]

    def catch_up(self) -> list[bool]:
        """Play back for a short while. Returns which places are done."""
        until = time.monotonic() + 0.2
        for player, actions in zip(self.players, self.backlog, strict=True):
            while actions and time.monotonic() < until:
                legal = player.now.legal
                if legal is not None and not legal[actions[0]]:  # it has not repeated itself
                    actions.clear()
                elif any(player.step(actions.popleft())[3:5]):
                    player.reset()
        return [not actions for actions in self.backlog]

    def rejoin(self, saved: Seen) -> tuple[Seen, list[bool]]:
        """`saved`, with the episode cut wherever the playback ended elsewhere; and where it did."""
        self.seen, strayed = jax.tree.map(np.array, saved), []
        for row, player in enumerate(self.players):
            before = digest(*(x[row].tobytes() for x in jax.tree.leaves(self.seen.facing)))
            self._show(self.seen.facing, row, player.now)
            strayed.append(
                before != digest(*(x[row].tobytes() for x in jax.tree.leaves(self.seen.facing)))
            )
            if strayed[-1]:
                self.seen.truncated[row] = True
                self._show(self.seen.facing, row, player.reset())
        return self.seen, strayed

    def close(self) -> None:
        """Close every copy."""
        for player in (*self.players, *self.examiners.values()):
            player.copy.close()

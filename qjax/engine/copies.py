"""Copies of a Gymnasium environment, stepped and reset by qjax itself."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qjax.engine.evaluation import Score, episode_cap
from qjax.errors import InputError

TRAIN, EVALUATE, FINAL = range(3)


class Copy:
    """One environment. Each episode's seed follows from `name` and the episode's number."""

    def __init__(self, wrapper: Any) -> None:
        self.env, self.time_limit = wrapper.open(), wrapper.time_limit
        self.episode_limit = wrapper.episode_limit
        self.spec, self.encode, self.first_action = wrapper.codec()
        self.actions: list[int] = []  # of the episode under way
        self.episode = 0

    def reset(self, name: tuple[int, ...], episode: int) -> Any:
        """The first observation of that episode."""
        self.actions, self.episode = [], episode
        seed = int(np.random.SeedSequence([*name, episode]).generate_state(1)[0]) >> 1
        obs = self.encode(self.env.reset(seed=seed)[0])
        if np.shape(obs) != self.spec.obs_shape:
            raise InputError(
                f"the environment gave an observation of shape {np.shape(obs)},"
                f" but its space has shape {self.spec.obs_shape}"
            )
        return obs

    def step(self, action: int) -> tuple[Any, float, bool, bool]:
        """The true successor, the reward and the two flags. Nothing resets by itself."""
        obs, reward, terminated, truncated, _ = self.env.step(action + self.first_action)
        self.actions.append(action)
        return (
            self.encode(obs),
            reward,
            terminated,
            truncated or len(self.actions) == self.time_limit,
        )

    def play_back(self, name: tuple[int, ...], episode: int, actions: list[int]) -> Any:
        """The observation after `actions` in that episode; None if it ends before."""
        obs = self.reset(name, episode)
        for action in actions:
            obs, _, terminated, truncated = self.step(action)
            if terminated or truncated:
                return None
        return obs


class Examiner:
    """Plays one run's greedy episodes, one after another, and adds up their score."""

    def __init__(self, copy: Copy, name: tuple[int, ...], episodes: int, gamma: float) -> None:
        self.copy, self.name, self.episodes, self.gamma = copy, name, episodes, gamma
        self.has_limit = copy.episode_limit > 0
        self.cap = copy.episode_limit or episode_cap(copy.spec.num_states)
        self.total = self.discounted = self.length = self.unfinished = self.start_value = 0.0
        self.used: set[int] = set()
        self.obs = copy.reset(name, 0)

    def play(self, action: int, value: float) -> bool:
        """Take one step. Returns whether there is more to play."""
        elapsed = len(self.copy.actions)
        self.obs, reward, terminated, truncated = self.copy.step(action)
        self.used.add(action)
        self.start_value += value if elapsed == 0 else 0
        self.total += float(reward)
        self.discounted += self.gamma**elapsed * float(reward)
        self.length += 1
        if not (terminated or truncated or elapsed + 1 >= self.cap):
            return True
        self.unfinished += not (terminated or truncated or self.has_limit)
        if self.copy.episode + 1 == self.episodes:
            return False
        self.obs = self.copy.reset(self.name, self.copy.episode + 1)
        return True

    def score(self) -> Score:
        """Means over the episodes."""
        sums = self.total, self.discounted, self.length, self.unfinished, self.start_value
        return Score._make([*(np.float32(x / self.episodes) for x in sums), len(self.used) == 1])


def examine(
    examiners: dict[int, Examiner],
    obs: np.ndarray,
    choose: Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]],
    interrupted: Callable[[], bool],
) -> bool:
    """Play all examiners together, each on its row of `obs`. Returns whether they finished."""
    playing, tick = dict(examiners), 0
    while playing and not interrupted():
        for row, examiner in playing.items():
            obs[row] = examiner.obs
        actions, values = (x.tolist() for x in choose(obs, tick))
        playing = {row: one for row, one in playing.items() if one.play(actions[row], values[row])}
        tick += 1
    return not playing

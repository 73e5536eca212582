"""Fifteen tasks with nothing given, beside Stable-Baselines3. Needs `make .venv-sb3/.ready`."""

import functools
import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from common import RESULTS, RUNS, publish, remembered, table
from deep import tasks
from gymnasium.envs.box2d.lunar_lander import heuristic
from scipy import ndimage

import qjax

SB3 = os.environ.get("SB3_PYTHON", RESULTS.parent / ".venv-sb3/bin/python")
LANDER = "gymnasium:LunarLander-v3"
TUNED = ["CartPole-v1", "MountainCar-v0", "Taxi-v4", LANDER]
TUNED += ["Shop", "Harbour", "Machines", "Pricing", "Greenhouse", "Knapsack"]
UNSEEN = ["Battery", "Queues", "KeyAndDoor", "Thermostat", "Ferry"]
AGENTS = {"default": 10, "rainbow": 4, "pqn": 10}  # and their seeds


def source(name: str) -> Any:
    return getattr(tasks, name, name)


def played(name: str, policy: Any, episodes: int = 500) -> float:
    """The mean return of `policy(env, obs)` in Gymnasium."""
    env, total = gymnasium.make(name.removeprefix("gymnasium:")), 0.0
    env.action_space.seed(0)
    for seed in range(episodes):
        obs, ends = env.reset(seed=seed)[0], False
        while not ends:
            obs, reward, *flags, _ = env.step(policy(env, obs))
            total, ends = total + float(reward), any(flags)
    return total / episodes


def mountain_car_policy(cells: int = 400) -> Any:
    """Value iteration on a fine grid."""
    low, high = np.array([-1.2, -0.07]), np.array([0.6, 0.07])

    def steps_after(steps: np.ndarray, place: Any, speed: Any, action: int) -> Any:
        speed = np.clip(speed + (action - 1) * 0.001 - 0.0025 * np.cos(3 * place), -0.07, 0.07)
        place = np.clip(place + speed, -1.2, 0.6)
        speed = np.where((place == -1.2) & (speed < 0), 0, speed)
        where = [
            (x - a) / (b - a) * (cells - 1)
            for x, a, b in zip((place, speed), low, high, strict=True)
        ]
        return ndimage.map_coordinates(steps, where, order=1, mode="nearest") * (place < 0.5)

    grid, steps = (
        np.meshgrid(*np.linspace(low, high, cells).T, indexing="ij"),
        np.zeros((cells, cells)),
    )
    for _ in range(130):
        steps = 1 + np.min([steps_after(steps, *grid, action) for action in range(3)], 0)
    return lambda env, obs: int(np.argmin([steps_after(steps, *obs[:, None], x) for x in range(3)]))


def bounds(name: str) -> list[float]:
    """The random score and the best."""
    if hasattr(tasks, name):
        return list(source(name)().bounds())
    worst = played(name, lambda env, obs: env.action_space.sample())
    if name == "Taxi-v4":
        return [worst, float(qjax.exact.best_return_within(qjax.make_env(name), 200))]
    if name == "CartPole-v1":
        return [worst, 500]
    return [worst, played(name, heuristic if name == LANDER else mountain_car_policy())]


def ours(agent: str | None, name: str, seeds: int) -> dict[str, Any]:
    began = time.perf_counter()
    result = qjax.sweep(agent, source(name), seeds=seeds, final_episodes=100)
    budget = result.series[0].record["budget"]
    seconds = (time.perf_counter() - began) / seeds
    return {"scores": result.scores().tolist(), "seconds": seconds, "steps": budget["total"]}


def theirs(agent: str, name: str, steps: int) -> dict[str, Any]:
    env: Any = name.removeprefix("gymnasium:")
    if hasattr(tasks, name):
        np.savez(env := RUNS / f"suite/{name}.npz", **source(name)().tables())
    script = Path(__file__).with_name("sb3_suite.py")
    command = [SB3, script, agent, env, "--steps", str(steps), "--seeds", "2"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def measured(name: str) -> dict[str, dict[str, Any]]:
    """Each agent's scores, from random as 0 to best as 1."""

    def kept(title: str, function: Any, *arguments: Any) -> Any:
        return remembered(
            f"suite/{name.split(':')[-1]} {title}", functools.partial(function, *arguments)
        )

    worst, best = kept("bounds", bounds, name)
    found = {x: kept(x, ours, None if x == "default" else x, name, n) for x, n in AGENTS.items()}
    is_finite = qjax.make_env(source(name)).num_states
    found["stable-dqn"] = (
        kept("stable-dqn", ours, "stable-dqn", name, 10) if is_finite else found["default"]
    )
    found |= {
        f"SB3 {x}": kept(x, theirs, x, name, found["stable-dqn"]["steps"]) for x in ("DQN", "PPO")
    }
    for each in found.values():
        each["shares"] = (np.array(each["scores"]) - worst) / (best - worst)
    return found | {"": {"random": f"{worst:.4g}", "best": f"{best:.4g}"}}


def battery_note() -> str:
    worst, best = tasks.Battery().bounds()
    share = (tasks.Battery().best_without_a_clock(0.99) - worst) / (best - worst)
    return f"""\
- No agent reaches 90% on the battery. The best score there comes from selling everything just
  before the time limit, and agents do not see the time. The exact optimum for an endless run at
  γ=0.99 scores {share:.0%}. If the end matters in your task, put the time in the observation."""


def main() -> None:
    results = {name: measured(name) for name in TUNED + UNSEEN}
    columns = ["default", "stable-dqn", "rainbow", "pqn", "SB3 DQN", "SB3 PPO"]

    def cell(each: dict[str, Any]) -> str:
        return f"{each['shares'].mean():.0%} in {each['seconds']:.2g} s"

    def overall(title: str, names: list[str]) -> dict[str, str]:
        shares = {x: np.stack([results[name][x]["shares"] for name in names], 1) for x in columns}
        return {"task": title} | {
            x: f"{qjax.stats.estimate(shares[x], 'iqm'):.0%}" for x in columns
        }

    def rows(names: list[str]) -> list[dict[str, str]]:
        return [
            {"task": name.split(":")[-1]}
            | results[name][""]
            | {x: cell(results[name][x]) for x in columns}
            for name in names
        ]

    summaries = [overall("IQM of those five", UNSEEN), overall("IQM of all", TUNED + UNSEEN)]
    publish(
        "suite",
        "Fifteen tasks, with nothing tuned for each",
        "Each cell is the last policy's mean return over 100 episodes, from random play as 0% to"
        " the best as 100%, and the seconds for each seed on two cores, with compiling and"
        " evaluation. The settings were tuned on the first ten tasks with other seeds; the last"
        " five were run only for this table. [The tasks](../scripts/deep/tasks.py).",
        table([*rows(TUNED), *rows(UNSEEN), *summaries]),
        """\
- The default agent is `stable-dqn`, but on Taxi and the ferry, whose states are integers, it is
  `q-learning`. They and `pqn` have ten seeds, `rainbow` four, and Stable-Baselines3 two.
- Each agent has its default budget. `stable-dqn` has 100,000 steps, but 30,000 on CartPole and
  120,000 on MountainCar, and Stable-Baselines3 has the same. `rainbow` has up to 200,000, `pqn`
  500,000 and `q-learning` at least 2 million.
- Stable-Baselines3 has its default settings, and a process for each seed. It cannot mask actions,
  so an illegal one is replaced by the first legal one.
- Random and best scores are exact, by backward induction, but for these. Random play in Gymnasium's
  four tasks is a mean of 500 episodes. So is the best on MountainCar, by value iteration on a grid,
  and on LunarLander, by Gymnasium's own hand-written pilot, which an agent can beat.
"""
        + battery_note(),
    )

"""Stable-Baselines3 with its defaults on one task, in an environment of its own. Prints JSON."""

import argparse
import json
import multiprocessing
import time
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor


class Tabulated(gymnasium.Env):
    """A task from the tables that `Modelled.tables` gives."""

    def __init__(self, path: str) -> None:
        self.tables = dict(np.load(path))
        seen, (states, actions, self.outcomes) = self.tables["obs"], self.tables["reward"].shape
        self.action_space = gymnasium.spaces.Discrete(actions)
        box = gymnasium.spaces.Box(-np.inf, np.inf, seen.shape[1:])
        self.observation_space = box if seen.ndim > 1 else gymnasium.spaces.Discrete(states)

    def _obs(self) -> Any:
        return self.tables["obs"][self.state].astype(self.observation_space.dtype)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.state, self.left = int(self.tables["first"]), int(self.tables["time_limit"])
        return self._obs(), {}

    def step(self, action: int) -> Any:
        legal = self.tables["legal"][self.state]
        entry = (
            self.state,
            action if legal[action] else legal.argmax(),
            self.np_random.integers(self.outcomes),
        )
        self.state, reward, ends = (
            self.tables[name][entry] for name in ("successor", "reward", "ends")
        )
        self.left -= 1
        return self._obs(), float(reward), bool(ends), not self.left, {}


def score(agent: str, env: str, steps: int, seed: int) -> float:
    torch.set_num_threads(1)
    world = Monitor(Tabulated(env) if env.endswith(".npz") else gymnasium.make(env))
    model = getattr(stable_baselines3, agent)("MlpPolicy", world, seed=seed, device="cpu")
    return float(evaluate_policy(model.learn(steps), world, 100)[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", choices=("DQN", "PPO"))
    parser.add_argument("env", help="a Gymnasium id, or a file of tables")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--seeds", type=int, required=True)
    args, began = parser.parse_args(), time.perf_counter()
    with multiprocessing.Pool(args.seeds) as pool:
        scores = pool.starmap(
            score, [(args.agent, args.env, args.steps, n) for n in range(args.seeds)]
        )
    print(json.dumps({"scores": scores, "seconds": (time.perf_counter() - began) / args.seeds}))

"""Run Stable-Baselines3, in an environment of its own. Prints one JSON line.

`cartpole` and `pong` time its DQN with the settings of the `dqn` and `nature-dqn` presets, and
evaluate nothing. Each seed is a process.
"""

import argparse
import json
import multiprocessing
import time
from typing import Any

import torch
from stable_baselines3 import DQN


def cartpole(seed: int, steps: int) -> Any:
    return DQN(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=1e-3,
        buffer_size=20_000,
        learning_starts=32,
        train_freq=1,
        target_update_interval=500,
        exploration_fraction=10_000 / steps,
        seed=seed,
        device="cpu",
    )


def pong(seed: int, steps: int) -> Any:
    import ale_py  # noqa: F401  # registers its games
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=seed), 4)
    settings = {"buffer_size": 10_000, "learning_starts": 40, "exploration_final_eps": 0.1}
    return DQN("CnnPolicy", env, exploration_fraction=1e6 / steps, seed=seed, **settings)


def train(task: str, seed: int, steps: int, threads: int) -> float:
    torch.set_num_threads(threads)
    model = {"cartpole": cartpole, "pong": pong}[task](seed, steps)
    began = time.perf_counter()
    model.learn(steps)
    return time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("cartpole", "pong"))
    parser.add_argument("--seeds", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--threads", type=int, default=1, help="of each process")
    args = parser.parse_args()
    jobs = [(args.task, seed, args.steps, args.threads) for seed in range(args.seeds)]
    with multiprocessing.Pool(args.seeds) as pool:
        seconds = pool.starmap(train, jobs)
    print(json.dumps({"compile_seconds": 0, "run_seconds": max(seconds)}))

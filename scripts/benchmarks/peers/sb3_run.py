"""Time Stable-Baselines3's DQN on CartPole with the `dqn` preset's settings. Prints one JSON line.

Runs in an environment of its own, with `stable-baselines3` installed. Each seed is a process with
one thread, which is its fastest way to fill the cores. It evaluates nothing.
"""

import argparse
import json
import multiprocessing
import time

import torch
from stable_baselines3 import DQN


def train(seed: int, steps: int) -> float:
    torch.set_num_threads(1)
    model = DQN(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=1e-3,
        buffer_size=20_000,
        learning_starts=32,
        batch_size=32,
        train_freq=1,
        target_update_interval=500,
        exploration_fraction=10_000 / steps,
        seed=seed,
        device="cpu",
    )
    began = time.perf_counter()
    model.learn(steps)
    return time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    args = parser.parse_args()
    with multiprocessing.Pool(args.seeds) as pool:
        seconds = pool.starmap(train, [(seed, args.steps) for seed in range(args.seeds)])
    print(json.dumps({"compile_seconds": 0, "run_seconds": max(seconds)}))

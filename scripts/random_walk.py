"""Example 6.2: the random walk.

TD(0) from values of 0.5, over the book's 100 runs.
"""

import numpy as np
from common import Claim, about, exact, save, table

import qjax

FIGURES = ("random_walk",)


def run() -> list[Claim]:
    grid = {"learning_rate": [0.05, 0.1, 0.15]}
    result = qjax.sweep("td", "RandomWalk5-v0", seeds=100, episodes=100, eval_every=1, grid=grid)
    save(result.plot("value_error"), "random_walk")
    values = qjax.solve(qjax.make_env("RandomWalk5-v0"), gamma=1).values[1:6]
    error = result.select(learning_rate=0.05).estimate("value_error")
    return [
        exact(
            "Largest gap between the true values and i/6",
            0,
            np.abs(values - np.arange(1, 6) / 6).max(),
        ),
        about("RMS error after 100 episodes at α=0.05", 0.037, 0.005, error),
    ]


if __name__ == "__main__":
    print(table(run()))

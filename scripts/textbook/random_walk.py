"""Example 6.2: the random walk.

TD(0) and every-visit Monte Carlo from values of 0.5, at the book's step sizes, over its 100 runs.
"""

import numpy as np
from common import Claim, about, exact, panels, positive, save

import qjax

FIGURES = ("random_walk",)


def run() -> list[Claim]:
    grid = {"learning_rate": [0.05, 0.1, 0.15]}
    result = qjax.sweep("td", "RandomWalk5-v0", seeds=100, episodes=100, eval_every=1, grid=grid)
    whole = qjax.sweep(
        "mc-prediction",
        "RandomWalk5-v0",
        seeds=100,
        episodes=100,
        eval_every=1,
        settings={"visits": "every"},
        grid={"learning_rate": [0.01, 0.02, 0.03, 0.04]},
    )
    for ax, each in zip(panels(1, 2, sharey=True), (result, whole), strict=True):
        each.plot("value_error", ax=ax).set_title(each.values("agent")[0], loc="left", pad=17)
    save(ax, "random_walk")
    lead = qjax.stats.paired_difference(
        *(x.best("value_error").scores("value_error") for x in (whole, result))
    )
    values = qjax.solve(qjax.make_env("RandomWalk5-v0"), gamma=1).values[1:6]
    error = result.select(learning_rate=0.05).estimate("value_error")
    return [
        exact(
            "Largest gap between the true values and i/6",
            0,
            np.abs(values - np.arange(1, 6) / 6).max(),
        ),
        about("RMS error after 100 episodes at α=0.05", 0.037, 0.005, error),
        positive("TD's error is lower then: Monte Carlo's less TD's, each at its best α", lead),
    ]

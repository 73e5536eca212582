"""Figure 10.2: semi-gradient SARSA on the mountain car.

8 tilings of 8×8, γ=1, optimistic zeros and no other exploration, over the book's 100 runs, with no
time limit. A value here is the mean of its tiles, so the book's α=0.5/8 is `learning_rate=0.5`.
"""

import numpy as np
from common import Claim, panels, positive, save

import qjax

FIGURES = ("mountain_car",)


def run() -> list[Claim]:
    result = qjax.sweep(
        "linear-sarsa",
        "MountainCar-v0",
        seeds=100,
        episodes=500,
        eval_every=10,
        eval_episodes=1,
        settings={"gamma": 1, "epsilon": 0, "env.time_limit": 0},
        grid={"learning_rate": [0.1, 0.2, 0.5]},
    )
    fastest, (curves, values) = result.select(learning_rate=0.5), panels(1, 2)
    result.plot("train_length", ax=curves).set_yscale("log")
    save(fastest.plot_policy(ax=values), "mountain_car")
    last = np.reshape(fastest.curves.train_length.to_numpy(), (100, -1))[:, -1]
    defaults = qjax.sweep("linear-sarsa", "MountainCar-v0")
    return [
        positive(
            "Under 150 steps by episode 500: 150 less the length", qjax.stats.estimate(150 - last)
        ),
        Claim("Greedy return with no settings given, 50 seeds", "", str(defaults.estimate()), ""),
    ]

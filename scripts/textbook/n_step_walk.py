"""Figure 7.2: n-step TD on the 19-state walk.

The RMS error, averaged over the first 10 episodes and the book's 100 runs.
"""

import numpy as np
from common import Claim, about, exact, panels, save

import qjax
from qjax.analysis.style import finish, legend, style

FIGURES = ("n_step_walk",)
LENGTHS = [2**power for power in range(10)]
SIZES = [0, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, *np.round(np.arange(0.2, 1.01, 0.1), 1)]


def run() -> list[Claim]:
    grid = {"n_step": LENGTHS, "learning_rate": SIZES}
    result = qjax.sweep(
        "n-step-td", "RandomWalk19-v0", seeds=100, episodes=10, eval_every=1, grid=grid
    )
    errors = np.reshape(
        result.curves.value_error.to_numpy(), (len(LENGTHS), len(SIZES), 100, 10)
    ).mean(-1)
    (ax,) = panels(1, 1, 8, 4.4)
    for index, (value, low, high) in enumerate(zip(*qjax.stats.bands([errors]), strict=True)):
        ax.plot(SIZES, value, label=f"n={LENGTHS[index]}", **style(index))
        ax.fill_between(SIZES, low, high, color=style(index)["color"], alpha=0.2, linewidth=0)
    legend(ax)
    ax.set_ylim(0.24, 0.56)
    save(
        finish(
            ax,
            "RandomWalk19-v0",
            "Mean of 100 seeds; band: 95% bootstrap interval",
            "α",
            "RMS error, first 10 episodes",
        ),
        "n_step_walk",
    )
    best = {
        n: qjax.stats.estimate(row[row.mean(1).argmin()])
        for n, row in zip(LENGTHS, errors, strict=True)
    }
    return [
        exact("The best n", 4, min(best, key=best.get)),
        about("Best error at n=4", 0.27, 0.02, best[4]),
        about("Best error at n=1", 0.35, 0.02, best[1]),
    ]

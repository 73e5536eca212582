"""Figure 6.5: maximisation bias.

α=0.1 and ε=0.1, over the book's 10,000 runs. State B has ten actions.
"""

import numpy as np
from common import Claim, about, save
from matplotlib.ticker import FuncFormatter

import qjax

FIGURES = ("maximization_bias",)


def run() -> list[Claim]:
    options = {"episodes": 300, "eval_every": 1, "eval_episodes": 1, "final_episodes": 1}
    result = qjax.sweep(["q-learning", "double-q"], "MaximizationBias-v0", seeds=10_000, **options)
    # An episode takes two steps if it goes left, and one if not.
    ax = result.plot("train_length")
    ax.set(ylabel="Episodes that go left from A", ylim=(1, 2))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda length, _: f"{length - 1:.0%}"))
    ax.axhline(1.05, color="0.4", linestyle=":")
    ax.annotate("optimal at ε=0.1", (0, 1.015), fontsize=8, color="0.3")
    save(ax, "maximization_bias")
    single, double = np.reshape(result.curves.train_length.to_numpy() - 1, (2, 10_000, 300))
    peak = single[:, single.mean(0).argmax()]
    return [
        about("Q-learning goes left, at its peak", 0.94, 0.03, qjax.stats.estimate(peak)),
        about(
            "Q-learning goes left at episode 300", 0.13, 0.02, qjax.stats.estimate(single[:, -1])
        ),
        about(
            "Double Q-learning goes left at episode 300",
            0.07,
            0.02,
            qjax.stats.estimate(double[:, -1]),
        ),
    ]

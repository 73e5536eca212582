"""The ConvNetJS learner.

The recipe of the unsigned page "Q-learning" with ConvNetJS, over 50 seeds. The page names no task
and gives no results. We mask terminal states, which it does not: otherwise every CartPole action
is worth the same. It leaves ε's decay open; ours takes 10,000 steps.
"""

import pandas as pd
from common import Claim, panels, save, share

import qjax

FIGURES = ("convnetjs",)
MAZE = {"use": "GridWorld", "name": "5×5 maze", "layout": "S..#.\n.#.#.\n.#...\n.###.\n....G"}


def learns(where: str, flags: pd.Series, what: str) -> Claim:
    """The page claims only that the recipe learns, which most seeds must then do."""
    interval = qjax.stats.proportion(sum(flags), len(flags))
    verdict = "reproduced" if interval.low > 0.5 else "not reproduced"
    return Claim(f"It learns {where}: seeds that {what}", "no figure", share(flags), verdict)


def run() -> list[Claim]:
    pole = qjax.sweep(
        "convnetjs", "CartPole-v1", seeds=50, steps=30_000, grid={"gamma": [0.9, 0.99]}
    )
    maze = qjax.sweep("convnetjs", MAZE, seeds=50, steps=12_000)
    axes = panels(1, 3, 4.8)
    pole.plot(ax=axes[0])
    maze.plot("value_error", ax=axes[1])
    maze.plot_policy(ax=axes[2])
    save(axes[0], "convnetjs")
    claims = []
    for gamma, runs in pole.runs.groupby("gamma"):
        claims.append(
            learns(f"CartPole at γ={gamma}", runs.final_return >= 195, "end at 195 or more")
        )
        claims.append(
            Claim(f"Seeds that diverge there at γ={gamma}", "no figure", share(runs.diverged), "")
        )
    return [*claims, learns("a 5×5 maze at γ=0.9", maze.runs.regret == 0, "end exactly optimal")]

"""Figure 8.2: planning in the Dyna maze.

γ=0.95, α=0.1 and ε=0.1, over 300 runs. We count the episodes before the mean length first comes
within half of its level over the last ten; the book's counts are read from its figure.
"""

import numpy as np
from common import Claim, about, exact, save

import qjax

FIGURES = ("dyna_maze",)
EPISODES = {0: (25, 4), 5: (5, 1), 50: (3, 1)}  # by planning steps: the book's, and a margin


def settles(lengths: np.ndarray) -> int:
    curve = lengths.mean(0)
    return 1 + int(np.argmax(curve <= 1.5 * curve[-10:].mean()))


def run() -> list[Claim]:
    grid = {"planning_steps": list(EPISODES)}
    result = qjax.sweep(
        "dyna-q", "DynaMaze-v0", seeds=300, eval_every=1, eval_episodes=1, grid=grid
    )
    ax = result.plot("train_length")
    ax.set_ylim(0, 800)
    save(ax, "dyna_maze")
    value = qjax.solve(qjax.make_env("DynaMaze-v0"), gamma=0.95).start_value
    claims = [exact("Steps on the shortest path", 14, 1 + np.log(value) / np.log(0.95))]
    lengths = np.reshape(result.curves.train_length.to_numpy(), (len(EPISODES), 300, -1))
    chance = np.random.default_rng(0)
    for (steps, published), runs in zip(EPISODES.items(), lengths, strict=True):
        again = [settles(chance.choice(runs, len(runs))) for _ in range(2000)]
        ours = qjax.stats.Estimate(settles(runs), *np.quantile(again, [0.025, 0.975]))
        claims.append(
            about(f"Episodes to get near it, with {steps} planning steps", *published, ours)
        )
    return claims

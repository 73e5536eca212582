"""Q-learning against SARSA on the cliff.

γ=1, α=0.5, ε=0.1 and 500 episodes; returns and falls are means of the last 100. The figures show
the article's 50 seeds. Our column is from 2,000, so that the verdicts do not hang on our own luck.
"""

import numpy as np
from common import Claim, average, count, panels, positive, save

import qjax

FIGURES = ("cliff_curves", "cliff_policies")
AGENTS, ENV = ["q-learning", "sarsa"], "CliffWalking-v1"


def draw() -> None:
    result = qjax.sweep(AGENTS, ENV, seeds=50, episodes=500, eval_every=5)
    ax = result.plot("train_return")
    best_soft = qjax.solve(qjax.make_env(ENV), gamma=1, epsilon=0.1).start_value
    ax.axhline(best_soft, color="0.4", linestyle=":")
    ax.annotate("best ε-soft policy, exact", (0, best_soft + 2), fontsize=8, color="0.3")
    ax.set_ylim(-120, 0)
    save(ax, "cliff_curves")
    for ax, agent in zip(panels(2, 1, 7.5, 3), AGENTS, strict=True):
        result.select(agent=agent).plot_policy(ax=ax)
    save(ax, "cliff_policies")


def run() -> list[Claim]:
    draw()
    result = qjax.sweep(AGENTS, ENV, seeds=2000, episodes=500, final_episodes=1)
    q, sarsa = (result.select(agent=agent).runs for agent in AGENTS)
    # Each step pays −1 and a fall 99 more.
    q_falls, sarsa_falls = ((-runs.train_return - runs.train_length) / 99 for runs in (q, sarsa))
    return [
        average("Q-learning's return while training", -51.1, 50, q.train_return, 0.05),
        average("SARSA's return while training", -25.1, 50, sarsa.train_return, 0.05),
        positive(
            "SARSA's return less Q-learning's",
            result.compare("sarsa", "q-learning", "train_return").difference,
        ),
        average("Q-learning's falls per episode", 0.34, 50, q_falls, 0.005),
        average("SARSA's falls per episode", 0.04, 50, sarsa_falls, 0.005),
        count("Q-learning's greedy path takes 13 steps", 50, 50, q.greedy_value == -13),
        count("SARSA's takes 17", 41, 50, np.isclose(sarsa.greedy_value, -17)),
        count("SARSA's takes 19", 1, 50, np.isclose(sarsa.greedy_value, -19)),
        count("SARSA's loops", 8, 50, sarsa.loops),
    ]

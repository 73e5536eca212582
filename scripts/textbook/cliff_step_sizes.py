"""Figure 6.3: step sizes on the cliff.

Interim: the first 100 episodes, over 2,000 runs; the book's 50,000 would take minutes. Asymptotic:
100,000 episodes, over the book's 10 runs. These use `order=book`, which picks the next action
after the update. The article's order picks before it, so after a fall or a bump it may repeat the
move; the last row shows what that costs.
"""

import numpy as np
from common import Claim, about, panels, save

import qjax
from qjax.analysis.style import COLORS, finish

FIGURES = ("cliff_step_sizes",)
BEST_INTERIM = {"expected-sarsa": -47, "sarsa": -66, "q-learning": -72}
SIZES = [round(0.1 * tenth, 1) for tenth in range(1, 11)]


def run() -> list[Claim]:
    options = {
        "grid": {"learning_rate": SIZES},
        "eval_every": 100,
        "eval_episodes": 1,
        "final_episodes": 1,
    }
    agents = [{"use": name, "name": name, "order": "book"} for name in BEST_INTERIM]
    agents[1] = {"use": "sarsa", "name": "sarsa"}  # it must pick first, in either order
    interim = qjax.sweep(agents, "CliffWalking-v1", seeds=2000, episodes=100, **options)
    long = qjax.sweep(agents, "CliffWalking-v1", seeds=10, episodes=100_000, **options)
    first, second = panels(1, 2, sharey=True)
    interim.plot_sensitivity(metric="train_return", ax=first).set_title(
        "First 100 episodes", loc="left", pad=17
    )
    means = long.curves.groupby(["agent", "learning_rate", "seed"]).train_return.mean()
    for agent, color in zip(BEST_INTERIM, COLORS, strict=False):
        value, low, high = qjax.stats.bands([np.reshape(means[agent].to_numpy(), (len(SIZES), -1))])
        second.errorbar(SIZES, value, [value - low, high - value], marker="o", color=color)
    finish(
        second,
        "All 100,000 episodes",
        "Mean of 10 seeds; bars: 95% bootstrap interval",
        "learning_rate",
        "",
    )
    second.set_ylim(-160, 0)
    save(first, "cliff_step_sizes")
    article = qjax.sweep("q-learning", "CliffWalking-v1", seeds=2000, episodes=100, **options)
    in_article_order = article.best("train_return").estimate("train_return")
    return [
        about(
            f"Best interim return of {agent}",
            value,
            3,
            interim.select(agent=agent).best("train_return").estimate("train_return"),
        )
        for agent, value in BEST_INTERIM.items()
    ] + [Claim("Q-learning in the article's order", "", str(in_article_order), "")]

"""Example 6.5: the windy grid.

SARSA with α=0.5 and ε=0.1. The book shows one run of about 170 episodes; we run 100 for 500.
"""

from common import Claim, exact, panels, positive, save

import qjax

FIGURES = ("windy",)


def run() -> list[Claim]:
    env = qjax.make_env("WindyGrid-v0")
    best = qjax.solve(env, gamma=1)
    policy = qjax.exact.epsilon_greedy_policy(best.q, 0.1)
    exploring = -qjax.exact.policy_values(env, policy, gamma=1) @ env.model().start
    result = qjax.sweep("sarsa", "WindyGrid-v0", seeds=100, episodes=500, eval_every=5)
    lengths, policies = panels(1, 2)
    result.plot("train_length", ax=lengths).set_yscale("log")
    save(result.plot_policy(ax=policies), "windy")
    extra = qjax.stats.estimate(result.scores("train_length") - exploring)
    return [
        exact("Steps on the shortest path", 15, -best.start_value),
        exact("Mean steps of ε-greedy on Q*", 17.053, exploring, 5e-4),
        positive("Learned SARSA's extra steps over that", extra),
    ]

"""The two variants that are written on public names, beside the DQN that they change."""

from common import publish, table

import qjax

AGENTS = ["dqn", "qr-dqn", "munchausen-dqn"]


def main() -> None:
    result = qjax.sweep(AGENTS, ["CartPole-v1", "Acrobot-v1"], seeds=10)
    rows = [
        {"agent": agent}
        | {
            f"{task}, {which}": str(part.select(agent=agent).estimate(metric))
            for task, part in result.by_env()
            for which, metric in (("last", "final_return"), ("best", "best_return"))
        }
        for agent in AGENTS
    ]
    publish(
        "variants",
        "Quantile regression and Munchausen",
        "With the article's settings: the last and the best network of ten seeds, after 30,000"
        " steps of CartPole and 100,000 of Acrobot [95% interval]. Random play scores about 22"
        " and −500.",
        table(rows),
    )

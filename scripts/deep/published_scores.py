"""rainbow and pqn beside CleanRL's published C51 and PQN."""

from common import publish, table

import qjax

# CleanRL's documentation: 3 seeds, 500,000 steps.
PUBLISHED = {
    ("rainbow", "CartPole-v1"): 481.2,
    ("rainbow", "Acrobot-v1"): -87.7,
    ("pqn", "CartPole-v1"): 495.1,
    ("pqn", "Acrobot-v1"): -95.6,
}


def main() -> None:
    rows = []
    for (agent, task), theirs in PUBLISHED.items():
        result = qjax.sweep(agent, task, seeds=50, first_seed=100)
        ours = result.estimate()
        verdict = "better" if ours.low > theirs else "worse" if ours.high < theirs else "level"
        steps = f"{result.series[0].record['budget']['total']:,}"
        rows.append(
            {
                "agent": agent,
                "task": task,
                "steps": steps,
                "ours": str(ours),
                "CleanRL": theirs,
                "verdict": verdict,
            }
        )
    publish(
        "published_scores",
        "rainbow and pqn against CleanRL's C51 and PQN",
        "Ours: the last network's greedy return over 20 fresh episodes,"
        " mean of seeds 100 to 149 [95% interval];"
        " tuning used seeds from 1,000. CleanRL's figures are its"
        " published means of 3 seeds at 500,000"
        " steps, from its own protocol and settings; we did not run it.",
        table(rows),
    )

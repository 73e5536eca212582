"""What DQN and Double DQN predict, against the discounted return that their policies then get."""

from common import panels, publish, save, table

import qjax
from qjax.analysis.style import COLORS, finish, legend

AGENTS, SEEDS = ["dqn", "double-dqn"], 20


def main() -> None:
    result = qjax.sweep(
        AGENTS, ["CartPole-v1", "Acrobot-v1"], seeds=SEEDS, steps=60_000, eval_every=5000
    )
    rows = []
    for ax, (task, part) in zip(panels(1, 2), result.by_env(), strict=True):
        gaps = {}
        for agent, color in zip(AGENTS, COLORS, strict=False):
            one = part.select(agent=agent)
            for metric, label, dashes in [
                ("start_value", "predicted", "-"),
                ("discounted_return", "realised", "--"),
            ]:
                curves = one.curves.pivot(index="steps", columns="seed", values=metric)
                value, low, high = qjax.stats.bands([curves.to_numpy()])
                ax.plot(curves.index, value, dashes, color=color, label=f"{agent}, {label}")
                ax.fill_between(curves.index, low, high, color=color, alpha=0.15, linewidth=0)
            gaps[agent] = one.scores("start_value") - one.scores("discounted_return")
        legend(ax)
        note = f"Mean of {SEEDS} seeds; band: 95% bootstrap interval"
        finish(ax, task, note, "Environment steps", "Discounted return from the start")
        row = {agent: str(qjax.stats.estimate(gap)) for agent, gap in gaps.items()}
        rows.append(
            {"task": task}
            | row
            | {"dqn less double-dqn": str(qjax.stats.paired_difference(*gaps.values()))}
        )
    save(ax, "overestimation")
    publish(
        "overestimation",
        "Predicted value against realised return",
        "Predicted less realised at the start, after 60,000 steps;"
        f" mean of {SEEDS} seeds [95% interval]."
        " The time limit cuts at most 0.66 from a realised return.",
        table(rows),
        figures=("overestimation",),
    )

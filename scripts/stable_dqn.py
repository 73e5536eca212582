"""stable-dqn on the three control tasks, and what each of its ingredients contributes."""

from common import panels, publish, save, share, table

import qjax

TASKS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]
ARTICLE = qjax.make_agent("dqn")
INGREDIENTS = [
    "learning_rate",
    "anneal",
    "gamma",
    "loss",
    "n_step",
    "normalize",
    "layer_norm",
    "target_period",
    "replay_size",
]


def score(result: qjax.Result) -> str:
    """Nearly all runs reach CartPole's cap, so there the count says more than the IQM."""
    if result.values("env") == ["CartPole-v1"]:
        return share(result.scores() >= 475)
    return str(result.estimate(statistic="iqm"))


if __name__ == "__main__":
    result = qjax.sweep(["stable-dqn", "dqn"], TASKS, seeds=50)
    for ax, task in zip(panels(1, 3, 4.8), TASKS, strict=True):
        result.select(env=task).plot(statistic="iqm", ax=ax)
    save(ax, "stable_dqn")
    scores = [
        {"agent": agent} | {task: score(result.select(agent=agent, env=task)) for task in TASKS}
        for agent in result.values("agent")
    ]

    # Given as an object, the agent takes nothing from the table of settings for each task.
    shared = qjax.sweep(qjax.make_agent("stable-dqn"), TASKS[0], seeds=50)
    scores.insert(
        1, {"agent": "stable-dqn, without CartPole's own target_period", TASKS[0]: score(shared)}
    )

    undone = {
        f"{key}={getattr(ARTICLE, key)}": {"use": "stable-dqn", key: getattr(ARTICLE, key)}
        for key in INGREDIENTS
    }
    ablation = qjax.sweep(undone, TASKS, seeds=10)
    losses = [{"put back to dqn's": name} for name in undone]
    for row, name in zip(losses, undone, strict=True):
        for task in TASKS:
            whole = result.select(agent="stable-dqn", env=task).scores()[: len(ablation.seeds)]
            row[task] = str(
                qjax.stats.paired_difference(ablation.select(agent=name, env=task).scores(), whole)
            )
    publish(
        "stable_dqn",
        "stable-dqn",
        "The last network, over 20 fresh episodes, after 30,000, 100,000 and 120,000 steps. Seeds 0 to 49;"
        " tuning used seeds from 1,000. CartPole shows the seeds at 475 or more, the others the IQM."
        " Brackets hold 95% intervals.",
        table(scores),
        "Change in the mean return when one setting goes back to `dqn`'s, paired over 10 seeds:",
        table(losses),
        figures=("stable_dqn",),
    )

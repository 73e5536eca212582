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
    fresh = {"seeds": 50, "first_seed": 100}
    result = qjax.sweep("stable-dqn", TASKS, **fresh)
    for ax, task in zip(panels(1, 3, 4.8), TASKS, strict=True):
        result.select(env=task).plot(statistic="iqm", ax=ax)
    save(ax, "stable_dqn")

    # Given as an object, the agent takes nothing from the table of settings for each task.
    agent, tuned = qjax.make_agent("stable-dqn"), dict(result.by_env())
    shared = {
        task: tuned[task]
        if qjax.make_agent("stable-dqn", task) == qjax.make_agent(agent, task)
        else qjax.sweep(agent, task, **fresh)
        for task in TASKS
    }
    scores = [
        {"settings": name} | {task: score(results[task]) for task in TASKS}
        for name, results in {"recommended for each task": tuned, "one set for all": shared}.items()
    ]

    undone = {
        f"{key}={getattr(ARTICLE, key)}": agent.configure({key: getattr(ARTICLE, key)})
        for key in INGREDIENTS
    }
    ablation = qjax.sweep(undone, TASKS, **fresh | {"seeds": 8})
    losses = [{"put back to dqn's": name} for name in undone]
    for row, name in zip(losses, undone, strict=True):
        for task in TASKS:
            without = ablation.select(agent=name, env=task).scores()
            row[task] = str(qjax.stats.paired_difference(without, shared[task].scores()[:8]))
    publish(
        "stable_dqn",
        "stable-dqn",
        "The last network over 20 fresh episodes, after 30,000, 100,000 and 120,000 steps, on seeds"
        " 100 to 149, which tuning never used. CartPole shows the seeds at 475 or more, the others"
        " the IQM. Brackets hold 95% intervals.",
        table(scores),
        "Change in the mean return when one of the shared settings goes back to `dqn`'s, paired"
        " over 8 seeds:",
        table(losses),
        figures=("stable_dqn",),
    )

"""pqn and dqn on MinAtar Breakout. Needs the gymnax extra."""

from common import panels, publish, save, table

import qjax

ENV = "gymnax:Breakout-MinAtar"
SHARED = {"hidden": 128, "epsilon": "linear(1, 0.05, 20%)"}
AGENTS = {
    "pqn": ({"learning_rate": 5e-4, "num_envs": 32, "batch_size": 128}, 500_000),
    "dqn": (
        {"learning_rate": 5e-4, "train_period": 4, "replay_size": 50_000, "target_period": 1000},
        200_000,
    ),
}

if __name__ == "__main__":
    rows = []
    for ax, (agent, (settings, steps)) in zip(
        panels(1, 2, sharey=True), AGENTS.items(), strict=True
    ):
        result = qjax.sweep(agent, ENV, seeds=6, steps=steps, settings=SHARED | settings)
        result.plot(ax=ax)
        changes = ", ".join(f"{key}={value}" for key, value in (SHARED | settings).items())
        rows.append(
            {
                "agent": agent,
                "steps": f"{steps:,}",
                "return": str(result.estimate()),
                "settings": changes,
            }
        )
    save(ax, "minatar")
    untrained = qjax.sweep("dqn", ENV, seeds=6, steps=1, settings=SHARED).estimate()
    publish(
        "minatar",
        "MinAtar Breakout",
        f"`Breakout-MinAtar` of gymnax {result.manifest['versions']['gymnax']}:"
        " three actions, no sticky actions and"
        " a limit of 1,000 steps, so the scores are not comparable with"
        " MinAtar's own. Greedy return of the last"
        f" network, mean of 6 seeds [95% interval]. An untrained network scores {untrained}.",
        table(rows),
        figures=("minatar",),
    )

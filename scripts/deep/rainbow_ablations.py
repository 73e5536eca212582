"""Each part of Rainbow added to dqn, and removed from rainbow, on the three control tasks."""

from common import panels, publish, save, table

import qjax

STEPS = {"CartPole-v1": 30_000, "Acrobot-v1": 30_000, "MountainCar-v0": 60_000}
SEEDS = 6
PARTS = {
    "double": ("double", True, False),
    "prioritised replay": ("replay", "prioritized", "uniform"),
    "dueling": ("dueling", True, False),
    "3-step returns": ("n_step", 3, 1),
    "C51": ("distributional", True, False),
    "noisy layers": ("exploration", "noisy", "persistent"),
}
ADDED = {"dqn": "dqn"} | {
    f"+ {part}": {"use": "dqn", key: on} for part, (key, on, _) in PARTS.items()
}
REMOVED = {"rainbow": "rainbow"} | {
    f"− {part}": {"use": "rainbow", key: off} for part, (key, _, off) in PARTS.items()
}


def main() -> None:
    axes, tables = iter(panels(2, 3, 4.8, 3.4)), []
    for agents, stretch in ((ADDED, 1), (REMOVED, 2)):
        rows = [{"agent": name} for name in agents]
        for task, steps in STEPS.items():
            result = qjax.sweep(agents, task, seeds=SEEDS, steps=stretch * steps)
            ax = result.plot_intervals(ax=next(axes))
            for row in rows:
                row[task] = str(result.select(agent=row["agent"]).estimate())
        tables.append(table(rows))
    save(ax, "rainbow_ablations")
    budgets = ", ".join(f"{steps:,}" for steps in STEPS.values())
    publish(
        "rainbow_ablations",
        "Rainbow's parts",
        f"Mean return of the last network over {SEEDS} seeds [95% interval]. `dqn` has {budgets}"
        " steps, and `rainbow`, which updates every fourth step, twice those: short budgets, which"
        " show early learning. `rainbow` is built on `stable-dqn`, so it is more than `dqn` and"
        " the six parts.",
        *tables,
        figures=("rainbow_ablations",),
    )

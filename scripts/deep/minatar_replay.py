"""The MinAtar paper's DQN on Breakout, with and without replay. Needs the pgx extra."""

from common import RUNS, publish, save, table

import qjax

PAPER = {
    "use": "dqn",
    "hidden": 128,
    "initializer": "uniform",
    "optimizer": "rmsprop",
    "learning_rate": 2.5e-4,
    "rmsprop_epsilon": 0.01,
    "epsilon_in_root": False,
    "epsilon": "linear(1, 0.1, 100000 after 5000)",
}
AGENTS = {
    "with replay": PAPER | {"replay_size": 100_000, "learning_starts": 5000, "target_period": 1000},
    "without": PAPER | {"replay": "latest", "batch_size": 1, "target": "online"},
}
PUBLISHED = {"with replay": 8.3, "without": 4}


def main() -> None:
    result = qjax.sweep(
        AGENTS,
        "pgx:minatar-breakout",
        seeds=4,
        steps=500_000,
        eval_every=20_000,
        settings={"env.minimal_actions": False},
        out=RUNS / "minatar_replay",
    )
    ax = result.plot("train_return")
    for name, score in PUBLISHED.items():
        ax.plot(500_000, score, "k*")
        ax.annotate(f"the paper, {name} ", (495_000, score), fontsize=8, ha="right", va="center")
    save(ax, "minatar_replay")
    rows = [
        {
            "": name,
            "ours": str(result.select(agent=name).estimate("train_return")),
            "the paper": score,
        }
        for name, score in PUBLISHED.items()
    ]
    gain = result.compare("with replay", "without", "train_return").difference
    publish(
        "minatar_replay",
        "Replay on MinAtar Breakout",
        "Young and Tian's (2019) DQN with all six actions. Their agent without replay has no"
        " target network either, and learns from one step at a time. Returns of the last 100"
        " training episodes at 500,000 steps, over four seeds [95% interval]; the paper's are"
        " read off its curve.",
        table(rows),
        f"Replay gains {gain}.",
        figures=("minatar_replay",),
    )

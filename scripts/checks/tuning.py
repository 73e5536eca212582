"""`qjax.tune` against random search with as many environment steps."""

import time

import numpy as np
from common import publish, remembered, table

import qjax

REPEATS, TRIALS, SEEDS = 36, 48, 5
TASKS = {
    "CartPole-v1": {
        "agent": "dqn",
        "steps": 12_000,
        "search": {
            "learning_rate": "log(1e-5, 1e-1)",
            "target_period": "int(10, 1000)",
            "gamma": "uniform(0.8, 1)",
        },
    },
    "FrozenLake8x8-v1": {
        "agent": "q-lambda",
        "steps": 200_000,
        "search": {
            "learning_rate": "log(0.001, 1)",
            "epsilon": "log(0.001, 1)",
            "trace_decay": "uniform(0, 1)",
        },
    },
}


def duel(env: str, repeat: int) -> list[float]:
    """Each winner's score on the same 20 fresh seeds."""
    study = TASKS[env] | {"env": env, "search_seed": repeat, "first_seed": 100 * repeat}
    tuned = qjax.tune(**study, trials=TRIALS, seeds=SEEDS, progress=False)
    samples = -(-tuned.steps // (SEEDS * study["steps"]))
    drawn = qjax.sweep(**study, samples=samples, seeds=SEEDS, progress=False).best()
    winners = tuned.settings, {key: drawn.values(key)[0] for key in study["search"]}
    fresh = study | {"search": None, "seeds": 20, "first_seed": 10_000 + 100 * repeat}
    return [float(qjax.sweep(**fresh, settings=x, progress=False).scores().mean()) for x in winners]


def seconds() -> list[float]:
    """Of a search, and of all its trials run out."""
    study = {
        "agent": "dqn",
        "env": "CartPole-v1",
        "search": TASKS["CartPole-v1"]["search"],
        "seeds": 5,
    }
    qjax.sweep(**study, samples=1, progress=False)  # the one compile that both use
    began = time.perf_counter()
    qjax.tune(**study, trials=100, progress=False)
    searched = time.perf_counter()
    qjax.sweep(**study, samples=100, progress=False)
    return [searched - began, time.perf_counter() - searched]


def main() -> None:
    rows = []
    for env, task in TASKS.items():
        scores = [
            remembered(f"tuning/{env}-{n}", lambda env=env, n=n: duel(env, n))
            for n in range(REPEATS)
        ]
        ours, theirs = np.transpose(scores)
        rows.append(
            {
                "task": f"{task['agent']} on {env}, {task['steps']:,} steps",
                "tune": str(qjax.stats.estimate(ours)),
                "random search": str(qjax.stats.estimate(theirs)),
                "difference": str(qjax.stats.paired_difference(ours, theirs)),
                "tune wins": f"{np.sum(ours > theirs)} of {REPEATS}",
            }
        )
    searched, whole = remembered("tuning/seconds", seconds)
    publish(
        "tuning",
        "Tuning against random search",
        f"`qjax.tune` has {TRIALS} trials of {SEEDS} seeds over three settings. Random search gets"
        f" as many steps, rounded up, for whole trials of {SEEDS} seeds. Each winner is scored on"
        f" 20 fresh seeds. Means of {REPEATS} repeats [95% interval].",
        table(rows),
        f"100 trials of 5 seeds of `dqn` on CartPole, 30,000 steps each, take {searched:.0f} s on"
        " two cores, with the winner's fresh seeds. Running all 100 out takes"
        f" {whole:.0f} s. Neither counts the one compile that both need.",
    )

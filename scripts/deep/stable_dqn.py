"""stable-dqn on the three control tasks, and what each of its ingredients contributes."""

from typing import Any

import jax
from common import panels, publish, save, share, table

import qjax

TASKS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]
FRESH = {"seeds": 50, "first_seed": 200}
UNDONE = {
    "anneal": 0,
    "gamma": 0.99,
    "loss": "huber",
    "n_step": 1,
    "normalize": False,
    "layer_norm": False,
    "exploration": "epsilon",
    "target_period": 500,
}
UNITS = {
    "as they are": {},
    "rewards × 1,000": {"pay": 1e3},
    "rewards ÷ 1,000": {"pay": 1e-3},
    "observations × 1,000 + 5,000": {"stretch": 1e3, "shift": 5e3},
}


class Remeasured(qjax.Env):
    """Acrobot in other units."""

    pay: float = 1.0
    stretch: float = 1.0
    shift: float = 0.0
    num_actions, time_limit = 3, 500

    def reset(self, key: jax.Array) -> Any:
        state, obs = qjax.make_env("Acrobot-v1").reset(key)
        return state, self.stretch * obs + self.shift

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> Any:
        state, seen = qjax.make_env("Acrobot-v1").step(key, state, action)
        obs = self.stretch * seen.obs + self.shift
        return state, seen._replace(obs=obs, reward=self.pay * seen.reward)


def in_other_units() -> list[dict[str, str]]:
    envs = {name: Remeasured(**settings) for name, settings in UNITS.items()}
    results = {
        agent: qjax.sweep(agent, envs, **FRESH | {"seeds": seeds, "steps": steps})
        for agent, seeds, steps in [
            ("stable-dqn", 10, 100_000),
            ("rainbow", 4, 100_000),
            ("pqn", 10, 500_000),
            ("drqn", 4, 50_000),
        ]
    }
    return [
        {"units": name}
        | {agent: str(x.select(env=name).estimate("final_length")) for agent, x in results.items()}
        for name in UNITS
    ]


def score(result: qjax.Result) -> str:
    """Nearly all runs reach CartPole's cap, so there the count says more than the IQM."""
    if result.values("env") == ["CartPole-v1"]:
        return share(result.scores() >= 475)
    return str(result.estimate(statistic="iqm"))


def main() -> None:
    result = qjax.sweep("stable-dqn", TASKS, **FRESH)
    save(result.plot(statistic="iqm", ax=panels(1, 3, 4.8)), "stable_dqn")
    whole = dict(result.by_env())
    undone = {f"{key}={value}": {"use": "stable-dqn", key: value} for key, value in UNDONE.items()}
    ablation = qjax.sweep(undone, TASKS, **FRESH | {"seeds": 6})
    losses = [{"put back to dqn's": name} for name in undone]
    for row, name in zip(losses, undone, strict=True):
        for task in TASKS:
            without = ablation.select(agent=name, env=task).scores()
            row[task] = str(qjax.stats.paired_difference(without, whole[task].scores()[:6]))
    publish(
        "stable_dqn",
        "stable-dqn",
        "One set of settings. The last network over 20 fresh episodes, after 30,000, 100,000 and"
        " 120,000 steps, on seeds 200 to 249, which tuning never used. CartPole shows the seeds at"
        " 475 or more, the others the IQM. Brackets hold 95% intervals.",
        table([{task: score(whole[task]) for task in TASKS}]),
        "Change in the mean return when one setting goes back to `dqn`'s, paired over 6 seeds:",
        table(losses),
        "Steps to swing Acrobot up when it is measured in other units. `stable-dqn` and `pqn` have"
        " ten seeds, the others four; `pqn` has 500,000 steps, `drqn` 50,000, the others 100,000.",
        table(in_other_units()),
        figures=("stable_dqn",),
    )

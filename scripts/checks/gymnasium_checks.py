"""Gymnasium's environments against the built-ins, and three that have no built-in twin.

Needs the atari extra and `gymnasium[box2d]`.
"""

import resource

import jax
from common import publish, table
from scipy import stats

import qjax


def twins(agent: str, task: str) -> list[dict[str, str]]:
    """Different seeds on each side, so that the two samples are independent."""
    hosted = qjax.sweep(agent, f"gymnasium:{task}", seeds=50)
    built_in = qjax.sweep(agent, task, seeds=50, first_seed=50)

    def same_distribution(metric: str) -> float:
        return stats.ks_2samp(hosted.scores(metric), built_in.scores(metric)).pvalue

    return [
        {
            "agent": agent,
            "task": task,
            "score": metric,
            "Gymnasium": str(hosted.estimate(metric)),
            "built-in": str(built_in.estimate(metric)),
            "Kolmogorov–Smirnov p": f"{same_distribution(metric):.2f}",
        }
        for metric in ("train_return", "best_return", "start_value")
    ]


def improvement(task: str, seeds: int, steps: int, episodes: int) -> dict[str, str]:
    before, after = (
        qjax.sweep(
            env=f"gymnasium:{task}", seeds=seeds, steps=n, eval_every=n, final_episodes=episodes
        )
        for n in (1, steps)
    )
    what = {
        "task": task,
        "agent": after.values("agent")[0],
        "seeds": str(seeds),
        "steps": f"{steps:,}",
    }
    return what | {"untrained": str(before.estimate()), "trained": str(after.estimate())}


def pong() -> str:
    """Run first, so that the process's peak memory is its own."""
    settings = {"replay_size": 100_000, "learning_starts": 1000}
    budget = {"steps": 5000, "eval_every": 5000, "eval_episodes": 1, "final_episodes": 1}
    result = qjax.sweep("nature-dqn", "gymnasium:ALE/Pong-v5", seeds=1, settings=settings, **budget)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    agent = qjax.make_agent("nature-dqn", "gymnasium:ALE/Pong-v5", **settings)
    state = jax.eval_shape(agent.init, jax.random.key(0))
    replay = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state.replay))
    return (
        "`nature-dqn` ran 5,000 steps of Pong, learning from step 1,000, with a last loss of"
        f" {result.curves.loss[0]:.3g}. Its replay of 100,000 frames takes {replay / 2**30:.2f} GB,"
        f" and the whole process peaked at {peak:.2f} GB. That is far too short to learn the game:"
        " we claim no Atari score."
    )


def main() -> None:
    atari = pong()
    publish(
        "gymnasium_checks",
        "Gymnasium environments",
        "The same agent on Gymnasium's environment and on the built-in;"
        " means of 50 seeds each [95% interval].",
        table(twins("q-learning", "CliffWalking-v1") + twins("dqn", "CartPole-v1")),
        "The recommended agent's greedy return, with no settings given:",
        table(
            [
                improvement("Blackjack-v1", 8, 30_000, 1000),
                improvement("LunarLander-v3", 4, 60_000, 10),
            ]
        ),
        atari,
    )

"""DQN on CartPole, its ablations and Double DQN.

50 seeds of 30,000 steps, scored greedily on four starts every 2,500. The article shows one or two
runs of each. It gives no learning rate, activation or initialiser: we use 1e-3, ReLU and Flax's
default. "Best" is a run's highest evaluation, as in the article; the comparisons use 20 fresh
starts.
"""

from common import Claim, count, panels, positive, save, share, single_run

import qjax

FIGURES = ("dqn_curves", "dqn_every_seed")
AGENTS = ["dqn", "dqn-no-replay", "dqn-no-target", "double-dqn"]


def draw(result: qjax.Result) -> None:
    returns, values = panels(1, 2)
    result.plot(ax=returns)
    result.plot("start_value", "median", ax=values).set_yscale("log")
    save(returns, "dqn_curves")
    for ax, agent in zip(panels(2, 2, sharey=True), AGENTS, strict=True):
        result.select(agent=agent).plot_runs(ax=ax)
    save(ax, "dqn_every_seed")


def run() -> list[Claim]:
    result = qjax.sweep(AGENTS, "CartPole-v1", seeds=50, steps=30_000, eval_every=2500)
    draw(result)
    scores = result.curves.groupby(["agent", "seed"]).eval_return
    best, last = scores.max(), scores.last()
    dqn, no_target = (result.select(agent=agent).runs for agent in ("dqn", "dqn-no-target"))
    double, _ = result.compare("double-dqn", "dqn")
    return [
        single_run("DQN's best evaluation", 500, best["dqn"]),
        Claim("DQN's seeds ever at 500", "1 run shown", share(best["dqn"] == 500), ""),
        single_run("DQN's last evaluation", 110, last["dqn"]),
        positive(
            "DQN forgets: its best network less its last",
            qjax.stats.paired_difference(dqn.best_return, dqn.final_return),
        ),
        single_run("Without replay: the best evaluation", 192, best["dqn-no-replay"]),
        positive(
            "Replay is needed: last network with less without",
            result.compare("dqn", "dqn-no-replay").difference,
        ),
        positive(
            "The same for the best network",
            result.compare("dqn", "dqn-no-replay", "best_return").difference,
        ),
        single_run("Without a target network: the last evaluation", 9, last["dqn-no-target"]),
        count("It has learned a single action", 1, 1, no_target.collapsed),
        positive(
            "A target network is needed: with less without",
            result.compare("dqn", "dqn-no-target").difference,
        ),
        positive(
            "Double DQN lowers the predicted value: DQN less Double",
            result.compare("dqn", "double-dqn", "start_value").difference,
        ),
        Claim("Double DQN's return less DQN's", "left as an exercise", str(double), ""),
        Claim(
            "Seeds ever at 500 without replay", "0 of 1", share(best["dqn-no-replay"] == 500), ""
        ),
    ]

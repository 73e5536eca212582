"""The default agent on MinAtar's five games. Needs the pgx extra."""

import statistics

from common import RUNS, panels, publish, remembered, save, table

import qjax

SEEDS, STEPS = 4, 5_000_000
# Read off published curves, so good to about 5%: the paper's DQN, and Pgx's PPO.
PUBLISHED = {
    "asterix": (17, 25),
    "breakout": (10, 50),
    "freeway": (50, 63),
    "seaquest": (20, 54),
    "space_invaders": (44, 150),
}


def play(game: str) -> tuple[qjax.Result, qjax.Result, float]:
    """Training; its last networks with some exploration; and the minutes that training took."""
    study = {"env": f"pgx:minatar-{game}", "seeds": SEEDS, "final_episodes": 50}
    out = RUNS / "minatar" / game
    result = qjax.sweep(**study, steps=STEPS, out=out)
    minutes = remembered(f"minatar/{game}", lambda: sum(result.seconds.values()) / 60)
    return result, qjax.sweep(**study, steps=1, start_from=out, eval_epsilon=0.1), minutes


def main() -> None:
    rows, means = [], []
    for ax, (game, published) in zip(panels(1, 5, 3.6, 3.2), PUBLISHED.items(), strict=True):
        greedy, exploring, minutes = play(game)
        greedy.plot(ax=ax).set_title(game, loc="left", pad=27)
        scores = [greedy.estimate(), exploring.estimate()]
        means.append([*(score.value for score in scores), *published])
        rows.append([game, *map(str, scores), *published, f"{minutes:.1f}"])
    save(ax, "minatar")
    overall = (f"{statistics.geometric_mean(column):.0f}" for column in zip(*means, strict=True))
    header = "game", "greedy", "at ε=0.1", "paper's DQN", "Pgx's PPO", "minutes"
    publish(
        "minatar",
        "MinAtar",
        f"`qjax sweep --env pgx:minatar-GAME --seeds {SEEDS} --steps {STEPS}` runs `pqn` with its"
        " settings for pictures, which were tuned on Breakout and Asterix with other seeds. The"
        " last network plays 50 episodes [95% interval]. The minutes are for all four seeds on"
        " two cores.",
        table(
            [
                dict(zip(header, row, strict=True))
                for row in [*rows, ["geometric mean", *overall, ""]]
            ]
        ),
        "The protocols differ. Young and Tian (2019) give returns while training at ε=0.1, with"
        " all six actions, after 5 million steps and over 30 seeds. Pgx's PPO example takes 20"
        " million steps with each game's smaller set of actions. Both are read off published"
        " curves, to about 5%. Ours use those smaller sets, sticky actions as in both, and a"
        " limit of 10,000 steps.",
        figures=("minatar",),
    )

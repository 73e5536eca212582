"""Example 5.3: Blackjack.

`monte-carlo` with no settings given, over 50 seeds; each last policy is valued exactly. The book
uses exploring starts, and we use its ε-greedy method of section 5.4.
"""

from common import Claim, about, exact, save

import qjax

FIGURES = ("blackjack",)


def run() -> list[Claim]:
    best = qjax.solve(qjax.make_env("Blackjack-v1"), gamma=1)
    result = qjax.sweep("monte-carlo", "Blackjack-v1")
    save(result.plot_policy(), "blackjack")
    return [
        exact("The optimal return of a hand", -0.043, best.start_value, 5e-4),
        about("Monte Carlo control's distance from it", 0, 0.005, result.estimate("regret")),
    ]

"""Figure 11.2: Baird's counterexample and the deadly triad.

Expected TD updates with α=0.01 and γ=0.99. Every true value is 0. Taking away any one of function
approximation, bootstrapping or off-policy updates ends the divergence.
"""

import numpy as np
from common import Claim, exact, panels, save

import qjax
from qjax.analysis.style import finish, legend, style
from qjax.envs.textbook import baird_features

FIGURES = ("baird",)
FEATURES, WEIGHTS = baird_features(), np.array([1, 1, 1, 1, 1, 1, 10, 1.0])
TRIAD = {
    "features": FEATURES,
    "weights": WEIGHTS,
    "policy": [[0, 1]] * 7,
    "visits": np.full(7, 1 / 7),
}
CHANGES = {
    "All three": {},
    "No function approximation": {"features": np.eye(7), "weights": FEATURES @ WEIGHTS},
    "No bootstrapping": {"trace_decay": 1},
    "On-policy": {"policy": [[6 / 7, 1 / 7]] * 7},
}


def history(sweeps: int, **changes: object) -> np.ndarray:
    options = {"gamma": 0.99, "learning_rate": 0.01, "sweeps": sweeps}
    return qjax.exact.expected_td(qjax.make_env("Baird-v0"), **TRIAD | changes, **options)


def run() -> list[Claim]:
    weights, (left, right) = history(1000), panels(1, 2)
    claims = []
    for index, (name, column, value) in enumerate(
        [("w₁ to w₆", 0, 114.434), ("w₇", 6, 6.850), ("w₈", 7, 335.001)]
    ):
        left.plot(weights[:, column], label=name, **style(index))
        claims.append(exact(f"{name} after 1,000 sweeps", value, weights[-1, column], 5e-4))
    for index, (name, changes) in enumerate(CHANGES.items()):
        values = history(100_000, **changes) @ (TRIAD | changes)["features"].T
        errors = np.sqrt(np.mean(values**2, 1))
        right.loglog(np.arange(1, len(errors)), errors[1:], label=name, **style(index))
        diverges = bool(errors[-1] > 10 * errors[0])
        verdict = "reproduced" if diverges == (not changes) else "not reproduced"
        expected = "stays bounded" if changes else "diverges"
        claims.append(
            Claim(f"{name}: RMS error after 100,000 sweeps", expected, f"{errors[-1]:.3g}", verdict)
        )
    right.set_ylim(1e-3, 1e5)
    for ax, title, label in [
        (left, "The weights", "Weight"),
        (right, "The triad, and each leg removed", "RMS error"),
    ]:
        legend(ax)
        finish(ax, title, "Expected updates: exact, with no sampling", "Sweeps", label)
    save(left, "baird")
    return claims

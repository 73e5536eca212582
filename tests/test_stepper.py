import numpy as np
import pytest
from helpers import CLIFF

import qjax
from qjax import FiniteMDP, InputError


def test_the_articles_first_falls():
    stepper = qjax.Stepper(CLIFF)
    updates = [stepper.step(action) for action in ("right", "up", "Down", 1)]
    assert [update.after for update in updates] == [-50, -0.5, -0.5, -75]
    assert repr(updates[-1]).splitlines() == [
        "State 36, right: reward -100, on to 36",
        "target = r + γ max Q(36, ·) = -100 + 1 × 0 = -100",
        "error = target − Q(36, right) = -100 − -50 = -50",
        "Q(36, right) ← -50 + 0.5 × -50 = -75",
    ]
    assert (stepper.state, stepper.q[36].tolist()) == (36, [-0.5, -75, 0, 0])
    assert stepper._repr_png_().startswith(b"\x89PNG")
    assert stepper.show().lines[-1].get_xydata().tolist() == [[0, 3]]


def test_the_articles_commute():
    road = FiniteMDP.from_table([[[(1, 1, 10, False)]], [[(1, 1, 35, True)]]])
    update = qjax.Stepper(road, "td", values=[30, 35], learning_rate=0.5, gamma=1).step()
    assert (update.target, update.error, update.after) == (45, 15, 37.5)


def test_sarsa_bootstraps_from_the_action_that_is_to_follow():
    values = np.tile(np.arange(4.0), (48, 1))
    stepper = qjax.Stepper(CLIFF, "sarsa", values=values)
    assert stepper.step("up", then="down").target == -1 + 2
    assert stepper.step().action == 2


def test_other_agents_list_what_changed():
    stepper = qjax.Stepper(qjax.make_env("GridWorld", layout="S.G"), "monte-carlo", learning_rate=1)
    assert "No value changes yet" in repr(stepper.step("right"))
    assert repr(stepper.step("right")).splitlines() == [
        "State 1, right: reward -1, on to 2; the episode ends",
        "Q(0, right): 0 → -2",
        "Q(1, right): 0 → -1",
    ]
    assert stepper.state == 0


def test_refusals():
    with pytest.raises(InputError, match="did you mean 'right'"):
        qjax.Stepper(CLIFF).step("rihgt")
    with pytest.raises(InputError, match="not legal in state 0"):
        qjax.Stepper("MaximizationBias-v0").step(5)
    with pytest.raises(InputError, match="needs a finite world"):
        qjax.Stepper("CartPole-v1")

"""The agents that need no settings learn the same in any units."""

import numpy as np
import pytest
from helpers import POLE, chiefly, one_state

import qjax

_POLE = qjax.make_env(POLE)


class Pole(qjax.Env):
    pay: float = 1.0
    stretch: float = 1.0
    shift: float = 0.0
    num_actions = 2
    time_limit = 200

    def reset(self, key):
        state, _ = _POLE.reset(key)
        return state, state * self.stretch + self.shift

    def step(self, key, state, action):
        state, seen = _POLE.step(key, state, action)
        obs = state * self.stretch + self.shift
        return state, qjax.TimeStep(obs, self.pay * (1 - abs(state[2])), seen.terminated)


@pytest.mark.parametrize("name", chiefly(["stable-dqn", "rainbow", "pqn", "drqn"], "stable-dqn"))
def test_a_power_of_two_on_the_rewards_changes_no_action(name):
    pays = [1, 2.0**20, 2.0**-20]
    result = qjax.sweep(
        name, Pole, seeds=1, steps=20_000 if name == "pqn" else 2000, grid={"env.pay": pays}
    )
    curves = [result.select({"env.pay": pay}).curves for pay in pays]
    assert curves[0].train_length.iloc[-1] > 25
    for pay, scaled in zip(pays, curves, strict=True):
        assert scaled.train_length.tolist() == curves[0].train_length.tolist()
        for column in ("eval_return", "start_value"):
            assert (scaled[column] / pay).tolist() == curves[0][column].tolist()


@pytest.mark.exhaustive
def test_other_units_learn_as_well():
    settings = {"env.pay": 1000, "env.stretch": 1e-3, "env.shift": 0.5}
    runs = qjax.sweep(env=Pole, seeds=2, steps=30_000, settings=settings).runs
    assert runs.final_length.min() > 190


@pytest.mark.parametrize("pay", [1e-3, -300])
def test_a_categorical_head_finds_its_own_range(pay):
    world = one_state([(1.0, 0, pay, False)], time_limit=50)
    settings = {
        "distributional": True,
        "gamma": 0.9,
        "target_period": 20,
        "hidden": (),
        "learning_rate": 0.05,
    }
    result = qjax.sweep("dqn", world, seeds=1, steps=4000, settings=settings)
    np.testing.assert_allclose(result.scores("start_value"), 10 * pay, rtol=0.03)


@pytest.mark.parametrize(
    ("time_limit", "steps", "expected"),
    [(500, 30_000, (0.995, 3, 30)), (20, 500, (0.95, 3, 10)), (5000, 10**7, (0.995, 8, 1000))],
)
def test_automatic_settings_follow_the_time_limit_and_the_budget(time_limit, steps, expected):
    agent = qjax.make_agent("stable-dqn").bind(_POLE.spec(), time_limit, steps)
    assert (agent.gamma, agent.n_step, agent.target_period) == expected

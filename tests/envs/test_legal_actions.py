"""A pile of stones: take one, two or three, but never more than there are."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import Still, chiefly
from PIL import Image

import qjax
from qjax import FiniteMDP, InputError

PAY = np.array([1.0, 1, 5])  # of taking 1, 2 and 3
BEST = 5 + 5 + 1  # from 7


class Pile(qjax.Env):
    num_actions, num_states = 3, 8

    def reset(self, key):
        return jnp.int32(7), jnp.int32(7)

    def legal_actions(self, stones):
        return jnp.arange(3) < stones

    def step(self, key, stones, action):
        left = stones - action - 1
        paid = jnp.where(left < 0, jnp.nan, jnp.asarray(PAY)[action])
        return left, qjax.TimeStep(left, paid, left == 0)


class HostedPile(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(8), spaces.Discrete(3)

    def info(self):
        return {"action_mask": np.int8(np.arange(3) < self.stones)}

    def reset(self, seed=None, options=None):
        self.stones = 7
        return 7, self.info()

    def step(self, action):
        if action >= self.stones:
            raise RuntimeError("an illegal action")
        self.stones -= action + 1
        return self.stones, PAY[action], self.stones == 0, False, self.info()

    def render(self):
        return np.full((4, 4, 3), 30 * self.stones, np.uint8)


class MaskablePile(HostedPile):
    def info(self):
        return {}

    def action_masks(self):
        return np.arange(3) < self.stones


TABLE = [{a: [(1, s - a - 1, PAY[a], s == a + 1)] for a in range(min(s, 3))} for s in range(8)]
CASES = [(x, Pile) for x in ("double-q", "expected-sarsa", "q-lambda", "stable-dqn", "pqn")]
CASES += [
    ("q-learning", HostedPile),
    ("dqn", MaskablePile),
    ("dyna-q", FiniteMDP.from_table(TABLE, 7)),
]


@pytest.mark.parametrize(("agent", "env"), chiefly(CASES, 3, 5))
def test_only_legal_actions_are_played_and_bootstrapped_from(agent, env, tmp_path):
    settings = {"gamma": 1} | (
        {"target_period": 50}
        if agent == "dqn"
        else {"initial_value": 20}
        if "qn" not in agent
        else {}
    )
    steps = 50_000 if agent == "pqn" else 3000
    result = qjax.sweep(agent, env, seeds=1, steps=steps, settings=settings, out=tmp_path)
    assert result.scores().tolist() == [BEST]
    assert result.scores("start_value")[0] == pytest.approx(BEST, rel=0.1)
    assert qjax.load(tmp_path).policy()(1) == 0
    assert result.policy()(7, legal=[False, True, False]) == 1
    if env is HostedPile:
        assert result.play(tmp_path / "pile.gif") == BEST
        assert Image.open(tmp_path / "pile.gif").n_frames == 4


def test_an_agent_that_knows_nothing_of_masks_gets_no_illegal_action_through():
    class Blunt(qjax.Tabular):
        def act(self, state, key, obs):
            return jax.random.randint(key, (), 0, 3)

    assert not qjax.sweep(Blunt, Pile, seeds=1, steps=500).runs.diverged[0]


def test_the_solver_takes_action_sets_with_gaps():
    table = {0: {1: [(1, 0, -3, True)], 4: [(1, 0, -2, True)]}}
    best = qjax.solve(FiniteMDP.from_table(table))
    assert best.q.tolist() == [[-np.inf, -3, -np.inf, -np.inf, -2]]


class Stuck(Still):
    num_states = 0

    def legal_actions(self, state):
        return jnp.zeros(2, bool)


class HostedStuck(HostedPile):
    def step(self, action):
        return *super().step(action)[:2], False, False, self.info()


@pytest.mark.parametrize(
    "env", [Stuck, HostedStuck, lambda: FiniteMDP.from_table([[[(1, 1, 0, False)]], []])]
)
def test_a_state_with_no_legal_action_must_end_the_episode(env):
    with pytest.raises(InputError, match="no legal action"):
        qjax.sweep("linear-q", env, seeds=1, steps=50)

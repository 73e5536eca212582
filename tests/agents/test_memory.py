import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, after_steps, chiefly, task_of

import qjax
from qjax import InputError


class Cue(qjax.Env):
    """Shows a side, and pays for naming it `delay` steps later."""

    delay: int = 3
    num_actions = 2

    def reset(self, key):
        side = jax.random.randint(key, (), 0, 2)
        return (side, jnp.int32(0)), jnp.array([2.0 * side - 1, 0])

    def step(self, key, state, action):
        side, time = state
        is_over, obs = time == self.delay, jnp.array([0.0, time + 1 == self.delay])
        return (side, time + 1), qjax.TimeStep(
            obs, jnp.float32(is_over & (action == side)), is_over
        )


OWN_CELL = {"use": "drqn", "cell": nn.MGUCell, "cell_size": 16}


@pytest.mark.parametrize("agent", chiefly([{"use": "stable-dqn", "history": 4}, OWN_CELL], 1))
def test_training_evaluation_and_a_saved_policy_all_remember(agent):
    result = qjax.sweep(agent, Cue, seeds=1, steps=8000)
    assert result.scores()[0] == 1 and result.scores("train_return")[0] > 0.8
    policy = result.policy()
    with pytest.raises(InputError, match="call its reset"):
        policy([1, 0])
    for side in (0, 1, 1, 0):
        policy.reset()
        assert [policy(obs) for obs in ([2 * side - 1, 0], [0, 0], [0, 0], [0, 1])][-1] == side


def test_history_begins_anew_with_each_episode():
    task = task_of("dqn", Cue, history=3, hidden=(), replay_size=40)
    items = after_steps(task, 40).agent.replay.ring.items[jnp.arange(40)]
    side = items.obs[::4, 0, 0]
    expected = (
        np.array([[1, 1, 1], [1, 1, 0], [1, 0, 0], [0, 0, 0]])[None] * np.array(side)[:, None, None]
    )
    np.testing.assert_array_equal(items.obs[..., 0], expected.reshape(40, 3))
    assert not items.next_obs[3::4, :, 0].any()  # the true successor, not the next episode's start


def test_a_stretch_across_episodes_gives_the_values_that_acting_saw():
    task = task_of("drqn", Cue, learning_rate=0, normalize=False, batch_size=1, cell_size=4)
    agent, state = task.agent.at(qjax.Clock()), after_steps(task, 20).agent
    memories = state.ring.items[jnp.arange(2, 16)[:, None]].obs
    unrolled, _ = agent.training_outputs(agent.params(state), memories, KEY)
    one_by_one = agent.outputs(agent.params(state), jax.tree.map(lambda x: x[:, 0], memories))
    np.testing.assert_allclose(unrolled, one_by_one, atol=1e-5)
    assert not memories.carry[2::4].any() and memories.carry[3::4].all()

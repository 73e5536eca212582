"""Users' networks, optimizers, parts and agents."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from helpers import BRIEF, KEY, POLE, Still, after_steps, noise, task_of

import qjax
from qjax import InputError


@pytest.mark.exhaustive
def test_anneal_reaches_an_optimizer_with_injected_rates():
    def weights(optimizer):
        task = task_of("dqn", budget={"steps": 80}, optimizer=optimizer, anneal=1, hidden=4)
        return jax.tree.leaves(after_steps(task, 80).agent.learner.params)

    for injected, plain in zip(
        weights(optax.inject_hyperparams(optax.adam)), weights("adam"), strict=True
    ):
        np.testing.assert_allclose(injected, plain, atol=1e-5)


@pytest.mark.exhaustive
def test_bfloat16_weights_load_again(tmp_path):
    network = nn.Dense(2, param_dtype=jnp.bfloat16)
    agent = qjax.make_agent("dqn", network=network)
    trained = qjax.sweep(agent, POLE, seeds=1, steps=60, out=tmp_path, checkpoint_every=0, **BRIEF)
    loaded = qjax.load(tmp_path).policy(agent=agent)
    assert loaded.params.variables["params"]["kernel"].dtype == jnp.bfloat16
    assert loaded.q_values(np.ones(4)).tolist() == trained.policy().q_values(np.ones(4)).tolist()


def test_an_nnx_network_is_in_evaluation_mode_when_it_acts():
    class Normed(nnx.Module):
        def __init__(self, inputs, outputs, rngs):
            self.norm = nnx.BatchNorm(inputs, rngs=rngs)
            self.last = nnx.Linear(inputs, outputs, rngs=rngs)

        def __call__(self, x):
            return self.last(self.norm(x))

    agent, obs = qjax.make_agent("dqn", POLE, network=Normed), noise(5, 4)
    with jax.numpy_rank_promotion("allow"):
        params = agent.params(agent.at(qjax.Clock()).init(KEY))
        alone = np.stack([agent.q_values(params, one) for one in obs])
        np.testing.assert_allclose(alone, agent.batch_q_values(params, obs), atol=1e-6)
    assert np.ptp(alone, axis=0).min() > 0.1


class Reporting(qjax.Tabular):
    def metrics(self, state):
        return {"steps": 7.0, "highest": state.table.max()}


class Judged(Still):
    def step(self, key, state, action):
        info = {"success": action == 1, "seed": 5.0}
        return state, qjax.TimeStep(state, 2.0 * action, True, info=info)


def test_reported_numbers_reach_every_table_and_replace_none(tmp_path):
    result = qjax.sweep([Reporting, "sarsa"], Judged, seeds=2, steps=100, out=tmp_path)
    runs = qjax.load(tmp_path).runs
    assert runs[["steps", "success", "env_seed"]].values.tolist() == [[100, 1, 5]] * 4
    np.testing.assert_equal(runs.agent_steps.values, [7, 7, np.nan, np.nan])
    assert result.curves.highest.max() == pytest.approx(2)
    assert result.best("highest").values("agent") == ["Reporting"]
    assert result.compare("Reporting", "sarsa", "success").difference.value == 0
    assert "highest during training" in result.report(tmp_path).read_text("utf-8")


def test_an_array_is_no_metric():
    class Wordy(qjax.Tabular):
        def metrics(self, state):
            return {"table": state.table}

    with pytest.raises(InputError, match="the metric table must be one number"):
        qjax.sweep(Wordy, Still, seeds=1, steps=10)


def test_a_part_of_ones_own_has_settings_that_sweep():
    class Shifted(qjax.Bootstrap):
        shift: float = 0.0

        def chances(self, next_q):
            return jax.nn.one_hot(jnp.argmax(next_q), 2)

        def reward_bonus(self, q, action):
            return self.shift

    settings = {"bootstrap": Shifted, "hidden": (), "learning_rate": 0.05, "anneal": 1}
    result = qjax.sweep(
        "dqn", Still, seeds=1, steps=1000, settings=settings, grid={"shift": [0, 2]}
    )
    assert result.runs.start_value.tolist() == pytest.approx([1, 3], abs=0.01)


@pytest.mark.exhaustive
def test_a_pytree_observation_with_a_picture():
    class Signal(qjax.Env):
        num_actions = 2

        def reset(self, key):
            lit, flipped = jax.random.bernoulli(key, shape=(2,))
            return lit ^ flipped, {"eye": jnp.full((5, 5, 1), lit), "flipped": jnp.float32(flipped)}

        def step(self, key, state, action):
            return state, qjax.TimeStep(self.reset(key)[1], jnp.float32(action == state), True)

    result = qjax.sweep("dqn", Signal, seeds=1, steps=600)
    assert result.scores().tolist() == [1]
    assert result.policy()({"eye": np.ones((5, 5, 1), bool), "flipped": 0.0}) == 1

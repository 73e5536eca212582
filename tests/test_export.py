"""Exported models against the policies that they came from."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import CLIFF, KEY, POLE, noise, one_step

import qjax
from qjax import InputError, Spec
from qjax.analysis.policy import Policy
from qjax.loop.rollout import trained
from qjax.onnx.export import write_model

runtime = pytest.importorskip("onnxruntime")
assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)
VECTORS, STATES = Spec(3, (4,), "float32"), Spec(3, num_states=12, factors=(3, 4))


def made_up(name, spec, **settings):
    """A policy whose every number differs from its first value."""
    agent = trained(qjax.make_agent(name, **settings).bind(spec))
    shapes = jax.eval_shape(lambda: agent.params(agent.init(KEY)))

    def draw(path, like):
        values = (
            noise(*like.shape, len(str(path)))[..., 0]
            / max(like.size / (like.shape or (1,))[-1], 1) ** 0.5
        )
        return jnp.asarray(
            -abs(values)
            if "low" in str(path)
            else values
            if "variables" in str(path) or not path
            else abs(values),
            like.dtype,
        )

    return Policy(agent, jax.tree.map_with_path(draw, shapes))


def observations(spec):
    if spec.num_states:
        return np.arange(spec.num_states)
    values = noise(5, *spec.obs_shape)
    return (
        values
        if spec.obs_dtype == "float32"
        else (abs(values) * 99 % 256 * (values > 0)).astype(spec.obs_dtype)
    )


class Fancy(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, epsilon=9.0)(nn.Conv(4, (3, 3), 2)(x))
        x = nn.avg_pool(nn.max_pool(nn.elu(x), (2, 2), padding="SAME"), (2, 2), (2, 1))
        x = nn.MultiHeadAttention(2)(nn.gelu(x).reshape(len(x), -1, 4))
        return nn.Dense(self.outputs)(nn.softplus(nn.silu(x)[:, ::2].mean(1)))


@pytest.mark.parametrize(
    ("name", "spec", "settings"),
    [(name, VECTORS, {}) for name in ("dqn", "stable-dqn", "rainbow", "pqn", "qr-dqn", "linear-q")]
    + [(name, STATES, {}) for name in ("q-learning", "double-q", "td", "linear-q", "stable-dqn")]
    + [
        ("linear-sarsa", VECTORS.bounded(-2, 2), {}),
        ("pqn", Spec(3, (10, 10, 4), "bool"), {}),
        ("nature-dqn", Spec(3, (4, 84, 84), "uint8", frame_stack=4), {"replay_size": 32}),
        ("dqn", Spec(3, (9, 8, 2), "float32"), {"network": Fancy}),
    ],
)
def test_a_model_gives_the_policys_values(name, spec, settings, tmp_path):
    with jax.numpy_rank_promotion("allow"):
        policy, obs = made_up(name, spec, **settings), observations(spec)
        session = runtime.InferenceSession(write_model(policy, tmp_path / "policy.onnx"))
        expected = np.array([policy.q_values(one) for one in obs])
    assert np.ptp(expected, axis=0).max() > 1e-3
    assert_close(session.run(["q_values"], {"obs": obs})[0], expected)


@pytest.mark.parametrize(
    ("name", "settings"), [("drqn", {}), ("drqn", {"cell": "lstm"}), ("dqn", {"history": 3})]
)
def test_a_model_with_memory_hands_it_back(name, settings, tmp_path):
    policy = made_up(name, VECTORS, **settings)
    session = runtime.InferenceSession(write_model(policy, tmp_path / "policy.onnx"))
    kinds = {"tensor(float)": np.float32, "tensor(int32)": np.int32}
    memory = [np.zeros([1, *x.shape[1:]], kinds[x.type]) for x in session.get_inputs()[2:]]
    action = -1
    policy.reset()
    for obs in observations(VECTORS):
        inputs = {"obs": obs[None], "last_action": np.array([action])}
        values, *memory = session.run(
            None, inputs | {f"memory_{n}": x for n, x in enumerate(memory)}
        )
        assert_close(values[0], policy.q_values(obs))
        action = policy(obs)


@pytest.mark.exhaustive
def test_a_model_takes_the_environments_own_observations(tmp_path):
    space = spaces.Dict(side=spaces.Box(-1, 1, (2,)), mode=spaces.Discrete(2, start=4))
    world = one_step(
        space, spaces.Discrete(2), lambda rng: {"side": np.zeros(2), "mode": 4}, lambda *_: 1.0
    )
    result, sides = qjax.sweep("dqn", world, seeds=1, steps=1, settings={"hidden": 4}), noise(2, 2)
    session = runtime.InferenceSession(result.export(tmp_path / "policy.onnx"))
    expected = [
        result.policy().q_values({"side": x, "mode": n}) for x, n in zip(sides, (4, 5), strict=True)
    ]
    assert_close(session.run(None, {"side": sides, "mode": np.array([4, 5])})[0], expected)


def test_the_command_picks_a_policy_as_play_does(run_cli, tmp_path):
    result = qjax.sweep(["sarsa", "q-learning"], CLIFF, seeds=2, out=tmp_path / "a")
    assert run_cli("export a --to b/table.onnx --agent sarsa --seed 1 --last")[0] == 0
    values = runtime.InferenceSession(tmp_path / "b/table.onnx").run(None, {"obs": np.arange(48)})[
        0
    ]
    np.testing.assert_array_equal(values, result.select(agent="sarsa").policy(1, "last").params)


def test_an_operation_that_cannot_be_exported_is_named(tmp_path):
    policy = made_up(
        "dqn", qjax.make_env(POLE).spec(), network=nn.Sequential([jnp.sort, nn.Dense(2)])
    )
    with pytest.raises(InputError, match="`sort` in a way that cannot be exported"):
        write_model(policy, tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())

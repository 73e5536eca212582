import json
import re
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax

import qjax
from qjax import Clock, Spec, Transition
from qjax.engine import kernel, loop
from qjax.engine.budget import Budget
from qjax.engine.state import Task
from qjax.parts.replay import Experience
from qjax.settings import as_arrays

KEY = jax.random.key(0)
VECTORS = Spec(2, (4,), "float32")


def make(name="dqn", spec=VECTORS, **settings):
    return qjax.make_agent(name, **settings).bind(spec).at(Clock())


def with_layers(params, layers):
    named = {f"Dense_{index}": layer for index, layer in enumerate(layers)}
    floats = jax.tree.map(
        lambda x: jnp.array(x, jnp.float32), named, is_leaf=lambda x: isinstance(x, list)
    )
    return params._replace(variables={"params": floats})


def random_batch(*shape, actions=2):
    generator = np.random.default_rng(0)
    obs, next_obs = generator.normal(size=(2, *shape, 4)).astype(np.float32)
    discount = np.where(generator.random(shape) < 0.2, 0, 0.99).astype(np.float32)
    reward = 2 * generator.normal(size=shape).astype(np.float32)
    return Experience(obs, generator.integers(actions, size=shape), reward, discount, next_obs)


def numpy_gradients(layers, target_layers, batch):
    def forward(layers, x):
        values = [x.astype(float)]
        for index, layer in enumerate(layers):
            z = values[-1] @ layer["kernel"] + layer["bias"]
            values.append(z if index == 2 else np.maximum(z, 0))
        return values

    values = forward(layers, batch.obs)
    wanted = batch.reward + batch.discount * forward(target_layers, batch.next_obs)[-1].max(1)
    slope = np.clip(values[-1][np.arange(32), batch.action] - wanted, -1, 1) / 32
    upstream, grads = np.eye(2)[batch.action] * slope[:, None], {}
    for index in (2, 1, 0):
        grads[f"Dense_{index}"] = {"kernel": values[index].T @ upstream, "bias": upstream.sum(0)}
        upstream = upstream @ layers[index]["kernel"].T * (values[index] > 0)
    return grads


@pytest.mark.parametrize("layout", ["vmap", "one kernel"])
def test_one_jitted_update_of_fifty_seeds_matches_numpy(layout):
    agent, batches = make(), random_batch(50, 32)
    learners, others = (
        jax.vmap(agent.init_learner)(keys) for keys in jax.random.split(KEY, (2, 50))
    )

    def update(inputs):
        return agent.update(*inputs, KEY)[0]

    program = jax.jit(jax.vmap(update))
    if layout == "one kernel" and jax.default_backend() == "cpu":
        in_turn = kernel.as_one(lambda inputs, _: jax.lax.map(update, inputs))
        program = jax.jit(lambda inputs: in_turn(inputs, ()), compiler_options=kernel.options(True))
    trees = jax.device_get(
        (learners.params, others.params, batches, program((learners, others.params, batches)))
    )
    for seed in range(50):
        before, target, batch, after = jax.tree.map(lambda leaf, seed=seed: leaf[seed], trees)
        weights = before.variables["params"]
        grads = numpy_gradients(
            list(weights.values()), list(target.variables["params"].values()), batch
        )
        chex.assert_trees_all_close(
            after.optimizer[0].mu, jax.tree.map(lambda g: 0.1 * g, grads), atol=1e-7
        )
        # Adam's first step is −lr g / (|g| + ε); its own g, since a tiny one is mostly rounding.
        stepped = jax.tree.map(
            lambda w, m: w - 1e-3 * m / (np.abs(m) + 1e-9), weights, after.optimizer[0].mu
        )
        chex.assert_trees_all_close(after.params.variables["params"], stepped, atol=2e-7)


def test_convnetjs_matches_the_real_library():
    reference = json.loads((Path(__file__).parents[1] / "data/convnetjs_updates.json").read_text())
    settings = reference["settings"]
    settings["l2"] = settings.pop("l2_decay")
    agent = make("convnetjs", Spec(2, (3,), "float32"), hidden=(5, 5), **settings)
    learner = agent.init_learner(KEY)
    learner = learner._replace(params=with_layers(learner.params, reference["initial"]))
    for update in reference["updates"]:
        fields = {name: jnp.array(values) for name, values in update["batch"].items()}
        batch = Experience(**fields, discount=jnp.full(8, settings["gamma"]))
        learner, _ = jax.jit(agent.update)(learner, None, batch, KEY)
        chex.assert_trees_all_close(
            learner.params, with_layers(learner.params, update["after"]), rtol=0, atol=1e-6
        )


@pytest.mark.parametrize(
    ("name", "expected"), [("dqn", 5), ("double-dqn", 3), ("dqn-no-target", 2)]
)
def test_which_network_picks_and_which_values(name, expected):
    agent = make(name, hidden=())
    state = agent.init(KEY)
    online, target = (
        with_layers(state.learner.params, [{"kernel": [[0, 0]] * 4, "bias": bias}])
        for bias in ([1, 2], [5, 3])
    )
    batch = random_batch(1)._replace(reward=jnp.zeros(1), discount=jnp.ones(1))
    assert agent.targets(online, state.target and target, batch, KEY) == expected


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("kind", ["huber", "squared", "c51"])
def test_targets_and_losses_agree_with_rlax(kind, double):
    c51 = {"distributional": True, "atoms": 11, "value_min": -3, "value_max": 4}
    agent = make(
        spec=Spec(3, (4,), "float32"), double=double, **(c51 if kind == "c51" else {"loss": kind})
    )
    learner, other = (agent.init_learner(key) for key in jax.random.split(KEY))
    batch, weights = random_batch(32, actions=3), np.linspace(0.1, 1, 32, dtype=np.float32)
    updated, errors = agent.update(learner, other.params, batch, KEY, weights)
    now, after = (
        agent._forward(learner.params, batch.obs)[0],
        agent._forward(other.params, batch.next_obs)[0],
    )
    chooser = agent.batch_q_values((learner if double else other).params, batch.next_obs)
    step = batch.action, batch.reward, batch.discount
    with jax.numpy_rank_promotion("allow"):
        if kind == "c51":
            atoms = jnp.tile(jnp.linspace(-3, 4, 11), (32, 1))
            losses = expected = jax.vmap(rlax.categorical_double_q_learning)(
                atoms, now, *step, atoms, after, chooser
            )
            means = (jax.nn.softmax(now) * atoms[0]).sum(-1)
            np.testing.assert_allclose(
                agent.batch_q_values(learner.params, batch.obs), means, atol=1e-5
            )
        else:
            expected = jax.vmap(rlax.double_q_learning)(now[..., 0], *step, after[..., 0], chooser)
            losses = rlax.huber_loss(expected) if kind == "huber" else rlax.l2_loss(expected)
    np.testing.assert_allclose(errors, expected, atol=1e-5)
    assert updated.loss == pytest.approx(float(np.mean(weights * losses)), rel=1e-5)


def test_pqn_targets_agree_with_rlax():
    agent, batch = make("pqn", num_envs=4, rollout_steps=16, gamma=0.99), random_batch(16, 4)
    learner, ends = agent.init_learner(KEY), batch.discount == 0
    rollout = Transition(batch.obs, batch.action, batch.reward, batch.next_obs, ends, ends)
    values = (
        agent.batch_q_values(learner.params, batch.next_obs.reshape(-1, 4)).max(1).reshape(16, 4)
    )
    oracle = jax.vmap(rlax.lambda_returns, (1, 1, 1, None), 1)
    expected = oracle(batch.reward, batch.discount, values, agent.trace_decay)
    np.testing.assert_allclose(agent.targets(learner, rollout), expected, atol=1e-5)


def feed(agent, steps, watch):
    """Give `agent` the transitions 0→1, 1→2, …, each paying its own number."""

    def one(state, step):
        number = (step + jnp.arange(agent.num_envs)).squeeze().astype(jnp.float32)
        obs, no = number[..., None] * jnp.ones((*number.shape, 4)), number < 0
        transition = Transition(obs, no.astype(int), number, obs + 1, no, no)
        after = agent.observe(state, jax.random.fold_in(KEY, step), transition, Clock(step))
        return after, watch(state, after)

    return jax.lax.scan(one, agent.init(KEY), jnp.arange(0, steps, agent.num_envs))


@pytest.mark.parametrize("envs", [1, 3, 30])
def test_periods_count_environment_steps(envs):
    agent = make(
        target_period=501,
        train_period=10,
        updates_per_round=2,
        num_envs=envs,
        batch_size=1,
        hidden=(),
    )

    def copied(before, after):
        return jnp.any(jax.tree.leaves(before.target)[0] != jax.tree.leaves(after.target)[0])

    state, copies = feed(agent, 5010, copied)
    assert (copies.sum(), state.learner.updates) == (10, 2 * 501)


@pytest.mark.parametrize("replay", ["uniform", "prioritized"])
def test_n_step_windows_never_cross_the_write_head(replay):
    agent = make(n_step=3, replay_size=3, batch_size=1, gamma=1, replay=replay)
    state, sizes = feed(agent, 7, lambda _, after: after.memory.added)
    items = agent._replay().get(state.memory, jnp.arange(3))
    stored = zip(
        items.obs[:, 0].tolist(), items.reward.tolist(), items.next_obs[:, 0].tolist(), strict=True
    )
    assert sorted(stored) == [(2, 2 + 3 + 4, 5), (3, 3 + 4 + 5, 6), (4, 4 + 5 + 6, 7)]
    assert sizes.tolist() == [0, 0, 1, 2, 3, 4, 5]


def test_polyak_moves_the_target_by_its_rate():
    agent = make(target="polyak", polyak_rate=0.25, batch_size=2)
    state, _ = feed(agent, 2, lambda *_: None)
    blend = jax.tree.map(
        lambda old, new: 0.75 * old + 0.25 * new, agent.init(KEY).target, state.learner.params
    )
    chex.assert_trees_all_close(state.target, blend, atol=1e-7)


def test_noise_and_weights_are_never_shared(monkeypatch):
    from qjax.parts import random

    agent, drawn, normal = make("rainbow"), [], random.normal
    first, second = (agent.init(key) for key in jax.random.split(KEY))
    assert not np.array_equal(
        *(jax.tree.leaves(state.learner.params)[2] for state in (first, second))
    )
    monkeypatch.setattr(
        random, "normal", lambda key, shape: drawn.append(float(normal(key))) or normal(key, shape)
    )
    for key in random.split(KEY, 2):
        agent.update(first.learner, first.target, random_batch(32), key)
    assert len(set(drawn)) == len(drawn) == 2 * 3 * 3  # steps × (target, chooser, online) × layers


@pytest.mark.parametrize("name", ["dqn", "rainbow"])
def test_the_compiled_loop_never_copies_the_replay(name):
    env = qjax.make_env("CartPole-v1")
    agent = qjax.make_agent(name, env, replay_size=1_000_000, hidden=8, distributional=False)
    task = as_arrays(Task(agent, env, Budget.of(steps=1000)))
    run = jax.eval_shape(loop.start, task, np.zeros(2, np.uint32))
    on_cpu = jax.default_backend() == "cpu"
    advance = jax.jit(
        lambda task, run: loop.advance(task, run, 1000, *[kernel.as_one] * on_cpu), donate_argnums=1
    )
    text = advance.lower(task, run).compile(kernel.options(True) if on_cpu else None).as_text()
    assert "[1000000,11]" in text
    assert not re.search(r"\[(1000000,11|62500,16)\]\S* copy\(", text)


def test_without_a_target_network_the_policy_collapses():
    runs = qjax.sweep("dqn-no-target", "CartPole-v1", seeds=4).runs
    assert runs.collapsed.all()
    assert runs.final_return.between(8.5, 10.5).all()


def test_stable_dqn_keeps_the_pole_up():
    assert qjax.sweep(env="CartPole-v1", seeds=6).scores().min() >= 475

import functools
import json
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY

import qjax
from qjax import Clock, Spec, Transition
from qjax.backends.cpu import kernel
from qjax.backends.cpu.rewrites import Rewriter
from qjax.parts.replays import Experience
from qjax.tracing.traced import Traced

VECTORS = Spec(2, (4,), "float32")


def make(name="dqn", spec=VECTORS, **settings):
    return qjax.make_agent(name, **settings).bind(spec).at(Clock())


def update(agent, learner, target, batch, key=KEY, weights=1.0):
    @jax.jit
    def step(learner, target, batch, key):
        targets = agent.targets(learner.params, target or learner.params, batch, key)
        return agent.fit(learner, key, batch, targets, weights)

    return step(learner, target, batch, key)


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
    return Experience(
        obs, generator.integers(actions, size=shape, dtype=np.int32), reward, discount, next_obs
    )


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


@pytest.mark.parametrize("layout", ["vmap", "the CPU's pass"])
def test_one_jitted_update_of_fifty_seeds_matches_numpy(layout):
    agent, batches = make(), random_batch(50, 32)
    learners, others = (
        jax.vmap(agent.init_learner)(keys) for keys in jax.random.split(KEY, (2, 50))
    )

    def one(inputs):
        return update(agent, *inputs)[0]

    program = jax.jit(jax.vmap(one))
    if layout == "the CPU's pass" and jax.default_backend() == "cpu":
        traced = Traced(one, jax.tree.map(lambda x: x[0], (learners, others.params, batches)))
        program = jax.jit(
            lambda inputs: jax.lax.map(lambda each: traced.run(Rewriter(), each), inputs),
            compiler_options=kernel.options(False),
        )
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
            after.optimizer[0][0].mu, jax.tree.map(lambda g: 0.1 * g, grads), atol=1e-7
        )
        # Adam's first step is −lr g / (|g| + ε); its own g, since a tiny one is mostly rounding.
        stepped = jax.tree.map(
            lambda w, m: w - 1e-3 * m / (np.abs(m) + 1e-9), weights, after.optimizer[0][0].mu
        )
        chex.assert_trees_all_close(after.params.variables["params"], stepped, atol=2e-7)


def test_convnetjs_matches_the_real_library():
    reference = json.loads((Path(__file__).parents[1] / "data/convnetjs_updates.json").read_text())
    settings = reference["settings"]
    settings["l2"] = settings.pop("l2_decay")
    agent = make("convnetjs", Spec(2, (3,), "float32"), hidden=(5, 5), **settings)
    learner = agent.init_learner(KEY)
    learner = learner._replace(params=with_layers(learner.params, reference["initial"]))
    for step in reference["updates"]:
        fields = {name: jnp.array(values) for name, values in step["batch"].items()}
        batch = Experience(**fields, discount=jnp.full(8, settings["gamma"]))
        learner, _ = jax.jit(update)(agent, learner, None, batch)
        chex.assert_trees_all_close(
            learner.params, with_layers(learner.params, step["after"]), rtol=0, atol=1e-6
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
    assert agent.targets(online, target if state.target else online, batch, KEY) == expected


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("kind", ["huber", "squared", "c51", "quantile"])
def test_targets_and_losses_agree_with_rlax(kind, double):
    rlax = pytest.importorskip("rlax")
    c51 = {"distributional": True, "atoms": 11, "value_min": -3, "value_max": 4}
    head = {"c51": c51, "quantile": {"head": "quantile", "quantiles": 7}}.get(kind, {"loss": kind})
    agent = make(spec=Spec(3, (4,), "float32"), double=double, **head)
    learner, other = map(jax.jit(agent.init_learner), jax.random.split(KEY))
    batch, weights = random_batch(32, actions=3), np.linspace(0.1, 1, 32, dtype=np.float32)
    updated, errors = update(agent, learner, other.params, batch, KEY, weights)
    now = agent.outputs(learner.params, batch.obs)
    after = agent.outputs(other.params, batch.next_obs)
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
        elif kind == "quantile":
            now, after, levels = now.mT, after.mT, jnp.tile((jnp.arange(7) + 0.5) / 7, (32, 1))
            oracle = functools.partial(rlax.quantile_q_learning, huber_param=1.0)
            losses = expected = jax.vmap(oracle)(
                now, levels, *step, chooser[:, None].repeat(7, 1), after
            )
        else:
            expected = jax.vmap(rlax.double_q_learning)(now[..., 0], *step, after[..., 0], chooser)
            losses = rlax.huber_loss(expected) if kind == "huber" else rlax.l2_loss(expected)
    np.testing.assert_allclose(errors, expected, atol=1e-5)
    assert updated.diagnostics.loss == pytest.approx(float(np.mean(weights * losses)), rel=1e-5)


def test_the_munchausen_target_by_hand():
    agent = make("munchausen-dqn", hidden=(), entropy_temperature=1, munchausen_weight=0.5)
    online = agent.init(KEY).learner.params
    target = with_layers(online, [{"kernel": [[0, 0]] * 4, "bias": [0, np.log(3)]}])
    batch = random_batch(2)._replace(
        action=np.arange(2), reward=np.ones(2), discount=np.full(2, 0.5)
    )
    # The soft policy is (1/4, 3/4), so the soft value is log 4; log 1/4 is cut at −1.
    expected = 1 + 0.5 * np.array([-1, np.log(3 / 4)]) + 0.5 * np.log(4)
    np.testing.assert_allclose(agent.targets(online, target, batch, KEY)[:, 0], expected, rtol=1e-6)


def test_pqn_learns_from_rlaxs_lambda_returns():
    rlax = pytest.importorskip("rlax")
    agent = make(
        "pqn", num_envs=4, rollout_steps=16, gamma=0.99, normalize=False, scale_rewards=False
    )
    batch, state = random_batch(17, 4), agent.init(KEY)
    ended, cut = batch.discount[:16] == 0, np.random.default_rng(1).random((16, 4)) < 0.2
    next_obs = np.where((ended | cut)[..., None], batch.next_obs[:16], batch.obs[1:])
    steps = Transition(batch.obs[:16], batch.action[:16], batch.reward[:16], next_obs, ended, cut)
    rollout = jax.lax.scan(
        lambda now, x: (agent.observe(now, KEY, x[0], Clock(x[1])), None),
        state,
        (steps, 4 * jnp.arange(16)),
    )[0].rollout
    values = agent.batch_q_values(params := agent.params(state), next_obs.reshape(-1, 4)).max(1)
    decay = np.where(cut, 0, agent.trace_decay)
    expected = jax.vmap(rlax.lambda_returns, 1, 1)(
        steps.reward, batch.discount[:16], values.reshape(16, 4), decay
    )
    np.testing.assert_allclose(agent.targets(params, rollout), expected, atol=1e-5)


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
    state, sizes = feed(agent, 7, lambda _, after: after.replay.ring.added)
    items = state.replay.ring.items[jnp.arange(3)]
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
    first, second = map(jax.jit(agent.init), jax.random.split(KEY))
    assert not np.array_equal(
        *(
            state.learner.params.variables["params"]["NoisyDense_0"]["kernel"]
            for state in (first, second)
        )
    )

    def noted(key, shape):
        jax.debug.callback(lambda x: drawn.append(float(x)), normal(key))
        return normal(key, shape)

    monkeypatch.setattr(random, "normal", noted)
    step = jax.jit(lambda key: update(agent, first.learner, first.target, random_batch(32), key)[1])
    for key in random.split(KEY, 2):
        step(key)
    jax.effects_barrier()
    assert len(set(drawn)) == 2 * 3 * 3  # steps × (target, chooser, online) × layers


def test_nature_dqn_updates_as_dqn_zoo_does():
    agent = make("nature-dqn", convolutions="none", hidden=(64, 64))
    assert (agent.target_period, agent.train_period, agent.learning_starts) == (10_000, 4, 50_000)
    epsilons = [
        qjax.make_agent("nature-dqn").at(Clock(n)).epsilon for n in (50_000, 550_000, 1_050_000)
    ]
    assert epsilons == pytest.approx([1, 0.55, 0.1])
    learner, other = (agent.init_learner(key) for key in jax.random.split(KEY))
    weights = jax.tree.map(lambda x: np.array(x, float), learner.params.variables["params"])
    mean = square = jax.tree.map(np.zeros_like, weights)
    for batch in map(lambda *x: Experience(*x), *random_batch(3, 32)[:5]):
        targets = list(jax.device_get(other.params.variables["params"]).values())
        grads = numpy_gradients(list(weights.values()), targets, batch)
        mean = jax.tree.map(lambda m, g: 0.95 * m + 0.05 * g, mean, grads)
        square = jax.tree.map(lambda s, g: 0.95 * s + 0.05 * g**2, square, grads)
        weights = jax.tree.map(
            lambda w, g, m, s: w - 2.5e-4 * g / np.sqrt(s - m**2 + 0.01 / 32**2),
            weights,
            grads,
            mean,
            square,
        )
        learner, _ = jax.jit(update)(agent, learner, other.params, batch)
    chex.assert_trees_all_close(learner.params.variables["params"], weights, rtol=0, atol=2e-7)


def test_the_gradient_norm_and_the_action_gap_are_the_batchs():
    agent, batch = make(), random_batch(32)
    learner = agent.init_learner(KEY)
    layers = list(jax.device_get(learner.params.variables["params"]).values())
    logged = update(agent, learner, None, batch)[0].diagnostics.averages()
    grads = np.concatenate(
        [x.ravel() for x in jax.tree.leaves(numpy_gradients(layers, layers, batch))]
    )
    gaps = np.ptp(np.asarray(agent.batch_q_values(learner.params, batch.obs)), 1)
    assert logged["gradient_norm"] == pytest.approx(np.linalg.norm(grads), rel=1e-4)
    assert logged["action_gap"] == pytest.approx(gaps.mean(), rel=1e-4)


def test_a_policy_has_forward_and_second_derivatives():
    agent = make("stable-dqn", normalize=False, scale_rewards=False)
    obs = jnp.array([0.1, -0.2, 0.3, 0.4])
    values = functools.partial(agent.q_values, agent.params(jax.jit(agent.init)(KEY)))
    slopes = jax.jacrev(values)
    for forward, reverse in (jax.jacfwd(values), slopes), (jax.hessian(values), jax.jacrev(slopes)):
        np.testing.assert_allclose(jax.jit(forward)(obs), jax.jit(reverse)(obs), atol=1e-3)


@pytest.mark.exhaustive
def test_without_a_target_network_the_policy_collapses():
    runs = qjax.sweep("dqn-no-target", "CartPole-v1", seeds=4).runs
    assert runs.collapsed.all()
    assert runs.final_return.between(8.5, 10.5).all()


def test_stable_dqn_keeps_the_pole_up():
    assert qjax.sweep(env="CartPole-v1", seeds=6).scores().min() >= 475

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

from qjax import Spec
from qjax.parts import networks, optimizers
from qjax.parts.inputs import Normalizer, encode
from qjax.parts.matmul import matmul

KEY = jax.random.key(0)


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    "sizes", [(32, 4, 64), (32, 64, 64), (32, 64, 2), (50, 100, 70), (8, 256, 256)]
)
def test_matmul_and_its_gradients(sizes):
    x, w, upstream = noise(*sizes[:2]), noise(*sizes[1:]), noise(sizes[0], sizes[2])
    y, backward = jax.vjp(matmul, x, w)
    expected = x @ w, upstream @ w.T, x.T @ upstream
    chex.assert_trees_all_close((y, *backward(upstream)), expected, atol=1e-4)


def test_layer_norm_equals_flax():
    x, variables = noise(8, 20), {"params": {"scale": noise(20), "bias": noise(20) + 1}}

    def outcome(module):
        return jax.value_and_grad(lambda v, x: jnp.sum(jnp.sin(module.apply(v, x))), (0, 1))(
            variables, x
        )

    chex.assert_trees_all_close(outcome(networks.LayerNorm()), outcome(nn.LayerNorm()), atol=1e-4)


@pytest.mark.parametrize(("window", "stride"), [(3, 1), (4, 2), (8, 4)])
def test_patches_times_a_matrix_is_a_convolution(window, stride):
    images, kernel = noise(2, 17, 20, 3), noise(window, window, 3, 5)
    convolution = nn.Conv(5, (window, window), stride, padding="VALID", use_bias=False)
    expected = convolution.apply({"params": {"kernel": kernel}}, images)
    found = np.asarray(networks.patches(images, window, stride)) @ kernel.reshape(-1, 5)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_dueling_mean_is_over_actions():
    combined = networks.dueling(jnp.zeros((2, 1)), jnp.array([[1.0, 3], [10, 30]]))
    assert combined.tolist() == [[-1, 1], [-10, 10]]


def first_layer(**options):
    network = networks.QNetwork(2, (200,), **options)
    return network.init(KEY, jnp.zeros((1, 100)))["params"]["Dense_0"]


def test_initial_weights():
    flax_default = nn.Dense(200).init(KEY, jnp.zeros((1, 100)))["params"]["kernel"]
    assert stats.ks_2samp(np.ravel(first_layer()["kernel"]), np.ravel(flax_default)).pvalue > 1e-3
    convnetjs = first_layer(initializer="convnetjs")
    assert stats.kstest(np.ravel(convnetjs["kernel"]) * 10, "norm").pvalue > 1e-3
    assert np.all(convnetjs["bias"] == np.float32(0.1))


def test_noisy_layers_follow_the_paper():
    layer, x = networks.Dense(3, noise_scale=0.5), jnp.ones((1, 4))
    variables = layer.init(KEY, x)
    outputs = jax.vmap(lambda key: layer.apply(variables, x, key))(jax.random.split(KEY, 50_000))
    spread, moment = 0.5 / 2, np.sqrt(2 / np.pi)  # E|ε|, the variance of sign(ε)√|ε|
    np.testing.assert_allclose(outputs.mean(0), layer.apply(variables, x), atol=0.01)
    np.testing.assert_allclose(outputs.var(0), spread**2 * moment * (4 * moment + 1), rtol=0.05)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (optimizers.adam(0.1, eps=1e-3), optax.adam(0.1, eps=1e-3)),
        (optimizers.clip_by_norm(2.0), optax.clip_by_global_norm(2.0)),
    ],
)
def test_optimizers_equal_optax(ours, theirs):
    states = [optimizer.init(noise(5)) for optimizer in (ours, theirs)]
    for grads in noise(20, 5):
        steps, states = zip(
            ours.update(grads, states[0]), theirs.update(grads, states[1]), strict=True
        )
        np.testing.assert_allclose(*steps, rtol=1e-4)


def test_the_normalizer_holds_the_moments_of_all_it_has_seen():
    data, normalizer = 3 + 0.01 * noise(10, 4, 2), Normalizer.empty((2,))
    for batch in data:
        normalizer = normalizer.update(batch)
    flat = data.reshape(-1, 2)
    np.testing.assert_allclose(normalizer(flat), stats.zscore(flat), atol=1e-3)


def test_inputs():
    digits = encode(Spec(2, num_states=6, factors=(2, 3)), jnp.array([5]))
    assert digits.tolist() == [[0, 1, 0, 0, 1]]
    stacked = encode(
        Spec(2, (4, 5, 6), "uint8", frame_stack=4), jnp.full((1, 4, 5, 6), 255, jnp.uint8)
    )
    assert (stacked.shape, stacked.max()) == ((1, 5, 6, 4), 1)

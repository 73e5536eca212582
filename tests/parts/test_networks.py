import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, noise
from scipy import stats

from qjax import Spec
from qjax.parts import heads, layers
from qjax.parts.diagnostics import action_gap
from qjax.parts.features import tile_rows
from qjax.parts.inputs import Normalizer, channels_last, encode


def test_the_dueling_mean_is_over_actions():
    combined = heads.dueling(jnp.zeros((2, 1)), jnp.array([[1.0, 3], [10, 30]]))
    assert combined.tolist() == [[-1, 1], [-10, 10]]


def first_layer(**options):
    network = layers.QNetwork(2, (200,), **options)
    return network.init(KEY, jnp.zeros((1, 100)))["params"]["Dense_0"]


def test_initial_weights():
    flax_default = nn.Dense(200).init(KEY, jnp.zeros((1, 100)))["params"]["kernel"]
    assert stats.ks_2samp(np.ravel(first_layer()["kernel"]), np.ravel(flax_default)).pvalue > 1e-3
    convnetjs = first_layer(initializer="convnetjs")
    assert stats.kstest(np.ravel(convnetjs["kernel"]) * 10, "norm").pvalue > 1e-3
    assert np.all(convnetjs["bias"] == np.float32(0.1))


def test_noisy_layers_follow_the_paper():
    layer, x = layers.NoisyDense(3, noise_scale=0.5), jnp.ones((1, 4))
    variables = layer.init(KEY, x)
    outputs = jax.vmap(lambda key: layer.apply(variables, x, key))(jax.random.split(KEY, 50_000))
    spread, moment = 0.5 / 2, np.sqrt(2 / np.pi)  # E|ε|, the variance of sign(ε)√|ε|
    np.testing.assert_allclose(outputs.mean(0), layer.apply(variables, x), atol=0.01)
    np.testing.assert_allclose(outputs.var(0), spread**2 * moment * (4 * moment + 1), rtol=0.05)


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


def test_the_normalizer_stays_right_after_many_inputs():
    def update(step, normalizer):
        return normalizer.update(jnp.where(step % 10 == 0, 101.0, 100.0).reshape(1, 1))

    normalizer = jax.lax.fori_loop(0, 40_000_000, update, Normalizer.empty((1,)))
    assert normalizer.mean.value == pytest.approx(100.1, abs=1e-4)
    assert normalizer.variance.value == pytest.approx(0.09, rel=1e-3)


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        ((4, 84, 84), (84, 84, 4)),
        ((84, 84, 4), (84, 84, 4)),
        ((3, 60, 80), (60, 80, 3)),
        ((10, 10, 10), (10, 10, 10)),
        ((4, 4, 31), (4, 4, 31)),
        ((20, 20), (20, 20, 1)),
        ((4, 30, 40, 3), (30, 40, 12)),
        ((5, 3), (5, 3)),
    ],
)
def test_pictures_get_their_channels_last(given, seen):
    assert channels_last(jnp.zeros((2, *given)), "auto").shape == (2, *seen)


def test_the_action_gap_skips_illegal_actions():
    q = jnp.array([[1, 4, 2], [5, -np.inf, 1], [-np.inf, 9, -np.inf]])
    assert action_gap(q) == (2 + 4) / 2


def test_near_points_share_tiles_and_far_ones_none():
    spec = Spec(2, (2,), "float32").bounded([0, -1], [8, 1])

    def shared(first, second):
        rows = [set(tile_rows(spec, jnp.array(x), 8, 8)[0].tolist()) for x in (first, second)]
        return len(rows[0] & rows[1])

    # A tile is 1 wide, and the grids are an eighth of that apart.
    assert [shared([3.01, 0], [3.01 + gap, 0]) for gap in (0, 0.25, 0.5, 1)] == [8, 6, 4, 0]

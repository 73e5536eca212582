import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from qjax.loop.state import Stream, stream
from qjax.parts import random

KEY = jax.random.key(3)


def draws(use, seeds, steps):
    def one(seed, step):
        return random.uniform(stream(jnp.array([0, seed], jnp.uint32), use, step))

    return np.asarray(
        jax.vmap(jax.vmap(one, (None, 0)), (0, None))(jnp.arange(seeds), jnp.arange(steps))
    )


def test_draws_are_independent_across_steps_seeds_and_uses():
    acting, stepping = draws(Stream.ACT, 500, 2000), draws(Stream.STEP, 500, 2000)
    pairs = [(acting[:, :-1:2], acting[:, 1::2]), (acting[:-1:2], acting[1::2]), (acting, stepping)]
    for first, second in pairs:
        counts = np.histogram2d(first.ravel(), second.ravel(), 32, [(0, 1)] * 2)[0]
        assert stats.chisquare(counts.ravel()).pvalue > 1e-3


def test_distributions():
    assert stats.kstest(np.asarray(random.uniform(KEY, (100_000,))), "uniform").pvalue > 1e-3
    assert stats.kstest(np.asarray(random.normal(KEY, (100_000,))), "norm").pvalue > 1e-3
    assert stats.chisquare(np.bincount(random.below(KEY, 7, (70_000,)))).pvalue > 1e-3


def test_an_event_happens_exactly_when_the_uniform_draw_is_below_its_chance():
    keys = random.split(KEY, 1000)
    drawn = np.asarray(jax.vmap(random.uniform)(keys))
    for chances in (0 * drawn, drawn, np.nextafter(drawn, 1), drawn[::-1], 0 * drawn + 1):
        np.testing.assert_array_equal(jax.vmap(random.happens)(keys, chances), drawn < chances)


def test_choice_follows_the_weights():
    picks = jax.vmap(random.choice, (0, None))(
        random.split(KEY, 40_000), jnp.array([0, 1.0, 0, 3, 0])
    )
    assert np.bincount(picks, minlength=5) / 40_000 == pytest.approx(
        [0, 0.25, 0, 0.75, 0], abs=0.01
    )
    assert set(picks.tolist()) == {1, 3}


def test_folded_keys_are_distinct_ordinary_keys():
    keys = random.split(KEY, 1000)
    assert len(np.unique(jax.random.key_data(keys), axis=0)) == 1000
    assert len(np.unique(jax.vmap(jax.random.bits)(keys))) == 1000

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qjax import InputError, Transition
from qjax.parts import heads, losses, targets, windows
from qjax.parts.sums import Sum


@pytest.mark.parametrize(("size", "expected"), [(0.5, 37.5), (0.1, 31.5), (1, 45)])
def test_the_commute(size, expected):
    assert targets.td_update(30, targets.td_target(10.0, 1.0, 35.0), size) == pytest.approx(
        expected
    )


@given(st.floats(0, 1), st.floats(-100, 100), st.lists(st.floats(-100, 100), max_size=20))
def test_a_constant_step_size_gives_a_moving_average(size, first, wanted):
    value, n = first, len(wanted)
    for target in wanted:
        value = targets.td_update(value, target, size)
    weighted = sum(size * (1 - size) ** (n - k) * c for k, c in enumerate(wanted, 1))
    assert value == pytest.approx((1 - size) ** n * first + weighted, abs=1e-9)


def test_the_maximum_is_biased_and_the_double_estimator_is_not():
    errors = jnp.array(list(itertools.product([-1.0, 1.0], repeat=2)))
    assert np.mean([targets.double_value(e, e) for e in errors]) == 0.5
    assert np.mean([targets.double_value(a, b) for a in errors for b in errors]) == 0


def test_five_hundred_rewards_of_one():
    never = jnp.zeros(500, bool)
    total, discount, _ = targets.n_step_return(jnp.ones(500), never, never, 0.99)
    assert total == pytest.approx(99.3, abs=0.05)
    assert total + discount * 100 == pytest.approx(100, abs=1e-3)


@pytest.mark.parametrize(("terminated", "expected"), [(False, 4), (True, 2)])
def test_n_step_returns_stop_at_the_end_of_an_episode(terminated, expected):
    ends = jnp.array([False, True, False])
    steps = jnp.arange(3)
    window = Transition(steps, steps, jnp.array([1.0, 2, 50]), steps + 1, ends & terminated, ends)
    folded = windows.first_experience(window, jnp.zeros(3, bool), 0.5)
    assert folded.reward + folded.discount * 8 == expected
    assert (folded.obs, folded.next_obs) == (0, 2)


@pytest.mark.parametrize(
    ("done", "expected"), [([0, 0, 0], [20, 30, 40]), ([0, 1, 0], [15, 20, 40])]
)
def test_lambda_returns(done, expected):
    values = jnp.array([10.0, 20, 40])
    returns = targets.lambda_returns(jnp.zeros(3), jnp.ones(3), values, jnp.array(done, bool), 0.5)
    assert returns.tolist() == expected


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [(1, 1, [0, 0.2, 0.8]), (0.5, 1, [0.1, 0.25, 0.65]), (1, 0, [0, 1, 0])],
)
def test_c51_keeps_mass_that_lands_on_an_atom(reward, discount, expected):
    chances = jnp.array([[0.2, 0.3, 0.5]])
    projected = heads.project(jnp.arange(3.0), reward + discount * jnp.arange(3.0)[None], chances)
    assert projected[0] == pytest.approx(expected)


def test_c51_keeps_mass_at_the_top():
    rewards = jnp.array([0.0, 1, 499.9999, 500, 1e6])
    atoms = jnp.linspace(0, 500, 31)
    projected = heads.project(atoms, rewards[:, None] + atoms[None], jnp.full((5, 31), 1 / 31))
    assert projected.sum(1) == pytest.approx(np.ones(5), abs=1e-6)


def test_no_gradient_flows_through_the_target():
    def loss(w):
        return losses.sample_losses("squared", w[None], 0.5 * w[None])[0]

    assert jax.grad(loss)(jnp.float32(1)) == 0.5


def test_losses_never_broadcast():
    with pytest.raises(AssertionError, match="different shapes"):
        losses.sample_losses("huber", jnp.zeros((4, 1)), jnp.zeros(4))
    with pytest.raises(InputError, match="one value per sample"):
        losses.sample_losses(lambda a, b: jnp.mean(a - b), jnp.zeros(4), jnp.zeros(4))


def test_an_exploring_action_cuts_the_returns_before_it():
    steps, never = jnp.arange(3), jnp.zeros(3, bool)
    window = Transition(steps, steps, jnp.array([1.0, 2, 50]), steps + 1, never, never)
    cut = windows.first_experience(window, jnp.array([True, False, True]), 0.5)
    assert (cut.reward, cut.discount, cut.next_obs) == (2, 0.25, 2)


def test_a_sum_keeps_what_rounding_would_lose():
    total = jax.lax.fori_loop(0, 10**6, lambda _, now: now.plus(0.1), Sum.starting_at(0.0))
    assert total.value == pytest.approx(100_000, rel=1e-7)

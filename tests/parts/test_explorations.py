import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY

from qjax import Transition
from qjax.parts.explorations import Persistent
from qjax.parts.windows import first_experience


def actions_of(exploration, pay, steps=200_000):
    """What it does, and when it strays, where action 0 of four looks best."""

    def step(habit, number):
        action = exploration.follow(habit, jax.random.fold_in(KEY, number), -jnp.arange(4.0))
        seen = Transition(0, action, pay(number), 0, jnp.bool_(False))
        return exploration.next_habit(habit, seen), (action, exploration.strays(habit))

    return map(np.asarray, jax.lax.scan(step, exploration.first_habit(KEY), jnp.arange(steps))[1])


@pytest.mark.parametrize(
    ("pay", "repeats"), [(lambda n: jnp.float32(0), True), (lambda n: jnp.float32(n % 2), False)]
)
def test_it_explores_a_share_epsilon_and_repeats_only_while_rewards_are_flat(pay, repeats):
    actions, strays = actions_of(Persistent(epsilon=0.3), pay)
    assert strays.mean() == pytest.approx(0.3, abs=0.02)
    assert not actions[~strays].any()
    again = (actions[1:] == actions[:-1])[strays[1:] & strays[:-1]].mean()
    assert again > 0.9 if repeats else again == pytest.approx(0.25, abs=0.02)


def test_a_return_stops_before_a_stray_action():
    no = jnp.zeros(3, bool)
    steps = Transition(
        jnp.arange(3), jnp.arange(3), jnp.array([1.0, 2, 4]), jnp.arange(1, 4), no, no
    )
    cut = first_experience(steps, jnp.array([True, False, True]), 0.5)
    assert (cut.reward, cut.discount, cut.next_obs) == (2, 0.25, 2)
    assert first_experience(steps, no, 0.5).reward == 3

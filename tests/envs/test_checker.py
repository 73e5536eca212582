import itertools

import jax.numpy as jnp
import pytest

import qjax
from qjax import InputError, TimeStep


def world(step, **members):
    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    members = {
        "num_actions": 2,
        "reset": reset,
        "step": lambda self, key, s, a: step(s, a),
    } | members
    return type("World", (qjax.Env,), members)()


COUNTER = itertools.count()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (world(lambda s, a: TimeStep(s, 1.0, False)), "must return"),
        (world(lambda s, a: (s, (s, 1.0, False))), "qjax.TimeStep"),
        (world(lambda s, a: (s if a else s, TimeStep(s, 1.0, False))), "use jnp.where"),
        (world(lambda s, a: (s + 0.5, TimeStep(s, 1.0, False))), "the state is int.* but float"),
        (world(lambda s, a: (s, TimeStep(s[None], 1.0, False))), "the observation is"),
        (world(lambda s, a: (s, TimeStep(s, jnp.ones(1), False))), "reward must be a scalar"),
        (world(lambda s, a: (s, TimeStep(s, 1.0, a))), "terminated must be a bool"),
        (world(lambda s, a: (s, TimeStep(s, 1 / a, False))), "reward that is NaN or infinite"),
        (
            world(lambda s, a: (s + a, TimeStep(s + a, 1, False)), num_states=3),
            "observation 3, outside",
        ),
        (world(lambda s, a: (s, TimeStep(s, next(COUNTER), False))), "not pure"),
        (world(lambda s, a: (s, TimeStep(s, 1.0, False)), num_actions=0), "num_actions"),
        (qjax.Env(), "does not define num_actions"),
    ],
)
def test_the_checker_names_the_fault(env, message):
    with pytest.raises(InputError, match=message):
        qjax.testing.check_env(env, episodes=4, steps=20)


def test_a_sweep_refuses_observations_that_leave_the_table():
    env = world(lambda s, a: (s + a, TimeStep(s + a, 1, False)), num_states=3)
    with pytest.raises(InputError, match="outside its 3 states"):
        qjax.sweep("q-learning", env, seeds=1, steps=100)

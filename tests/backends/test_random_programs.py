"""Environments made of random branches, loops and writes pay the same under every back end."""

import functools
import random

import jax
import jax.numpy as jnp
import pytest
from helpers import BRIEF, KEY, chiefly
from jax import lax

import qjax

STEPS = 5


def random_change(choices, depth):
    """A function of two whole-number arrays and a counter, to new ones."""
    draw, mode = choices.randint, choices.choice(["clip", "drop", None])
    shift, span, axis = draw(-3, 3), choices.choice([2, 5, 40, 100_000]), draw(0, 1)

    def place(n):  # now and then negative, or out of bounds
        return n % span + shift

    plain = [
        lambda a, b, n: (a.at[place(n)].set(a[place(n + 1)], mode=mode), b, n + 1),
        lambda a, b, n: (a.at[place(b[:3, 0]), 1].add(n % 7, mode=mode), b, n),
        lambda a, b, n: (a, b.at[place(a[1:5, 2])].max(a[:4] % 50, mode=mode), n),
        lambda a, b, n: (a, b, n + a[place(n), n % 3] - b[place(n // 2), 0]),
        lambda a, b, n: (a, b, n + jnp.take(a, place(b[2]), 0, fill_value=3).sum()),
        lambda a, b, n: (lax.dynamic_update_slice(a, b[1:3], (place(n), 0)), b, n),
        lambda a, b, n: (a, b, n + lax.dynamic_slice(b, (place(n), 1), (2, 2)).sum()),
        lambda a, b, n: (a, b, n + a.argmax(axis).sum() + b.min(axis).argmin() + a[0].cumsum()[1]),
        lambda a, b, n: (a, b, jnp.where(n % 3 < 1, -n, n // 2) + (place(n) < 0)),
        lambda a, b, n: (a, b, jnp.clip(n, shift, span) - jnp.abs(place(n)) + lax.rem(n, 5)),
        lambda a, b, n: (jnp.where(a % 2 == 0, b, a + 1), b, n),
        lambda a, b, n: (b, a, n),
        lambda a, b, n: (a, a, n),
    ]
    if not depth or choices.random() < 0.3:
        return choices.choice(plain)
    f, g = random_program(choices, depth - 1), random_program(choices, depth - 1)

    def with_the_old_array(a, b, n):
        new, _, n = lax.cond(n % 2 == 0, f, g, a, b, n)
        return new, a, n

    def in_lanes(a, b, n):
        return jax.tree.map(lambda x: x.max(0), jax.vmap(f, (None, None, 0))(a, b, n + b[0]))

    def counted(*state):
        return lax.while_loop(
            lambda now: now[0] < now[1][2] % 4, lambda now: (now[0] + 1, f(*now[1])), (0, state)
        )[1]

    nested = [
        lambda *state: lax.cond(state[2] % 3 > 0, f, lambda *same: same, *state),
        lambda *state: lax.switch(state[2] % 4 - 1, [f, g, lambda *same: same], *state),
        lambda *state: lax.fori_loop(0, state[2] % 3, lambda _, now: f(*now), state),
        lambda *state: lax.fori_loop(0, 2, lambda i, now: f(now[0], state[1], now[2] + i), state),
        with_the_old_array,
        in_lanes,
        counted,
    ]
    return choices.choice(nested)


def random_program(choices, depth):
    changes = [random_change(choices, depth) for _ in range(choices.randint(1, 3) + depth)]
    return lambda *state: functools.reduce(lambda now, change: change(*now), changes, state)


@pytest.mark.parametrize("seed", chiefly(range(12), 0))
@pytest.mark.parametrize("backend", chiefly(["cpu", "accelerator"], "cpu"))
def test_a_random_program_pays_what_it_does_in_plain_jax(seed, backend):
    choices = random.Random(seed)
    rows, program = choices.choice([6, 100, 6000]), random_program(choices, 2)

    class World(qjax.Env):
        num_actions, num_states, time_limit = 2, 1, STEPS

        def reset(self, key):
            cells = jnp.arange(3 * rows).reshape(rows, 3)
            return (cells * 7 % 23, cells * 5 % 19, jnp.int32(seed)), jnp.int32(0)

        def step(self, key, state, action):
            a, b, n = state = program(*state)
            weights = 1 + jnp.arange(a.size).reshape(a.shape) % 11
            checksum = (jnp.sum(weights * (a + 3 * b)) + n) % 10_007
            return state, qjax.TimeStep(jnp.int32(0), jnp.float32(checksum), terminated=False)

    state, expected, step = World().reset(KEY)[0], 0, jax.jit(World().step)
    for _ in range(STEPS):
        state, outcome = step(KEY, state, 0)
        expected += float(outcome.reward)
    result = qjax.sweep("q-learning", World, seeds=1, steps=2 * STEPS, backend=backend, **BRIEF)
    assert [result.runs.train_return[0], result.scores()[0]] == [expected] * 2

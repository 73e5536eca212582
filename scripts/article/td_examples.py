"""Worked examples.

The hand calculations in Matěj Žalmánek's "Q-навчання і DQN" (2026), done by qjax's own parts.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from common import Claim, exact

import qjax
from qjax.parts import policies, targets

FIGURES = ()


def run() -> list[Claim]:
    claims = [
        exact(
            f"V=30, r=10, V'=35 at α={size}",
            value,
            targets.td_update(30, targets.td_target(10, 1, 35), size),
        )
        for size, value in [(0.5, 37.5), (0.1, 31.5), (1, 45)]
    ]
    weight = 0.0
    for target in (1, 0, 0):
        weight = targets.td_update(weight, target, 0.5)
    claims.append(exact("Weight of the third-latest target at α=0.5", 0.125, weight))

    agent, key = qjax.make_agent("q-learning", "CliffWalking-v1"), jax.random.key(0)
    env, state = qjax.make_env("CliffWalking-v1"), agent.init(key)
    start, _ = env.reset(key)
    for what, action, value in [
        ("a fall", 1, -50),
        ("a step up", 0, -0.5),
        ("a second fall", 1, -75),
    ]:
        _, seen = env.step(key, start, jnp.int32(action))
        transition = qjax.Transition(start, action, seen.reward, seen.obs, seen.terminated)
        state = agent.observe(state, key, transition, qjax.Clock())
        claims.append(
            exact(f"Q at the cliff's start after {what}", value, state.table[start, action])
        )

    best, other, *_ = policies.epsilon_greedy_probabilities(jnp.array([1.0, 0, 0, 0]), 0.1)
    safe = (1 - other) ** 11
    errors = jnp.array(list(itertools.product([-1.0, 1.0], repeat=2)))
    single = np.mean([targets.double_value(estimate, estimate) for estimate in errors])
    double = np.mean([targets.double_value(*pair) for pair in itertools.product(errors, errors)])
    forever, never = qjax.FiniteMDP.from_table([[[(1, 0, 1, False)]]]), jnp.zeros(500, bool)
    return claims + [
        exact("Chance of the best of four actions at ε=0.1", 0.925, best),
        exact("Chance of each other action", 0.025, other),
        exact("Chance of passing 11 risky cells", 0.757, safe, 5e-4),
        exact("Falls per episode, simplified", 0.32, (1 - safe) / safe, 5e-3),
        exact("Maximisation bias: mean of the larger of two ±1 errors", 0.5, single),
        exact("The same with a second estimator as judge", 0, double),
        exact("ε at step 5,000", 0.525, qjax.make_agent("dqn").at(qjax.Clock(5000)).epsilon),
        exact("Reward 1 for ever at γ=0.99", 100, qjax.solve(forever, 0.99).start_value),
        exact(
            "The same for 500 steps",
            99.3,
            targets.n_step_return(jnp.ones(500), never, never, 0.99)[0],
            0.05,
        ),
    ]

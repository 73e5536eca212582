import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, chiefly, one_state

import qjax
from qjax import Clock, Spec, Transition
from qjax.agents.presets import PRESETS
from qjax.envs.textbook import baird_features


def test_the_first_falls():
    agent = qjax.make_agent("q-learning", "CliffWalking-v1")
    state, values = agent.init(KEY), []
    for action, reward, after in [(1, -100.0, 36), (0, -1.0, 24), (1, -100.0, 36)]:
        state = agent.observe(state, KEY, Transition(36, action, reward, after, False), Clock())
        values.append(float(state.table[36, action]))
    assert values == [-50, -0.5, -75]


def test_td_on_the_commute():
    agent = qjax.make_agent("td", learning_rate=0.5, gamma=1).bind(Spec(3, num_states=2))
    state = agent.init(KEY)._replace(table=jnp.array([[30.0], [35.0]]))
    assert agent.observe(state, KEY, Transition(0, 2, 10.0, 1, False), Clock()).table[0, 0] == 37.5


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"), [(False, True, 9), (True, False, 0), (True, True, 0)]
)
def test_only_a_terminal_state_stops_the_bootstrap(terminated, truncated, expected):
    agent = qjax.make_agent("q-learning", learning_rate=1, gamma=0.9).bind(Spec(1, num_states=2))
    state = agent.init(KEY)._replace(table=jnp.array([[0.0], [10.0]]))
    after = agent.observe(state, KEY, Transition(0, 0, 0.0, 1, terminated, truncated), Clock())
    assert after.table[0, 0] == expected


def test_sarsa_takes_the_action_it_bootstrapped_from():
    agent = qjax.make_agent("sarsa", epsilon=1, learning_rate=1, gamma=1).bind(
        Spec(4, num_states=2)
    )
    state = agent.init(KEY)._replace(table=jnp.arange(8.0).reshape(2, 4))
    for key, other in jax.random.split(KEY, (10, 2)):
        after = agent.observe(state, key, Transition(0, 0, 0.0, 1, False), Clock())
        assert after.table[0, 0] == 4 + agent.act(after, other, 1)


def episodes():
    """Lists of (s, a, r, s', terminated, a'), some ending in a terminal state and some cut."""
    generator, found = np.random.default_rng(0), []
    for number in range(12):
        length = generator.integers(1, 9)
        s, a = generator.integers(4, size=length + 1), generator.integers(3, size=length + 1)
        ends = [t == length - 1 and number % 2 == 0 for t in range(length)]
        found.append(
            [(s[t], a[t], generator.normal(), s[t + 1], ends[t], a[t + 1]) for t in range(length)]
        )
    return found


def learned(name, **settings):
    settings = {"learning_rate": 0.3, "gamma": 0.9, "initial_value": 1} | settings
    agent = qjax.make_agent(name, **settings).bind(Spec(3, num_states=4))
    state, update = agent.init(KEY), jax.jit(agent.update)
    for episode in episodes():
        for t, (s, a, r, after, ends, action) in enumerate(episode):
            transition = Transition(s, a, np.float32(r), after, ends, t == len(episode) - 1)
            state = update(state, transition, action, KEY)
    return agent.params(state)


def expected_sarsa(q, action):
    best = q == q.max()
    return (0.9 * best / best.sum() + 0.1 / 3) @ q


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("q-learning", lambda q, action: q.max()),
        ("linear-q", lambda q, action: q.max()),
        ("sarsa", lambda q, action: q[action]),
        ("linear-sarsa", lambda q, action: q[action]),
        ("expected-sarsa", expected_sarsa),
    ],
)
def test_one_step_methods_follow_the_book(name, value):
    q = np.ones((4, 3))
    for s, a, r, after, ends, action in sum(episodes(), []):
        q[s, a] += 0.3 * (r + (0 if ends else 0.9 * value(q[after], action)) - q[s, a])
    np.testing.assert_allclose(learned(name), q, atol=1e-5)


@pytest.mark.parametrize("n", [1, 3, 20])
def test_n_step_sarsa_follows_the_book(n):
    q = np.ones((4, 3))
    for episode in episodes():
        for first, (s, a, *_) in enumerate(episode):
            steps = episode[first : first + n]
            total = sum(0.9**k * step[2] for k, step in enumerate(steps))
            *_, after, ends, action = steps[-1]
            total += 0 if ends else 0.9 ** len(steps) * q[after, action]
            q[s, a] += 0.3 * (total - q[s, a])
    np.testing.assert_allclose(learned("n-step-sarsa", n_step=n), q, atol=1e-5)


@pytest.mark.parametrize("traces", ["replacing", "accumulating"])
@pytest.mark.parametrize("name", ["sarsa-lambda", "q-lambda"])
def test_traces_follow_the_book(name, traces):
    q = np.ones((4, 3))
    for episode in episodes():
        z = np.zeros_like(q)
        for s, a, r, after, ends, action in episode:
            value = q[after].max() if name == "q-lambda" else q[after, action]
            keeps = q[after, action] == value
            z[s, a] = 1 + (z[s, a] if traces == "accumulating" else 0)
            q += 0.3 * (r + (0 if ends else 0.9 * value) - q[s, a]) * z
            z *= 0.9 * 0.8 * keeps
    np.testing.assert_allclose(learned(name, traces=traces), q, atol=1e-5)


def test_a_step_size_by_visits_gives_the_sample_mean():
    table = learned("q-learning", gamma=0, learning_rate="harmonic(1, 0, 1 visits)")
    for s, a in np.ndindex(4, 3):
        rewards = [step[2] for step in sum(episodes(), []) if step[:2] == (s, a)]
        assert table[s, a] == pytest.approx(np.mean(rewards or [1]), abs=1e-6)


def test_double_q_values_one_tables_choice_with_the_other():
    agent = qjax.make_agent("double-q", learning_rate=1, gamma=1).bind(Spec(2, num_states=2))
    state = agent.init(KEY)._replace(table=jnp.array([[[0, 0], [0, 0]], [[1, 2], [5, 3.0]]]))
    keys = jax.random.split(KEY, 1000)
    tables = jax.vmap(
        lambda key: agent.update(state, Transition(0, 0, 0.0, 1, False), 0, key).table
    )(keys)
    outcomes, counts = np.unique(tables[:, 0, :, 0], axis=0, return_counts=True)
    assert outcomes.tolist() == [[0, 1], [3, 0]]
    assert counts.min() > 450


@pytest.mark.exhaustive
def test_two_thousand_seeds_on_the_cliff_agree_with_an_independent_implementation():
    result = qjax.sweep(["q-learning", "sarsa"], "CliffWalking-v1", seeds=2000, final_episodes=1)
    measured = {"q-learning": (-50.0, 7.2, 0.334, 0.067), "sarsa": (-26.8, 6.5, 0.047, 0.028)}
    reach = 3.5 * np.sqrt(1 / 2000 + 1 / 10_000)
    for agent, (mean, spread, falls, falls_spread) in measured.items():
        runs = result.select(agent=agent).runs
        assert runs.train_return.mean() == pytest.approx(mean, abs=0.05 + reach * spread)
        fell = (-runs.train_return - runs.train_length) / 99
        assert fell.mean() == pytest.approx(falls, abs=0.0005 + reach * falls_spread)
    assert (result.select(agent="q-learning").scores("greedy_value") == -13).all()
    paths = -result.select(agent="sarsa").scores("greedy_value")
    shares = [np.mean(paths == length) for length in (17, 19, np.inf)]
    assert shares == pytest.approx([0.77, 0.06, 0.16], abs=0.035)


@pytest.mark.parametrize("env", chiefly(["CliffWalking-v1", "FrozenLake-v1", "Taxi-v4"], 1))
def test_the_recommended_settings_reach_the_optimum(env):
    runs = qjax.sweep(env=env, seeds=10).runs
    assert (runs.regret <= 0.01 * runs.optimal_value.abs()).all()


@pytest.mark.exhaustive
def test_off_policy_linear_td_diverges_on_bairds_counterexample():
    shared = {"features": baird_features(), "initial_weights": [1, 1, 1, 1, 1, 1, 10, 1]}
    shared |= {"learning_rate": 0.01, "behaviour_policy": [6 / 7, 1 / 7]}
    grid = {"target_policy": [[0, 1], [6 / 7, 1 / 7]]}
    result = qjax.sweep("linear-td", "Baird-v0", seeds=4, steps=2000, settings=shared, grid=grid)
    off_policy, on_policy = result.runs.value_error.to_numpy().reshape(2, 4)
    assert off_policy.min() > 100
    assert on_policy.max() < 5


def test_linear_features_of_a_factored_state_share_their_weights():
    spec = Spec(2, num_states=6, factors=(2, 3))
    agent = qjax.make_agent("linear-q", learning_rate=0.25).bind(spec)
    state = agent.observe(agent.init(KEY), KEY, Transition(4, 1, 8.0, 0, True), Clock())
    # State 4 has the digits (1, 1), and each of its two weights moves by 0.25 × 8.
    values = agent.batch_q_values(state.table, jnp.arange(6))
    assert values.T.tolist() == [[0] * 6, [0, 2, 0, 2, 4, 2]]


@pytest.mark.parametrize("visits", ["first", "every"])
def test_monte_carlo_follows_the_book(visits):
    q = np.ones((4, 3))
    for episode in episodes():
        *_, after, ends, action = episode[-1]
        total = 0 if ends else q[after, action]
        for t, (s, a, r, *_) in reversed(list(enumerate(episode))):
            total = r + 0.9 * total
            if visits == "every" or (s, a) not in [step[:2] for step in episode[:t]]:
                q[s, a] += 0.3 * (total - q[s, a])
    np.testing.assert_allclose(learned("monte-carlo", visits=visits), q, atol=1e-5)


def test_an_episode_too_long_for_monte_carlo_is_never_cut_silently():
    world = one_state([(0.999, 0, 1.0, False), (0.001, 0, 1.0, True)])
    options = {"seeds": 1, "steps": 200_000}
    with pytest.raises(qjax.InputError, match="an episode passed 50 steps; raise longest_episode"):
        qjax.sweep(
            "monte-carlo", world, settings={"visits": "every", "longest_episode": 50}, **options
        )
    whole = qjax.sweep("monte-carlo", world, settings={"gamma": 1}, **options)
    assert whole.scores("start_value")[0] == pytest.approx(1000, rel=0.25)


@pytest.mark.exhaustive
def test_monte_carlo_comes_close_to_the_optimum_of_blackjack():
    runs = qjax.sweep("monte-carlo", "Blackjack-v1", seeds=10).runs
    assert runs.optimal_value[0] == pytest.approx(-0.043, abs=5e-4)
    assert runs.regret.max() < 0.005


def test_planning_replays_the_latest_outcomes():
    settings = {"learning_rate": 0.5, "gamma": 0.5, "planning_steps": 200}
    agent = qjax.make_agent("dyna-q", **settings).bind(Spec(2, num_states=3))
    state, update = agent.init(KEY), jax.jit(agent.update)
    for step in [(0, 1, 0.0, 1, False), (1, 0, 9.0, 2, True), (1, 0, 4.0, 2, True)]:
        state = update(state, Transition(*step), 0, KEY)
    np.testing.assert_allclose(state.table, [[0, 2], [4, 0], [0, 0]], atol=1e-5)


@pytest.mark.parametrize(("order", "expected"), [("article", 0), ("book", 1)])
def test_the_books_order_picks_after_the_update(order, expected):
    settings = {"order": order, "epsilon": 0, "learning_rate": 1}
    agent = qjax.make_agent("q-learning", **settings).bind(Spec(2, num_states=1))
    state = agent.init(KEY)._replace(table=jnp.array([[1.0, 0]]))
    state = agent.observe(state, KEY, Transition(0, 0, -100.0, 0, False), Clock())
    assert agent.act(state, KEY, 0) == expected


@pytest.mark.parametrize("traces", ["replacing", "accumulating"])
@pytest.mark.parametrize("name", ["sarsa-lambda", "q-lambda"])
def test_listed_traces_give_the_values_of_a_whole_table(name, traces):
    agent = qjax.make_agent(name, traces=traces, gamma=0.99).bind(Spec(4, num_states=5000))
    generator = np.random.default_rng(0)
    s, a = generator.integers(30, size=3001), generator.integers(4, size=3001)
    steps = Transition(
        s[:-1], a[:-1], generator.normal(size=3000), s[1:], *generator.random((2, 3000)) < 0.002
    )

    def table(agent):
        def update(state, step):
            return agent.update(state, *step, KEY), None

        return agent.params(jax.lax.scan(update, agent.init(KEY), (steps, a[1:]))[0])

    assert agent.listed == 64
    np.testing.assert_allclose(table(agent), table(agent.replace(listed=0)), atol=1e-4)


def test_tile_coding_climbs_the_mountain():
    assert qjax.sweep("linear-sarsa", "MountainCar-v0", seeds=10).scores().mean() >= -125


def test_features_may_be_any_function():
    settings = {
        "features": lambda state: jnp.array([1, state - 3.0]),
        "learning_rate": "linear(0.02, 0, 100%)",
    }
    result = qjax.sweep(
        "linear-td", "RandomWalk5-v0", seeds=2, steps=100_000, settings=settings | {"gamma": 1}
    )
    np.testing.assert_allclose(result.policy(which="last").params, [1 / 2, 1 / 6], atol=0.02)


@pytest.mark.exhaustive
def test_a_long_run_stays_at_the_answer():
    coin = one_state([(0.1, 0, 1.0, False), (0.9, 0, 0.0, False)], time_limit=100)
    result = qjax.sweep("q-learning", coin, seeds=1, steps=100_000_000)
    assert result.scores("start_value")[0] == pytest.approx(10, abs=0.1)


TABLES = [
    name for name, (source, *_) in PRESETS.items() if "dqn" not in source and "qn:" not in source
]


@pytest.mark.parametrize("name", TABLES)
def test_steps_too_small_for_float32_still_add_up(name):
    """Each step is a sixth of the spacing of float32 at 1,000."""
    agent = qjax.make_agent(name, learning_rate=1e-5).bind(Spec(1, num_states=1))
    state = agent.init(KEY)
    step = Transition(jnp.int32(0), jnp.int32(0), 1001.0, jnp.int32(0), jnp.bool_(True))
    state = agent.start_from(state, agent.params(state) + 1000)
    keys = jax.random.split(KEY, 20_000)
    state, _ = jax.lax.scan(
        lambda now, key: (agent.observe(now, key, step, Clock()), None), state, keys
    )
    updates = 20_000 * {"dyna-q": 6, "double-q": 0.5}.get(name, 1)
    assert agent.q_values(agent.params(state), 0)[0] == pytest.approx(
        1001 - (1 - 1e-5) ** updates, abs=2e-3
    )

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import BRIEF, CLIFF, KEY, POLE, Still, after_steps, assert_same, one_state, task_of

import qjax
from qjax import FiniteMDP
from qjax.backends.resources import bytes_of
from qjax.envs.registry import ENVS
from qjax.loop.program import program_of
from qjax.loop.state import Tally
from qjax.loop.whole import evaluate


@pytest.mark.parametrize("agent", ["q-learning", "expected-sarsa"])
def test_a_seed_is_the_same_alone_among_fifty_and_in_a_grid(agent):
    together = qjax.sweep(agent, CLIFF, seeds=50, episodes=100)
    alone = qjax.sweep(agent, CLIFF, seeds=1, first_seed=17, episodes=100)
    assert_same(alone.curves, together.curves[together.curves.seed == 17])
    assert_same(alone.runs, together.runs[together.runs.seed == 17])
    grid = qjax.sweep(agent, CLIFF, seeds=50, episodes=100, grid={"learning_rate": [0.1, 0.5]})
    assert_same(grid.select(learning_rate=0.5).runs.drop(columns="learning_rate"), together.runs)


@pytest.mark.exhaustive
def test_the_same_sweep_twice_gives_the_same_numbers():
    first, second = (qjax.sweep("dqn", "CartPole-v1", seeds=3, steps=3000) for _ in range(2))
    assert_same(first.curves, second.curves)
    assert first.curves.groupby("seed").loss.last().nunique() == 3


def test_train_is_a_pure_function_of_its_key_and_settings():
    agent, env = qjax.make_agent("sarsa", CLIFF), qjax.make_env(CLIFF)
    keys = jax.vmap(jax.random.key)(jnp.arange(3))

    def run(key, size):
        return qjax.train(agent.replace(learning_rate=size), env, key, steps=2000)

    trained = jax.jit(jax.vmap(jax.vmap(run, (0, None)), (None, 0)))(keys, jnp.array([0.25, 0.5]))
    swept = qjax.sweep("sarsa", CLIFF, seeds=3, steps=2000, grid={"learning_rate": [0.25, 0.5]})
    np.testing.assert_array_equal(np.ravel(trained.summary["episodes"]), swept.runs.episodes)
    np.testing.assert_allclose(
        np.ravel(trained.summary["start_value"]), swept.runs.start_value, rtol=1e-6
    )


@pytest.mark.exhaustive
def test_train_with_a_deep_agent_and_an_old_style_key():
    keys = jax.random.split(jax.random.PRNGKey(0), 2)
    trained = jax.vmap(lambda key: qjax.train("dqn", "CartPole-v1", key, steps=200))(keys)
    assert trained.state.learner.updates.tolist() == [200 - 31] * 2


@pytest.mark.exhaustive
def test_64_bit_mode_changes_nothing():
    narrow = qjax.train("q-learning", "FrozenLake-v1", KEY, steps=3000)
    with jax.enable_x64():
        wide = qjax.train("q-learning", "FrozenLake-v1", KEY, steps=3000)
        deep = qjax.train("rainbow", "CartPole-v1", KEY, steps=50, final_episodes=1)
    chex.assert_trees_all_close(wide.params, narrow.params, atol=1e-6)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(deep.params.variables)} == {"float32"}


def test_each_run_is_scored_in_its_own_environment():
    result = qjax.sweep("q-learning", CLIFF, seeds=2, grid={"env.step_reward": [-1, -2]})
    assert (
        result.runs.final_return.tolist()
        == result.runs.optimal_value.tolist()
        == [-13, -13, -26, -26]
    )


def test_an_episode_that_never_ends_stops_the_run_with_a_warning():
    result = qjax.sweep(
        "q-learning", FiniteMDP.from_table([[[(1, 0, 1, False)]]]), seeds=1, episodes=5
    )
    assert (result.runs.episodes[0], result.runs.steps[0]) == (0, 1_000_000)
    assert "stopped early" in result.warnings()[-1]


def test_the_best_score_does_not_flatter_itself():
    noise = FiniteMDP.from_table([[[(1, 0, 0, True)]]], reward_noise=[1])
    result = qjax.sweep("q-learning", noise, seeds=400, steps=12, eval_episodes=1)
    assert result.curves.groupby("seed").eval_return.max().mean() > 1.4
    assert result.scores("best_return").mean() == pytest.approx(0, abs=0.04)


def test_a_diverged_run_is_flagged_counted_and_harms_no_other():
    options = {"seeds": 3, "steps": 600, "settings": {"hidden": 8}}
    result = qjax.sweep("convnetjs", "CartPole-v1", grid={"learning_rate": [1e-4, 1e6]}, **options)
    assert result.runs.diverged.tolist() == [False] * 3 + [True] * 3
    assert result.summary().diverged.tolist() == [0, 3]
    assert np.isfinite(result.summary()["mean"]).all()
    assert "3 of 3 runs diverged" in "".join(result.warnings())
    calm = qjax.sweep("convnetjs", "CartPole-v1", grid={"learning_rate": [1e-4, 1e-5]}, **options)
    assert_same(calm.runs[:3], result.runs[:3])


def test_an_action_out_of_range_flags_the_run():
    class Wild(type(qjax.make_agent("sarsa"))):
        def act(self, state, key, obs):
            return jnp.int32(4)

    assert qjax.sweep(Wild(), CLIFF, seeds=1, steps=10).runs.diverged[0]


@pytest.mark.parametrize("envs", [(), (7,), (300,)])
def test_the_tally_holds_the_last_hundred_episodes(envs):
    generator, tally, add = np.random.default_rng(0), Tally.empty(envs), jax.jit(Tally.add)
    running, returns = np.zeros(envs), []
    for _ in range(600):
        reward, done = generator.normal(size=envs), np.asarray(generator.random(envs) < 0.5)
        tally, running = add(tally, np.float32(reward), done), np.asarray(running + reward)
        returns += running[done].tolist()
        running = np.where(done, 0, running)
    assert tally.episodes == len(returns)
    assert tally.mean(10**6)[0] == pytest.approx(np.mean(returns[-100:]), abs=1e-5)


def test_counters_are_exact_past_the_reach_of_float32():
    steps, bandit = 2**24 + 3, FiniteMDP.from_table([[[(1, 0, 1, True)]]])
    run = qjax.sweep("td", bandit, seeds=1, first_seed=2**32 - 1, steps=steps).runs.iloc[0]
    assert (run.seed, run.steps, run.episodes, run.train_return) == (2**32 - 1, steps, steps, 1)


@pytest.mark.exhaustive
def test_a_deep_agent_on_a_table_gets_its_true_error():
    result = qjax.sweep(
        "stable-dqn",
        "GridWorld",
        seeds=2,
        steps=3000,
        settings={"env.layout": "S.G", "n_step": 1, "gamma": 0.998},
    )
    assert result.runs.optimal_value.tolist() == pytest.approx([-1.998] * 2)
    assert result.runs.regret.tolist() == [0, 0]
    assert result.runs.value_error.max() < 0.05


@pytest.mark.exhaustive
def test_an_agent_without_a_varied_setting_runs_once():
    result = qjax.sweep(
        ["sarsa", "sarsa-lambda"], CLIFF, seeds=1, episodes=5, grid={"trace_decay": [0, 0.5]}
    )
    assert result.runs.trace_decay.isna().tolist() == [True, False, False]
    assert result.runs.steps[0] == result.runs.steps[1]


def test_confirming_runs_the_winner_on_fresh_seeds(tmp_path):
    search = {"epsilon": "log(0.01, 0.5)"}
    options = {"seeds": 10, "grid": {"learning_rate": [0, 0.5]}, "search": search, "samples": 3}
    result = qjax.sweep("q-learning", CLIFF, out=tmp_path, **options)
    best = result.best("train_return").series[0].labels
    assert (best["learning_rate"], best["epsilon"]) == (0.5, min(result.values("epsilon")))
    for again in (result.confirm("train_return"), qjax.load(tmp_path).confirm("train_return")):
        assert (again.only("test").labels, again.seeds) == (best, range(10, 20))


@pytest.mark.parametrize("name", ENVS)
def test_recommendations_do_not_depend_on_how_a_world_is_given(name):
    agent = "q-learning" if qjax.make_env(name).num_states else "stable-dqn"
    assert qjax.make_agent(agent, qjax.make_env(name)) == qjax.make_agent(agent, name)


def test_numbers_share_one_compile_and_shapes_do_not():
    grid = {
        "gamma": [0.9, 1],
        "target_period": [5, 50],
        "epsilon.length": [10, 99],
        "env.gravity": [1, 9],
    }
    result = qjax.sweep("dqn", POLE, seeds=1, steps=77, grid=grid | {"hidden": [3, "2x2"]})
    assert (len(result.runs), result.values("hidden")) == (32, ["3", "2x2"])
    assert len({series.record["program"] for series in result.series}) == 2
    assert result.runs.gamma.dtype == float


def test_every_evaluation_episode_counts_once():
    corridor = [[[(1, state - 1 if state else 0, 1, state == 0)]] for state in range(9)]
    task = task_of("q-learning", FiniteMDP.from_table(corridor, [0.5] + [0] * 7 + [0.5]))
    assert evaluate(task, jnp.zeros((9, 1)), KEY, 10_000, 0).total == pytest.approx(5, abs=0.15)


def test_a_looping_policy_counts_as_it_stood_at_the_cap():
    always_left = jnp.tile(jnp.array([0.0, 0, 0, 1]), (48, 1))
    score = evaluate(task_of("sarsa", CLIFF), always_left, KEY, 2, 5000)
    assert (score.total, score.unfinished, score.one_action) == (-1000, 1, True)


def test_episodes_that_end_are_played_to_their_end():
    slow = one_state([(0.9998, 0, 1.0, False), (0.0002, 0, 1.0, True)])
    runs = qjax.sweep("q-learning", slow, seeds=8).runs
    assert runs.final_return.mean() == pytest.approx(5000, rel=0.25)
    assert not runs.unfinished.any()


def test_a_long_episodes_return():
    drip = one_state([(1.0, 0, 0.1, False)], time_limit=1_000_000)
    run = qjax.sweep("q-learning", drip, seeds=1, steps=1_000_000, **BRIEF).runs.iloc[0]
    assert [run.final_return, run.train_return] == pytest.approx([100_000] * 2, rel=1e-6)


def test_a_task_that_never_ends_is_scored_by_its_reward_per_step():
    endless = one_state([(1.0, 0, 0.5, False)], [(1.0, 0, 2.0, False)])
    result = qjax.sweep("q-learning", endless, seeds=2, steps=20_000, settings={"epsilon": 0.2})
    assert result.runs.reward_per_step.tolist() == [2, 2]
    assert result.runs.train_reward_per_step.tolist() == pytest.approx([1.85] * 2, abs=0.05)
    assert "reward_per_step" in result.table() and not result.runs.collapsed.any()


def test_256_states_in_a_byte():
    class World(Still):
        num_states = 256

        def reset(self, key):
            return jnp.uint8(255), jnp.uint8(255)

    assert not qjax.sweep("q-learning", World, seeds=1, steps=50).runs.diverged[0]


def test_evaluations_may_explore():
    bandit = one_state([(1.0, 0, 0.0, True)], [(1.0, 0, 1.0, True)])
    result = qjax.sweep(
        "q-learning", bandit, seeds=1, steps=100, final_episodes=10_000, eval_epsilon=0.2
    )
    assert result.scores()[0] == pytest.approx(0.9, abs=0.01)


def test_a_runs_memory_does_not_grow_with_its_steps():
    short, long = (program_of(task_of("dqn", budget={"steps": n})).run for n in (10**4, 10**7))
    assert bytes_of(short) == bytes_of(long)


class Dice(qjax.Env):
    num_actions = 1000

    def reset(self, key):
        return 0, jax.random.uniform(key)

    def step(self, key, state, action):
        return 0, qjax.TimeStep(jax.random.uniform(key), 0.0, True)


def test_each_parallel_environment_has_keys_of_its_own():
    task = task_of("dqn", Dice, num_envs=4, hidden=(), epsilon=1, replay_size=32)
    items = after_steps(task, 2).agent.replay.ring.items[jnp.arange(8)]
    assert len({*items.obs.tolist(), *items.next_obs.tolist()}) == 16
    assert len(set(items.action.tolist())) == 8


def test_schedules_count_the_steps_of_all_parallel_environments():
    class Telling(qjax.DQN):
        def metrics(self, state):
            return {"epsilon_now": self.epsilon, "rate_now": self.learning_rate}

    settings = {"num_envs": 10, "hidden": (), "epsilon": "linear(1, 0, 200)", "anneal": 1}
    curves = qjax.sweep(Telling, POLE, seeds=1, steps=400, eval_every=100, settings=settings).curves
    assert curves.epsilon_now.tolist() == [0.5, 0, 0, 0]
    assert curves.rate_now.tolist() == pytest.approx([7.5e-4, 5e-4, 2.5e-4, 0])

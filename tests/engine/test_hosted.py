import itertools

import gymnasium
import pytest
from gymnasium import spaces
from scipy import stats

import qjax


class Chain(gymnasium.Env):
    """Each episode is one step, cut by a time limit from state 0, or ended from state 1."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, {}

    def step(self, action):
        return 1, 10 * self.state, self.state == 1, True, {}


@pytest.mark.parametrize(
    "agent", ["q-learning", {"use": "dqn", "num_envs": 2, "target_period": 20}]
)
def test_resets_never_enter_learning(agent):
    result = qjax.sweep(agent, Chain, seeds=2, steps=1500, settings={"gamma": 0.9})
    policy = result.policy(which="last")
    assert [policy.q_values(state)[0] for state in (0, 1)] == pytest.approx([9, 10], abs=0.05)
    assert result.runs.episodes.tolist() == [1500, 1500]


def test_the_cliff_gives_the_same_distribution_as_the_built_in():
    options = {"episodes": 60, "eval_every": 60, "eval_episodes": 1, "final_episodes": 1}
    hosted = qjax.sweep("q-learning", "gymnasium:CliffWalking-v1", seeds=40, **options)
    built_in = qjax.sweep("q-learning", "CliffWalking-v1", seeds=1000, first_seed=40, **options)
    assert (hosted.runs.episodes == 60).all()
    for metric in ("steps", "train_return", "start_value", "value_error"):
        assert stats.ks_2samp(hosted.scores(metric), built_in.scores(metric)).pvalue > 0.001


def test_blackjack_improves():
    result = qjax.sweep(env="gymnasium:Blackjack-v1", seeds=2, steps=8000, final_episodes=500)
    assert result.runs.agent[0] == "q-learning"
    assert result.scores().min() > -0.22  # random play scores about −0.39
    assert result.policy()((21, 10, 0)) == 0


def test_an_episode_that_cannot_be_played_back_is_cut(tmp_path, interrupt):
    class Drifting(Chain):
        observation_space, calls = spaces.Discrete(1000), itertools.count()

        def step(self, action):
            return next(self.calls) % 1000, 1, False, False, {}

    def run(**options):
        return qjax.sweep(
            "sarsa", Drifting, seeds=1, steps=60, final_episodes=1, out=tmp_path, **options
        )

    interrupt(16, run)
    with pytest.warns(UserWarning, match="did not repeat itself"):
        resumed = run()
    assert (resumed.runs.steps[0], resumed.runs.episodes[0]) == (60, 1)

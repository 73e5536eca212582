import contextlib
import itertools
import time

import gymnasium
import psutil
import pytest
from gymnasium import spaces
from helpers import BRIEF, chiefly
from scipy import stats

import qjax
from qjax.backends import resources
from qjax.backends.hosted import driver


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
    "agent", chiefly(["q-learning", {"use": "dqn", "num_envs": 2, "target_period": 20}], 0)
)
def test_resets_never_enter_learning(agent):
    result = qjax.sweep(agent, Chain, seeds=2, steps=1500, settings={"gamma": 0.9})
    policy = result.policy(which="last")
    assert [policy.q_values(state)[0] for state in (0, 1)] == pytest.approx([9, 10], abs=0.05)
    assert result.runs.episodes.tolist() == [1500, 1500]


@pytest.mark.exhaustive
def test_the_cliff_gives_the_same_distribution_as_the_built_in():
    options = {"episodes": 60, "eval_every": 60, "eval_episodes": 1, "final_episodes": 1}
    hosted = qjax.sweep("q-learning", "gymnasium:CliffWalking-v1", seeds=40, **options)
    built_in = qjax.sweep("q-learning", "CliffWalking-v1", seeds=1000, first_seed=40, **options)
    assert (hosted.runs.episodes == 60).all()
    for metric in ("steps", "train_return", "start_value", "value_error"):
        assert stats.ks_2samp(hosted.scores(metric), built_in.scores(metric)).pvalue > 0.001


@pytest.mark.exhaustive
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
            "sarsa",
            Drifting,
            seeds=1,
            steps=60,
            settings={"env.time_limit": 100},
            **BRIEF,
            out=tmp_path,
            **options,
        )

    interrupt(16, run)
    with pytest.warns(UserWarning, match="did not repeat itself"):
        resumed = run()
    assert (resumed.runs.steps[0], resumed.runs.episodes[0]) == (60, 1)


@pytest.fixture
def workers(monkeypatch):
    """Take every environment for a slow one, on two cores."""
    monkeypatch.setattr(driver, "SLOW_STEP", 0)
    monkeypatch.setattr(driver, "WORTH_A_WORKER", 0)
    monkeypatch.setattr(resources, "cores", lambda: 2)
    yield
    assert not psutil.Process().children()


def test_a_seeds_result_does_not_depend_on_the_workers(request):
    def factory():  # local, as one in a notebook is
        return gymnasium.wrappers.TransformReward(
            gymnasium.make("FrozenLake-v1"), lambda r: r - 0.1
        )

    here = qjax.sweep("sarsa", factory, seeds=3, steps=300)
    request.getfixturevalue("workers")
    assert qjax.sweep("sarsa", factory, seeds=3, steps=300).curves.equals(here.curves)


@pytest.mark.exhaustive
def test_a_worker_that_dies_leaves_a_folder_that_resumes(tmp_path, workers):
    def kill_a_worker(row):
        if not killed:
            killed.append(psutil.Process().children()[0].kill())

    options = {
        "agent": "sarsa",
        "env": "gymnasium:FrozenLake-v1",
        "seeds": 2,
        "steps": 6000,
        "eval_every": 500,
    }
    killed = []
    with pytest.raises(
        qjax.InputError, match="a worker process .* died .* the same command resumes"
    ):
        qjax.sweep(**options, out=tmp_path, on_evaluation=kill_a_worker, checkpoint_every=0)
    assert qjax.sweep(**options, out=tmp_path).curves.equals(qjax.sweep(**options).curves)


SLOW = """
import time, gymnasium
def world():
    lake = gymnasium.make("FrozenLake-v1")
    return gymnasium.wrappers.TransformReward(lake, lambda r: time.sleep(0.002) or r)
"""


@pytest.mark.exhaustive
@pytest.mark.skipif(resources.cores() < 2, reason="one core gets no workers")
def test_no_worker_outlives_a_command_that_is_killed(tmp_path, spawn):
    (tmp_path / "slow.py").write_text(SLOW)
    process = spawn("sweep --env slow:world --seeds 2 --out a")
    while len(children := psutil.Process(process.pid).children()) < 2:
        time.sleep(0.05)
    process.kill()
    deadline = time.monotonic() + 20
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in children:
            while child.is_running() and child.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)


def test_starting_holds_the_replay_once(monkeypatch):
    prepare, held = driver.HostedDriver.prepare, []

    def measuring(self):
        prepare(self)
        memory = self.calls.start.flat.memory_analysis()
        taken_in = resources.bytes_of(self.calls.start.flat.in_avals)
        total = taken_in + memory.output_size_in_bytes + memory.temp_size_in_bytes
        held.append(total / self.state_bytes)

    monkeypatch.setattr(driver.HostedDriver, "prepare", measuring)
    settings = {"replay_size": 10**6, "hidden": 2}
    qjax.sweep("dqn", "gymnasium:CartPole-v1", seeds=1, steps=10, settings=settings, **BRIEF)
    assert held == [pytest.approx(1, abs=0.1)]

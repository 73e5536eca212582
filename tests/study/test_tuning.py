import numpy as np
import pandas as pd
import pytest
from helpers import CLIFF, Still

import qjax
from qjax.backends import work

pytest.importorskip("optuna")


class Peak(Still):
    """It pays most at a `place` of 0.3."""

    place: float = 0.0

    def pay(self, key, action):
        return -abs(self.place - 0.3)


PEAK = {"agent": "q-learning", "env": Peak, "steps": 40, "search": {"env.place": "uniform(0, 10)"}}


def test_it_homes_in_drops_poor_trials_and_scores_the_winner_afresh():
    found = qjax.tune(**PEAK, trials=48)
    assert found.settings["env.place"] == pytest.approx(0.3, abs=0.15)
    places = found.trials["env.place"]
    assert np.median(abs(places[36:42] - 0.3)) < np.median(abs(places[:12] - 0.3)) / 2
    assert found.trials.count().tolist() == [48, 48, 48, 8, 4]
    assert found.steps < 48 * 5 * 40 / 3
    assert found.result.seeds == range(5, 15)


def test_less_can_be_better():
    assert qjax.tune(**PEAK, trials=12, lowest=True).settings["env.place"] > 8


def test_all_trials_share_one_compile():
    before = len(work._executables)
    qjax.tune("expected-sarsa", "WindyGrid-v0", trials=24, episodes=70, eval_every=10)
    assert len(work._executables) - before <= 1 or before == 128


def test_it_resumes_and_goes_further(tmp_path, interrupt):
    whole = qjax.tune(**PEAK, trials=30)
    qjax.tune(**PEAK, trials=14, out=tmp_path)
    first = {path: path.stat().st_mtime_ns for path in tmp_path.glob("trials/001*/result.npz")}
    interrupt(3, qjax.tune, **PEAK, trials=30, out=tmp_path)
    resumed = qjax.tune(**PEAK, trials=30, out=tmp_path)
    pd.testing.assert_frame_equal(resumed.trials, whole.trials)
    assert resumed.settings == whole.settings
    assert first and all(path.stat().st_mtime_ns == time for path, time in first.items())


def test_the_command_writes_the_winner_as_a_study(run_cli, tmp_path):
    line = (
        f"tune --env {CLIFF} --agent sarsa --trials 12 --episodes 100 --metric train_return --out a"
    )
    status, printed, _ = run_cli(
        line, "--search", "learning_rate=log(0.01,1)", "--search", "epsilon=0,0.5"
    )
    assert status == 0 and "epsilon=0\n" in printed
    again = qjax.sweep(study=tmp_path / "a/best.toml")
    assert (
        again.scores("train_return").tolist()
        == qjax.load(tmp_path / "a").scores("train_return").tolist()
    )
    assert len(pd.read_csv(tmp_path / "a/trials.csv")) == 12

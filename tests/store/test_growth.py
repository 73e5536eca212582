"""A study that grows, is merged, goes on from another, or is read as it runs."""

import threading

import chex
import jax
import numpy as np
import pytest
from helpers import CLIFF, KEY, POLE, assert_same, chiefly, contents

import qjax
from qjax import InputError
from qjax.backends.cpu.driver import CpuDriver

DQN = {"use": "dqn", "hidden": 8, "batch_size": 8}


@pytest.fixture
def begun(monkeypatch):
    """The runs that start from their first step."""
    runs, open_tile = [], CpuDriver.open

    def noting(driver, work, worker):
        runs.extend(() if work.load else work.runs)
        return open_tile(driver, work, worker)

    monkeypatch.setattr(CpuDriver, "open", noting)
    return runs


def test_a_study_grown_in_three_steps_equals_one_run_whole(tmp_path, interrupt, begun):
    first = {
        "agent": DQN,
        "env": CLIFF,
        "seeds": 2,
        "steps": 400,
        "settings": {"env.time_limit": 50},
    }
    second = first | {"seeds": 3, "agent": ["sarsa", DQN]}
    third = second | {"env": [CLIFF, "WindyGrid-v0"], "grid": {"gamma": [0.9, 0.99, 1]}}
    qjax.sweep(**first, out=tmp_path / "grown")
    finished, begun[:] = set(begun), []
    interrupt(100, **second, out=tmp_path / "grown")
    assert len(qjax.load(tmp_path / "grown").runs) == 2
    qjax.sweep(**second, out=tmp_path / "grown")
    assert not finished & set(begun)
    begun.clear()
    grown = qjax.sweep(**third, out=tmp_path / "grown")
    assert len(begun) == 2 * 2 * 3 * 3 - 6
    assert_same(grown.runs, qjax.sweep(**third, out=tmp_path / "whole").runs)
    assert contents(tmp_path / "grown")[1:] == contents(tmp_path / "whole")[1:]


def test_a_smaller_study_takes_nothing_out(tmp_path):
    for agent, seeds in [("sarsa", 3), ("q-learning", 2), ("sarsa", 1)]:
        assert len(qjax.sweep(agent, CLIFF, seeds=seeds, episodes=5, out=tmp_path).runs) == seeds
    assert qjax.load(tmp_path).runs.agent.tolist() == ["sarsa"] * 3 + ["q-learning"] * 2


def test_folders_merge_unless_their_runs_conflict(tmp_path):
    def run(name, agent="sarsa", **options):
        qjax.sweep(agent, CLIFF, **{"seeds": 3, "episodes": 5} | options, out=tmp_path / name)
        return tmp_path / name

    merged = qjax.load(run("a"), run("b", first_seed=2), run("c", "q-learning", seeds=5))
    assert_same(merged.runs, qjax.load(run("whole", ["sarsa", "q-learning"], seeds=5)).runs)
    with pytest.raises(InputError, match="conflict.*epsilon is 0.1 there and 0.2 here"):
        qjax.load(tmp_path / "a", run("d", first_seed=7, settings={"epsilon": 0.2}))


@pytest.mark.parametrize(
    ("agent", "env"),
    chiefly(
        [("sarsa", CLIFF), ("stable-dqn", POLE), ("q-learning", "gymnasium:CliffWalking-v1")], 0
    ),
)
def test_runs_start_from_what_their_seeds_learned(tmp_path, agent, env):
    first = qjax.sweep(agent, env, seeds=2, steps=300, final_episodes=1, out=tmp_path)
    later = qjax.sweep(
        agent,
        env,
        seeds=3,
        steps=1,
        final_episodes=1,
        start_from=tmp_path,
        settings={"learning_rate": 0},
    )
    for seed, source in enumerate([0, 1, 0]):
        params = (x.policy(n, "last").params for x, n in ((later, seed), (first, source)))
        chex.assert_trees_all_equal(*(getattr(x, "variables", x) for x in params))
    with pytest.raises(InputError, match="does not fit"):
        qjax.sweep(agent, "Taxi-v4", start_from=tmp_path)


@pytest.mark.parametrize("wrap", chiefly([lambda function: function, jax.jit], 0))
def test_train_goes_on_from_its_state(wrap):
    train = wrap(lambda state: qjax.train("sarsa", CLIFF, KEY, steps=500, state=state))
    whole, halves = qjax.train("sarsa", CLIFF, KEY, steps=1000), train(train(None).state)
    np.testing.assert_allclose(halves.params, whole.params, rtol=1e-6)
    assert halves.summary["steps"] == 1000
    with pytest.raises(InputError, match="belongs to another agent"):
        qjax.train("double-q", CLIFF, KEY, steps=5, state=whole.state)


LONG = {"agent": "sarsa", "env": CLIFF, "seeds": 6, "steps": 5_000_000, "eval_every": 50_000}


def test_an_unfinished_folder_opens_and_says_what_is_missing(tmp_path, interrupt):
    interrupt(200_000, **LONG, out=tmp_path)
    so_far = qjax.load(tmp_path)
    assert so_far.missing.seed.tolist() == list(range(6))
    assert "6 of 6 runs are not finished" in so_far.report(tmp_path).read_text("utf-8")
    whole = qjax.sweep(**LONG, out=tmp_path).curves
    assert len(so_far.curves) >= 3
    assert_same(so_far.curves, so_far.curves[["seed", "steps"]].merge(whole)[so_far.curves.columns])


def test_reading_a_running_folder_never_shows_half_of_anything(tmp_path):
    whole, seen = qjax.sweep(**LONG), []
    sweep = threading.Thread(
        target=qjax.sweep, kwargs=LONG | {"out": tmp_path, "checkpoint_every": 0}
    )
    sweep.start()
    while sweep.is_alive():
        if (tmp_path / "settings.json").exists():
            seen.append(len((so_far := qjax.load(tmp_path)).runs))
            assert seen[-1] + len(so_far.missing) == 6
    assert len(seen) > 2 and seen == sorted(seen)
    assert_same(qjax.load(tmp_path).runs, whole.runs)


def test_a_callback_and_tensorboard_get_each_evaluation_once(tmp_path, interrupt):
    event = pytest.importorskip("tensorboardX.proto.event_pb2").Event
    rows = []
    options = LONG | {"agent": {"../up": "sarsa"}, "seeds": 2, "steps": 500_000, "out": tmp_path}
    options |= {"tensorboard": True, "on_evaluation": rows.append}
    interrupt(120_000, **options)
    curves = qjax.sweep(**options).curves
    found = sorted((row["seed"], row["steps"], row["eval_return"]) for row in rows)
    assert found == list(curves[["seed", "steps", "eval_return"]].itertuples(index=False))
    data = b"".join(x.read_bytes() for x in sorted(tmp_path.glob("tensorboard/*/seed 1/*")))
    points = []
    while data:  # a length, the event, and a checksum of each
        size = int.from_bytes(data[:8], "little")
        record, data = event.FromString(data[12 : 12 + size]), data[16 + size :]
        points += [
            (1, record.step, x.simple_value) for x in record.summary.value if x.tag == "eval_return"
        ]
    assert sorted(points) == found[10:]

"""Each dependency's main use, which CI also runs on the lowest versions that are allowed."""

import pytest

import qjax


def test_a_table_is_trained_solved_reported_played_and_exported(run_cli, tmp_path):
    lines = [
        "sweep --env CliffWalking-v1 --agent q-learning --seeds 3 --tensorboard --out a",
        "solve FrozenLake-v1",
        "report a",
        "play a",
        "export a --to a.onnx",
        "tune --env CliffWalking-v1 --trials 2 --episodes 20 --out b",
    ]
    for line in lines:
        status, _, error = run_cli(line)
        assert status == 0, error
    assert qjax.load(tmp_path / "a").runs.optimal_value.tolist() == [-13] * 3
    assert (tmp_path / "a/report.html").stat().st_size > 10_000


@pytest.mark.exhaustive
@pytest.mark.parametrize("env", ["gymnasium:CartPole-v1", "pgx:minatar-breakout"])
def test_a_network_learns_in_another_librarys_world(env):
    result = qjax.sweep("dqn", env, seeds=1, steps=100, eval_every=100, final_episodes=1)
    assert (result.runs.gradient_norm > 0).all()

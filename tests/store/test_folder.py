"""qjax's files, and the user's beside them."""

import os
import stat

import pytest
from helpers import CLIFF, contents

import qjax
from qjax import InputError
from qjax.store import files

SMALL = {"agent": "sarsa", "env": CLIFF, "seeds": 4, "steps": 50}


def test_a_finished_sweep_is_loaded_and_never_overwritten(tmp_path):
    first = qjax.sweep(**SMALL, out=tmp_path)
    saved = contents(tmp_path)
    (tmp_path / "runs.csv").unlink()
    assert first.seconds and not qjax.sweep(**SMALL, out=tmp_path).seconds
    for change, cause in [
        ({"settings": {"gamma": 0.9}}, "gamma is 1.0 there and 0.9 here"),
        ({"settings": {"gamma": 0.9}, "first_seed": 9}, "gamma is 1.0 there and 0.9 here"),
        ({"settings": {"env.slip": 0.5}, "agent": "td"}, "env.slip is 0.0 there and 0.5 here"),
        ({"steps": 10}, "is 50 there and 10 here"),
    ]:
        with pytest.raises(InputError, match=cause):
            qjax.sweep(**SMALL | change, out=tmp_path)
    assert contents(tmp_path) == saved


def test_a_folder_with_other_peoples_tables_is_refused(tmp_path):
    (tmp_path / "runs.csv").write_text("mine")
    with pytest.raises(InputError, match="already has a runs.csv"):
        qjax.sweep(**SMALL, out=tmp_path)
    assert (tmp_path / "runs.csv").read_text() == "mine"


def test_the_users_files_survive(tmp_path, run_cli):
    qjax.sweep(**SMALL, out=tmp_path)
    names = ["checkpoints/my_model.pt", "report.html", "figures/report-01.png", "play.gif"]
    for path in map(tmp_path.joinpath, [*names, "runs.csv"]):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    qjax.sweep(**SMALL | {"seeds": 5}, out=tmp_path)
    for _ in range(2):
        assert "report-2.html" in run_cli("report .")[1] and "play-2.gif" in run_cli("play .")[1]
    assert {(tmp_path / name).read_text() for name in [*names, "runs-edited.csv"]} == {"mine"}
    assert len((tmp_path / "runs.csv").read_text().splitlines()) == 1 + 5


def test_another_sweeps_data_is_refused(tmp_path):
    for name, steps in (("a", 50), ("b", 5000)):
        qjax.sweep(**SMALL | {"steps": steps}, out=tmp_path / name)
    (tmp_path / "a/result.npz").write_bytes((tmp_path / "b/result.npz").read_bytes())
    with pytest.raises(InputError, match="belongs to another sweep"):
        qjax.load(tmp_path / "a")


def test_the_tables_follow_a_sweep_that_runs_again(tmp_path):
    qjax.sweep(**SMALL, out=tmp_path)
    saved = contents(tmp_path)
    (tmp_path / "result.npz").unlink()
    (tmp_path / "runs.csv").write_text("stale")
    qjax.sweep(**SMALL, out=tmp_path)
    assert contents(tmp_path) == saved


def test_a_file_and_then_its_folder_reach_the_disk(tmp_path, monkeypatch):
    synced = []

    def note(handle):
        synced.append((stat.S_ISDIR(os.fstat(handle).st_mode), (tmp_path / "a").exists()))

    monkeypatch.setattr(os, "fsync", note)
    files.write_text(tmp_path / "a", "text")
    assert synced == [(False, False), (True, True)]

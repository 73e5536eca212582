"""Results that release 0.1.0 saved."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import qjax
from qjax import InputError

DATA = Path(__file__).parents[1] / "data"
FORMAT_1, POLICIES = DATA / "format-1", sorted((DATA / "format-1-policies").iterdir())


def files_of(directory):
    return {
        path: path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


def test_it_opens_whole_and_stays_as_it_is(tmp_path):
    before = files_of(shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True))
    result = qjax.load(tmp_path)
    for name, table in (("runs.csv", result.runs), ("curves.csv", result.curves)):
        saved = pd.read_csv(FORMAT_1 / name)
        pd.testing.assert_frame_equal(table[saved.columns], saved, check_dtype=False, rtol=1e-6)
    assert np.isfinite(result.summary("auc")["mean"]).all()
    assert files_of(tmp_path) == before


@pytest.mark.parametrize("directory", POLICIES, ids=lambda path: path.name)
def test_its_policies_give_the_same_values(directory):
    result, saved = qjax.load(directory), np.load(directory / "values.npz")
    agent = None
    if directory.name == "own-network":
        agent = qjax.make_agent("dqn", network=runpy.run_path(DATA / "save_format_1.py")["Mine"])
    for number, series in enumerate(result.series):
        for which in ("last", "best"):
            policy = result.subset([series]).policy(series.seeds[0], which, agent)
            found = [policy.q_values(obs) for obs in saved[f"{number}/obs"]]
            np.testing.assert_allclose(found, saved[f"{number}/{which}"], rtol=2e-5, atol=2e-5)


def test_an_unfinished_sweep_is_left_for_the_version_that_began_it(tmp_path):
    before = files_of(shutil.copytree(DATA / "format-1-unfinished", tmp_path, dirs_exist_ok=True))
    with pytest.raises(InputError, match="only qjax 0.1.0 can go on with"):
        qjax.sweep(study=tmp_path / "study.toml", out=tmp_path)
    assert files_of(tmp_path) == before


def test_its_own_command_loads_it_and_newer_runs_merge_with_it(tmp_path):
    old = shutil.copytree(DATA / "format-1-policies/action-counts", tmp_path / "old")
    again = qjax.sweep(study=old / "study.toml", out=old)
    assert not again.seconds and "from qjax 0.1.0" in again.notes[0]
    qjax.sweep(study=old / "study.toml", agent="dyna-q", out=tmp_path / "new")
    assert qjax.load(old, tmp_path / "new").values("agent") == [*again.values("agent"), "dyna-q"]


def test_no_damage_to_a_result_goes_unnoticed(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    original, wanted = (tmp_path / "result.npz").read_bytes(), qjax.load(tmp_path).series
    for place in np.random.default_rng(0).integers(len(original), size=60):
        damaged = bytearray(original)
        damaged[place] ^= 0x55
        (tmp_path / "result.npz").write_bytes(damaged)
        try:
            np.testing.assert_equal(qjax.load(tmp_path).series, wanted)  # a byte that nothing reads
        except InputError as error:
            assert "damaged" in str(error)
    manifest = json.loads((tmp_path / "settings.json").read_text())
    for change, message in [
        ({"seeds": 1}, "damaged or was edited"),
        ({"format": 3}, "upgrade qjax"),
    ]:
        (tmp_path / "settings.json").write_text(json.dumps(manifest | change))
        with pytest.raises(InputError, match=message):
            qjax.load(tmp_path)


def test_loading_never_unpickles(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    np.savez(tmp_path / "result.npz", **{"0/ids": np.array([{}], object)})
    with pytest.raises(InputError, match="allow_pickle"):
        qjax.load(tmp_path)

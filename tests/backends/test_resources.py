import psutil
import pytest
from helpers import POLE

import qjax
from qjax import InputError
from qjax.backends import resources


def test_the_limit_of_a_group_above_ours_counts(tmp_path, monkeypatch):
    (tmp_path / "slurm/job/step").mkdir(parents=True)
    for group, limit in (("slurm/job/step", "max"), ("slurm/job", str(2**33))):
        (tmp_path / group / "memory.max").write_text(limit + "\n")
    (tmp_path / "cgroup").write_text("0::/slurm/job/step\n")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "cgroup")
    assert resources._cgroup_limits() == [2**33]


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="only Linux has ulimit -v")
def test_ulimit_counts(monkeypatch):
    limit = psutil.Process().memory_info().vms + 10**8
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (limit, limit))
    assert resources.host_memory() == pytest.approx(10**8, rel=0.5)


def test_a_run_that_cannot_fit_is_refused_with_the_estimate(monkeypatch):
    monkeypatch.setattr(resources, "host_memory", lambda: 10**9)
    with pytest.raises(InputError, match=r"needs about 8\.2 GB .* lower replay_size"):
        qjax.sweep("dqn", POLE, settings={"replay_size": 10**8})

import errno
import signal
import socket
import time

import filelock
import numpy as np
import pytest
from helpers import CLIFF, POLE, chiefly, contents

import qjax
from qjax import InputError
from qjax.store import checkpoints, files

SMALL = {"agent": "sarsa", "env": CLIFF, "seeds": 4, "steps": 50_000}
TINY = {"hidden": 8, "batch_size": 8}
ACCELERATOR = {"backend": "accelerator"}


@pytest.mark.parametrize(
    ("agent", "env", "options"),
    chiefly(
        [
            ("q-lambda", "FrozenLake-v1", {"steps": 1000}),
            ("n-step-sarsa", CLIFF, {"episodes": 20}),
            ("rainbow", POLE, {"steps": 1000, "settings": TINY}),
            ("pqn", POLE, {"steps": 16_000}),
            ("dqn", "gymnasium:CartPole-v1", {"steps": 1000, "final_episodes": 2}),
            ("sarsa", "gymnasium:FrozenLake-v1", {"episodes": 100}),
            ("sarsa", CLIFF, {"episodes": 20} | ACCELERATOR),
            ("dqn", POLE, {"steps": 1000, "settings": TINY} | ACCELERATOR),
            ("sarsa", "gymnasium:FrozenLake-v1", {"episodes": 100} | ACCELERATOR),
        ],
        0,
        4,
        7,
    ),
)
def test_a_resumed_sweep_is_bit_equal(tmp_path, interrupt, monkeypatch, agent, env, options):
    monkeypatch.setattr(checkpoints, "LARGE_BYTES", 256)  # some arrays are mapped, some read
    options = {"agent": agent, "env": env, "seeds": 3, **options}
    qjax.sweep(**options, out=tmp_path / "whole")
    for turns in (7, 2) if "backend" in options and ":" not in env else (337, 21):
        interrupt(turns, **options, out=tmp_path / "broken")
    assert checkpoints.files_in(tmp_path / "broken", "state")
    qjax.sweep(**options, out=tmp_path / "broken")
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")
    assert not (tmp_path / "broken/checkpoints").exists()


def test_a_large_array_stays_in_its_file_and_is_still_checked(tmp_path):
    saved = {"large": np.asfortranarray(np.arange(600.0).reshape(20, 30)), "small": np.arange(3)}
    files.write_arrays(path := tmp_path / "a.npz", saved)
    found = files.read_arrays(path, "", map_from=1000)
    np.testing.assert_equal(found, saved)
    assert [type(x) for x in found.values()] == [np.memmap, np.ndarray]
    (damaged := tmp_path / "b.npz").write_bytes(path.read_bytes().replace(b"\xf0?", b"\xf1?"))
    with pytest.raises(InputError, match="damaged"):
        files.read_arrays(damaged, "", map_from=1000)


def wait_for_checkpoint(directory, process):
    while not checkpoints.files_in(directory, "state"):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


LONG = {"env": "FrozenLake-v1", "seeds": 5, "steps": 8_000_000}
LINE = "sweep --env FrozenLake-v1 --seeds 5 --steps 8000000 --checkpoint-every 0 --out a"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    qjax.sweep(**LONG, out=(directory := tmp_path_factory.mktemp("unbroken")))
    return contents(directory)


@pytest.mark.parametrize(
    ("kind", "status"), chiefly([("SIGINT", 130), ("SIGTERM", 130), ("SIGKILL", -9)], 1)
)
def test_signals(tmp_path, spawn, unbroken, kind, status):
    wait_for_checkpoint(tmp_path / "a", process := spawn(LINE))
    process.send_signal(getattr(signal, kind))
    assert process.wait(30) == status
    assert "Traceback" not in process.communicate()[1]
    assert len(qjax.load(tmp_path / "a").missing)
    qjax.sweep(**LONG, out=tmp_path / "a")
    assert contents(tmp_path / "a") == unbroken


@pytest.mark.parametrize("backend", chiefly(["cpu", "accelerator"], "cpu"))
def test_an_evaluation_hears_a_signal(tmp_path, spawn, backend):
    line = "sweep --env Baird-v0 --set env.time_limit=2e9 --seeds 1 --steps 1 --checkpoint-every 0"
    wait_for_checkpoint(tmp_path / "a", process := spawn(f"{line} --backend {backend} --out a"))
    process.send_signal(signal.SIGINT)
    assert process.wait(10) == 130  # its evaluation would take many minutes


@pytest.mark.exhaustive
def test_four_devices_resume_what_one_began(tmp_path, spawn, interrupt):
    qjax.sweep(**SMALL, out=tmp_path / "whole")
    interrupt(500, **SMALL, out=tmp_path / "a")
    line = (
        f"sweep --env {CLIFF} --agent sarsa --seeds 4 --steps 50000 --backend accelerator --out a"
    )
    assert spawn(line, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu").wait() == 0
    found, expected = (qjax.load(tmp_path / name).runs for name in ("a", "whole"))
    assert found.episodes.tolist() == expected.episodes.tolist()


@pytest.fixture
def launch(spawn):
    def two_processes(line):
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            flags = f"--coordinator 127.0.0.1:{listener.getsockname()[1]} --processes 2"
        return [spawn(f"{line} {flags} --process-id {i}", JAX_PLATFORMS="cpu") for i in (0, 1)]

    return two_processes


def finish(processes):
    outputs = [(*process.communicate(timeout=200), process.returncode) for process in processes]
    assert [status for *_, status in outputs] == [0, 0], outputs
    assert ["final_return" in printed for printed, *_ in outputs] == [True, False]


@pytest.mark.exhaustive
def test_two_processes_resume_after_one_is_killed(tmp_path, launch, unbroken):
    first, second = launch(LINE)
    wait_for_checkpoint(tmp_path / "a", first)
    for process in (second, first):  # as a scheduler does when one task dies
        process.kill()
        process.wait()
    finish(launch(LINE))
    assert contents(tmp_path / "a") == unbroken


@pytest.mark.exhaustive
def test_two_processes_share_gymnasiums_runs(tmp_path, launch):
    finish(launch("sweep --env gymnasium:FrozenLake-v1 --seeds 3 --steps 300 --out a"))
    qjax.sweep(env="gymnasium:FrozenLake-v1", seeds=3, steps=300, out=tmp_path / "alone")
    assert contents(tmp_path / "a") == contents(tmp_path / "alone")


def test_two_writers_cannot_share_a_folder(tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="another process"):
        qjax.sweep(**SMALL, out=tmp_path)


def test_a_lock_left_where_there_is_no_flock_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)
    (tmp_path / ".lock").touch()
    with pytest.raises(InputError, match=r"a killed one left its lock.*delete .*\.lock"):
        qjax.sweep(**SMALL, out=tmp_path)


def test_a_full_disk_spoils_no_checkpoint(tmp_path, monkeypatch, interrupt):
    def fill_up(file, **arrays):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    qjax.sweep(**SMALL, out=tmp_path / "whole")
    interrupt(500, **SMALL, out=tmp_path / "a")
    before = {path: path.read_bytes() for path in (tmp_path / "a/checkpoints").iterdir()}
    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(np, "savez", fill_up)
        qjax.sweep(**SMALL, out=tmp_path / "a", checkpoint_every=0)
    assert {path: path.read_bytes() for path in (tmp_path / "a/checkpoints").iterdir()} == before
    qjax.sweep(**SMALL, out=tmp_path / "a")
    assert contents(tmp_path / "a") == contents(tmp_path / "whole")


def test_a_damaged_checkpoint_is_named(tmp_path, interrupt):
    interrupt(500, **SMALL, out=tmp_path)
    path = next((tmp_path / "checkpoints").iterdir())
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=f"{path.name} is damaged.*delete it"):
        qjax.sweep(**SMALL, out=tmp_path)
    path.unlink()
    assert qjax.sweep(**SMALL, out=tmp_path).runs.equals(qjax.sweep(**SMALL).runs)

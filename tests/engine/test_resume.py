import errno
import json
import shutil
import signal
import socket
import time
from pathlib import Path

import filelock
import numpy as np
import pytest

import qjax
from qjax import InputError

SMALL = {"agent": "sarsa", "env": "CliffWalking-v1", "seeds": 4, "steps": 50_000}


def contents(directory):
    with np.load(directory / "result.npz") as archive:
        arrays = {name: archive[name].tobytes() for name in archive}
    return arrays, (directory / "runs.csv").read_text(), (directory / "curves.csv").read_text()


@pytest.mark.parametrize(
    ("agent", "env", "budget"),
    [
        ("q-lambda", "FrozenLake-v1", {"steps": 1000}),
        ("n-step-sarsa", "CliffWalking-v1", {"episodes": 20}),
        ("dqn", "CartPole-v1", {"steps": 1000}),
        ("rainbow", "CartPole-v1", {"steps": 1000}),
        ("pqn", "CartPole-v1", {"steps": 16_000}),
        ("dqn", "gymnasium:CartPole-v1", {"steps": 1000, "final_episodes": 2}),
        ("sarsa", "gymnasium:FrozenLake-v1", {"episodes": 100}),
    ],
)
def test_a_resumed_sweep_is_bit_equal(tmp_path, interrupt, agent, env, budget):
    options = {"agent": agent, "env": env, "seeds": 3, **budget}
    qjax.sweep(**options, out=tmp_path / "whole")
    for fuel in (337, 21):
        interrupt(fuel, **options, out=tmp_path / "broken")
    assert list((tmp_path / "broken/checkpoints").glob("*state*"))
    qjax.sweep(**options, out=tmp_path / "broken")
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")
    assert not (tmp_path / "broken/checkpoints").exists()


def wait_for_checkpoint(directory, process):
    while not list(directory.glob("checkpoints/*.npz")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


LONG = "sweep --env FrozenLake-v1 --seeds 5 --steps 30000000 --checkpoint-every 0 --out"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unbroken")
    qjax.sweep(env="FrozenLake-v1", seeds=5, steps=30_000_000, out=directory)
    return contents(directory)


@pytest.mark.parametrize(("kind", "status"), [("SIGINT", 130), ("SIGTERM", 130), ("SIGKILL", -9)])
def test_signals(tmp_path, spawn, unbroken, kind, status):
    process = spawn(f"{LONG} a")
    wait_for_checkpoint(tmp_path / "a", process)
    process.send_signal(getattr(signal, kind))
    assert process.wait(30) == status
    assert "Traceback" not in process.communicate()[1]
    with pytest.raises(InputError, match="not finished"):
        qjax.load(tmp_path / "a")
    qjax.sweep(env="FrozenLake-v1", seeds=5, steps=30_000_000, out=tmp_path / "a")
    assert contents(tmp_path / "a") == unbroken


def test_four_devices_resume_what_one_began(tmp_path, spawn, unbroken):
    process = spawn(f"{LONG} a")
    wait_for_checkpoint(tmp_path / "a", process)
    process.kill()
    process.wait()
    assert spawn(f"{LONG} a", JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu").wait() == 0
    assert contents(tmp_path / "a") == unbroken


def test_two_processes_resume_after_one_is_killed(tmp_path, spawn, unbroken):
    def launch():
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            flags = f"--coordinator 127.0.0.1:{listener.getsockname()[1]} --processes 2"
        return [spawn(f"{LONG} a {flags} --process-id {i}", JAX_PLATFORMS="cpu") for i in (0, 1)]

    first, second = launch()
    wait_for_checkpoint(tmp_path / "a", first)
    for process in (second, first):  # as a scheduler does when one task dies
        process.kill()
        process.wait()
    outputs = [(*process.communicate(timeout=200), process.returncode) for process in launch()]
    assert [status for *_, status in outputs] == [0, 0], outputs
    assert ["final_return" in printed for printed, *_ in outputs] == [True, False]
    assert contents(tmp_path / "a") == unbroken


def test_a_finished_sweep_is_loaded_and_never_overwritten(tmp_path):
    first = qjax.sweep(**SMALL, out=tmp_path)
    saved = contents(tmp_path)
    (tmp_path / "runs.csv").unlink()
    assert first.seconds and not qjax.sweep(**SMALL, out=tmp_path).seconds
    for change, cause in [
        ({"settings": {"gamma": 0.9}}, "gamma is 1.0 there and 0.9 here"),
        ({"seeds": 5}, "seeds is 4 there and 5 here"),
        ({"steps": 10}, "there and"),
        ({"grid": {"epsilon": [0.1, 0.2]}}, "1 combinations"),
    ]:
        with pytest.raises(InputError, match=cause):
            qjax.sweep(**SMALL | change, out=tmp_path)
    assert contents(tmp_path) == saved


def test_changed_code_counts_as_other_settings(tmp_path):
    def run(power):
        settings = {"loss": lambda a, b: (a - b) ** power, "hidden": 2}
        return qjax.sweep("dqn", "CartPole-v1", seeds=1, steps=40, settings=settings, out=tmp_path)

    assert run(2).seconds and not run(2).seconds
    with pytest.raises(InputError, match="code of your own"):
        run(4)


def test_other_peoples_files_are_left_alone(tmp_path):
    (tmp_path / "runs.csv").write_text("mine")
    with pytest.raises(InputError, match="already has a runs.csv"):
        qjax.sweep(**SMALL, out=tmp_path)
    assert (tmp_path / "runs.csv").read_text() == "mine"


def test_two_writers_cannot_share_a_folder(tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="another process"):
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


FORMAT_1 = Path(__file__).parents[1] / "data/format-1"


def test_a_result_of_format_1_opens_whole(tmp_path):
    result = qjax.load(FORMAT_1)
    result.write_tables(tmp_path)
    for name in ("runs.csv", "curves.csv"):
        assert (tmp_path / name).read_text() == (FORMAT_1 / name).read_text()
    for series in result.series:
        one = result.subset([series])
        for seed, value in zip(one.seeds, one.scores("start_value"), strict=True):
            assert one.policy(seed, "last").q_values(0).max() == pytest.approx(value, rel=1e-4)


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
        ({"format": 2}, "upgrade qjax"),
    ]:
        (tmp_path / "settings.json").write_text(json.dumps(manifest | change))
        with pytest.raises(InputError, match=message):
            qjax.load(tmp_path)


def test_loading_never_unpickles(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    np.savez(tmp_path / "result.npz", **{"0/ids": np.array([{}], object)})
    with pytest.raises(InputError, match="allow_pickle"):
        qjax.load(tmp_path)

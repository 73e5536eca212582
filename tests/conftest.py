import os
import subprocess
import sys

import jax
import matplotlib
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")
matplotlib.use("agg")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests share compiled programs with each other, but not with the user's own cache."""
    import qjax

    base = tmp_path_factory.getbasetemp()
    os.environ["XDG_CACHE_HOME"] = str(base.parent if "PYTEST_XDIST_WORKER" in os.environ else base)
    qjax.cache_compilations()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Run `qjax …` in this process, in an empty folder. Returns the status, stdout and stderr."""
    from qjax.cli import main

    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        return main([*line.split(), *more]), *capsys.readouterr()

    return run


@pytest.fixture
def spawn(tmp_path):
    """Start `qjax …` as a process of its own."""
    started = []

    def start(line, **env):
        command = [sys.executable, "-m", "qjax", *line.split()]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=os.environ | env, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def interrupt(monkeypatch):
    """Run one segment of `fuel` steps of a sweep, then stop as Ctrl-C would."""
    import qjax
    from qjax.engine import runner

    save = runner.Checkpoints.save

    def save_then_stop(self, ids, state):
        save(self, ids, state)
        raise KeyboardInterrupt

    def run(fuel, sweep=qjax.sweep, **options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(runner, "_FIRST_FUEL", fuel)
            patch.setattr(runner.Checkpoints, "save", save_then_stop)
            sweep(**options, checkpoint_every=0)

    return run

import gc
import itertools
import os
import subprocess
import sys

import jax
import matplotlib
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")
matplotlib.use("agg")
gc.set_threshold(200_000, 50, 100)  # a full collection would walk every trace that JAX has kept


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests share compiled programs with each other, but not with the user's own cache."""
    import qjax

    base = tmp_path_factory.getbasetemp()
    os.environ["XDG_CACHE_HOME"] = str(base.parent if "PYTEST_XDIST_WORKER" in os.environ else base)
    qjax.cache_compilations()


@pytest.fixture(scope="module", autouse=True)
def forget_programs():
    """Compiled programs hold gigabytes, and the memory maps of a process are limited."""
    yield
    jax.clear_caches()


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
    """Run a sweep for about `turns` steps of one tile, then stop it as Ctrl-C would."""
    import qjax
    from qjax.backends.accelerator.driver import AcceleratorTile
    from qjax.backends.cpu import driver
    from qjax.backends.hosted.tile import HostedTile

    def run(turns, sweep=qjax.sweep, **options):
        def stopping(advance):
            def advance_then_stop(tile, stop):
                asked = itertools.count(1)
                segment = advance(tile, lambda: next(asked) >= turns)
                stop.__self__.stopping.is_asked = True
                return segment

            return advance_then_stop

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(driver, "FIRST_FUEL", turns)
            patch.setattr("qjax.backends.work.SEGMENT_SECONDS", 60)
            for kind in (driver.CpuTile, HostedTile, AcceleratorTile):
                patch.setattr(kind, "advance", stopping(kind.advance))
            sweep(**options)

    return run

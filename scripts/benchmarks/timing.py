"""Contenders that can be timed in turn: qjax by either door, and peers in their own processes."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

SCRIPTS = Path(__file__).resolve().parents[1]


class Timing(NamedTuple):
    """One measurement. `step` is microseconds for each seed and step, compile excluded."""

    step: float
    compile: float
    process: float = float("nan")
    megabytes: float = float("nan")


Contender = Callable[[], Timing]
Rows = Iterator[dict[str, Any]]


def run_process(command: list[Any], **env: str) -> tuple[str, float, float]:
    """A command's output, its seconds and its peak megabytes."""
    # Linux hands a parent's peak memory down to its child, so a small process goes between.
    measure = (
        "import resource, subprocess, sys, time; began = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True); seconds = time.perf_counter() - began;"
        "print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    kept = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    done = subprocess.run(
        [sys.executable, "-c", measure, *map(str, command)],
        env=kept | env,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    output, _, last = done.stdout.rstrip().rpartition("\n")
    seconds, megabytes = map(float, last.split())
    return output, seconds, megabytes


def peer(
    python: str, script: str, seeds: int, steps: int, *flags: Any, cached: bool = False
) -> Contender:
    """A script that prints its own timings. `cached` is for when compiling is not compared."""
    env = {"JAX_COMPILATION_CACHE_DIR": str(Path.home() / ".cache/qjax-peers")} if cached else {}

    def measure() -> Timing:
        command = [python, SCRIPTS / script, "--seeds", seeds, "--steps", steps, *flags]
        output, *process = run_process(command, **env)
        told = json.loads(output.splitlines()[-1])
        return Timing(told["run_seconds"] / seeds / steps * 1e6, told["compile_seconds"], *process)

    return measure


class Sweep(NamedTuple):
    """A qjax sweep to time. Its evaluations always count."""

    agent: str
    env: Any
    seeds: int
    steps: int
    settings: dict[str, Any] = {}
    options: dict[str, Any] = {}

    def _micros(self, seconds: float) -> float:
        return seconds / self.seeds / self.steps * 1e6

    def _arguments(self) -> dict[str, Any]:
        return {
            "agent": self.agent,
            "env": self.env,
            "seeds": self.seeds,
            "steps": self.steps,
        } | self.options

    def command_line(self, cold: bool = False, **env: str) -> Timing:
        """`qjax sweep`, writing its folder. `cold` starts from an empty compilation cache."""
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in self._arguments().items()]
        flags += [f"--set={key}={value}" for key, value in self.settings.items()]
        with tempfile.TemporaryDirectory() as scratch:
            command = [
                sys.executable,
                "-P",
                "-m",
                "qjax",
                "sweep",
                *flags,
                "--out",
                f"{scratch}/out",
            ]
            env |= {"XDG_CACHE_HOME": scratch} if cold else {}
            output, *process = run_process(command, **env)
        compiled, ran = map(float, re.findall(r"in ([\d.]+) s", output))
        return Timing(self._micros(ran), compiled, *process)

    def new_python(self) -> Timing:
        """`qjax.sweep` in a new process, which has no compilation cache."""
        call = f"qjax.sweep(**{self._arguments()!r}, settings={self.settings!r})"
        output, *process = run_process(
            [sys.executable, "-c", f"import qjax; print(*{call}.seconds.values())"]
        )
        compiled, ran = map(float, output.split())
        return Timing(self._micros(ran), compiled, *process)

    def python(self) -> Timing:
        """`qjax.sweep` in this process."""
        import qjax

        result = qjax.sweep(**self._arguments(), settings=self.settings, progress=False)
        return Timing(
            self._micros(result.seconds["run"]) / len(result.series), result.seconds["compile"]
        )


def timed(function: Callable[[], Any]) -> Contender:
    """The seconds of a whole call, as `process`."""

    def measure() -> Timing:
        began = time.perf_counter()
        function()
        return Timing(float("nan"), float("nan"), time.perf_counter() - began)

    return measure


class Race:
    """Contenders measured in turn, round after round, so that drift hits them all alike."""

    def __init__(
        self, contenders: dict[Any, Contender], rounds: int, first: dict[str, Timing] | None = None
    ) -> None:
        self.timings: dict[str, list[Timing]] = {name: [] for name in contenders}
        for number in range(rounds):
            for name, measure in contenders.items():
                self.timings[name].append(
                    first[name] if first and name in first and not number else measure()
                )

    def median(self, name: Any) -> Timing:
        """Each field's median."""
        return Timing(*map(statistics.median, zip(*self.timings[name], strict=True)))

    def ratio(self, slower: Any, faster: Any, field: str = "step") -> float:
        """The median of the ratios within rounds."""
        pairs = zip(self.timings[slower], self.timings[faster], strict=True)
        return statistics.median(getattr(a, field) / getattr(b, field) for a, b in pairs)


def best_mode(modes: dict[str, Contender]) -> tuple[str, Contender, Timing]:
    """A peer's faster mode, by one trial of each."""
    trials = {name: measure() for name, measure in modes.items()}
    name = min(trials, key=lambda name: trials[name].step)
    return name, modes[name], trials[name]


def columns(timing: Timing, unit: str = "µs") -> dict[str, str]:
    step = timing.step * (1000 if unit == "ns" else 1)
    cells = {
        f"{unit} per step": f"{step:.3g}" if step < 1000 else f"{step:,.0f}",
        "compile s": f"{timing.compile:.1f}",
    }
    cells |= {"process s": f"{timing.process:.1f}", "peak MB": f"{timing.megabytes:.0f}"}
    return {name: "" if text == "nan" else text for name, text in cells.items()}


DQN = Sweep("dqn", "CartPole-v1", 50, 30_000)
ONE_EVALUATION = {"eval_every": 10**9, "eval_episodes": 1, "final_episodes": 1}

"""This version beside release 0.1.0, on the same JAX."""

import functools
import sys
import tempfile
from typing import Any

from benchmarks.races import matmul_peak
from benchmarks.timing import DQN, ONE_EVALUATION, SCRIPTS, Race, Rows, Sweep, Timing, run_process

CLIFF = "sweep --env CliffWalking-v1 --agent q-learning,sarsa --episodes 500"
_BREAKOUT = "benchmarks.workloads:Breakout"
_PQN = {"hidden": 128, "num_envs": 128, "batch_size": 128, "normalize": False}
_WEIGHTS = 64 * 36 * 16, 1024 * 128 + 128 * 3  # products in MinAtar's convolution, and after it
_FORWARD, _BACKWARD = 2 * sum(_WEIGHTS), 2 * (_WEIGHTS[0] + 2 * _WEIGHTS[1])
WORK = {
    "The headline": (DQN, 0),
    "q-learning on the cliff": (Sweep("q-learning", "CliffWalking-v1", 50, 2_000_000), 0),
    "dqn on Gymnasium's CartPole, 50 seeds": (
        Sweep("dqn", "gymnasium:CartPole-v1", 50, 2000, {}, ONE_EVALUATION),
        0,
    ),
    "The same, one seed": (Sweep("dqn", "gymnasium:CartPole-v1", 1, 15_000, {}, ONE_EVALUATION), 0),
    "pqn on MinAtar Breakout": (
        Sweep("pqn", _BREAKOUT, 2, 163_840, _PQN, ONE_EVALUATION),
        _FORWARD + 2 * (_FORWARD + _BACKWARD),
    ),
    "dqn there": (
        Sweep("dqn", _BREAKOUT, 2, 8000, {"hidden": 128}, ONE_EVALUATION),
        _FORWARD + 32 * (2 * _FORWARD + _BACKWARD),
    ),
}


def _cliff_process(**env: str) -> Timing:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-P", "-m", "qjax", *CLIFF.split(), "--out", out]
        return Timing(run_process(command, **env)[1], 0)


def release(options: Any) -> Rows:
    roots = {"0.1.0": options.release, "now": SCRIPTS.parent}
    peak = matmul_peak()

    def raced(measure: Any) -> Race:
        sides = {
            name: functools.partial(measure, PYTHONPATH=f"{root}:{SCRIPTS}")
            for name, root in roots.items()
        }
        return Race(sides, options.rounds)

    def row(title: str, race: Race, unit: str) -> dict[str, str]:
        unit, factor = ("ns", 1000) if race.median("now").step < 0.1 else (unit, 1)
        times = {name: f"{race.median(name).step * factor:.3g} {unit}" for name in roots}
        return {"": title} | times | {"speed-up": f"{race.ratio('0.1.0', 'now'):.2f}"}

    for title, (sweep, flops) in WORK.items():
        race = raced(sweep.command_line)
        share = flops / race.median("now").step * 1e6 / peak
        yield row(title, race, "µs") | {"of matmul peak": f"{share:.0%}" if flops else ""}
    yield row("The cliff experiment, as a repeated process", raced(_cliff_process), "s")


SECTIONS = (release,)

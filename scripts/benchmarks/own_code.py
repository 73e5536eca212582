"""What users' own networks and environments cost."""

import functools
import time
from typing import Any

import optax
import psutil
from benchmarks import workloads
from benchmarks.timing import ONE_EVALUATION, Race, Rows, Sweep, timed

import qjax


def networks(options: Any) -> Rows:
    shapes = [
        ("CartPole-v1", (64, 64), False, 30_000),
        ("CartPole-v1", (48, 48, 48), True, 20_000),
        ("Acrobot-v1", (200,), False, 30_000),
        ("Acrobot-v1", (256, 256), True, 2000),
        ("pgx:minatar-asterix", (128,), True, 1500),
    ]
    for env, hidden, layer_norm, steps in shapes:
        sizes = {"hidden": hidden, "layer_norm": layer_norm}
        own = {"network": functools.partial(workloads.Plain, **sizes), "optimizer": optax.adam}
        built_in = Sweep("dqn", env, 4, steps, sizes, ONE_EVALUATION)
        sides = {"built-in": built_in.python, "own": built_in._replace(settings=own).python}
        race = Race(sides, options.rounds)
        layers = "convolution, " * ("minatar" in env) + "×".join(map(str, hidden))
        yield {
            "network": layers + ", LayerNorm" * layer_norm,
            "built-in, µs": f"{race.median('built-in').step:.3g}",
            "yours, µs": f"{race.median('own').step:.3g}",
            "share of its speed": f"{race.ratio('built-in', 'own'):.2f}",
        }


def _cores_kept_busy() -> float:
    """Between a sweep's first and last evaluations, so that starting is left out."""
    marks: list[tuple[float, float]] = []

    def mark(row: dict[str, Any]) -> None:
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        if row["steps"] < 2000:
            marks.append((time.perf_counter(), sum(sum(x.cpu_times()[:2]) for x in family)))

    study = {"seeds": 10, "steps": 2000, "eval_every": 200, "final_episodes": 1, "eval_episodes": 1}
    qjax.sweep("dqn", workloads.slow_pole, **study, progress=False, on_evaluation=mark)
    return (marks[-1][1] - marks[0][1]) / (marks[-1][0] - marks[0][0])


def environments(options: Any) -> Rows:
    sweeps = {x: Sweep("dqn", x, 2, 1000) for x in ("CartPole-v1", workloads.Pole)}
    race = Race({str(x): timed(sweep.python) for x, sweep in sweeps.items()}, options.rounds)
    built_in, own = (race.median(str(x)).process for x in sweeps)
    yield {"": "A repeated sweep over your own environment", "cost": f"{own - built_in:+.2f} s"}
    yield {
        "": "Ten seeds of a Gymnasium environment that takes 0.5 ms a step",
        "cost": f"{_cores_kept_busy():.2f} cores busy",
    }


SECTIONS = (networks, environments)

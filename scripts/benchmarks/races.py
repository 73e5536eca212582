"""qjax against its peers."""

import statistics
import timeit
from typing import Any

import jax
import numpy as np
from benchmarks.timing import (
    DQN,
    ONE_EVALUATION,
    Contender,
    Race,
    Rows,
    Sweep,
    Timing,
    best_mode,
    columns,
    peer,
)

from qjax.backends.resources import cores


def against(race: Race, rival: str, unit: str = "µs", whole: bool = False) -> Rows:
    """A row for each contender, with how many times faster than `rival` it is."""
    for name in race.timings:
        fields = {"step": "speed-up per step"} | ({"process": "as a process"} if whole else {})
        ratios = {title: race.ratio(rival, name, field) for field, title in fields.items()}
        yield (
            {"": name}
            | columns(race.median(name), unit)
            | {k: f"{x:.2f}" for k, x in ratios.items() if x == x}
        )


def matmul_peak() -> float:
    """FLOP/s of a large float32 product on all cores, by XLA or by NumPy's BLAS if that wins."""
    matrix, product = np.ones((2048, 2048), np.float32), jax.jit(lambda x: x @ x)
    on_device = jax.device_put(matrix)
    ways = lambda: product(on_device).block_until_ready(), lambda: matrix @ matrix
    return 2 * 2048**3 / min(min(timeit.repeat(way, number=1, repeat=12)) for way in ways)


def flops(width: int, batch: int) -> int:
    """Of a DQN step: acting, two forward passes, and a backward one that skips the inputs."""
    weights = 4 * width + width**2 + 2 * width
    return 2 * (weights * (1 + 4 * batch) - batch * 4 * width)


def baseline(
    options: Any, seeds: int, steps: int, *flags: Any, cached: bool = False
) -> tuple[str, Contender, Timing]:
    """`plain_dqn.py` in its better mode. Split over cores, it needs a multiple of them as seeds."""

    def mode(devices: int) -> Contender:
        padded = -(-seeds // devices) * devices
        measure = peer(
            options.baseline,
            "baselines/plain_dqn.py",
            padded,
            steps,
            "--devices",
            devices,
            *flags,
            cached=cached,
        )
        return lambda: (timing := measure())._replace(step=timing.step * padded / seeds)

    return best_mode({f"plain_dqn.py --devices {n}": mode(n) for n in {1, min(cores(), seeds)}})


def headline(options: Any) -> Rows:
    name, rival, first = baseline(options, DQN.seeds, DQN.steps)
    cold = DQN.command_line(cold=True)
    DQN._replace(seeds=2).command_line()  # fills the cache: the program is the same for any seeds
    ours = {"qjax sweep, repeat run": DQN.command_line, "qjax.sweep, new process": DQN.new_python}
    race = Race({name: rival} | ours, options.rounds, {name: first})
    yield from against(race, name, whole=True)
    ratios = [
        f"{getattr(race.median(name), field) / getattr(cold, field):.2f}"
        for field in ("step", "process")
    ]
    yield {
        "": "qjax sweep, first run (once)",
        **columns(cold),
        "speed-up per step": ratios[0],
        "as a process": ratios[1],
    }


def shapes(options: Any) -> Rows:
    cells = [(1, 64, 32, 30_000), (7, 64, 32, 10_000), (500, 64, 32, 500), (50, 32, 32, 3000)]
    cells += [(50, 256, 32, 250), (50, 64, 256, 750), (7, 256, 256, 750), (1, 256, 256, 2000)]
    peak, ratios = matmul_peak(), []
    for seeds, width, batch, steps in cells:
        settings = {"hidden": f"{width}x{width}", "batch_size": batch}
        sweep = Sweep("dqn", "CartPole-v1", seeds, steps, settings, ONE_EVALUATION)
        name, rival, first = baseline(
            options, seeds, steps, "--width", width, "--batch", batch, cached=True
        )
        race = Race(
            {name: rival, "cli": sweep.command_line, "python": sweep.python},
            options.rounds,
            {name: first},
        )
        ratios.append([race.ratio(name, door) for door in ("cli", "python")])
        learning = 1 - batch / steps  # no update runs until a batch is stored
        rate = learning * flops(width, batch) / race.median("python").step * 1e6
        yield {"seeds": seeds, "width": width, "batch": batch, "steps": steps} | {
            "baseline µs": f"{race.median(name).step:.3g}",
            **columns(race.median("cli")),
            "speed-up, command": f"{ratios[-1][0]:.2f}",
            "speed-up, Python": f"{ratios[-1][1]:.2f}",
            "of matmul peak": f"{rate / peak:.0%}",
        }
    command, python = (
        f"{statistics.geometric_mean(door):.2f}" for door in zip(*ratios, strict=True)
    )
    last = {
        "speed-up, command": command,
        "speed-up, Python": python,
        "of matmul peak": f"peak {peak / 1e9:.0f} GFLOP/s",
    }
    yield dict.fromkeys(("width", "batch", "steps"), "") | {"seeds": "geometric mean"} | last


def tabular(options: Any) -> Rows:
    sweep = Sweep("q-learning", "CliffWalking-v1", 50, 2_000_000)
    rival = peer(options.baseline, "baselines/numba_q_learning.py", sweep.seeds, sweep.steps)
    race = Race(
        {
            "numba_q_learning.py": rival,
            "qjax sweep": sweep.command_line,
            "qjax.sweep": sweep.python,
        },
        options.rounds,
    )
    yield from against(race, "numba_q_learning.py", "ns", whole=True)


def gymnasium(options: Any) -> Rows:
    for seeds, processes, steps in [(50, cores(), 3000), (1, 1, 10_000)]:
        sweep = Sweep("dqn", "gymnasium:CartPole-v1", seeds, steps, {}, ONE_EVALUATION)
        rival = f"Stable-Baselines3, {processes} × 1 seed"
        contenders = {
            rival: peer(options.sb3, "benchmarks/peers/sb3_run.py", processes, 2000, "cartpole")
        }
        size = f"{seeds} seed" + "s" * (seeds > 1)
        contenders |= {
            f"qjax sweep, {size}": sweep.command_line,
            f"qjax.sweep, {size}": sweep.python,
        }
        yield from against(Race(contenders, options.rounds), rival)


def pong(options: Any) -> Rows:
    """Ours is the difference of two lengths, which leaves out starting and the last evaluation."""
    settings = {"replay_size": 10_000, "learning_starts": 40, "env.time_limit": 600}
    for seeds in (1, 2):
        long = Sweep("nature-dqn", "gymnasium:ALE/Pong-v5", seeds, 2500, settings, ONE_EVALUATION)

        def ours(long: Sweep = long) -> Timing:
            more, fewer = long.command_line(), long._replace(steps=100).command_line()
            return more._replace(step=(more.step * 2500 - fewer.step * 100) / 2400)

        script = options.sb3, "benchmarks/peers/sb3_run.py", seeds, 1200, "pong", "--threads"
        modes = {f"Stable-Baselines3, {seeds} × {n} threads": peer(*script, n) for n in (1, 2)}
        name, rival, first = best_mode(dict(list(modes.items())[: cores() // seeds]))
        race = Race({name: rival, "qjax": ours}, options.rounds, {name: first})
        yield {
            "seeds": seeds,
            "its best mode": name,
            "its ms": f"{race.median(name).step / 1000:.2f}",
            "qjax, ms": f"{race.median('qjax').step / 1000:.2f}",
            "speed-up": f"{race.ratio(name, 'qjax'):.2f}",
        }


def rejax(options: Any) -> Rows:
    """Run this section with the Python that has gymnax, so that both sides use one JAX."""
    settings = {"hidden": 128, "num_envs": 32, "batch_size": 128, "normalize": False}
    images = Sweep("pqn", "gymnax:Breakout-MinAtar", 4, 10_240, settings, ONE_EVALUATION)
    for sweep in (images, Sweep("dqn", "CartPole-v1", 50, 1000, {}, ONE_EVALUATION)):
        modes = {
            f"rejax {sweep.agent}, {n} devices": peer(
                options.rejax,
                "benchmarks/peers/rejax_run.py",
                sweep.seeds,
                sweep.steps,
                sweep.agent,
                "--devices",
                n,
                cached=True,
            )
            for n in (1, cores())
        }
        name, rival, first = best_mode(modes)
        ours = {
            f"qjax sweep, {sweep.agent}": sweep.command_line,
            f"qjax.sweep, {sweep.agent}": sweep.python,
        }
        yield from against(Race({name: rival} | ours, options.rounds, {name: first}), name)


SECTIONS = (headline, shapes, tabular, gymnasium, pong, rejax)

"""Time qjax against its peers, and write the tables into docs/speed.md.

`make benchmark` builds the peers' environments and runs this. Run nothing else meanwhile.
"""

import argparse
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from common import table
from timing import SCRIPTS, Contender, Race, Sweep, Timing, best_mode, peer, run_process

from qjax.engine.placement import cores

Rows = Iterator[dict[str, Any]]
PAGE = SCRIPTS.parent / "docs/speed.md"
DQN = Sweep("dqn", "CartPole-v1", 50, 30_000)
ONE_EVALUATION = {"eval_every": 10**9, "eval_episodes": 1, "final_episodes": 1}


def columns(timing: Timing, unit: str = "µs") -> dict[str, str]:
    step = timing.step * (1000 if unit == "ns" else 1)
    cells = {
        f"{unit} per step": f"{step:.3g}" if step < 1000 else f"{step:,.0f}",
        "compile s": f"{timing.compile:.1f}",
    }
    cells |= {"process s": f"{timing.process:.1f}", "peak MB": f"{timing.megabytes:.0f}"}
    return {name: "" if text == "nan" else text for name, text in cells.items()}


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
    """FLOP/s of a large float32 product on all cores."""
    matrix, product = jax.numpy.ones((2048, 2048)), jax.jit(lambda x: x @ x)
    seconds = []
    for _ in range(12):
        began = time.perf_counter()
        product(matrix).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return 2 * 2048**3 / min(seconds)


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
        yield {"seeds": seeds, "width": width, "batch": batch, "steps": steps} | {
            "baseline µs": f"{race.median(name).step:.3g}",
            **columns(race.median("cli")),
            "speed-up, command": f"{ratios[-1][0]:.2f}",
            "speed-up, Python": f"{ratios[-1][1]:.2f}",
            "of matmul peak": f"{learning * flops(width, batch) / race.median('python').step * 1e6 / peak:.0%}",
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


def agents(options: Any) -> Rows:
    maze = {"env.layout": "S" + "\n".join(["." * 200] * 200)[1:-1] + "G"}
    learners = [
        "q-learning",
        "sarsa",
        "expected-sarsa",
        "double-q",
        "n-step-sarsa",
        "td",
        "n-step-td",
    ]
    for agent in [*learners, "sarsa-lambda", "q-lambda", "linear-q", "linear-td"]:
        # The same settings in each world. Dense methods take few steps of the large one.
        settings = {"learning_rate": 0.1} | ({} if agent.endswith("td") else {"epsilon": 0.1})
        many = 10_000_000 if agent in learners else 20_000
        worlds = {
            "Cliff, 48 states": Sweep(
                agent, "CliffWalking-v1", 4, 2_000_000, settings, ONE_EVALUATION
            ),
            "200×200 map": Sweep(
                agent,
                "GridWorld",
                2,
                many,
                settings | maze | {"env.time_limit": 1000},
                ONE_EVALUATION,
            ),
        }
        race = Race(
            {world: partial(marginal, sweep) for world, sweep in worlds.items()}, options.rounds
        )
        yield {"agent": agent} | {
            f"{world}, ns": f"{race.median(world).step * 1000:,.1f}" for world in worlds
        }


def marginal(sweep: Sweep) -> Timing:
    """Less the cost of a sweep of one step, which on a large map is mostly the exact solver's."""
    whole, fixed = sweep.python(), sweep._replace(steps=1).python()
    return whole._replace(step=whole.step - fixed.step / sweep.steps)


def parts(options: Any) -> Rows:
    changes = [{"double": True}, {"replay": "prioritized"}, {"dueling": True}, {"n_step": 3}]
    changes += [
        {"distributional": True},
        {"exploration": "noisy"},
        {"target": "polyak"},
        {"clip_gradients": True},
    ]
    changes += [
        {"layer_norm": True},
        {"normalize": True},
        {"learning_rate.end": 0},
        {"num_envs": 4},
    ]
    base = Sweep("dqn", "CartPole-v1", 2, 30_000, {}, ONE_EVALUATION)
    sweeps = {"dqn": base} | {
        f"{k}={v}": base._replace(settings={k: v}) for change in changes for k, v in change.items()
    }
    race = Race({name: sweep.python for name, sweep in sweeps.items()}, options.rounds)
    for name in sweeps:
        yield {
            "": name,
            "µs per step": f"{race.median(name).step:.3g}",
            "against dqn": f"{race.ratio(name, 'dqn'):.2f}",
        }
    # Only a full ring shows the cost of gathering from it, so it is filled before learning.
    sizes = {"dqn": 20_000, "replay_size=1000000, full": 10**6}
    full = {
        k: base._replace(steps=1_150_000, settings={"replay_size": n, "learning_starts": 10**6})
        for k, n in sizes.items()
    }

    def once_full(sweep: Sweep) -> Timing:
        filling = sweep._replace(settings=sweep.settings | {"learning_starts": 10**9}).python()
        return filling._replace(
            step=filling.step + (sweep.python().step - filling.step) * 1150 / 150
        )

    race, name = (
        Race({name: partial(once_full, sweep) for name, sweep in full.items()}, options.rounds),
        list(sizes)[1],
    )
    yield {
        "": name,
        "µs per step": f"{race.median(name).step:.3g}",
        "against dqn": f"{race.ratio(name, 'dqn'):.2f}",
    }


def presets(options: Any) -> Rows:
    sweeps = {name: DQN._replace(agent=name, seeds=4) for name in ("dqn", "stable-dqn", "rainbow")}
    sweeps["pqn"] = DQN._replace(agent="pqn", seeds=4, steps=200_000)
    doors = {
        f"{name}, {door}": getattr(sweep, door)
        for name, sweep in sweeps.items()
        for door in ("command_line", "python")
    }
    race = Race(doors, options.rounds)
    for name in sweeps:
        python = {"µs from Python": f"{race.median(f'{name}, python').step:.3g}"}
        cost = {"against dqn": f"{race.ratio(f'{name}, python', 'dqn, python'):.2f}"}
        yield {"": name} | columns(race.median(f"{name}, command_line")) | python | cost


def scaling(options: Any) -> Rows:
    def seconds(sweep: Sweep, **more: Any) -> Contender:
        def measure() -> Timing:
            with tempfile.TemporaryDirectory() as out:
                began, saved = time.perf_counter(), {"out": out} if more.get("saved") else {}
                sweep._replace(options=sweep.options | saved).python()
                return Timing(time.perf_counter() - began, 0)

        return measure

    deep, cliff = (
        DQN._replace(seeds=6, steps=6000),
        Sweep("q-learning", "CliffWalking-v1", 10, 1_000_000),
    )
    for base in (deep, cliff):
        larger = {
            "seeds": base._replace(seeds=10 * base.seeds),
            "steps": base._replace(steps=10 * base.steps),
        }
        race = Race(
            {"base": seconds(base)} | {key: seconds(sweep) for key, sweep in larger.items()},
            options.rounds,
        )
        for key in larger:
            yield {
                "": f"{base.agent}, {base.seeds} seeds of {base.steps:,} steps: ten times the {key}",
                "time ratio": f"{race.ratio(key, 'base'):.2f}",
            }
    race = Race({"memory": seconds(DQN), "folder": seconds(DQN, saved=True)}, options.rounds)
    yield {
        "": "The headline sweep with checkpoints and files, against without",
        "time ratio": f"{race.ratio('folder', 'memory'):.3f}",
    }


def grid(options: Any) -> Rows:
    plain = DQN._replace(steps=5000, options={"eval_every": 2500})
    rates, periods = "1e-4,3e-4,1e-3,3e-3,1e-2", "100,250,500,1000"
    flags = f"sweep --env CartPole-v1 --agent dqn --steps 5000 --eval-every 2500 --grid learning_rate={rates} --grid target_period={periods}"
    before = plain.command_line()
    with tempfile.TemporaryDirectory() as out:
        printed, seconds, megabytes = run_process(
            [sys.executable, "-m", "qjax", *flags.split(), "--out", out]
        )
    compiled, ran = map(float, re.findall(r"in ([\d.]+) s", printed))
    yield {"": "50 seeds of 5,000 steps"} | columns(
        Timing(*np.mean([before, plain.command_line()], 0))
    )
    yield {"": "The same × 5 learning rates × 4 target periods"} | columns(
        Timing(ran / 1000 / 5000 * 1e6, compiled, seconds, megabytes)
    )
    yield {"": "50 seeds of 50,000 steps, the same evaluations"} | columns(
        plain._replace(steps=50_000, options={"eval_every": 25_000}).command_line()
    )


def gymnasium(options: Any) -> Rows:
    for seeds, processes, steps in [(50, cores(), 3000), (1, 1, 10_000)]:
        sweep = Sweep("dqn", "gymnasium:CartPole-v1", seeds, steps, {}, ONE_EVALUATION)
        rival = f"Stable-Baselines3, {processes} × 1 seed"
        contenders = {rival: peer(options.sb3, "peers/sb3_run.py", processes, 2000)}
        contenders |= {
            f"qjax sweep, {seeds} seeds": sweep.command_line,
            f"qjax.sweep, {seeds} seeds": sweep.python,
        }
        yield from against(Race(contenders, options.rounds), rival)


def rejax(options: Any) -> Rows:
    """Run this section with the Python that has gymnax, so that both sides use one JAX."""
    settings = {"hidden": 128, "num_envs": 32, "batch_size": 128, "normalize": False}
    images = Sweep("pqn", "gymnax:Breakout-MinAtar", 4, 10_240, settings, ONE_EVALUATION)
    for sweep in (images, Sweep("dqn", "CartPole-v1", 50, 1000, {}, ONE_EVALUATION)):
        modes = {
            f"rejax {sweep.agent}, {n} devices": peer(
                options.rejax,
                "peers/rejax_run.py",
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


def startup(options: Any) -> Rows:
    cliff = "sweep --env CliffWalking-v1 --agent q-learning,sarsa --episodes 500 --out"
    for line in ("--help", cliff):
        seconds = []
        for _ in range(options.rounds + 1):
            with tempfile.TemporaryDirectory() as out:
                seconds.append(run_process([sys.executable, "-m", "qjax", *line.split(), out])[1])
        yield {
            "": f"qjax {line.removesuffix(' --out')}",
            "repeat run, s": f"{statistics.median(seconds[1:]):.2f}",
        }


SECTIONS = {
    f.__name__: f
    for f in (
        headline,
        shapes,
        tabular,
        agents,
        parts,
        presets,
        scaling,
        grid,
        gymnasium,
        rejax,
        startup,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=SECTIONS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--suffix", default="", help="write to the tables named SECTION + SUFFIX")
    for name in ("baseline", "rejax", "sb3"):
        parser.add_argument(
            f"--{name}", default=f".venv-{name}/bin/python", help="that peer's Python"
        )
    options = parser.parse_args()
    for section in options.sections:
        text = (
            f"{table(list(SECTIONS[section](options)))}\n(jax {jax.__version__}, {cores()} cores)\n"
        )
        print(section, text, sep="\n", flush=True)
        opening = f"<!-- {section}{options.suffix} -->\n"
        before, found, after = PAGE.read_text(encoding="utf-8").partition(opening)
        if found:
            PAGE.write_text(
                before + opening + text + after[after.index("<!-- end -->") :], encoding="utf-8"
            )

"""What qjax's own agents, parts and sizes cost."""

import re
import statistics
import sys
import tempfile
import time
from functools import partial
from typing import Any

import numpy as np

from benchmarks.timing import (
    DQN,
    ONE_EVALUATION,
    Contender,
    Race,
    Rows,
    Sweep,
    Timing,
    columns,
    run_process,
)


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
        "linear-q",
        "linear-td",
    ]
    for agent in [*learners, "sarsa-lambda", "q-lambda"]:
        # The same settings in each world. Traces take few steps of the large one.
        settings = {"learning_rate": 0.1} | ({} if agent.endswith("td") else {"epsilon": 0.1})
        many = 100_000_000 if agent in learners else 20_000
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
        race = Race({world: sweep.python for world, sweep in worlds.items()}, options.rounds)
        yield {"agent": agent} | {
            f"{world}, ns": f"{race.median(world).step * 1000:,.1f}" for world in worlds
        }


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
                "": f"{base.agent}, {base.seeds} seeds of {base.steps:,} steps: 10 × {key}",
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
    flags = "sweep --env CartPole-v1 --agent dqn --steps 5000 --eval-every 2500"
    flags += f" --grid learning_rate={rates} --grid target_period={periods}"
    before = plain.command_line(cold=True)
    with tempfile.TemporaryDirectory() as out:
        printed, seconds, megabytes = run_process(
            [sys.executable, "-m", "qjax", *flags.split(), "--out", f"{out}/grid"],
            XDG_CACHE_HOME=out,
        )
    compiled, ran = map(float, re.findall(r"in ([\d.]+) s", printed))
    yield {"": "50 seeds of 5,000 steps"} | columns(
        Timing(*np.mean([before, plain.command_line(cold=True)], 0))
    )
    yield {"": "The same × 5 learning rates × 4 target periods"} | columns(
        Timing(ran / 1000 / 5000 * 1e6, compiled, seconds, megabytes)
    )
    yield {"": "50 seeds of 50,000 steps, the same evaluations"} | columns(
        plain._replace(steps=50_000, options={"eval_every": 25_000}).command_line(cold=True)
    )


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


SECTIONS = (agents, parts, presets, scaling, grid, startup)

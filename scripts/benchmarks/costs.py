"""What qjax's own agents, parts and sizes cost."""

import tempfile
from collections.abc import Callable
from typing import Any

from benchmarks.timing import DQN, ONE_EVALUATION, Race, Rows, Sweep, timed


def agents(options: Any) -> Rows:
    maze = {"env.layout": "S" + "\n".join(["." * 200] * 200)[1:-1] + "G", "env.time_limit": 1000}
    names = ["q-learning", "sarsa", "double-q", "n-step-sarsa", "td", "linear-q", "monte-carlo"]
    steps = dict.fromkeys(names, 20_000_000)
    steps |= {"sarsa-lambda": 2_000_000, "q-lambda": 2_000_000, "dyna-q": 1_000_000}
    worlds = {"Cliff, 48 states": ("CliffWalking-v1", {}), "200×200 map": ("GridWorld", maze)}
    sweeps = {}
    for agent, count in steps.items():
        settings = {"learning_rate": 0.1} | ({} if agent == "td" else {"epsilon": 0.1})
        settings |= {"planning_steps": 20} if agent == "dyna-q" else {}
        for world, (env, more) in worlds.items():
            sweeps[agent, world] = Sweep(agent, env, 2, count, settings | more, ONE_EVALUATION)
    race = Race({key: sweep.python for key, sweep in sweeps.items()}, options.rounds)
    for agent in steps:
        share = 21 if agent == "dyna-q" else 1
        yield {"agent": agent + ", for each of 21 updates" * (share > 1)} | {
            world: f"{race.median((agent, world)).step * 1000 / share:.1f} ns,"
            f" {race.ratio((agent, world), ('q-learning', world)) / share:.1f}×"
            for world in worlds
        }


def parts(options: Any) -> Rows:
    changes = {
        "double": True,
        "replay": "prioritized",
        "dueling": True,
        "n_step": 3,
        "distributional": True,
        "exploration": "noisy",
        "layer_norm": True,
    }
    base = Sweep("dqn", "CartPole-v1", 2, 30_000, {}, ONE_EVALUATION)
    sweeps = {"dqn": base} | {
        f"{k}={v}": base._replace(settings={k: v}) for k, v in changes.items()
    }
    presets = "stable-dqn", "rainbow", "qr-dqn", "munchausen-dqn", "drqn"
    sweeps |= {name: base._replace(agent=name) for name in presets}
    sweeps["pqn"] = base._replace(agent="pqn", steps=500_000)
    race = Race({name: sweep.python for name, sweep in sweeps.items()}, options.rounds)
    for name in sweeps:
        yield {
            "": name,
            "µs per step": f"{race.median(name).step:.3g}",
            "against dqn": f"{race.ratio(name, 'dqn'):.2f}",
        }


def scaling(options: Any) -> Rows:
    def ratio(larger: Callable[[], Any], base: Callable[[], Any]) -> str:
        race = Race({"larger": timed(larger), "base": timed(base)}, options.rounds)
        return f"{race.ratio('larger', 'base', 'process'):.2f}"

    deep = DQN._replace(seeds=6, steps=6000)
    for key in ("seeds", "steps"):
        larger = deep._replace(**{key: 10 * getattr(deep, key)})
        title = f"dqn, 6 seeds of 6,000 steps: ten times the {key}"
        yield {"": title, "time ratio": ratio(larger.python, deep.python)}

    def watched() -> None:
        with tempfile.TemporaryDirectory() as out:
            live = {"out": out, "tensorboard": True, "on_evaluation": id}
            DQN._replace(options=live).python()

    title = "The headline with checkpoints, TensorBoard and a callback, against none"
    yield {"": title, "time ratio": ratio(watched, DQN.python)}


SECTIONS = (agents, parts, scaling)

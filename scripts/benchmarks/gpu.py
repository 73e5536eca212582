"""The article's DQN on an accelerator, against the plain baseline on the same one."""

import subprocess
import sys
from typing import Any

from benchmarks.timing import ONE_EVALUATION, Race, Rows, Sweep, peer

_STEPS = {50: 10_000, 1000: 5000, 10_000: 1000}  # by seeds; each side ends within a minute


def gpu(options: Any) -> Rows:
    """Every side is a process of its own, so that none holds the device's memory for another."""
    ask = "import jax; print(jax.default_backend(), jax.devices()[0].device_kind)"
    found = subprocess.check_output([sys.executable, "-c", ask], text=True)
    platform, _, card = found.strip().partition(" ")
    if platform == "cpu" and not options.rehearse:
        sys.exit("JAX sees no accelerator. --rehearse runs a short version on the CPU.")
    for seeds, steps in _STEPS.items():
        steps = 40 + steps // 200 if platform == "cpu" else steps
        sweep = Sweep("dqn", "CartPole-v1", seeds, steps, {}, ONE_EVALUATION)
        sides = {
            "baseline": peer(options.baseline, "baselines/plain_dqn.py", seeds, steps),
            "qjax": sweep._replace(options=sweep.options | {"backend": "accelerator"}).command_line,
        }
        race = Race(sides, 1)
        yield (
            {"device": card, "seeds": seeds, "steps": steps}
            | {f"{name}, µs": f"{race.median(name).step:.3g}" for name in sides}
            | {"speed-up": f"{race.ratio('baseline', 'qjax'):.2f}"}
        )


SECTIONS = (gpu,)

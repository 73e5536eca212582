"""Kill sweeps at random moments, resume them, and compare the end with an unbroken run."""

import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import publish, table

KILLS = 20
SWEEPS = {
    "q-learning": "--env FrozenLake-v1 --steps 120000000",
    "dqn": "--env CartPole-v1 --steps 300000",
    "rainbow": "--env CartPole-v1 --steps 110000",
    "pqn": "--env CartPole-v1 --steps 1500000",
}


def start(agent: str, out: Path) -> subprocess.Popen[bytes]:
    """Saves come after every segment, so that kills can be aimed at them."""
    flags = f"--agent {agent} {SWEEPS[agent]} --seeds 4 --checkpoint-every 0".split()
    command = [sys.executable, "-m", "qjax", "sweep", *flags, "--out", str(out)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def wait_for_a_save(process: subprocess.Popen[bytes], out: Path) -> None:
    began = time.time_ns()
    while process.poll() is None:
        for path in out.glob("checkpoints/*"):
            try:
                if path.stat().st_mtime_ns > began:
                    return
            except FileNotFoundError:
                return
        time.sleep(0.0002)


def contents(out: Path) -> object:
    with np.load(out / "result.npz") as archive:
        return {name: archive[name].tobytes() for name in archive}, (out / "runs.csv").read_bytes()


def trial(agent: str, folder: Path) -> dict[str, object]:
    whole, broken, chance = folder / "whole", folder / "broken", random.Random(0)
    start(agent, whole).wait()
    killed = in_a_save = 0
    for attempt in range(KILLS):
        process = start(agent, broken)
        if attempt % 4 == 3:
            time.sleep(chance.uniform(0, 2))  # while it starts up or restores
        else:
            wait_for_a_save(process, broken)
            time.sleep(chance.uniform(0, 0.4) if attempt % 2 else 0)
        process.kill()
        killed += process.wait() == -signal.SIGKILL
        in_a_save += any(broken.rglob("*.qjax-partial"))
    wait_for_a_save(process := start(agent, broken), broken)
    time.sleep(0.3)
    began = time.perf_counter()
    process.send_signal(signal.SIGINT)
    status, delay = process.wait(), time.perf_counter() - began
    start(agent, broken).wait()
    return {
        "agent": agent,
        "kills": killed,
        "left a half-written file": in_a_save,
        "Ctrl-C": f"status {status} in {delay:.2f} s",
        "same bits as unbroken": contents(broken) == contents(whole),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        rows = [trial(agent, Path(scratch, agent)) for agent in SWEEPS]
    method = f"Each sweep of 4 seeds gets {KILLS} SIGKILLs and one Ctrl-C."
    method += " Scores, curves and networks are compared."
    publish("kill_and_resume", "Killed and resumed", method, table(rows))
    sys.exit(not all(row["same bits as unbroken"] for row in rows))

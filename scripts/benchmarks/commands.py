"""Whole commands, on a small study and a large one."""

import sys
import tempfile
from typing import Any

from benchmarks.timing import Rows, run_process

_RATES = ",".join(f"{0.02 * n:.2f}" for n in range(1, 51))
_CLIFF = "--env CliffWalking-v1 --agent q-learning,sarsa --episodes 50"
STUDIES = {
    "10 runs": (f"{_CLIFF} --seeds 5", "--seeds 6", 12),
    "100,000 runs": (f"{_CLIFF} --grid learning_rate={_RATES} --seeds 1000", "--seeds 1010", 1200),
}


def commands(options: Any) -> Rows:
    """Each is run once, with its programs in the cache."""
    columns: dict[str, dict[str, str]] = {}
    for name, (study, more, trials) in STUDIES.items():
        with tempfile.TemporaryDirectory() as scratch:
            out = f"{scratch}/study"
            lines = {
                "": f"sweep {study} --seeds 2 --out {scratch}/warm",
                "sweep": f"sweep {study} --out {out}",
                "sweep again, with more seeds": f"sweep {study} {more} --out {out}",
                "report": f"report {out}",
                "play": f"play {out}",
                "export": f"export {out} --to {scratch}/policy.onnx",
                "tune, 12 and 1,200 trials": f"tune {_CLIFF.replace(',sarsa', '')}"
                f" --trials {trials} --out {scratch}/tuned",
            }
            for title, line in lines.items():
                _, seconds, megabytes = run_process([sys.executable, "-m", "qjax", *line.split()])
                if title:
                    columns.setdefault(title, {})[name] = f"{seconds:.1f} s, {megabytes:.0f} MB"
    return ({"": title} | cells for title, cells in columns.items())


SECTIONS = (commands,)

"""What the experiment scripts share: where results go, and verdicts computed from the data."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd

import qjax
from qjax.analysis.stats import Estimate
from qjax.analysis.text import markdown_text

matplotlib.use("agg")
qjax.cache_compilations()

RESULTS = Path(__file__).resolve().parents[1] / "results"
RUNS = RESULTS.parent / "runs/results"  # of the long experiments, so that they resume
_VERDICTS = """\
A claim about an average is *reproduced* if it is within sampling error of ours, and one about a
direction if our 95% interval lies on its side. A figure from one run is *typical* if it is within
the middle 90% of our seeds. Brackets hold 95% intervals, or that middle 90% where it says so."""


class Claim(NamedTuple):
    """A published statement beside what qjax measures."""

    claim: str
    published: str
    ours: str
    verdict: str


def _verdict(holds: Any) -> str:
    return "reproduced" if holds else "not reproduced"


def exact(claim: str, published: float, ours: Any, tolerance: float = 1e-6) -> Claim:
    """A number with no sampling error; `tolerance` covers how it was rounded."""
    return Claim(
        claim, f"{published:g}", f"{ours:.6g}", _verdict(abs(ours - published) <= tolerance)
    )


def average(claim: str, published: float, runs: int, scores: Any, rounding: float) -> Claim:
    """A mean over `runs` runs, which has a sampling error of its own."""
    error = np.std(scores, ddof=1) * np.sqrt(1 / runs + 1 / len(scores))
    holds = abs(np.mean(scores) - published) <= 1.96 * error + rounding
    return Claim(claim, f"{published:g}", str(qjax.stats.estimate(scores)), _verdict(holds))


def about(claim: str, published: float, margin: float, ours: Estimate) -> Claim:
    """A value that was read from a plot."""
    holds = abs(ours.value - published) <= margin
    return Claim(claim, f"{published:g} ± {margin:g}", str(ours), _verdict(holds))


def share(flags: Any) -> str:
    """A count of runs, with the interval of its share."""
    hits, runs = int(np.sum(flags)), len(flags)
    return f"{hits} of {runs}, {qjax.stats.proportion(hits, runs):.1%}"


def count(claim: str, hits: int, runs: int, flags: Any) -> Claim:
    """A count among `runs` runs: could our share of seeds have given it?"""
    from scipy import special

    chance = np.mean(flags)
    tail = min(special.bdtr(hits, runs, chance), special.bdtr(runs - hits, runs, 1 - chance))
    return Claim(claim, f"{hits} of {runs}", share(flags), _verdict(tail > 0.025))


def single_run(claim: str, published: float, scores: Any) -> Claim:
    """A figure from one run."""
    low, median, high = np.quantile(scores, [0.05, 0.5, 0.95])
    verdict = "typical" if np.floor(low) <= published <= np.ceil(high) else "not typical"
    return Claim(
        claim, f"{published:g}", f"median {median:.4g}, middle 90% [{low:.4g}, {high:.4g}]", verdict
    )


def positive(claim: str, difference: Estimate) -> Claim:
    """A statement that a difference is above 0."""
    verdict = "contradicted" if difference.high < 0 else _verdict(difference.low > 0)
    return Claim(claim, "above 0", str(difference), verdict)


def remembered(name: str, compute: Callable[[], Any]) -> Any:
    """What `compute` gave for `name`, as JSON under `RUNS`."""
    if not (path := RUNS / f"{name}.json").exists():
        text = json.dumps(compute())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return json.loads(path.read_text(encoding="utf-8"))


def panels(rows: int, columns: int, width: float = 5.6, height: float = 3.8, **options: Any) -> Any:
    """The axes of a new figure."""
    import matplotlib.pyplot as plt

    size = (width * columns, height * rows)
    return np.ravel(plt.subplots(rows, columns, figsize=size, layout="constrained", **options)[1])


def save(ax: Any, name: str) -> None:
    """Write the figure that `ax` is in to results/NAME.png."""
    ax.figure.savefig(RESULTS / f"{name}.png", dpi=100)


def table(rows: Any) -> str:
    """Named tuples or dicts as a Markdown table."""
    frame = pd.DataFrame(rows, dtype=object).fillna("")
    return markdown_text([list(frame.columns), *frame.to_numpy().tolist()])


def publish(name: str, title: str, *parts: str, figures: tuple[str, ...] = ()) -> None:
    """Write results/NAME.md, and print it."""
    import jax

    command = "articles.py" if name == "articles" else f"results.py {name}"
    origin = f"Written by `python scripts/{command}` with jax {jax.__version__}."
    images = [f"![{figure.replace('_', ' ')}]({figure}.png)" for figure in figures]
    text = "\n\n".join(part.strip() for part in [f"# {title}", origin, *parts, *images]) + "\n"
    (RESULTS / f"{name}.md").write_text(text, encoding="utf-8")
    print(text)


def publish_claims(name: str, title: str, experiments: list[Any]) -> None:
    """Run each experiment's module, and publish all their claims on one page."""
    sections = []
    for module in experiments:
        heading, _, method = module.__doc__.partition("\n\n")
        sections += [f"## {heading.rstrip('.')}", method, table(module.run())]
        sections += [f"![{figure.replace('_', ' ')}]({figure}.png)" for figure in module.FIGURES]
    publish(name, title, _VERDICTS, *sections)

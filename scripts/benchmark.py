"""Time qjax against its peers, and write the tables into docs/speed.md.

`make benchmark` builds the peers' environments and runs this. Run nothing else meanwhile.
"""

import argparse
import importlib.metadata
import platform
import sys

from benchmarks import commands, costs, gpu, own_code, races, release
from benchmarks.timing import SCRIPTS
from common import table

from qjax.backends.resources import cores

PAGE = SCRIPTS.parent / "docs/speed.md"
SECTIONS = {
    section.__name__: section
    for module in (races, release, own_code, costs, commands, gpu)
    for section in module.SECTIONS
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=SECTIONS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--machine", default=platform.machine(), help="named under each table")
    for name in ("baseline", "rejax", "sb3"):
        parser.add_argument(
            f"--{name}", default=f".venv-{name}/bin/python", help="that peer's Python"
        )
    parser.add_argument("--release", default="build/release", help="a checkout of 0.1.0")
    parser.add_argument("--rehearse", action="store_true", help="run `gpu` briefly, on a CPU")
    options = parser.parse_args()
    for section in options.sections:
        measured = []
        for row in SECTIONS[section](options):
            print(*row.values(), sep=" | ", file=sys.stderr, flush=True)
            measured.append(row)
        rows = table(measured)
        version = importlib.metadata.version("jax")
        text = f"{rows}\n({options.machine}, {cores()} cores, jax {version})\n"
        print(section, text, sep="\n", flush=True)
        opening = f"<!-- {section} -->\n"
        before, found, after = PAGE.read_text(encoding="utf-8").partition(opening)
        if found and not options.rehearse:
            PAGE.write_text(
                before + opening + text + after[after.index("<!-- end -->") :], encoding="utf-8"
            )

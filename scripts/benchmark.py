"""Time qjax against its peers, and write the tables into docs/speed.md.

`make benchmark` builds the peers' environments and runs this. Run nothing else meanwhile.
"""

import argparse
import platform

import jax
from benchmarks import costs, races
from benchmarks.timing import SCRIPTS
from common import table

from qjax.engine.placement import cores

PAGE = SCRIPTS.parent / "docs/speed.md"
SECTIONS = {section.__name__: section for section in (*races.SECTIONS, *costs.SECTIONS)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="+", choices=SECTIONS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--suffix", default="", help="write to the tables named SECTION + SUFFIX")
    parser.add_argument("--machine", default=platform.machine(), help="named under each table")
    for name in ("baseline", "rejax", "sb3"):
        parser.add_argument(
            f"--{name}", default=f".venv-{name}/bin/python", help="that peer's Python"
        )
    options = parser.parse_args()
    for section in options.sections:
        rows = table(list(SECTIONS[section](options)))
        text = f"{rows}\n({options.machine}, {cores()} cores, jax {jax.__version__})\n"
        print(section, text, sep="\n", flush=True)
        opening = f"<!-- {section}{options.suffix} -->\n"
        before, found, after = PAGE.read_text(encoding="utf-8").partition(opening)
        if found:
            PAGE.write_text(
                before + opening + text + after[after.index("<!-- end -->") :], encoding="utf-8"
            )

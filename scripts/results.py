"""Run experiments, and write each one's page into results/. Delete runs/results to start afresh."""

import argparse
import importlib

FOLDERS = {
    "deep": "suite stable_dqn memory variants published_scores overestimation rainbow_ablations"
    " minatar minatar_replay",
    "checks": "tabular_defaults long_runs tuning gymnasium_checks kill_and_resume",
}
PAGES = {"textbook": "textbook.page"}
PAGES |= {name: f"{folder}.{name}" for folder, names in FOLDERS.items() for name in names.split()}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+", choices=["all", *PAGES])
    pages = parser.parse_args().pages
    for page in PAGES if "all" in pages else pages:
        importlib.import_module(PAGES[page]).main()

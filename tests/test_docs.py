"""Runs the Python examples of each page, in order, in one namespace."""

import re
import sys
import types
from importlib.util import find_spec
from pathlib import Path

import jax
import pytest
from helpers import chiefly

ROOT = Path(__file__).parents[1]
# A comment above a block names a module that it needs, or the file that it stands for.
BLOCK = re.compile(r"(?:<!-- (needs|file): (\S+) -->\n)?```(python|toml|text)\n(.*?)```", re.DOTALL)
LONG = "tutorial", "extending"
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]


def run(page, tmp_path, monkeypatch, wanted):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    ran = 0
    for note, name, language, code in BLOCK.findall(page.read_text("utf-8")):
        if note == "file":
            (tmp_path / name).write_text(code, "utf-8")
        if language == "python" and (name if note == "needs" else None) in wanted:
            with jax.numpy_rank_promotion("allow"):  # users' networks may broadcast
                exec(compile(code, page.name, "exec"), vars(module))
            ran += 1
    return ran


@pytest.mark.parametrize(
    "page",
    chiefly(PAGES, *(n for n, page in enumerate(PAGES) if page.stem not in LONG)),
    ids=lambda page: page.stem,
)
def test_examples(page, tmp_path, monkeypatch):
    wanted = [None, *filter(find_spec, ["onnxruntime"])]
    assert run(page, tmp_path, monkeypatch, wanted)


@pytest.mark.gymnax
def test_examples_that_need_gymnax(tmp_path, monkeypatch):
    pytest.importorskip("gymnax")
    assert sum(run(page, tmp_path, monkeypatch, ["gymnax"]) for page in PAGES)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("results/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"

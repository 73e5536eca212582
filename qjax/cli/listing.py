"""`qjax list`."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from qjax.agents.presets import PRESETS, all_presets
from qjax.envs.registry import ENVS, is_map_file, make_env
from qjax.errors import unknown
from qjax.settings import Settings
from qjax.study.describe import plain


def _print_table(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(Text(column), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"array{list(value.shape)}"
    if isinstance(value, tuple):
        return "x".join(map(str, value)) or "none"
    text = str(plain(value))
    return "map" if "\n" in text else text.lower() if isinstance(value, bool | None) else text


def _default(settings: Any, name: str) -> Any:
    """A setting of a part that is not in its slot has that part's own default."""
    kinds = [kind for part in getattr(settings, "parts", dict)().values() for kind in part.kinds()]
    for owner in (settings, *(kind() for kind in kinds)):
        if (
            name in (values := owner.settings_in_use())
            or name in vars(owner)
            or name in getattr(owner, "switches", ())
        ):
            return values.get(name, getattr(owner, name))
    return None


def _explain(settings: Settings, prefix: str) -> None:
    rows = []
    for name, rule in settings.rules().items():
        choices = f" ({', '.join(rule.choices)})" if rule.choices else ""
        needs = f"; with {rule.needs[0]}={_shown(rule.needs[1])}" if rule.needs else ""
        compiles = "each value" if rule.static else "once"
        rows.append(
            (prefix + name, _shown(_default(settings, name)), compiles, rule.doc + choices + needs)
        )
    _print_table(("setting", "default", "compiles", "meaning"), rows)


def _brief(settings: Settings, prefix: str = "") -> str:
    values = settings.settings_in_use().items()
    return " ".join(f"{prefix}{k}={_shown(v)}" for k, v in values if not isinstance(v, np.ndarray))


def run(arguments: Namespace) -> None:
    """Print every agent and environment, or one's settings."""
    name, agents = arguments.name, all_presets()
    if name in PRESETS:
        _explain(agents[name], "")
    elif name in ENVS or (name and (":" in name or is_map_file(name))):
        _explain(make_env(name), "env.")
    elif name:
        raise unknown("agent or environment", name, [*PRESETS, *ENVS])
    else:
        _print_table(
            ("agent", "what it is", "settings"),
            [(n, PRESETS[n].about, _brief(x)) for n, x in agents.items()],
        )
        print()
        _print_table(("environment", "settings"), [(n, _brief(make_env(n), "env.")) for n in ENVS])
        print(
            "\nAlso a map file, gymnasium:ID, gymnax:ID, pgx:ID or module:name."
            " `qjax list NAME` explains one."
        )
        print("In a sweep, a tabular agent's gamma, learning_rate and epsilon depend on the world.")

"""What each command does."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from qjax import api, exact
from qjax.agents.presets import PRESETS
from qjax.analysis import tables
from qjax.cli.arguments import split_values
from qjax.engine import recommended
from qjax.engine.describe import plain, values_of
from qjax.envs.grid import GridWorld
from qjax.envs.registry import ENVS, is_map_file, make_env
from qjax.errors import InputError, unknown
from qjax.exact.policies import model_of, start_mean
from qjax.settings import Settings

_COUNTS = (
    "seeds first_seed steps episodes eval_every eval_episodes final_episodes samples search_seed"
)


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else 200)


def _print_table(columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(Text(column), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    _console().print(table)


def _print_in_parts(table: pd.DataFrame, labels: list[str]) -> None:
    """Split a table that is wider than the terminal, so that no number is folded."""
    widths = {name: 3 + max(map(len, [name, *cells])) for name, cells in table.items()}
    parts = [list(labels)]
    for name in table.columns.drop(labels):
        if parts[-1] != labels and sum(widths[x] for x in [*parts[-1], name]) > _console().width:
            parts.append(list(labels))
        parts[-1].append(name)
    for part in parts:
        _print_table(part, table[part].to_numpy())


def _once(pairs: list[tuple[str, str]], flag: str) -> dict[str, str]:
    keys = [key for key, _ in pairs]
    if twice := next((key for key in keys if keys.count(key) > 1), None):
        raise InputError(f"{flag} {twice} is given twice")
    return dict(pairs)


def _names(flags: list[str] | None) -> list[str] | None:
    if flags is None:
        return None
    names = [
        name for flag in flags for name in ([flag] if Path(flag).is_file() else split_values(flag))
    ]
    return names or [""]


def _join_job(arguments: Namespace) -> None:
    by_hand = arguments.coordinator, arguments.processes, arguments.process_id
    if not arguments.distributed and by_hand == (None,) * 3:
        return
    if not arguments.distributed and None in by_hand:
        raise InputError("--coordinator, --processes and --process-id go together")
    try:
        jax.distributed.initialize(*by_hand, coordinator_bind_address=arguments.coordinator)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"cannot join a distributed job: {error}") from error


def run_sweep(arguments: Namespace) -> None:
    """`qjax sweep`."""
    # Each worker thread then computes for itself, with no hand-over at every Gymnasium step.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    _join_job(arguments)
    api.cache_compilations()
    search = _once(arguments.search, "--search")
    result = api.sweep(
        _names(arguments.agent),
        _names(arguments.env),
        settings=_once(arguments.set, "--set"),
        grid={key: split_values(text) for key, text in _once(arguments.grid, "--grid").items()},
        search={k: v if len(split_values(v)) == 1 else split_values(v) for k, v in search.items()},
        name=arguments.name,
        study=arguments.study,
        out=arguments.out,
        checkpoint_every=arguments.checkpoint_every,
        **{name: getattr(arguments, name) for name in _COUNTS.split()},
    )
    if jax.process_index() > 0:
        return
    table = result.table()
    print(tables.caption(result))
    _print_in_parts(table, [key for key in result.keys if key in table])
    for line in result.warnings():
        print("warning:", line)
    if result.seconds:
        print(
            "Compiled in {compile:.2f} s and ran in {run:.2f} s.".format(**result.seconds), end=" "
        )
    print(f"The result is in {arguments.out}")


def run_report(arguments: Namespace) -> None:
    """`qjax report`."""
    import matplotlib

    matplotlib.use("agg")
    print(api.load(arguments.directory).report(arguments.directory))


def run_play(arguments: Namespace) -> None:
    """`qjax play`."""
    result, which = api.load(arguments.directory), "last" if arguments.last else "best"
    wanted = {"agent": arguments.agent, "env": arguments.env or result.values("env")[0]}
    for key, text in (wanted | dict(arguments.where)).items():
        if text is not None:
            values = result.values(key) if key in result.keys else []
            result = result.select({key: next((v for v in values if _reads_as(text, v)), text)})
    chosen, seed = result.top_run(which, arguments.seed)
    path = Path(arguments.directory, "play.gif")
    total = chosen.play(path, seed, which)
    print(f"{path}: {chosen.series[0]}, seed {seed}, {which} policy, return {total:g}")


def _reads_as(text: str, value: Any) -> bool:
    try:
        return float(text) == value
    except ValueError:
        return text.lower() == str(value).lower()


def _finite_or_text(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, list):
        return [_finite_or_text(item) for item in value]
    return value if not isinstance(value, float) or np.isfinite(value) else str(value)


def run_solve(arguments: Namespace) -> None:
    """`qjax solve`."""
    settings = {
        key.removeprefix("env."): text for key, text in _once(arguments.set, "--set").items()
    }
    env, gamma = make_env(arguments.env, **settings), arguments.gamma
    gamma = recommended.gamma(recommended.task_name(arguments.env, env)) if gamma is None else gamma
    model = model_of(env)
    best = exact.solve(model, gamma)
    facts: dict[str, Any] = {"env": arguments.env, "gamma": float(gamma)}
    facts |= {"states": env.num_states, "actions": env.num_actions, "start_value": best.start_value}
    if limit := getattr(env, "episode_limit", env.time_limit):
        facts |= {
            "time_limit": limit,
            "best_return_within_limit": exact.best_return_within(model, limit),
        }
    if arguments.epsilon is not None:
        facts["best_epsilon_soft_value"] = exact.solve(model, gamma, arguments.epsilon).start_value
        policy = exact.epsilon_greedy_policy(best.q, float(arguments.epsilon), model.allowed)
        facts["epsilon_greedy_value"] = float(
            start_mean(model, exact.policy_values(model, policy, gamma))
        )
    actions = best.policy.argmax(1)
    if arguments.json:
        facts |= {"policy": actions.tolist(), "values": best.values.tolist(), "q": best.q.tolist()}
        print(json.dumps({key: _finite_or_text(value) for key, value in facts.items()}))
        return
    for key, value in facts.items():
        print(f"{key}: {round(value, 6) if isinstance(value, float) else value}")
    if isinstance(env, GridWorld) and max(env.cells.shape) <= 60:
        arrows = np.array(["^>v<"["URDL".index(move)] for move in env.actions])[actions]
        free = np.isin(env.cells, ["S", "."])
        print(*map(" ".join, np.where(free, arrows.reshape(free.shape), env.cells)), sep="\n")


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"array{list(value.shape)}"
    if isinstance(value, tuple):
        return "x".join(map(str, value)) or "none"
    text = str(plain(value))
    return "map" if "\n" in text else text.lower() if isinstance(value, bool | None) else text


def _explain(settings: Settings, prefix: str) -> None:
    rows = []
    for name, rule in settings.rules().items():
        choices = f" ({', '.join(rule.choices)})" if rule.choices else ""
        needs = f"; with {rule.needs[0]}={_shown(rule.needs[1])}" if rule.needs else ""
        compiles = "each value" if rule.static else "once"
        rows.append(
            (prefix + name, _shown(getattr(settings, name)), compiles, rule.doc + choices + needs)
        )
    _print_table(("setting", "default", "compiles", "meaning"), rows)


def _brief(settings: Settings, prefix: str = "") -> str:
    values = values_of(settings).items()
    return " ".join(f"{prefix}{k}={_shown(v)}" for k, v in values if not isinstance(v, np.ndarray))


def run_list(arguments: Namespace) -> None:
    """`qjax list`."""
    name = arguments.name
    if name in PRESETS:
        _explain(PRESETS[name].agent, "")
    elif name in ENVS or (name and (":" in name or is_map_file(name))):
        _explain(make_env(name), "env.")
    elif name:
        raise unknown("agent or environment", name, [*PRESETS, *ENVS])
    else:
        agents = [(name, about, _brief(agent)) for name, (agent, about) in PRESETS.items()]
        _print_table(("agent", "what it is", "settings"), agents)
        print()
        _print_table(
            ("environment", "settings"), [(n, _brief(make(), "env.")) for n, make in ENVS.items()]
        )
        print(
            "\nAlso a map file, gymnax:ID, gymnasium:ID or module:name. "
            "`qjax list NAME` explains one."
        )
        print("In a sweep, a tabular agent's gamma, learning_rate and epsilon depend on the world.")

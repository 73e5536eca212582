"""The command line's arguments."""

import argparse
import re
from typing import Any, NoReturn

from qjax.errors import InputError

_ENV_HELP = "a built-in id, a map file, gymnax:ID, gymnasium:ID or module:name"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def split_values(text: str) -> list[str]:
    """Split at commas, but not at those inside brackets, as in `linear(1, 0, 100)`."""
    return [part.strip() for part in re.split(r",(?![^(\[]*[)\]])", text) if part.strip()]


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    return key.strip(), value.strip()


def _add_pairs(parser: Any, flag: str, metavar: str, about: str) -> None:
    parser.add_argument(flag, action="append", type=_pair, default=[], metavar=metavar, help=about)


def _add_sweep(sweep: argparse.ArgumentParser) -> None:
    sweep.add_argument("study", nargs="?", metavar="STUDY.toml", help="flags override this file")
    sweep.add_argument("--env", action="append", help=f"{_ENV_HELP}; repeat it for several")
    sweep.add_argument(
        "--agent", action="append", metavar="NAME[,NAME…]", help="default: the recommended one"
    )
    sweep.add_argument("--out", required=True, metavar="DIR", help="the same command on it resumes")
    for flag, about in {
        "--seeds": "how many (default 50)",
        "--first-seed": "default 0",
        "--steps": "environment steps in each run",
        "--episodes": "or episodes in each run",
        "--eval-every": "steps or episodes between greedy evaluations",
        "--eval-episodes": "episodes in each (default 4)",
        "--final-episodes": "fresh episodes for the last and best policy (default at least 20)",
        "--samples": "draws of the random search (default 20)",
        "--search-seed": "seed of those draws (default 0)",
    }.items():
        sweep.add_argument(flag, metavar="N", help=about)
    _add_pairs(sweep, "--set", "KEY=VALUE", "a setting of the agents, or env.NAME")
    _add_pairs(sweep, "--grid", "KEY=A,B,…", "run every combination of these values")
    _add_pairs(
        sweep, "--search", "KEY=RANGE", "draw from uniform(a,b), log(a,b), int(a,b) or A,B,…"
    )
    sweep.add_argument("--name", help="the report's title")
    sweep.add_argument(
        "--checkpoint-every", metavar="SECONDS", help="default: 2%% of the time goes to saving"
    )
    hosts = sweep.add_argument_group("several hosts")
    hosts.add_argument("--distributed", action="store_true", help="join a Slurm or MPI job")
    hosts.add_argument(
        "--coordinator", metavar="HOST:PORT", help="or join by hand, with the next two"
    )
    hosts.add_argument("--processes", type=int, metavar="N")
    hosts.add_argument("--process-id", type=int, metavar="I")


def build_parser() -> argparse.ArgumentParser:
    """The parser of all five commands."""
    parser = _Parser(prog="qjax", description="Value-based reinforcement learning over many seeds.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=about, description=about)

    _add_sweep(command("sweep", "train agents over seeds and settings"))
    command("report", "write DIR/report.html and its figures").add_argument(
        "directory", metavar="DIR"
    )

    play = command("play", "write DIR/play.gif: a saved policy in action")
    play.add_argument("directory", metavar="DIR")
    play.add_argument("--agent")
    play.add_argument("--env")
    play.add_argument("--seed", type=int, help="default: the run that scored highest")
    play.add_argument("--last", action="store_true", help="the last policy in place of the best")
    _add_pairs(play, "--where", "KEY=VALUE", "pick a value of a varied setting")

    solve = command("solve", "print the exact optimum of a finite environment")
    solve.add_argument("env", metavar="ENV", help=_ENV_HELP)
    solve.add_argument(
        "--gamma", metavar="G", help="default: the one that tabular sweeps use there"
    )
    solve.add_argument(
        "--epsilon", metavar="E", help="also value ε-greedy on Q*, and the best ε-soft policy"
    )
    solve.add_argument("--json", action="store_true", help="print JSON, with all of Q*")
    _add_pairs(solve, "--set", "env.NAME=VALUE", "a setting of the environment")

    listing = command("list", "show agents, environments and their settings")
    listing.add_argument("name", nargs="?", help="explain this one's settings")
    return parser

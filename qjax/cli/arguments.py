"""The command line's arguments."""

import argparse
from typing import Any, NoReturn

from qjax.errors import InputError

_ENV_HELP = "a built-in id, a map file, gymnasium:ID, gymnax:ID, pgx:ID or module:name"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def split_values(text: str) -> list[str]:
    """Split at commas, but not at those inside brackets, as in `linear(1, 0, 100)`."""
    parts, depth = [""], 0
    for letter in text:
        depth += (letter in "([{") - (letter in ")]}")
        parts[-1:] = [parts[-1], ""] if letter == "," and depth <= 0 else [parts[-1] + letter]
    return [part.strip() for part in parts if part.strip()]


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    return key.strip(), value.strip()


def once(pairs: list[tuple[str, str]], flag: str) -> dict[str, str]:
    """The pairs of a repeated flag, in which no key may repeat."""
    keys = [key for key, _ in pairs]
    if twice := next((key for key in keys if keys.count(key) > 1), None):
        raise InputError(f"{flag} {twice} is given twice")
    return dict(pairs)


def _add_pairs(parser: Any, flag: str, metavar: str, about: str) -> None:
    parser.add_argument(flag, action="append", type=_pair, default=[], metavar=metavar, help=about)


def _add_study(parser: argparse.ArgumentParser, seeds: str) -> None:
    """What `sweep` and `tune` share."""
    parser.add_argument("study", nargs="?", metavar="STUDY.toml", help="flags override this file")
    parser.add_argument("--env", action="append", help=f"{_ENV_HELP}; repeat it for several")
    parser.add_argument(
        "--agent", action="append", metavar="NAME[,NAME…]", help="default: the recommended one"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="only what it lacks is run")
    for flag, about in {
        "--seeds": seeds,
        "--first-seed": "default 0",
        "--steps": "environment steps in each run",
        "--episodes": "or episodes in each run",
        "--eval-every": "steps or episodes between greedy evaluations",
        "--eval-episodes": "episodes in each (default 4)",
        "--final-episodes": "fresh episodes for the last and best policy (default at least 20)",
        "--search-seed": "seed of the search's draws (default 0)",
    }.items():
        parser.add_argument(flag, metavar="N", help=about)
    parser.add_argument(
        "--eval-epsilon", metavar="E", help="chance of a random action in evaluations"
    )
    _add_pairs(parser, "--set", "KEY=VALUE", "a setting of the agents, or env.NAME")
    _add_pairs(
        parser, "--search", "KEY=RANGE", "draw from uniform(a,b), log(a,b), int(a,b) or A,B,…"
    )
    parser.add_argument(
        "--start-from", metavar="DIR", help="begin from that result's tables or networks"
    )
    parser.add_argument("--name", help="the report's title")
    parser.add_argument(
        "--device", help="cpu, gpu, tpu, or one such as gpu:1 (default: all that JAX sees)"
    )
    parser.add_argument(
        "--backend", help="cpu or accelerator (default: the one that suits the device)"
    )
    parser.add_argument(
        "--checkpoint-every", metavar="SECONDS", help="default: 2%% of the time goes to saving"
    )


def _add_sweep(sweep: argparse.ArgumentParser) -> None:
    _add_study(sweep, "how many (default 50)")
    _add_pairs(sweep, "--grid", "KEY=A,B,…", "run every combination of these values")
    sweep.add_argument("--samples", metavar="N", help="draws of the random search (default 20)")
    sweep.add_argument(
        "--snapshots",
        action="store_const",
        const=True,
        help="keep the table or network at each evaluation",
    )
    sweep.add_argument(
        "--tensorboard", action="store_true", help="write its files to DIR/tensorboard"
    )
    hosts = sweep.add_argument_group("several hosts")
    hosts.add_argument("--distributed", action="store_true", help="join a Slurm or MPI job")
    hosts.add_argument(
        "--coordinator", metavar="HOST:PORT", help="or join by hand, with the next two"
    )
    hosts.add_argument("--processes", type=int, metavar="N")
    hosts.add_argument("--process-id", type=int, metavar="I")


def _add_policy(parser: argparse.ArgumentParser) -> None:
    """The flags that pick one policy of a result."""
    parser.add_argument("directory", metavar="DIR")
    parser.add_argument("--agent")
    parser.add_argument("--env")
    parser.add_argument("--seed", type=int, help="default: the run that scored highest")
    parser.add_argument("--last", action="store_true", help="the last policy in place of the best")
    _add_pairs(parser, "--where", "KEY=VALUE", "pick a value of a varied setting")


def build_parser() -> argparse.ArgumentParser:
    """The parser of every command."""
    parser = _Parser(prog="qjax", description="Value-based reinforcement learning over many seeds.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=about, description=about)

    _add_sweep(command("sweep", "train agents over seeds and settings"))

    _add_study(
        tune := command("tune", "search an agent's settings with Optuna"),
        "for each trial (default 5)",
    )
    tune.add_argument("--trials", metavar="N", default=100, help="default 100")
    tune.add_argument(
        "--metric", default="final_return", help="a column of runs.csv (default final_return)"
    )
    tune.add_argument(
        "--lowest", action="store_const", const=True, help="less of that metric is better"
    )

    report = command("report", "write DIR/report.html and its figures")
    report.add_argument(
        "directory", nargs="+", metavar="DIR", help="several make one report, in the first"
    )

    _add_policy(play := command("play", "write DIR/play.gif: a saved policy in action"))
    play.add_argument(
        "--learning", action="store_true", help="write DIR/learning.gif, from a sweep's --snapshots"
    )

    _add_policy(export := command("export", "write a saved policy as an ONNX model"))
    export.add_argument("--to", required=True, metavar="FILE.onnx")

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

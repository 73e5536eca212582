"""The `qjax` command. JAX loads only after the arguments parse, so that help is instant."""

import os
import signal
import sys
from collections.abc import Sequence

from qjax.cli.arguments import build_parser
from qjax.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 when done, 2 for bad input and 130 when interrupted."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        arguments = build_parser().parse_args(argv)
        # jax 0.10 logs a false mismatch of CPU features for each program it takes from the cache.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        from qjax.cli import commands

        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())  # for `module:name`
        getattr(commands, f"run_{arguments.command}")(arguments)
    except InputError as error:
        print("qjax: error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("qjax: interrupted; the same command resumes", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0

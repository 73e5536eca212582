"""The `qjax` command. JAX loads only after the arguments parse, so that help is instant."""

import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

from qjax.cli.arguments import build_parser
from qjax.errors import InputError

_INTERRUPTED = "qjax: interrupted; the same command resumes"


def _tell_of(error: Exception) -> None:
    """An error in the user's own code, with their frames and none of qjax's."""
    from qjax.blame import users_frames

    frames = users_frames(error)
    if not frames and not getattr(error, "__notes__", None):
        raise error
    lines = [
        "Traceback (most recent call last):\n",
        *frames.format(),
        *traceback.format_exception_only(error),
    ]
    print("".join(lines), end="", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 when done, 1 if the user's code fails, 2 for bad input and 130 when interrupted."""
    try:
        arguments = build_parser().parse_args(argv)
        from qjax.cli import commands

        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())  # for `module:name`
        commands.run(arguments)
    except InputError as error:
        print("qjax: error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(_INTERRUPTED, file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        _tell_of(error)
        return 1
    return 0


def _stop_at_once(*_: Any) -> NoReturn:
    """Files appear whole or not at all, so outside a sweep's own handling nothing can be lost."""
    os.write(2, f"{_INTERRUPTED}\n".encode())
    os._exit(130)


def run() -> NoReturn:
    """`main` as a whole process."""
    for kind in (signal.SIGINT, signal.SIGTERM):
        signal.signal(kind, _stop_at_once)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # not every code page has γ
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(200_000, 50, 100)  # importing and tracing make many objects, and few cycles
    status = main()
    if status == 130:  # without waiting for a compile that is still under way
        sys.stdout.flush()
        os._exit(status)
    gc.freeze()
    sys.exit(status)

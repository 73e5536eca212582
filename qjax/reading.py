"""Which of the user's files an environment reads, as Python's audit hook tells it."""

import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from qjax.sources import file_digest, is_installed

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", str(Path(__file__).parent))
_thread = threading.local()


@functools.cache
def _listen() -> None:
    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (reader := getattr(_thread, "reader", None)):
            path, _, flags = arguments
            if not isinstance(path, int):
                is_written = flags & (os.O_WRONLY | os.O_RDWR)
                (reader.written if is_written else reader.opened).add(os.fsdecode(path))

    sys.addaudithook(hear)


class Reader:
    """Notes the files that its calls open. One that they also write, such as a log, is no input."""

    def __init__(self) -> None:
        _listen()
        self.opened: set[str] = set()
        self.written: set[str] = set()
        self._told: set[str] = set()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(*arguments)`."""
        _thread.reader = self
        try:
            return function(*arguments)
        finally:
            _thread.reader = None

    def news(self) -> dict[str, str]:
        """The digest of each file read since the last time, by its path from here if it has one."""
        if len(self.opened) == len(self._told):
            return {}
        new, self._told = self.opened - self._told - self.written, set(self.opened)
        sources = (importlib.util.source_from_cache(x) if "__pycache__" in x else x for x in new)
        paths, here = sorted(Path(x).resolve() for x in sources), Path.cwd()
        own = [x for x in paths if not (str(x).startswith(_SYSTEM) or is_installed(x))]
        return {
            str(x.relative_to(here) if x.is_relative_to(here) else x): file_digest(x)
            for x in own
            if x.is_file()
        }


def first_changed(digests: dict[str, str]) -> str | None:
    """One of those files that is not as it was."""
    return next(
        (x for x, was in digests.items() if not os.path.isfile(x) or file_digest(x) != was), None
    )

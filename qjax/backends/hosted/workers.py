"""Pens in worker processes, for environments whose steps are worth a core of their own.

A worker is a new interpreter that reads calls on its standard input. It ends when that closes, or
when its parent does.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from qjax.backends.hosted.pen import Pen, Place
from qjax.blame import users_frames
from qjax.errors import InputError
from qjax.loop.program import Seen
from qjax.reading import Reader


class RemotePen:
    """Sends a call, and later takes its answer, so that several workers step at once."""

    def __init__(self, packed: bytes) -> None:
        quiet = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", f"from {__name__} import serve; serve({os.getpid()})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=quiet
            | dict(os.environ)
            | {"PYTHONPATH": os.pathsep.join(x or os.getcwd() for x in sys.path)},
            start_new_session=True,  # a Ctrl-C is for the parent, which then saves
        )
        self.files: dict[str, str] = {}
        self.send("", packed)

    def send(self, method: str, *arguments: Any) -> None:
        """Begin a call."""
        with contextlib.suppress(BrokenPipeError):  # `receive` tells what became of it
            pickle.dump((method, arguments), self.process.stdin, pickle.HIGHEST_PROTOCOL)
            self.process.stdin.flush()

    def receive(self) -> Any:
        """Its answer."""
        try:
            error, answer, files = pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise InputError(
                f"a worker process of the environment died (status {self.process.wait()});"
                " the same command resumes"
            ) from None
        if error is not None:
            raise error
        self.files |= files
        return answer

    def close(self) -> None:
        """End the worker."""
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(0.5)
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


def _sendable(error: Exception) -> Exception:
    """With the user's own frames as a note, since a traceback does not travel."""
    frames = "".join(traceback.format_list(users_frames(error)))
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy = (
        copy if type(copy).__module__ in ("builtins", "qjax.errors") else RuntimeError(repr(error))
    )
    copy.add_note(f"In a worker process:\n{frames}")
    return copy


def serve(parent: int) -> None:
    """A worker's whole life."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    calls, answers, pen = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), None
    reader = Reader()
    os.dup2(2, 1)  # what the environment prints must not land among the answers
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            method, arguments = pickle.load(calls)
            try:
                pen = pen or reader.call(Pen, *pickle.loads(arguments[0]))
                answer = None, reader.call(getattr(pen, method), *arguments) if method else None
            except Exception as error:
                answer = _sendable(error), None  # type: ignore[assignment]
            pickle.dump((*answer, reader.news()), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
    if pen is not None:
        pen.close()
    os._exit(0)


def _joined(answers: list[Any]) -> Any:
    first = answers[0]
    if isinstance(first, Seen):
        return jax.tree.map(lambda *parts: np.concatenate(parts), *answers)
    if isinstance(first, tuple):
        return tuple(_joined(list(each)) for each in zip(*answers, strict=True))
    return None if first is None else [item for answer in answers for item in answer]


class Herd:
    """Calls the methods of `Pen` for all its places, which may be spread over workers."""

    def __init__(self, places: Sequence[Place], blank: Seen, workers: int, together: int) -> None:
        """With no `workers`, the places step in this process. `together` in a row share a pen."""
        groups = np.array_split(
            np.arange(len(places) // together), min(max(workers, 1), len(places) // together)
        )
        self.parts = [slice(int(g[0]) * together, (int(g[-1]) + 1) * together) for g in groups]
        self.remotes: list[RemotePen] = []
        packed = (
            _packed([(places[part], _rows(blank, part)) for part in self.parts])
            if workers
            else None
        )
        self.reader = Reader()
        self.local = self.reader.call(Pen, places, blank) if packed is None else None
        try:
            self.remotes += map(RemotePen, packed or ())
            for remote in self.remotes:
                remote.receive()
        except BaseException:
            self.close()
            raise

    def call(self, method: str, *arguments: Any) -> Any:
        """Each argument, and the answer, has a row for each place."""
        if self.local is not None:
            return self.reader.call(getattr(self.local, method), *arguments)
        for remote, part in zip(self.remotes, self.parts, strict=True):
            remote.send(method, *(_rows(argument, part) for argument in arguments))
        answers = [remote.receive() for remote in self.remotes]
        return answers[0] if len(answers) == 1 else _joined(answers)

    def files(self) -> dict[str, str]:
        """Digests of files that the copies have read, the new ones among them."""
        return self.reader.news() | {k: v for x in self.remotes for k, v in x.files.items()}

    def close(self) -> None:
        """Close every copy, and end every worker."""
        for pen in self.remotes if self.local is None else [self.local]:
            pen.close()


def _rows(value: Any, part: slice) -> Any:
    return value[part] if isinstance(value, list) else jax.tree.map(lambda leaf: leaf[part], value)


def _packed(pens: list[Any]) -> list[bytes] | None:
    """With a notebook's own classes by value; None if the environment cannot leave this process."""
    import cloudpickle

    try:
        return list(map(cloudpickle.dumps, pens))
    except (TypeError, pickle.PicklingError):
        return None

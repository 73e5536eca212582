"""Stopping promptly on Ctrl-C or SIGTERM, in any phase, without losing work."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any


class Stopping:
    """A signal interrupts at once, unless there is work to save first; a second always does."""

    def __init__(self) -> None:
        self.is_asked = self._is_saving = False

    def _hear(self, *_: Any) -> None:
        was_asked, self.is_asked = self.is_asked, True
        if was_asked or not self._is_saving:
            raise KeyboardInterrupt

    def check(self) -> None:
        """Raise an interrupt that was put off, or that some library swallowed."""
        if self.is_asked:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Take over the two signals, if this is the main thread."""
        in_main = threading.current_thread() is threading.main_thread()
        previous = {
            kind: signal.signal(kind, self._hear)
            for kind in (signal.SIGINT, signal.SIGTERM)
            if in_main
        }
        try:
            yield
        finally:
            for kind, handler in previous.items():
                signal.signal(kind, signal.SIG_DFL if handler is None else handler)

    @contextlib.contextmanager
    def put_off(self) -> Iterator[None]:
        """Meanwhile a first signal only sets `is_asked`."""
        self._is_saving = True
        try:
            yield
        finally:
            self._is_saving = False


def in_background[Outcome](
    calls: Sequence[Callable[[], Outcome]], threads: int = 1
) -> list[Outcome]:
    """The results of calls that a signal cannot interrupt, such as compiles. This thread can be."""
    import jax

    results: dict[int, Any] = {}
    errors: list[BaseException] = []
    todo = list(enumerate(calls))[::-1]
    # JAX's settings belong to a thread.
    wide, ranks = jax.config.jax_enable_x64, jax.config.jax_numpy_rank_promotion  # type: ignore[attr-defined]

    def work() -> None:
        with jax.enable_x64(wide), jax.numpy_rank_promotion(ranks), contextlib.suppress(IndexError):
            while not errors:
                index, call = todo.pop()
                try:
                    results[index] = call()
                except BaseException as error:
                    errors.append(error)

    workers = [threading.Thread(target=work, name="qjax", daemon=True) for _ in calls[:threads]]
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            while worker.is_alive():
                worker.join(0.1)
    finally:
        todo.clear()
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(calls))]

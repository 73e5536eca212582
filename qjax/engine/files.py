"""Writing files whole or not at all, and reading arrays with no pickle."""

import contextlib
import io
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from qjax.errors import InputError

PARTIAL = ".partial"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes `path`'s place only once it is complete and on disk."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    """Replace `path` with UTF-8 text."""
    with replacing(path) as file:
        file.write(text.encode())


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Replace `path` with an `.npz` archive, whose checksums later show any damage."""
    with replacing(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def read_arrays(path: Path, advice: str) -> dict[str, np.ndarray]:
    """The arrays in `path`. If it is damaged, the error ends with `advice`."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            return {name.removesuffix(".npy"): _read_member(archive, name) for name in names}
    except (
        OSError,
        ValueError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
        RuntimeError,
        SyntaxError,
    ) as error:
        raise InputError(f"{path} is damaged or missing ({error}); {advice}") from error


def _read_member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        # The checksum is only tested at the end of a member, so look before trusting its header.
        while member.read(io.DEFAULT_BUFFER_SIZE * 128):
            pass
    with archive.open(name) as member:
        return np.lib.format.read_array(member, allow_pickle=False)

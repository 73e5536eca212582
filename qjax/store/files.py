"""Writing files whole or not at all, and reading arrays with no pickle."""

import contextlib
import io
import itertools
import math
import os
import struct
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import jax.numpy as jnp
import numpy as np

from qjax.errors import InputError
from qjax.types import Arrays

PARTIAL = ".qjax-partial"
_LOCAL_HEADER = struct.Struct("<26x2H")  # of a zip's member, with the lengths of what follows
_AS = " as "  # between a member's name and a dtype that the .npy format lacks


def _sync_folder(directory: Path) -> None:
    """A rename is only on disk once its folder is. Not every system can be asked."""
    with contextlib.suppress(OSError):
        handle = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes `path`'s place only once it is complete and on disk."""
    partial = path.with_name(f".{os.getpid()}-{threading.get_ident()}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        _sync_folder(path.parent)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, data: bytes) -> None:
    """Replace `path`."""
    with replacing(path) as file:
        file.write(data)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with UTF-8 text."""
    write_bytes(path, text.encode())


def make_folder(directory: Path) -> None:
    """Create it, with its parents."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror or error}") from error


def free_name(path: Path, mark: bytes | None = None) -> Path:
    """`path`, or the first like `name-2.ext`, that is absent or holds the `mark` of qjax's own."""
    others = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))

    def is_free(each: Path) -> bool:
        return (
            not os.path.lexists(each)
            or mark is not None
            and each.is_file()
            and mark in each.read_bytes()
        )

    return next(filter(is_free, itertools.chain([path], others)))


def pack_arrays(file: IO[bytes], arrays: Mapping[str, np.ndarray]) -> None:
    """Write an `.npz` archive, whose checksums later show any damage."""
    odd = {
        name: x
        for name, x in arrays.items()
        if x.dtype.kind == "V" or x.dtype.name.startswith("float8")
    }
    members = {name: x for name, x in arrays.items() if name not in odd}
    members |= {f"{name}{_AS}{x.dtype.name}": x.view(f"u{x.itemsize}") for name, x in odd.items()}
    np.savez(file, **members)  # type: ignore[arg-type]


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Replace `path` with such an archive."""
    with replacing(path) as file:
        pack_arrays(file, arrays)


def read_arrays(
    path: Path | IO[bytes],
    advice: str,
    wanted: Callable[[str], bool] | None = None,
    map_from: float = math.inf,
) -> Arrays:
    """The arrays in `path`, or those with `wanted` names. An error ends with `advice`.

    One of `map_from` bytes or more stays in the file, mapped.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            names = filter(wanted, archive.namelist())
            return dict(_read_member(archive, name, map_from) for name in names)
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


def _mapped(path: Any, entry: zipfile.ZipInfo) -> np.ndarray:
    """An uncompressed member. NumPy maps only whole `.npy` files."""
    with open(path, "rb") as file:
        file.seek(entry.header_offset)
        name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        file.seek(name_length + extra_length, os.SEEK_CUR)
        np.lib.format.read_magic(file)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.hasobject:
            raise ValueError("it holds Python objects")
        return np.memmap(file, dtype, "c", file.tell(), shape, "F" if is_fortran else "C")


def _read_member(archive: zipfile.ZipFile, name: str, map_from: float) -> tuple[str, np.ndarray]:
    with archive.open(name) as member:
        # The checksum is only tested at the end of a member, so look before trusting its header.
        while member.read(io.DEFAULT_BUFFER_SIZE * 128):
            pass
    entry = archive.getinfo(name)
    if entry.file_size >= map_from and entry.compress_type == zipfile.ZIP_STORED:
        array = _mapped(archive.filename, entry)
    else:
        with archive.open(name) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
    name = name.removesuffix(".npy")
    plain, _, dtype = name.rpartition(_AS)
    return (
        (plain, array.view(getattr(jnp, dtype)))
        if plain and array.dtype.kind == "u"
        else (name, array)
    )

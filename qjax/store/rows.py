"""Runs' arrays by point, and the few large arrays that a file holds them in."""

import collections
from collections.abc import Iterable, Iterator

import numpy as np

from qjax.types import Arrays

ByPoint = dict[str, Arrays]  # under each point's key, its runs in the order of their `seed`


def _filler(name: str, like: np.ndarray, rows: int) -> np.ndarray:
    """For a number that only some runs reported."""
    return np.full((rows, *like.shape[1:]), np.nan if like.dtype.kind == "f" else 0, like.dtype)


def joined(pieces: list[Arrays]) -> Arrays:
    """The pieces' rows together, each seed once."""
    if len(pieces) == 1 and (np.diff(pieces[0]["seed"].astype(np.int64)) > 0).all():
        return pieces[0]
    _, order = np.unique(np.concatenate([piece["seed"] for piece in pieces]), return_index=True)
    names = {name: x for piece in pieces for name, x in piece.items()}

    def column(name: str) -> np.ndarray:
        parts = [
            x[name] if name in x else _filler(name, names[name], len(x["seed"])) for x in pieces
        ]
        return np.concatenate(parts)[order]

    return {name: column(name) for name in names}


def taken(arrays: Arrays, rows: np.ndarray | slice) -> Arrays:
    """Some of the runs."""
    return {name: x[rows] for name, x in arrays.items()}


def split(block: Arrays) -> Iterator[tuple[str, Arrays]]:
    """A block's rows under their `key`."""
    keys, rest = block["key"], {name: x for name, x in block.items() if name != "key"}
    edges = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(keys)]
    for first, last in zip(edges, edges[1:], strict=False):
        yield keys[first].decode(), taken(rest, slice(first, last))


def merged(pieces: Iterable[tuple[str, Arrays]]) -> ByPoint:
    """All of each point's pieces together."""
    by_key = collections.defaultdict(list)
    for key, piece in pieces:
        by_key[key].append(piece)
    return {key: joined(each) for key, each in by_key.items()}


def to_members(points: ByPoint) -> Arrays:
    """`N/name` for the Nth block. Points whose arrays are alike share one."""
    blocks = collections.defaultdict(list)
    for key, arrays in points.items():
        shape = tuple(sorted((name, x.shape[1:], x.dtype.name) for name, x in arrays.items()))
        blocks[shape].append(arrays | {"key": np.full(len(arrays["seed"]), key, "S16")})
    return {
        f"{number}/{name}": np.concatenate([point[name] for point in block])
        for number, block in enumerate(blocks.values())
        for name in block[0]
    }


def blocks_of(members: Arrays) -> list[Arrays]:
    """Those of an archive."""
    blocks: dict[str, Arrays] = collections.defaultdict(dict)
    for name, values in members.items():
        number, _, rest = name.partition("/")
        blocks[number][rest] = values
    return list(blocks.values())


def from_members(members: Arrays) -> Iterator[tuple[str, Arrays]]:
    """The pieces that gave `to_members`."""
    return (piece for block in blocks_of(members) for piece in split(block))

"""Results of format 1, which qjax 0.1.0 wrote, converted in memory as they are opened."""

import hashlib
import json
import math
import re
from collections.abc import Iterator

import numpy as np

from qjax.errors import InputError
from qjax.sources import digest
from qjax.store import rows
from qjax.types import Arrays, Json

_WINDOWS = {"none": (), "minatar": (3,), "nature": (8, 4, 3)}
_LAYER = re.compile(r"(last|best)/variables/params/Dense_(\d+)/(\w+)")
_MOMENT = re.compile(r"(last|best)/normalizer/(mean|variance)")


def checksum(stored: Json) -> str:
    """As it was computed then."""
    text = json.dumps({key: value for key, value in stored.items() if key != "checksum"})
    return hashlib.sha256(repr([text]).encode()).hexdigest()[:16]


def _convolutions(settings: Json, spec: Json) -> str:
    """Those that `auto` stood for: it took any three axes for height, width and channels."""
    shape = (
        spec["obs_shape"][1:] + spec["obs_shape"][:1] if spec["frame_stack"] else spec["obs_shape"]
    )
    is_image = len(shape) == 3 or len(shape) == 2 and spec["obs_dtype"] == "uint8"
    side = min(shape[:2]) if is_image else 0
    chosen = "nature" if side >= 36 else "minatar" if side >= 3 else "none"
    return chosen if settings["convolutions"] == "auto" else settings["convolutions"]


def _point_from(old: Json, stored: Json) -> Json:
    settings, spec, switches = dict(old["agent"]["settings"]), dict(old["spec"]), {}
    counts = spec.pop("action_counts")
    if "num_envs" in settings and "normalize" in settings:  # a deep agent
        settings |= {"scale_rewards": False, "history": 1}
        if "hidden" in settings:
            settings |= {"convolutions": _convolutions(settings, spec), "channels": "last"}
        if "distributional" in settings:
            switches["distributional"] = settings.pop("distributional")
            settings["head"] = "categorical" if switches["distributional"] else "scalar"
    # Only tables knew which actions were on offer.
    spec["masked"] = bool(counts) and "initial_value" in settings
    classes = old["agent"]["class"], old["env"]["class"]
    is_plain = not any(isinstance(x, str) and re.search("[:<]", x) for x in settings.values())
    return old | {
        "key": digest(old),
        "seeds": [[stored["first_seed"], stored["first_seed"] + stored["seeds"]]],
        "budget": old["budget"] | {"eval_epsilon": 0.0, "snapshots": False},
        "spec": spec,
        "action_counts": counts,
        "agent": old["agent"]
        | {
            "settings": settings,
            "switches": switches,
            "as_saved": old["agent"]["settings"],
            "settled": [],
            "sources": {},
        },
        "env": old["env"] | {"use": _use(old, stored), "sources": {}, "notes": []},
        "program": f"format 1 {old['fingerprint']}",
        "inputs": "",
        "is_built_in": is_plain
        and all(x.startswith("qjax.") and "gymna" not in x for x in classes),
        "versions": stored["versions"],
    }


def _use(old: Json, stored: Json) -> str:
    import tomllib

    entries = tomllib.loads(stored["study"])["env"]
    is_adapter = "gymna" in old["env"]["class"] or old["env"]["class"].startswith("<")
    return next(
        (x["use"] for x in entries if is_adapter and x["name"] == old["labels"]["env"]),
        old["env"]["class"],
    )


def manifest_from(stored: Json) -> Json:
    """Its `format` stays 1."""
    kept = {key: stored[key] for key in ("format", "name", "keys", "versions", "device", "study")}
    return kept | {
        "points": [_point_from(point, stored) for point in stored["points"]],
        "exports": {},
        "files": {},
    }


def _arrays_from(old: Arrays, point: Json) -> Arrays:
    settings, new = point["agent"]["settings"], {}
    windows = _WINDOWS[settings.get("convolutions", "none")]
    dense = "NoisyDense" if settings.get("exploration") == "noisy" else "Dense"
    for name, array in old.items():
        if (layer := _LAYER.fullmatch(name)) and "channels" in settings:
            which, number, part = layer[1], int(layer[2]), layer[3]
            is_convolution = number < len(windows)
            if is_convolution and part == "kernel":  # it was a matrix over patches
                array = array.reshape(
                    len(array), windows[number], windows[number], -1, array.shape[-1]
                )
            module = f"Conv_{number}" if is_convolution else f"{dense}_{number - len(windows)}"
            new[f"{which}/variables/params/{module}/{part}"] = array
        elif (moment := _MOMENT.fullmatch(name)) and "history" in settings:
            new[f"{name}/value"] = array + np.float32(1e-10 if moment[2] == "variance" else 0)
            new[f"{name}/lost"] = np.zeros_like(array)
        elif name != "ids":
            new[name] = array
    new["seed"] = np.arange(*point["seeds"][0], dtype=np.uint32)
    if point["spec"]["masked"]:
        offered = (
            np.arange(point["spec"]["num_actions"])[None]
            < np.array(point["action_counts"])[:, None]
        )
        new["offered"] = np.broadcast_to(offered, (len(new["seed"]), *offered.shape))
    return new


def _fits(arrays: Arrays, point: Json) -> bool:
    """Format 1 has no stamp that ties its two files together, but their numbers must agree."""
    budget, curve = point["budget"], arrays[f"curves/{point['budget']['unit']}"]
    marks = np.minimum(budget["eval_every"] * np.arange(1, curve.shape[1] + 1), budget["total"])
    is_on_time = (curve < marks + point["agent"]["settings"].get("num_envs", 1)).all()
    is_complete = budget["unit"] == "episodes" or (curve >= marks).all()
    return (
        curve.shape[1] == math.ceil(budget["total"] / budget["eval_every"])
        and is_on_time
        and is_complete
    )


def runs_from(members: Arrays, manifest: Json) -> Iterator[tuple[str, Arrays]]:
    """Each point's rows of `result.npz`."""
    points, (first, stop) = manifest["points"], manifest["points"][0]["seeds"][0]
    blocks, seeds = rows.blocks_of(members), stop - first
    ids = np.sort(np.concatenate([block.get("ids", ()) for block in blocks]))
    is_theirs = np.array_equal(ids, np.arange(len(points) * seeds))
    for block in blocks if is_theirs else ():
        for row in range(0, len(block["ids"]), seeds):
            point = points[block["ids"][row] // seeds]
            arrays = rows.taken(block, slice(row, row + seeds))
            is_theirs &= _fits(arrays, point)
            yield point["key"], _arrays_from(arrays, point)
    if not is_theirs:
        raise InputError("result.npz belongs to another sweep than the settings.json beside it")

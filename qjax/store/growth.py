"""Whether new points may join those that a folder holds, and the manifest of them all."""

import collections
from typing import Any

from qjax.errors import InputError
from qjax.sources import first_change
from qjax.store.labels import ENV, differences, with_labels
from qjax.store.manifest import united
from qjax.types import Json


class Conflict(InputError):
    """Two points cannot stand in one result. The message says how they differ."""


def _shown(value: Any) -> str:
    return f"{value!r:.40}"


def _settings_conflict(old: Json, new: Json, varied: set[str]) -> str | None:
    """Only a varied setting may differ, or one that follows from it by itself."""
    settled = {*old["agent"]["settled"], *new["agent"]["settled"]} if varied else set()
    names = {".".join(key.split(".")[: 1 + key.startswith(ENV)]) for key in varied}
    names |= {"head", "distributional"} if names & {"head", "distributional"} else set()
    for key, (there, here) in differences(old, new).items():
        if key not in names | settled:
            return f"{key} is {_shown(there)} there and {_shown(here)} here"
    return None


def _code_conflict(old: Json, new: Json) -> str | None:
    """For two points with the same settings."""
    changes = [
        first_change(old[side]["sources"], new[side]["sources"]) for side in ("env", "agent")
    ]
    if new["env"].get("is_hosted") and changes[0]:
        return f"the code of your own environment, or its data, has changed: {changes[0]}"
    if (old["program"], old["inputs"]) == (new["program"], new["inputs"]):
        return None
    then, now = old["versions"], new["versions"]
    others = [
        f"{name} {then[name]}"
        for name in ("qjax-rl", "jax", "flax", "optax")
        if then.get(name) != now.get(name)
    ]
    if others or old["program"].startswith("format 1"):
        return (
            f"it was run with {', '.join(others) or 'qjax-rl 0.1.0'}, which alone can go on with it"
        )
    where = next(filter(None, changes), None)
    whose = (
        "qjax's own code"
        if new["is_built_in"]
        else "the code of your own agent, network or environment, or its data,"
    )
    return f"{whose} has changed" + (f": {where}" if where else "")


def _padded_anew(old: Json, new: Json, studies: str) -> set[str]:
    """A built-in world's own tables, which format 1 filled out in another way."""
    is_across = old["program"].startswith("format 1") != new["program"].startswith("format 1")
    if not is_across or old["spec"]["num_states"] != new["spec"]["num_states"]:
        return set()
    tables = [key for key, x in old["env"]["settings"].items() if isinstance(x, list)]
    return {ENV + key for key in tables if key not in studies}


def is_same_but_older(old: Json, new: Json, studies: str) -> bool:
    """Whether another version ran the same built-in agent and world with the same settings."""
    is_older = old["versions"] != new["versions"] or old["program"].startswith("format 1")
    as_saved = old["agent"].get("as_saved")
    old = old | {"agent": old["agent"] | {"settings": as_saved}} if as_saved else old
    changed = {key: pair for key, pair in differences(old, new).items() if "auto" not in pair}
    changed = {key: x for key, x in changed.items() if key not in _padded_anew(old, new, studies)}
    scales = new["agent"]["settings"].get("scale_rewards") and not old["agent"]["settings"].get(
        "scale_rewards"
    )
    return is_older and old["is_built_in"] and new["is_built_in"] and not changed and not scales


def _side_conflict(old: Json, new: Json, side: str, varied: set[str]) -> str | None:
    """For points that share only that side's name, and whose programs so cannot be compared."""
    if side == "env":
        bare: Json = {"agent": {"settings": {}, "settled": []}, "budget": {}, "start_from": None}
        if found := _settings_conflict(old | bare, new | bare, varied):
            return found
    is_varied = any(key.startswith(ENV) for key in varied) and new["env"].get("is_hosted")
    places = [
        {k: v for k, v in x[side]["sources"].items() if not is_varied or _is_code(k)}
        for x in (old, new)
    ]
    change = first_change(*places)
    whose = "environment" if side == "env" else side
    return change and f"the code of your own {whose}, or its data, has changed: {change}"


def _is_code(place: str) -> bool:
    """Whether a hosted environment's place is the same under other settings."""
    return "()." not in place and not place.startswith(
        ("its playback", "the factory", "the wrappers")
    )


def joined(saved: Json, wanted: Json, takes_older: bool = False) -> tuple[Json, list[str]]:
    """The manifest of both, and the key there of each wanted point. Raises `Conflict`.

    With `takes_older`, a point that another version ran may stand for a wanted one.
    """
    for path, content in wanted["files"].items():
        if saved["files"].get(path, content) != content:
            raise Conflict(f"the file {path}, which an environment reads, has changed")
    keys = list(dict.fromkeys([*saved["keys"], *wanted["keys"]]))
    keys = wanted["keys"] if set(keys) == set(wanted["keys"]) else keys
    olds, news = (
        [with_labels(point, keys) for point in each["points"]] for each in (saved, wanted)
    )
    by_labels = {frozenset(point["labels"].items()): point for point in olds}
    pairs = [(by_labels.get(frozenset(new["labels"].items())), new) for new in news]
    proven, studies = set(), saved["study"] + wanted["study"]
    for old, new in pairs:
        if old is not None and not (takes_older and is_same_but_older(old, new, studies)):
            _refuse(_settings_conflict(old, new, set()) or _code_conflict(old, new))
            proven |= {(side, new["labels"][side]) for side in ("agent", "env")}
    kin = collections.defaultdict(list)
    for old in olds:
        for name in (("agent", old["labels"]["agent"]), ("env", old["labels"]["env"])):
            kin[name].append(old)
    for new in (new for old, new in pairs if old is None):
        names = [(side, new["labels"][side]) for side in ("agent", "env")]
        twin = next((old for old in kin[names[0]] if old["labels"]["env"] == names[1][1]), None)
        if twin is not None:
            varied = {key for key in keys if twin["labels"].get(key) != new["labels"].get(key)}
            _refuse(_settings_conflict(twin, new, varied))
        for name in names:
            if kin[name]:
                old = kin[name][0]
                varied = {key for key in keys if old["labels"].get(key) != new["labels"].get(key)}
                varied |= _padded_anew(old, new, studies)
                found = _side_conflict(old, new, name[0], varied)
                _refuse(None if found and name in proven and "has changed" in found else found)
    points = {old["key"]: old for old in olds}
    for old, new in pairs:
        seeds = united([*new["seeds"], *(old["seeds"] if old else ())])
        points[(old or new)["key"]] = (old or new) | {"seeds": seeds}
    own = [(old or new)["key"] for old, new in pairs]
    return _manifest(saved, wanted, keys, points, own), own


def _refuse(reason: str | None) -> None:
    if reason:
        raise Conflict(reason)


def _manifest(
    saved: Json, wanted: Json, keys: list[str], points: dict[str, Json], own: list[str]
) -> Json:
    """If the new study covers all, it is the folder's; otherwise its points join their kin."""
    seeds = wanted["points"][0]["seeds"]
    covers = len(own) == len(points) and all(point["seeds"] == seeds for point in points.values())
    ordered = [points[key] for key in own] if covers else list(points.values())
    ranks = {
        side: {
            name: rank
            for rank, name in enumerate(dict.fromkeys(x["labels"][side] for x in ordered))
        }
        for side in ("env", "agent")
    }
    ordered.sort(key=lambda point: [ranks[side][point["labels"][side]] for side in ranks])
    more = (
        []
        if covers
        else [
            text
            for text in [*saved.get("more_studies", ()), wanted["study"]]
            if text != saved["study"]
        ]
    )
    return saved | {
        "name": wanted["name"] or saved["name"],
        "keys": keys,
        "files": saved["files"] | wanted["files"],
        "study": (wanted if covers else saved)["study"],
        "more_studies": list(dict.fromkeys(more)),
        "points": ordered,
    }

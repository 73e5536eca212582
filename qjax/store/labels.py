"""How a recorded setting stands in a table."""

from typing import Any

from qjax.errors import InputError
from qjax.schedules import Schedule
from qjax.types import Json

ENV = "env."


def label_of(value: Any) -> Any:
    """For a setting's value as plain data."""
    if isinstance(value, list) and all(type(item) is int for item in value):
        return "x".join(map(str, value))
    return "none" if value is None else str(value) if isinstance(value, list | dict) else value


def value_in(settings: Json, key: str) -> Any:
    """A dotted key reaches into schedules and dicts. May raise `KeyError`."""
    name, _, rest = key.partition(".")
    value = settings[name]
    if not rest:
        return value
    if isinstance(value, str):
        try:
            return float(getattr(Schedule.parse(value), rest))
        except (InputError, AttributeError):
            raise KeyError(key) from None
    return value_in(value if isinstance(value, dict) else {}, rest)


def settings_of(record: Json) -> Json:
    """All of a point's settings, under their keys in a study."""
    agent, env = record["agent"], record["env"]["settings"]
    return (
        agent["settings"]
        | agent.get("switches", {})
        | {ENV + key: value for key, value in env.items()}
    )


def with_labels(record: Json, keys: list[str]) -> Json:
    """The record with a label for each of `keys` that it has a setting for."""
    labels, agent = dict(record["labels"]), record["agent"]
    for key in keys:
        is_env = key.startswith(ENV)
        settings = (
            record["env"]["settings"] if is_env else agent["settings"] | agent.get("switches", {})
        )
        try:
            labels.setdefault(key, label_of(value_in(settings, key.removeprefix(ENV))))
        except KeyError:
            continue
    return record | {
        "labels": {key: labels[key] for key in ("agent", "env", *keys) if key in labels}
    }


def differences(first: Json, second: Json) -> dict[str, tuple[Any, Any]]:
    """The shared settings, and the parts of the budget, in which two points differ."""
    sides = [
        settings_of(x) | x["budget"] | {"start_from": x.get("start_from")} for x in (first, second)
    ]
    shared = [key for key in sides[0] if key in sides[1]]
    return {key: (sides[0][key], sides[1][key]) for key in shared if sides[0][key] != sides[1][key]}

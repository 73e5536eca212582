"""Agents and environments from their records in a result.

Only qjax's own classes are built unasked, so opening a stranger's result imports nothing of theirs.
"""

import re
from collections.abc import Callable
from typing import Any

from qjax.agents.presets import all_presets, find_agent
from qjax.core import Agent, Environment
from qjax.envs.registry import find_env
from qjax.errors import InputError, import_object
from qjax.study.describe import plain
from qjax.types import Json

Trust = Callable[[str], bool]  # whether a `module:name` may be imported
_OURS = re.compile(r"qjax\.(agents|envs)\.\w+:[A-Z]\w*")
_LIBRARY = re.compile(r"(gymnasium|gymnax|pgx):(ale_py:)?[^:]+")
_REFERENCE = re.compile(r"[\w.]+:\w+|<.*")
_ONLY_FOR_TRAINING = ("loss", "optimizer", "replay", "target", "bootstrap", "exploration")


def trusts_nothing(reference: str) -> bool:
    """The default."""
    return False


def _is_reference(value: Any) -> bool:
    return isinstance(value, str) and bool(_REFERENCE.fullmatch(value))


def saved_agent(record: Json, trust: Trust = trusts_nothing) -> Agent | None:
    """The agent as it was trained; None if its values come from code that is not to be imported."""
    source, settings = record["agent"]["class"], record["agent"]["settings"]
    needed = [
        x for key, x in settings.items() if _is_reference(x) and key not in _ONLY_FOR_TRAINING
    ]
    if not (_OURS.fullmatch(source) or trust(source)) or not all(map(trust, needed)):
        return None
    kind = import_object(source)
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        return None
    if "head" in settings:
        all_presets()
    agent = kind()
    named = {key: rule.choices for key, rule in agent.rules().items() if rule.kind == "slot"}
    foreign = {
        key
        for key, x in settings.items()
        if key in named and x not in named[key] and not _is_reference(x)
    }
    if foreign - set(_ONLY_FOR_TRAINING):
        return None
    skipped = {key for key in _ONLY_FOR_TRAINING if _is_reference(settings.get(key))} | foreign
    parts = agent.configure(
        {key: x for key, x in settings.items() if key in named and key not in skipped}
    )
    return parts.configure(
        {k: x for k, x in settings.items() if k not in {*named, *skipped} and parts.accepts(k)}
    )


def as_trained(given: Any, record: Json) -> Agent:
    """The user's own agent, with qjax's settings as the run had them."""
    agent = find_agent(given)[0]
    rules, current = agent.rules(), plain(agent.settings_in_use())
    recorded = {
        k: x for k, x in record["agent"]["settings"].items() if k in rules and not _is_reference(x)
    }
    is_ours = {
        key: rule.doc and rule.kind != "array" and not _is_reference(current.get(key))
        for key, rule in rules.items()
    }
    return agent.configure(
        {key: x for key, x in recorded.items() if is_ours[key] and current.get(key) != x}
    )


def saved_env(record: Json, trust: Trust = trusts_nothing) -> Environment | None:
    """The environment that the run had; None if its code is not to be imported."""
    source, settings = record["env"]["use"], record["env"]["settings"]
    needed = [x for x in settings.values() if _is_reference(x)]
    if not (_OURS.fullmatch(source) or _LIBRARY.fullmatch(source) or trust(source)) or not all(
        map(trust, needed)
    ):
        return None
    if _OURS.fullmatch(source) and not issubclass(import_object(source), Environment):
        raise InputError(f"{source} is not an environment")
    return with_settings(source, record)


def with_settings(source: Any, record: Json) -> Environment:
    """`source` with the settings that the run had."""
    env = find_env(source)
    current = plain(env.settings_in_use())
    return env.configure(
        {key: x for key, x in record["env"]["settings"].items() if current.get(key) != x}
    )

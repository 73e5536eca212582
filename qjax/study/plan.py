"""From a study to its points, all checked before anything compiles."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from qjax.agents.presets import find_agent
from qjax.core import Agent, Env, Environment
from qjax.envs.checker import check_shapes
from qjax.envs.registry import find_env
from qjax.errors import InputError, unknown
from qjax.loop.budget import Budget
from qjax.loop.program import tracing_afresh
from qjax.settings import Settings
from qjax.spec import Spec
from qjax.store.labels import ENV, label_of, value_in
from qjax.study import defaults
from qjax.study.describe import plain
from qjax.study.study import Entry, Study

Choice = dict[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Point:
    """One agent in one environment with one choice of settings. Each seed of it is a run."""

    agent_entry: Entry
    env_entry: Entry
    choice: Choice  # of the varied settings that apply to it, as they were given
    values: dict[str, Any]  # the same, as they stand in tables
    used: frozenset[str]  # the study's settings that take effect in it
    settled: tuple[str, ...]  # the agent's settings that were `auto`
    agent: Agent
    env: Environment
    budget: Budget

    @property
    def labels(self) -> dict[str, Any]:
        """Its columns in the tables."""
        return {"agent": self.agent_entry.name, "env": self.env_entry.name, **self.values}

    @property
    def name(self) -> str:
        """For messages."""
        return f"{self.agent_entry.name} on {self.env_entry.name}"


def _is_same(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    try:
        return bool(np.array_equal(first, second) if hasattr(first, "shape") else first == second)
    except ValueError:  # arrays inside
        return False


class _Labeller:
    """Gives different values different labels, in the order in which they come."""

    def __init__(self, grid: dict[str, list[Any]]) -> None:
        self.grid = grid
        self.seen: dict[Any, list[tuple[Any, Any]]] = collections.defaultdict(list)

    def label(self, owner: Settings, key: str, given: Any) -> Any:
        name = key.removeprefix(ENV)
        settings = owner.settings_in_use()
        value = settings.get(head := name.partition(".")[0], getattr(owner, head, given))
        is_object = (
            not isinstance(given, str) and callable(given) or dataclasses.is_dataclass(given)
        )
        value = given if is_object and head in getattr(owner, "parts", dict)() else value
        label = label_of(value_in({head: plain(value)}, name))
        value = label if "." in name else value
        alike = self.seen[key, label]
        place = next(
            (place for place, (other, _) in enumerate(alike) if _is_same(value, other)), len(alike)
        )
        if place == len(alike):
            alike.append((value, given))
        listed = self.grid.get(key, ())
        if listed and (
            alike[place][1] is not given or sum(option is given for option in listed) > 1
        ):
            raise InputError(f"the grid lists {key}={label} twice")
        return f"{label} #{place + 1}" if place else label


def _apply(base: Settings, own: Choice, shared: Choice) -> tuple[Any, set[str]]:
    """`base` with its own settings and the study's that it has; also which of those take effect."""
    slots: dict[str, Any] = getattr(base, "parts", dict)()
    # A part of the user's own brings its settings with it.
    picked = {key: value for key, value in (own | shared).items() if key in slots}
    owner = base.replace(**picked) if picked else base
    shared = {key: value for key, value in shared.items() if owner.accepts(key)}
    replaced = {key for key in own if key.partition(".")[0] in shared}
    configured = base.configure({k: v for k, v in own.items() if k not in replaced} | shared)
    for key in own:
        if not configured.in_use(key) and not base.configure(own).in_use(key):
            raise _idle(configured, key)
    return configured, {key for key in shared if configured.in_use(key)}


def _idle(settings: Settings, key: str) -> InputError:
    needs = settings.rules()[key.partition(".")[0]].needs
    assert needs is not None
    return InputError(f"{key} has no effect unless {needs[0]} = {str(needs[1]).lower()}")


def choices_of(study: Study) -> list[Choice]:
    """Each draw of the search with each point of the grid."""
    pairs = itertools.product(study.draws(), itertools.product(*study.grid.values()))
    return [dict(zip(study.grid, values, strict=True)) | draw for draw, values in pairs]


class _World(NamedTuple):
    """An environment with one choice of its settings."""

    env: Environment
    keys: set[str]
    agents: list[tuple[Entry, Agent]]
    views: dict[bool, tuple[Environment, Spec]]  # by whether an agent needs states


def _world(
    study: Study, entry: Entry, base: Environment, shared: Choice, found: list[Any]
) -> _World:
    env, keys = _apply(base, entry.settings, shared)
    if isinstance(env, Env) and env.has_own_code():
        check_shapes(env)
    entries = study.agent or [Entry(name := defaults.agent_name(env), name, {})]
    found = found or [find_agent(entries[0].source)]
    agents = [
        (each, defaults.agent_for(one, env)) for each, one in zip(entries, found, strict=True)
    ]
    views = {agent.needs_states: defaults.seen_by(agent, env) for _, agent in agents}
    return _World(env, keys, agents, {key: (view, view.spec()) for key, view in views.items()})


def _points_in(
    study: Study, entry: Entry, choices: list[Choice], found: list[Any], labeller: _Labeller
) -> Iterator[Point]:
    base, worlds, chosen = find_env(entry.source), {}, []
    for choice in choices:
        shared = {
            k.removeprefix(ENV): v
            for k, v in (study.settings | choice).items()
            if k.startswith(ENV)
        }
        if (which := tuple(map(id, shared.values()))) not in worlds:
            with tracing_afresh(base.has_own_code()):
                worlds[which] = _world(study, entry, base, shared, found)
        chosen.append(worlds[which])
    length: dict[str, Any] = {"steps": study.steps, "episodes": study.episodes}
    if study.steps is None and study.episodes is None:
        length = defaults.longest_budget(
            (agent, x.env) for x in worlds.values() for _, agent in x.agents
        )
    names = ("eval_every", "eval_episodes", "final_episodes", "eval_epsilon", "snapshots")
    budget = Budget.of(**length, **{name: getattr(study, name) for name in names})
    for place, (choice, world) in itertools.product(
        range(len(found) or 1), zip(choices, chosen, strict=True)
    ):
        agent_entry, agent = world.agents[place]
        env, spec = world.views[agent.needs_states]
        try:
            agent, keys = _apply(agent, agent_entry.settings, study.settings | choice)
            ready = agent.bind(spec, env.episode_limit, budget.known_steps)
        except InputError as error:
            raise InputError(f"{agent_entry.name} on {entry.name}: {error}") from None
        owners: dict[str, Settings] = dict.fromkeys(keys, agent) | {
            ENV + key: env for key in world.keys
        }
        own = {key: value for key, value in choice.items() if key in owners}
        values = {key: labeller.label(owners[key], key, value) for key, value in own.items()}
        settled = tuple(
            key for key, x in agent.settings_in_use().items() if isinstance(x, str) and x == "auto"
        )
        yield Point(agent_entry, entry, own, values, frozenset(owners), settled, ready, env, budget)


def _refuse_unused(study: Study, points: list[Point]) -> None:
    used = {key for point in points for key in point.used}
    for key in [*study.settings, *study.keys]:
        if key in used:
            continue
        for point in points:
            if point.agent.accepts(key):
                raise _idle(point.agent, key)
        known = {name: None for point in points for name in point.agent.rules()}
        known |= {ENV + name: None for point in points for name in point.env.rules()}
        raise unknown("setting", key, known)


def plan(study: Study, choices: list[Choice] | None = None) -> list[Point]:
    """Every point of `study`, or of its other settings with `choices`.

    An agent that lacks a varied setting runs only once, and so does a draw that repeats.
    """
    if not study.env:
        raise InputError("no environment given; pass --env, or set env in the study file")
    found, labeller = [find_agent(entry.source) for entry in study.agent], _Labeller(study.grid)
    points: dict[Any, Point] = {}
    for entry in study.env:
        for point in _points_in(study, entry, choices or choices_of(study), found, labeller):
            points.setdefault(tuple(point.labels.items()), point)
    if choices is None:
        _refuse_unused(study, list(points.values()))
    return list(points.values())

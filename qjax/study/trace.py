"""From points to what is run and recorded: their tasks, their programs and their identities.

JAX code is identified by what it traces to, and a hosted environment by its code, its data and a
seeded playback.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from qjax.backends.signals import in_background
from qjax.backends.work import Job
from qjax.core import Env, Environment, HostEnv
from qjax.envs.checker import check_env
from qjax.loop.program import Program, program_of, tracing_afresh
from qjax.loop.state import Task
from qjax.settings import Settings, as_arrays
from qjax.sources import CHANGING, Places, array_digest, digest, places_of
from qjax.study.describe import plain, reference, source_of
from qjax.study.plan import Point
from qjax.study.truth import Known, Reference, reference_for
from qjax.types import Json, Params

_QUICKLY_SOLVED = 2000  # states; a signal must not wait for a larger world's solver


class Start(NamedTuple):
    """What a point's runs begin from."""

    params: Callable[[int], Params]  # by seed
    digest: str


@dataclasses.dataclass(frozen=True, eq=False)
class Traced:
    """A point, ready to run."""

    point: Point
    program: Program
    task: Task
    reference: Reference | None
    start: Start | None
    record: Json

    def job(self, key: str) -> Job:
        """For a back end, under the key that the result knows it by."""
        host = self.point.env if isinstance(self.point.env, HostEnv) else None
        return Job(key, self.point.name, self.task, host, self.start and self.start.params)


def _code_behind(settings: Settings) -> Places:
    if not settings.has_own_code():
        return {}
    return places_of({"its class": type(settings)})


class _Facts(NamedTuple):
    """Of an environment, for all its points."""

    record: Json
    digest: str
    known: Known | None


def _facts(env: Environment) -> _Facts:
    record = {
        "class": reference(type(env)),
        "use": source_of(env),
        "settings": plain(env.settings_in_use()),
    }
    if isinstance(env, HostEnv):
        record |= {"spaces": env.spaces(), "sources": env.habits().places, "is_hosted": True}
    else:
        record["sources"] = _code_behind(env)
    steady = record | {"sources": [x for x in record["sources"].items() if CHANGING not in x]}
    named = steady if isinstance(env, HostEnv) else record["settings"]
    return _Facts(
        record | {"notes": env.notes()},
        digest(named),
        Known.of(env.model() if env.num_states else None),
    )


@functools.lru_cache(maxsize=256)
def _passes_random_play(identity: str, check: "_Check") -> None:
    with tracing_afresh():
        check_env(check.env)


@dataclasses.dataclass(frozen=True)
class _Check:
    env: Env = dataclasses.field(compare=False)


class Tracer:
    """Traces each structure once."""

    def __init__(self, start_of: Callable[[Point], Start] | None = None) -> None:
        self.start_of = start_of
        self.programs: dict[Any, Program] = {}
        self.facts: dict[int, tuple[Environment, _Facts]] = {}
        self.sources: dict[type, Places] = {}
        self.digests: dict[int, tuple[Any, str]] = {}

    def _digest(self, leaf: Any) -> str:
        if leaf.size < 64:
            return array_digest(leaf)
        if id(leaf) not in self.digests:
            self.digests[id(leaf)] = leaf, array_digest(leaf)
        return self.digests[id(leaf)][1]

    def trace_all(self, points: list[Point], check: Callable[[], None]) -> list[Traced]:
        """Raises `InputError` if the user's code breaks its contract. `check` hears signals."""
        traced = []
        for point in points:
            check()
            traced.append(self._trace(point))
        return traced

    def _trace(self, point: Point) -> Traced:
        agent, env, is_hosted = point.agent, point.env, isinstance(point.env, HostEnv)
        if id(env) not in self.facts:
            self.facts[id(env)] = env, _facts(env)
        facts, start = self.facts[id(env)][1], self.start_of and self.start_of(point)
        solve = functools.partial(reference_for, agent, facts.known)
        solved = in_background([solve])[0] if agent.spec.num_states > _QUICKLY_SOLVED else solve()
        pure = Env(time_limit=env.episode_limit) if is_hosted else env
        task = as_arrays(Task(agent, pure, point.budget, solved and solved.truth))  # type: ignore[arg-type]
        leaves, structure = jax.tree.flatten(task)
        shape = structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves), is_hosted
        if shape not in self.programs:
            self.programs[shape] = program = program_of(task, is_hosted, start and start.params(0))
            if isinstance(env, Env) and env.has_own_code() and env.num_states:
                # JAX clamps an index that is out of range, so a table would learn on silently.
                _passes_random_play(digest(program.identity, facts.digest), _Check(env))
        if type(agent) not in self.sources:
            self.sources[type(agent)] = _code_behind(agent)
        settings = agent.settings_in_use()
        functions = {
            key: x for key, x in settings.items() if callable(x) and key not in point.choice
        }
        sources = self.sources[type(agent)] | (places_of(functions) if agent.has_own_code() else {})
        inputs = [self._digest(leaf) for leaf in jax.tree.leaves(task[:3])]
        record: Json = {
            "labels": point.labels,
            "budget": point.budget.to_json(),
            "spec": agent.spec.to_json(),
            "agent": {
                "class": source_of(agent),
                "settings": plain(settings)
                | {
                    k: x
                    for k, x in point.values.items()
                    if callable(point.choice[k]) and k in settings
                },
                "switches": {name: getattr(agent, name) for name in agent.switches},
                "settled": list(point.settled),
                "sources": sources,
            },
            "env": facts.record,
            "start_from": start and start.digest,
            "program": self.programs[shape].identity,
            "inputs": digest(inputs, facts.known and facts.known.digest),
            "is_built_in": not (agent.has_own_code() or env.has_own_code()),
        }
        named = {
            key: record[key] for key in ("labels", "budget", "start_from", "program", "inputs")
        }
        record["key"] = digest(
            named
            | {"labels": [point.name, *sorted(map(str, record["agent"]["settings"].items()))]},
            facts.digest,
            _env_labels(point),
        )
        return Traced(point, self.programs[shape], task, solved, start, record)


def _env_labels(point: Point) -> list[Any]:
    """Those that tell apart objects which are described alike."""
    return [label for label in point.values.values() if " #" in str(label)]

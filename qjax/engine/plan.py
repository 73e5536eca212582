"""From a study to its points, all checked before anything compiles."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax.core import Agent, Env, TimeStep
from qjax.engine import loop, recommended
from qjax.engine.budget import Budget
from qjax.engine.describe import fingerprint, plain, reference, values_of
from qjax.engine.state import Task
from qjax.engine.study import Entry, Study
from qjax.envs.checker import blaming, check_env, check_shapes
from qjax.envs.registry import find_env
from qjax.errors import InputError, unknown
from qjax.settings import Settings, as_arrays

_ENV = "env."


@dataclasses.dataclass(frozen=True)
class Point:
    """One agent in one environment with one choice of settings. Each seed of it is a run."""

    agent_entry: Entry
    env_entry: Entry
    choice: dict[str, Any]  # of the varied settings that apply to it, as they were given
    values: dict[str, Any]  # the same, as they stand in tables
    used: frozenset[str]  # the study's settings that take effect in it
    agent: Agent
    env: Env
    budget: Budget

    def labels(self) -> dict[str, Any]:
        """Its columns in the tables."""
        return {"agent": self.agent_entry.name, "env": self.env_entry.name, **self.values}

    def record(self) -> dict[str, Any]:
        """All of it as plain data."""
        sides = {"agent": self.agent, "env": self.env}
        return {
            "labels": self.labels(),
            "budget": dataclasses.asdict(self.budget),
            "spec": plain(dataclasses.asdict(self.agent.spec)),
            "fingerprint": fingerprint(self.agent, self.env),
        } | {
            side: {"class": reference(type(settings)), "settings": plain(values_of(settings))}
            for side, settings in sides.items()
        }


def _label(settings: Settings, key: str, given: Any) -> Any:
    """A varied setting's value as it stands in a table."""
    name, _, part = key.partition(".")
    value = values_of(settings).get(name, given)
    value = getattr(value, part) if part else value
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    if callable(value) and plain(value).startswith("<"):  # tell nameless functions apart
        return f"{plain(value)[:-1]} {fingerprint(value)[:4]}>"
    return str(plain(value)) if np.ndim(plain(value)) else plain(value)


def _apply(base: Settings, own: dict[str, Any], shared: dict[str, Any]) -> tuple[Any, set[str]]:
    """`base` with its own settings and the study's that it has; also which of those take effect."""
    shared = {key: value for key, value in shared.items() if base.accepts(key)}
    replaced = {key for key in own if key.partition(".")[0] in shared}
    configured = base.configure({k: v for k, v in own.items() if k not in replaced} | shared)
    for key in own:
        if not configured.in_use(key) and not base.configure(own).in_use(key):
            raise _idle(base, key)
    return configured, {key for key in shared if configured.in_use(key)}


def _idle(settings: Settings, key: str) -> InputError:
    needs = settings.rules()[key.partition(".")[0]].needs
    assert needs is not None
    wanted = "is left out" if needs[1] is None else f"= {str(needs[1]).lower()}"
    return InputError(f"{key} has no effect unless {needs[0]} {wanted}")


def _choices(study: Study) -> Iterator[dict[str, Any]]:
    for draw, values in itertools.product(study.draws(), itertools.product(*study.grid.values())):
        yield dict(zip(study.grid, values, strict=True)) | draw


def _budget(study: Study, task: str, env: Env, agents: list[Agent]) -> Budget:
    if study.steps is None and study.episodes is None:
        length: dict[str, Any] = recommended.budget(task, env, agents)
    else:
        length = {"steps": study.steps, "episodes": study.episodes}
    return Budget.of(
        **length,
        eval_every=study.eval_every,
        eval_episodes=study.eval_episodes,
        final_episodes=study.final_episodes,
    )


def _pair_points(study: Study, env_entry: Entry) -> Iterator[Point]:
    base_env = find_env(env_entry.source).configure(env_entry.settings)
    task = recommended.task_name(env_entry.source, base_env)
    default = recommended.agent_name(base_env)
    entries = study.agent or (Entry(default, default, {}),)
    bases = [recommended.agent_for(entry.source, task) for entry in entries]
    budget = _budget(study, task, base_env, bases)
    worlds: dict[str, tuple[Env, set[str], Any]] = {}
    for (entry, base), choice in itertools.product(
        zip(entries, bases, strict=True), _choices(study)
    ):
        shared = study.settings | choice
        for_env = {k.removeprefix(_ENV): v for k, v in shared.items() if k.startswith(_ENV)}
        if repr(for_env) not in worlds:
            env, env_keys = _apply(base_env, {}, for_env)
            if not env.is_built_in():
                # JAX clamps an index that is out of range, so a table would learn on silently.
                check_shapes(env)
                if env.num_states and not worlds:
                    check_env(env)
            worlds[repr(for_env)] = env, env_keys, env.spec()
        env, env_keys, spec = worlds[repr(for_env)]
        try:
            agent, agent_keys = _apply(base, entry.settings, shared)
            agent = agent.bind(spec)
        except InputError as error:
            raise InputError(f"{entry.name} on {env_entry.name}: {error}") from None
        owners = dict.fromkeys(agent_keys, agent) | {_ENV + key: env for key in env_keys}
        varied = [key for key in choice if key in owners]
        values = {key: _label(owners[key], key.removeprefix(_ENV), choice[key]) for key in varied}
        own = {key: choice[key] for key in varied}
        yield Point(entry, env_entry, own, values, frozenset(owners), agent, env, budget)


def _refuse_unused(study: Study, points: list[Point]) -> None:
    used = {key for point in points for key in point.used}
    for key in [*study.settings, *study.keys]:
        if key in used:
            continue
        for point in points:
            if point.agent.accepts(key):
                raise _idle(point.agent, key)
        known = {name: None for point in points for name in point.agent.rules()}
        known |= {_ENV + name: None for point in points for name in point.env.rules()}
        raise unknown("setting", key, known)


def plan(study: Study) -> list[Point]:
    """Every point of `study`. An agent that lacks a varied setting runs only once."""
    if not study.env:
        raise InputError("no environment given; pass --env, or set env in the study file")
    points: dict[str, Point] = {}
    for env_entry in study.env:
        for point in _pair_points(study, env_entry):
            points.setdefault(repr(point.labels()), point)
    _refuse_unused(study, list(points.values()))
    return list(points.values())


def check_agent(task: Task) -> None:
    """Trace one step of a user's own agent, network, loss or optimizer, to name what is wrong."""
    spec, envs = task.agent.spec, task.agent.parallel_envs
    batch = (envs,) if envs > 1 else ()

    def one_step(task: Task) -> tuple[Any, Any]:
        seed, obs, flag = jnp.zeros(2, np.uint32), spec.blank_obs(*batch), np.zeros(batch, bool)
        live = loop.begin(task, seed, None, jnp.asarray(obs)).live
        action = loop.act(task, seed, live)
        q = task.agent.q_values(task.agent.params(live.agent), spec.blank_obs())
        if action.shape != batch or q.shape != (spec.num_actions,):
            raise InputError(
                f"act must return one action and q_values {spec.num_actions} values,"
                f" got shapes {action.shape[len(batch) :]} and {q.shape}"
            )
        seen = TimeStep(*map(jnp.asarray, (obs, np.zeros(batch, np.float32), flag, flag)))
        return live.agent, loop.absorb(task, seed, live, action, seen, obs).agent

    name = type(task.agent).__name__
    with blaming(name):
        before, after = jax.eval_shape(one_step, as_arrays(task))
    layouts = [jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype.name), s) for s in (before, after)]
    if layouts[0] != layouts[1]:
        raise InputError(
            f"{name}: init gives a state of {layouts[0]} but observe gives {layouts[1]}"
        )

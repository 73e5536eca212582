"""A task's functions, traced: all that a back end needs to run it, and all that identifies it."""

import contextlib
import functools
import itertools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qjax.blame import blaming
from qjax.core import TimeStep
from qjax.loop import log as logs
from qjax.loop import rollout, steps
from qjax.loop.rollout import Episode
from qjax.loop.state import Live, Log, Run, Task
from qjax.loop.steps import View
from qjax.parts import random
from qjax.parts.control import pick, select
from qjax.settings import is_built_in
from qjax.sources import digest, is_users
from qjax.tracing.traced import Traced, shapes_of
from qjax.types import AnyArray, Array, Key, Params, Tree

SEED = np.zeros(2, np.uint32)
_sweeps = itertools.count()
_programs: dict[Any, tuple[Any, Any, "Program"]] = {}


@functools.cache
def _freshness() -> Any:
    return jax.make_user_context(None)


@contextlib.contextmanager
def tracing_afresh(wanted: bool = True) -> Iterator[None]:
    """JAX keeps the traces of jitted helpers and loops' bodies, with the globals they read."""
    with _freshness()(next(_sweeps)) if wanted else contextlib.nullcontext():
        yield


class Seen(NamedTuple):
    """What hosted environments gave for the latest actions `[E]`, not yet learned from."""

    reward: AnyArray
    terminated: AnyArray
    truncated: AnyArray
    after: View  # the true successor
    facing: View  # what follows any reset


def _blank_view(task: Task, *lead: int) -> View:
    spec = task.agent.spec
    return View(
        spec.blank_obs(*lead), np.zeros((*lead, spec.num_actions), bool) if spec.masked else None
    )


def blank_seen(task: Task, *lead: int) -> Seen:
    """Zeros with leading axes `lead`."""
    flags = np.zeros(lead, bool), np.zeros(lead, bool)
    return Seen(
        np.zeros(lead, np.float32), *flags, _blank_view(task, *lead), _blank_view(task, *lead)
    )


def start_run(task: Task, seed: Array, given: Params = None) -> Run:
    """A run at step 0 in a JAX environment."""
    live = steps.start(task, seed, given)
    return Run(seed, live, fresh_log(task, seed, live))


def fresh_log(task: Task, seed: Array, live: Live) -> Log:
    """An empty log, with a curve for each number that the environment reports."""
    _, episode = jax.eval_shape(
        lambda: rollout.reset(task, task.agent.params(live.agent), random.from_words(seed))
    )
    return logs.empty(task, live, tuple(episode.info))


def _unbatched(task: Task, tree: Tree) -> Tree:
    return tree if task.agent.parallel_envs > 1 else pick(tree, 0)


def _acted(task: Task, seed: Array, live: Live) -> tuple[Live, Array]:
    """A hosted run keeps its pending actions where a pure one keeps its world."""
    action = steps.act(task, seed, live)
    return live._replace(world=action), steps.played(task, live, action).reshape(-1)


def _hosted_start(task: Task, seed: Array, given: Params, view: View) -> tuple[Run, Array]:
    live, actions = _acted(task, seed, steps.begin(task, seed, None, _unbatched(task, view), given))
    return Run(seed, live, logs.empty(task, live, ())), actions


def _hosted_step(task: Task, seed: Array, live: Live, seen: Seen) -> tuple[Live, Array]:
    reward, terminated, truncated, after, facing = _unbatched(task, seen)
    step = TimeStep(after.obs, reward, terminated, truncated)
    return _acted(task, seed, steps.absorb(task, seed, live, live.world, step, after.legal, facing))


def _hosted_play(
    task: Task, params: Params, key: Key, action: Array, episode: Episode, seen: Seen
) -> tuple[Array, Episode]:
    """An action of −1 stands for a reset."""
    step = TimeStep(seen.after.obs, seen.reward, seen.terminated, seen.truncated)
    later = rollout.account(task, params, episode, action, step, seen.after.legal)
    episode, action = rollout.choose(
        task, params, key, select(action < 0, rollout.begin(task, params, seen.after), later)
    )
    return action, episode


def _hosted_reset(task: Task, params: Params, key: Key) -> tuple[Array, Episode]:
    view = jax.tree.map(jnp.asarray, _blank_view(task))
    return jnp.int32(-1), rollout.begin(task, params, view)


def program_of(task: Task, hosted: bool = False, given: Params = None) -> "Program":
    """A new trace, unless the same built-in agent has just been traced in the same world."""
    if task.agent.has_own_code():
        return Program(task, hosted, given)
    leaves, structure = jax.tree.flatten(shapes_of((task, given)))
    key = (structure, tuple(leaves), hosted, jax.config.values["jax_enable_x64"])
    code, world = _loaded_code(), _world_of(task) if has_own_code(task, hosted) else None
    known, known_world, program = _programs.pop(key, ((), None, None))
    is_same = not set(map(id, known)) - set(map(id, code)) and not _is_patched(code)
    if program is None or not is_same or world != known_world:
        program = Program(task, hosted, given, is_edited=program is not None)
        code = _loaded_code()
    _programs[key] = code, world, program
    if len(_programs) > 64:
        del _programs[next(iter(_programs))]
    return program


def _world_of(task: Task) -> tuple[str, int | None]:
    """What the environment computes now. The loop reaches it through these two functions alone."""
    spec, key = task.agent.spec, jax.eval_shape(random.from_words, SEED)
    with tracing_afresh(), blaming(type(task.agent).__name__):
        reset = Traced(lambda env, key: steps.reset_env(env, spec, key), task.env, key)
        inputs = task.env, key, reset.result[0], np.int32(0)
        step = Traced(lambda env, *rest: steps.step_env(env, spec, *rest), *inputs)
    pieces = reset, step
    named = digest(*((x.identity, str(jax.tree.structure(x.result))) for x in pieces))
    return named, _unshared(pieces)


def _unshared(pieces: tuple[Traced, ...]) -> int | None:
    """A new number if any of them prints, which an identity leaves out."""
    return next(_sweeps) if any(piece.prints for piece in pieces) else None


def has_own_code(task: Task, hosted: bool = False) -> bool:
    """Whether tracing it runs any of the user's code."""
    return task.agent.has_own_code() or not hosted and task.env.has_own_code()


def _is_patched(code: list[Any]) -> bool:
    return any(isinstance(x, types.FunctionType) and is_users(x.__module__) for x in code)


def _loaded_code() -> list[Any]:
    """All that qjax's modules and classes hold, which a reload or a patch would replace."""
    layers = (
        "qjax.agents.",
        "qjax.parts.",
        "qjax.envs.",
        "qjax.loop.",
        "qjax.core",
        "qjax.schedules",
    )
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(layers)]
    held = [value for module in modules for name, value in vars(module).items() if name[:2] != "__"]
    held += [
        x
        for kind in held
        if isinstance(kind, type) and is_built_in(kind)
        for x in vars(kind).values()
    ]
    return held + [value.__code__ for value in held if isinstance(value, types.FunctionType)]


class Program:
    """Each piece takes the task first, so a program serves every task of the same structure.

    In a hosted environment the pieces also take what it gave, and give what it is to do.
    """

    def __init__(
        self, task: Task, hosted: bool = False, given: Params = None, is_edited: bool = False
    ) -> None:
        self.example, self.hosted, self.given = task, hosted, shapes_of(given)
        is_own = has_own_code(task, hosted)
        with (
            tracing_afresh(is_own or is_edited),
            blaming(type(task.agent).__name__) if is_own else contextlib.nullcontext(),
        ):
            self._trace(task, given)

    def _trace(self, task: Task, given: Params) -> None:
        envs, key = task.agent.parallel_envs, jax.eval_shape(random.from_words, SEED)

        reset: Callable[..., Tree] = _hosted_reset if self.hosted else rollout.reset
        if self.hosted:
            self.start = Traced(_hosted_start, task, SEED, given, _blank_view(task, envs))
            self.run: Run = self.start.result[0]
            self.step = Traced(_hosted_step, task, SEED, self.run.live, blank_seen(task, envs))
        else:
            self.start = Traced(start_run, task, SEED, given)
            self.run = self.start.result
            self.step = Traced(steps.step, task, SEED, self.run.live)
        _, live, log = self.run
        self.reset = Traced(reset, task, log.params, key)
        more = (blank_seen(task),) if self.hosted else ()
        play: Callable[..., Tree] = _hosted_play if self.hosted else rollout.play
        self.play = Traced(play, task, log.params, key, *self.reset.result, *more)
        self.open_row = Traced(logs.open_row, task, live, log)
        self.record = Traced(logs.record, task, log, log.final)
        self.faults = Traced(logs.faults_of, task, live)

    @property
    def pieces(self) -> tuple[Traced, ...]:
        """All of them."""
        return self.start, self.step, self.reset, self.play, self.open_row, self.record, self.faults

    @property
    def info_names(self) -> tuple[str, ...]:
        """What a JAX environment reports."""
        return tuple(self.run.log.final.info)

    @functools.cached_property
    def identity(self) -> str:
        """Equal for two programs only if they compute the same."""
        budget, log = self.example.budget, self.run.log
        fixed = (
            budget.unit,
            budget.eval_episodes,
            budget.final_episodes,
            sorted(log.curves),
            sorted(log.faults),
        )
        return digest(
            *(piece.identity for piece in self.pieces), fixed, self.example.agent.spec.num_states
        )

    @functools.cached_property
    def code_key(self) -> tuple[str, int | None]:
        """For its compiled code, which another program may share unless either prints."""
        return self.identity, _unshared(self.pieces)

"""Stepping by hand: take an action, and see the numbers of the update."""

from typing import Any, NamedTuple

import jax
import numpy as np

from qjax.agents.presets import find_agent
from qjax.agents.tabular import Tabular
from qjax.backends.precision import full_precision
from qjax.core import Env, Transition
from qjax.envs.registry import make_env
from qjax.errors import InputError, unknown
from qjax.loop import steps
from qjax.loop.budget import Budget
from qjax.loop.log import q_table
from qjax.loop.state import Live, Stream, Task, stream
from qjax.rules import Rule, coerce
from qjax.settings import as_arrays
from qjax.study import defaults
from qjax.types import Array, Tree

_MOST_LINES = 12


class Update(NamedTuple):
    """One step and what it taught. Shown, it is the worked sum.

    `target` and `error` are NaN for an agent that does not learn from each step by itself.
    """

    state: int
    action: int
    reward: float
    next_state: int
    terminated: bool
    truncated: bool
    before: float
    target: float
    error: float
    after: float
    text: str

    def __repr__(self) -> str:
        return self.text


class Stepper:
    """An agent in a finite world, one step at a time. In a notebook it shows as that world.

    Args:
        env, agent: As for `sweep`, with the `settings` of the agent.
        values: The table to begin with, `[S, A]`, or `[S]` for a prediction agent.
    """

    def __init__(
        self,
        env: Any,
        agent: Any = "q-learning",
        *,
        seed: int = 0,
        values: Any = None,
        **settings: Any,
    ) -> None:
        self.env = make_env(env)
        if not (isinstance(self.env, Env) and self.env.num_states):
            raise InputError("stepping by hand needs a finite world in JAX, such as a map")
        learner = defaults.agent_for(find_agent(agent), self.env).configure(settings)
        self.agent = defaults.bound(learner, self.env)
        if self.agent.parallel_envs > 1:
            raise InputError("stepping by hand takes one environment at a time; set num_envs=1")
        budget = Budget.of(**defaults.longest_budget([(learner, self.env)]))
        self._task = as_arrays(Task(self.agent, self.env, budget))
        seed = coerce("seed", Rule("count", low=0, high=2**32 - 1), seed)
        self._seed = jax.numpy.array([0, seed], np.uint32)
        self._names = self.env.action_names or tuple(map(str, range(self.env.num_actions)))
        self._live = steps.start(self._task, self._seed, self._checked(values))
        self._obs = int(steps.first_view(self._task, self._seed)[1].obs)
        self._advance, self._table = jax.jit(self._advanced), jax.jit(self._values)

    def _checked(self, values: Any) -> Any:
        if values is None:
            return None
        table = np.float32(coerce("values", Rule("array"), values))
        table = table[:, None] if table.ndim == 1 else table
        shape = self.agent.table_shape() if isinstance(self.agent, Tabular) else None
        if table.shape != shape:
            raise InputError(f"values must have the shape of the agent's table, {shape}")
        return jax.numpy.asarray(table)

    @full_precision()
    def _values(self, live: Live) -> Array:
        agent, _ = steps.now(self._task, live)
        return q_table(agent, agent.params(live.agent))

    @property
    def state(self) -> int:
        """Where the agent stands."""
        return self._obs

    @property
    def q(self) -> np.ndarray:
        """Its action values `[S, A]`."""
        return np.array(self._table(self._live))

    def _number(self, action: Any) -> int:
        name = str(action).strip().lower()
        if name not in self._names and name not in map(str, range(len(self._names))):
            raise unknown("action", action, self._names)
        return self._names.index(name) if name in self._names else int(name)

    @full_precision()
    def _advanced(self, live: Live, action: Any, then: Any) -> Tree:
        task, seed, (agent, _) = self._task, self._seed, steps.now(self._task, live)
        action = steps.played(task, live, steps.act(task, seed, live)) if action is None else action
        world, seen, legal, facing = steps.move(task, seed, live, action)
        after = steps.absorb(task, seed, live, action, seen, legal, facing)._replace(world=world)
        if not isinstance(agent, Tabular) or type(agent).update is not Tabular.update:
            return after, action, seen, facing.obs, None
        column = action * (not agent.predicts)
        masks = live.legal, steps.never_empty(legal)
        step = Transition(live.memory, column, seen.reward, seen.obs, *seen[2:4], *masks)
        key, state = stream(seed, Stream.OBSERVE, live.step), live.agent
        if then is None:
            then = agent.choose(state, key, step.next_obs, step.next_legal)
        else:
            decided = jax.numpy.where(step.done, after.agent.next_action, then)
            after = after._replace(
                agent=agent.update(state, step, then, key)._replace(next_action=decided)
            )
        size = agent.count(state, step.obs, column)[1]
        sums = (
            size,
            agent.gamma,
            agent.next_value(state, step, then),
            agent.target(state, step, then),
        )
        return after, action, seen, facing.obs, (then, *sums)

    def step(self, action: Any = None, then: Any = None) -> Update:
        """Take `action`, by its name or number; by default the agent's own choice.

        `then` is the next action, for SARSA to bootstrap from. An episode that ends starts again.
        """
        action, then = (None if x is None else np.int32(self._number(x)) for x in (action, then))
        here, legal, before = self._obs, self._live.legal, self.q
        if action is not None and legal is not None and not legal[action]:
            raise InputError(f"the action {self._names[action]} is not legal in state {here}")
        self._live, action, seen, obs, sums = self._advance(self._live, action, then)
        self._obs, action, after = int(obs), int(action), self.q
        there, reward, old, new = (
            int(seen.obs),
            float(seen.reward),
            *(float(q[here, action]) for q in (before, after)),
        )
        ending = "; the episode ends" * bool(seen.terminated) or "; time is up" * bool(
            seen.truncated
        )
        lines = [f"State {here}, {self._names[action]}: reward {reward:g}, on to {there}{ending}"]
        target = np.nan
        if sums is None:
            lines += self._changes(before, after)
        else:
            then, size, gamma, next_value, target = (np.asarray(x).item() for x in sums)
            ahead = f" + γ {self._bootstrap(there, then)} = {reward:g} + {gamma:g} × {next_value:g}"
            entry = self._entry(here, action)
            lines += [
                f"target = r{'' if seen.terminated else ahead} = {target:g}",
                f"error = target − {entry} = {target:g} − {old:g} = {target - old:g}",
                f"{entry} ← {old:g} + {size:g} × {target - old:g} = {new:g}",
            ]
        flags = bool(seen.terminated), bool(seen.truncated)
        return Update(
            here, action, reward, there, *flags, old, target, target - old, new, "\n".join(lines)
        )

    def _entry(self, state: int, action: int) -> str:
        return f"V({state})" if self.agent.predicts else f"Q({state}, {self._names[action]})"

    def _bootstrap(self, state: int, action: int) -> str:
        rule = "taken" if self.agent.predicts else self.agent.bootstrap  # type: ignore[attr-defined]
        return self._entry(state, action) if rule == "taken" else f"{rule} Q({state}, ·)"

    def _changes(self, before: np.ndarray, after: np.ndarray) -> list[str]:
        changed = np.argwhere((before != after)[:, : 1 if self.agent.predicts else None]).tolist()
        lines = [f"{self._entry(s, a)}: {before[s, a]:g} → {after[s, a]:g}" for s, a in changed]
        more = [f"… and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)
        return lines[:_MOST_LINES] + more or ["No value changes yet"]

    def picture(self) -> np.ndarray:
        """The world as it stands, in RGB."""
        return self.env.render(self._live.world)

    def _repr_png_(self) -> bytes | None:
        from PIL import Image

        return Image.fromarray(self.picture())._repr_png_()

    def show(self, ax: Any = None) -> Any:
        """Draw the values so far, with a dot for the agent on a map; or else the world itself."""
        from qjax.analysis import drawing, style

        title = f"Step {int(self._live.step):,}, in state {self._obs}"
        if not drawing.can_draw(self.env):
            (ax := style.new_axes(ax)).imshow(self.picture())
            ax.set(title=title, xticks=[], yticks=[])
            return ax
        q = self.q[:, 0] if self.agent.predicts else self.q
        ax = drawing.draw(self.env, q, title=title, ax=ax)
        if hasattr(self.env, "cells"):
            row, column = divmod(self._obs, self.env.cells.shape[1])
            ax.plot(column, row, "o", color=style.COLORS[1], mec="white", markersize=12, zorder=5)
        return ax

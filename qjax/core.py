"""The contracts, `Env`, `HostEnv` and `Agent`, and the data that passes between them."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import jax
import numpy as np

from qjax.errors import InputError
from qjax.schedules import Clock, is_schedule
from qjax.settings import Settings, count, hidden, rate
from qjax.slots import Composite
from qjax.spec import Spec
from qjax.types import (
    Array,
    Flag,
    Json,
    Key,
    Legal,
    Memory,
    Observation,
    Params,
    Real,
    State,
    Whole,
    World,
)


class TimeStep(NamedTuple):
    """What a step returns. `obs` is the true successor, also when the episode ends.

    Each scalar in `info` becomes a column: its mean at the end of evaluation episodes.
    """

    obs: Observation
    reward: Any
    terminated: Any
    truncated: Any = False
    info: Mapping[str, Real] = {}


class Transition(NamedTuple):
    """One piece of experience. Only `terminated` stops the bootstrap.

    `obs` and `next_obs` are the agent's memory, which by default is the observation.
    """

    obs: Memory
    action: Any
    reward: Any
    next_obs: Memory
    terminated: Any
    truncated: Any = False
    legal: Legal = None
    next_legal: Legal = None

    @property
    def done(self) -> Array:
        """Whether the episode ended here, for either reason."""
        return self.terminated | self.truncated


class Model(NamedTuple):
    """A finite MDP in NumPy: S states, A actions and up to K outcomes of each pair."""

    probability: np.ndarray  # [S, A, K]
    successor: np.ndarray  # [S, A, K]
    reward: np.ndarray  # [S, A, K]
    terminated: np.ndarray  # [S, A, K]
    start: np.ndarray  # [S]
    allowed: np.ndarray  # [S, A]
    terminal: np.ndarray | None = None  # [S]: worth nothing, whatever their rows say


class Recommended(NamedTuple):
    """What runs in a world when the user does not say."""

    tabular: tuple[tuple[str, Any], ...] = ()  # the settings of its textbook experiment
    episodes: int = 0  # and that experiment's length
    gamma: float = 0.99  # for tables, and for `qjax solve`
    deep_steps: int = 100_000
    agent: str = ""


class Environment(Settings):
    """What pure and hosted environments have in common."""

    time_limit: int = count(0, "steps after which an episode is cut short; 0 for no limit")

    action_names: ClassVar[tuple[str, ...]] = ()  # for pictures, and for stepping by hand
    observation_names: ClassVar[tuple[str, ...]] = ()

    @property
    def recommended(self) -> Recommended:
        """Its defaults."""
        return Recommended()

    @property
    def num_actions(self) -> int:
        """How many actions there are, numbered from 0."""
        raise NotImplementedError(f"{type(self).__name__} does not define num_actions")

    @property
    def num_states(self) -> int:
        """How many observations there are, or 0 if they are not finite."""
        return 0

    @property
    def episode_limit(self) -> int:
        """The time limit in force; 0 if there is none."""
        return self.time_limit

    def spec(self) -> Spec:
        """The shapes that an agent needs."""
        raise NotImplementedError

    def as_states(self) -> Self:
        """This environment with its observations numbered, if they can be."""
        return self

    def origin(self) -> Any:
        """What `make_env` takes to build it again, before its settings."""
        return type(self)

    def notes(self) -> list[str]:
        """What a reader of its results should know."""
        return []

    def model(self) -> Model | None:
        """The exact dynamics, if they are finite and known. Sweeps then report regret."""
        return None


class Env(Environment):
    """A world as pure functions. It only steps: the loop owns resets and the time limit.

    Subclasses give `num_actions`, `reset` and `step`, and `num_states` if their observations are
    the integers below that number.
    """

    frame_milliseconds: ClassVar[int] = 0  # in playback; 0 fits the pace to the episode

    def reset(self, key: Key) -> tuple[World, Observation]:
        """A first state and its observation."""
        raise NotImplementedError(f"{type(self).__name__} does not define reset(key)")

    def step(self, key: Key, state: World, action: Array) -> tuple[World, TimeStep]:
        """The next state and what the agent sees of it."""
        raise NotImplementedError(f"{type(self).__name__} does not define step(key, state, action)")

    def legal_actions(self, state: World) -> Legal:
        """Optional: `bool[A]`, the actions that `step` may be given in `state`."""
        return None

    def observation_bounds(self) -> tuple[Any, Any] | None:
        """Optional: the lowest and the highest observation, for tile coding and to scale bytes."""
        return None

    def render(self, state: World) -> np.ndarray:
        """Optional: an RGB picture `[H, W, 3]` of `state`. It is never traced."""
        raise InputError(f"{type(self).__name__} cannot be drawn: give it a render(state) method")

    def spec(self) -> Spec:
        def first() -> tuple[Observation, Legal]:
            state, obs = jax.tree.map(jax.numpy.asarray, self.reset(jax.random.key(0)))
            return obs, self.legal_actions(state)

        (obs, legal), actions = jax.eval_shape(first), int(self.num_actions)
        if self.num_states:
            return Spec(actions, num_states=int(self.num_states), masked=legal is not None)
        spec, bounds = Spec.of(actions, obs, masked=legal is not None), self.observation_bounds()
        return spec if bounds is None else spec.bounded(*bounds)


class Sighting(NamedTuple):
    """What a hosted environment shows after a reset or a step, in the agent's own terms."""

    obs: Observation
    legal: np.ndarray | None
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    info: Mapping[str, Any] = {}


class Copy(Protocol):
    """One instance of a hosted environment. It applies the time limit, and never resets itself."""

    def reset(self, seed: int) -> Sighting: ...
    def step(self, action: int) -> Sighting: ...
    def render(self) -> np.ndarray: ...
    def close(self) -> None: ...

    def contents(self) -> dict[str, str]:
        """Digests of the plain data that it holds."""

    def mirror(self, other: Any) -> None:
        """Take over another copy's plain data: the world that it drew, its running statistics."""


class Habits(NamedTuple):
    """What a short trial showed of a hosted environment."""

    places: dict[str, str]  # digests of its code, its data and a seeded playback
    files: dict[str, str]  # and of the files that it has read
    drawn: tuple[str, ...]  # the data in which each copy builds another world
    carries_state: bool  # an episode may depend on those before it
    mirrors: bool  # evaluations must play in a mirror of the training copy
    step_seconds: float

    def world_of(self, copy: Copy) -> str:
        """What tells a new copy's world from another's."""
        return repr(list(map(copy.contents().get, self.drawn))) if self.drawn else ""


class HostEnv(Environment):
    """A world whose state lives in Python. The loop steps one copy of it for each run."""

    def open(self, rendering: bool = False) -> Copy:
        """A new copy."""
        raise NotImplementedError

    def habits(self) -> Habits:
        """How its copies behave."""
        raise NotImplementedError

    def spaces(self) -> Json:
        """Its own spaces as plain data, so that a saved policy can speak them."""
        raise NotImplementedError


class Agent(Composite):
    """A learner as pure functions of its state.

    The loop hands each method an agent whose schedules have become numbers. With `num_envs` above
    1, `act` is mapped over the environments and `observe` gets a transition with that leading axis.
    """

    learning_rate: float = rate(0.1, "step size", low=0)
    gamma: float = rate(0.99, "discount", low=0, high=1)
    spec: Spec = hidden(Spec(0))

    _plain_float: ClassVar[str] = "rate"
    counts_visits: ClassVar[tuple[str, ...]] = ()  # the rates that may be scheduled by visits
    predicts: ClassVar[bool] = False  # learns the value of the random policy, not the best one
    needs_states: ClassVar[bool] = False  # wants bounded integer observations as state numbers

    @property
    def parallel_envs(self) -> int:
        """How many environments one run steps at once."""
        return getattr(self, "num_envs", 1)

    @property
    def has_memory(self) -> bool:
        """Whether its policy knows more than the latest observation."""
        return type(self).next_memory is not Agent.next_memory

    @property
    def widens_gaps(self) -> bool:
        """Whether it values the worse actions below their returns on purpose."""
        return False

    def predicted_policy(self) -> Array | None:
        """If it `predicts`, the chances `[A]` of the policy that it values; None if even."""
        return None

    def settings_for(self, env: Environment) -> dict[str, Any]:
        """What it should run with in `env`, when it is given by name or as a class."""
        return {}

    def budget_for(self, env: Environment) -> tuple[int, str]:
        """How many `steps` or `episodes` it needs in `env`."""
        episodes = env.recommended.episodes
        return (episodes, "episodes") if episodes else (env.recommended.deep_steps, "steps")

    def settle(self, spec: Spec, time_limit: Whole, steps: int) -> Self:
        """This agent with its `auto` settings decided. A 0 stands for no limit, or not known."""
        return self

    def bind(self, spec: Spec, time_limit: Whole = 0, steps: int = 0) -> Self:
        """This agent for an environment with `spec`. `train` and `sweep` do it themselves."""
        for name, value in self.settings_in_use().items():
            if is_schedule(value) and value.unit == "visits" and name not in self.counts_visits:
                raise InputError(f"{name} cannot be scheduled by visits in this agent")
        return self.settle(spec, time_limit, steps).replace(spec=spec)

    def at(self, clock: Clock) -> Self:
        """This agent with each schedule replaced by its value at `clock`."""
        return jax.tree.map(
            lambda leaf: leaf.at(clock) if is_schedule(leaf) else leaf, self, is_leaf=is_schedule
        )

    def init(self, key: Key) -> State:
        """The state before any learning."""
        raise NotImplementedError(f"{type(self).__name__} does not define init(key)")

    def act(self, state: State, key: Key, obs: Memory) -> Array:
        """The action to take while learning.

        Give it a fourth parameter, `legal`, to be told the legal actions. Whatever it picks, the
        environment only gets legal ones: an illegal action acts as the first legal one does.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define act(state, key, obs)")

    def state_in(self, state: State, env: Whole) -> State:
        """The state as `act` gets it in the environment of that number."""
        return state

    def observe(self, state: State, key: Key, transition: Transition, clock: Clock) -> State:
        """The state after learning from `transition`, which began at `clock`."""
        raise NotImplementedError(f"{type(self).__name__} does not define observe")

    def params(self, state: State) -> Params:
        """The part of the state that `q_values` needs. It is what a sweep saves."""
        return state

    def start_from(self, state: State, params: Params) -> State:
        """A fresh `state` with `params`, which an earlier run learned, in place of its own."""
        leaves = jax.tree.leaves(self.params(state))
        given = dict(zip(map(id, leaves), jax.tree.leaves(params), strict=True))
        if not set(given) <= set(map(id, jax.tree.leaves(state))):
            raise InputError(f"{type(self).__name__} must define start_from(state, params)")
        return jax.tree.map(lambda leaf: given.get(id(leaf), leaf), state)

    def first_memory(self, params: Params, obs: Observation) -> Memory:
        """What the policy knows at the start of an episode. Every other method gets it as `obs`."""
        return obs

    def next_memory(
        self, params: Params, memory: Memory, action: Array, obs: Observation
    ) -> Memory:
        """What it knows after taking `action` and seeing `obs`."""
        return obs

    def q_values(self, params: Params, obs: Memory) -> Array:
        """Action values `[A]` of one observation."""
        raise NotImplementedError(f"{type(self).__name__} does not define q_values(params, obs)")

    def batch_q_values(self, params: Params, obs: Memory) -> Array:
        """Action values `[B, A]` of a batch of observations."""
        return jax.vmap(self.q_values, (None, 0))(params, obs)

    def metrics(self, state: State) -> dict[str, Real]:
        """Scalars to log at each evaluation. Each becomes a column."""
        return {}

    def faults(self, state: State) -> dict[str, Flag]:
        """Messages, each with whether it applies. One that does stops the sweep as bad input."""
        return {}

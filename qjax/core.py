"""The two contracts, `Env` and `Agent`, and the data that passes between them."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from qjax.errors import InputError
from qjax.schedules import Clock, is_schedule
from qjax.settings import Settings, count, rate


class TimeStep(NamedTuple):
    """What a step returns. `obs` is the true successor, also when the episode ends."""

    obs: Any
    reward: Any
    terminated: Any
    truncated: Any = False


class Transition(NamedTuple):
    """One piece of experience. Only `terminated` stops the bootstrap."""

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    truncated: Any = False

    @property
    def done(self) -> Any:
        """Whether the episode ended here, for either reason."""
        return self.terminated | self.truncated


@dataclasses.dataclass(frozen=True)
class Spec:
    """All that an agent knows of its environment.

    Attributes:
        num_states: How many observations there are, if they are the integers from 0; else 0.
        factors: Sizes of the digits that make up such an integer, if it has several.
        action_counts: How many actions each state offers, if that varies.
        frame_stack: How many of the latest frames the observation's first axis holds; else 0.
    """

    num_actions: int
    obs_shape: tuple[int, ...] = ()
    obs_dtype: str = "int32"
    num_states: int = 0
    factors: tuple[int, ...] = ()
    action_counts: tuple[int, ...] = ()
    frame_stack: int = 0

    def blank_obs(self, *batch: int) -> np.ndarray:
        """An observation of zeros, with leading axes `batch`."""
        return np.zeros(batch + self.obs_shape, self.obs_dtype)


class Model(NamedTuple):
    """A finite MDP in NumPy: S states, A actions and up to K outcomes of each pair."""

    probability: np.ndarray  # [S, A, K]
    successor: np.ndarray  # [S, A, K]
    reward: np.ndarray  # [S, A, K]
    terminated: np.ndarray  # [S, A, K]
    start: np.ndarray  # [S]
    allowed: np.ndarray  # [S, A]


class Env(Settings):
    """A world as pure functions. It only steps: the loop owns resets and the time limit.

    Subclasses give `num_actions`, `reset` and `step`, and `num_states` if their observations are
    the integers below that number.
    """

    time_limit: int = count(0, "steps after which an episode is cut short; 0 for no limit")

    @property
    def num_actions(self) -> int:
        """How many actions there are, numbered from 0."""
        raise NotImplementedError(f"{type(self).__name__} does not define num_actions")

    @property
    def num_states(self) -> int:
        """How many observations there are, or 0 if they are not finite."""
        return 0

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        """A first state and its observation."""
        raise NotImplementedError(f"{type(self).__name__} does not define reset(key)")

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        """The next state and what the agent sees of it."""
        raise NotImplementedError(f"{type(self).__name__} does not define step(key, state, action)")

    def spec(self) -> Spec:
        """The shapes that an agent needs."""
        obs = jax.eval_shape(lambda: self.reset(jax.random.key(0))[1])
        return Spec(int(self.num_actions), obs.shape, obs.dtype.name, int(self.num_states))

    def model(self) -> Model | None:
        """The exact dynamics, if they are finite and known. Sweeps then report regret."""
        return None


class Agent(Settings):
    """A learner as pure functions of its state.

    The loop hands each method an agent whose schedules have become numbers. With `num_envs` above
    1, `act` is mapped over the environments and `observe` gets a transition with that leading axis.
    """

    learning_rate: float = rate(0.1, "step size", low=0)
    gamma: float = rate(0.99, "discount", low=0, high=1)
    spec: Spec = dataclasses.field(default=Spec(0), metadata={"static": True})

    _plain_float: ClassVar[str] = "rate"
    counts_visits: ClassVar[tuple[str, ...]] = ()  # the rates that may be scheduled by visits
    predicts: ClassVar[bool] = False  # learns the value of the random policy, not the best one

    @property
    def parallel_envs(self) -> int:
        """How many environments one run steps at once."""
        return getattr(self, "num_envs", 1)

    def bind(self, spec: Spec) -> Self:
        """This agent for an environment with `spec`. `train` and `sweep` do it themselves."""
        for name in self.rules():
            value = getattr(self, name)
            if is_schedule(value) and value.unit == "visits" and name not in self.counts_visits:
                raise InputError(f"{name} cannot be scheduled by visits in this agent")
        return self.replace(spec=spec)

    def at(self, clock: Clock) -> Self:
        """This agent with each schedule replaced by its value at `clock`."""
        return jax.tree.map(
            lambda leaf: leaf.at(clock) if is_schedule(leaf) else leaf, self, is_leaf=is_schedule
        )

    def init(self, key: jax.Array) -> Any:
        """The state before any learning."""
        raise NotImplementedError(f"{type(self).__name__} does not define init(key)")

    def act(self, state: Any, key: jax.Array, obs: Any) -> jax.Array:
        """The action to take while learning."""
        raise NotImplementedError(f"{type(self).__name__} does not define act(state, key, obs)")

    def observe(self, state: Any, key: jax.Array, transition: Transition, clock: Clock) -> Any:
        """The state after learning from `transition`, which began at `clock`."""
        raise NotImplementedError(f"{type(self).__name__} does not define observe")

    def params(self, state: Any) -> Any:
        """The part of the state that `q_values` needs. It is what a sweep saves."""
        return state

    def q_values(self, params: Any, obs: Any) -> jax.Array:
        """Action values `[A]` of one observation."""
        raise NotImplementedError(f"{type(self).__name__} does not define q_values(params, obs)")

    def batch_q_values(self, params: Any, obs: Any) -> jax.Array:
        """Action values `[B, A]` of a batch of observations."""
        return jax.vmap(self.q_values, (None, 0))(params, obs)

    def metrics(self, state: Any) -> dict[str, jax.Array]:
        """Scalars to log at each evaluation."""
        return {}

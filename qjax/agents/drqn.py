"""A recurrent Q-learner (Hausknecht and Stone, 2015), trained on stretches of its replay that
start from the stored state of the cell (Kapturowski et al., 2019)."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from qjax.agents.deep import DeepAgent, Learner, Params
from qjax.core import Transition
from qjax.errors import InputError
from qjax.parts import policies, random
from qjax.parts.control import crossings, pick, repeat, select
from qjax.parts.explorations import EpsilonGreedy, Exploration
from qjax.parts.heads import Head, Scalar
from qjax.parts.networks import BuiltIn, Network, Wanted
from qjax.parts.recurrence import Recurrent, built_cell
from qjax.parts.replays import Ring, Uniform
from qjax.parts.target_rules import Periodic, TargetRule
from qjax.parts.targets import discount_of, lambda_returns
from qjax.parts.units import divided
from qjax.schedules import Clock, Schedule
from qjax.settings import count, rate, static
from qjax.slots import slot
from qjax.types import Array, Key, Memory, Observation, State, Tree

CELLS = {"gru": nn.GRUCell, "lstm": nn.OptimizedLSTMCell}


class Recollection(NamedTuple):
    """A recurrent policy's memory: what it faces, and the cell's state before that."""

    obs: Memory
    last_action: Array  # −1 at the start of an episode
    carry: Tree


class DRQNState(NamedTuple):
    """What a DRQN carries from step to step."""

    learner: Learner
    target: State
    ring: Ring


class DRQN(DeepAgent):
    """`network` feeds a recurrent cell, which also sees the last action."""

    learning_rate: float = 2e-3
    gamma: Any = None
    anneal: float = 1.0
    batch_size: int = 8
    normalize: Any = None
    scale_rewards: bool = True
    clip_gradients: bool = True
    network: Network = BuiltIn(hidden=())
    head: Head = Scalar(loss="squared")
    exploration: Exploration = EpsilonGreedy(epsilon=Schedule(1.0, 0.02, 20.0, "%"))  # type: ignore[arg-type]
    target: TargetRule = slot(Periodic(target_period=200), "which network the bootstrap uses")
    cell: Any = static(
        "gru", "or a Flax cell, or a function of its features", "object", choices=tuple(CELLS)
    )
    cell_size: int = static(32, "features of the cell, and of the layers around it", low=1)
    sequence_length: int = static(32, "steps in each of a batch's stretches", low=1, high=10_000)
    replay_size: int = static(100_000, "transitions kept", low=1, high=100_000_000)
    trace_decay: float = rate(0.8, "λ", low=0, high=1)
    train_period: int = count(8, "environment steps between updates", low=1)

    def observe(
        self, state: DRQNState, key: Key, transition: Transition, clock: Clock
    ) -> DRQNState:
        learner, _ = self.take_in(state.learner, transition._replace(obs=transition.obs.obs))
        step = self.each_env(self._as_stored, transition)
        state = DRQNState(learner, state.target, self._replay.add(state.ring, step))
        ready = clock.step >= self.sequence_length * self.num_envs
        due = jnp.where(ready, crossings(clock.step, self.num_envs, self.train_period), 0)
        state = repeat(due, lambda index, now: self.learn(now, random.fold(key, index)), state)
        target = self.target.after_steps(
            state.target, state.learner.params, clock.step, self.num_envs
        )
        return state._replace(target=target)

    def learn(self, state: DRQNState, key: Key) -> DRQNState:
        """One update on `[T, B]` steps, which may run across the ends of episodes."""
        ring, online = state.ring, state.learner.params
        reach = (self.sequence_length - 1) * self.num_envs
        firsts = ring.added - ring.size + random.below(key, ring.size - reach, (self.batch_size,))
        offsets = jnp.arange(self.sequence_length, dtype=jnp.int32) * self.num_envs
        batch = ring.items[(firsts[None] + offsets[:, None]) % ring.capacity]
        targets = self.targets(online, self.target.params(state.target, online), batch)
        learner, _ = self.fit(state.learner, random.fold(key, 0), batch, targets.reshape(-1, 1))
        return DRQNState(learner, self.target.after_update(state.target, learner.params), ring)

    def targets(self, online: Params, target: Params, batch: Transition) -> Array:
        """Q(λ) returns `[T, B]`. Each true successor is valued with the memory that led to it."""
        carries, _, _ = self._unroll(target, batch.obs, None)
        successors = _flat(Recollection(batch.next_obs, batch.action, carries))
        next_q = self.batch_q_values(target, successors).reshape(*batch.reward.shape, -1)
        next_value = jnp.max(policies.masked(next_q, batch.next_legal), -1)
        discount = discount_of(batch.terminated, self.gamma)
        reward = jnp.clip(batch.reward, -1, 1) if self.clip_rewards else batch.reward
        returns = lambda_returns(reward, discount, next_value, batch.done, self.trace_decay)
        shift, scale = self.units(online)
        return divided(returns - shift, scale)

    def training_outputs(self, params: Params, obs: Recollection, key: Key) -> tuple[Array, Tree]:
        _, features, variables = self._unroll(params, obs, key)
        return self._read_out(params, _flat(features)), variables

    def outputs(self, params: Params, obs: Recollection, key: Key | None = None) -> Array:
        return self._read_out(params, self._step(params, obs)[1])

    def first_memory(self, params: Params, obs: Observation) -> Recollection:
        carry = pick(self._core.first_carry(1), 0)
        return Recollection(super().first_memory(params, obs), jnp.int32(-1), carry)

    def next_memory(
        self, params: Params, memory: Recollection, action: Array, obs: Observation
    ) -> Recollection:
        carry, _ = self._step(params, jax.tree.map(lambda leaf: leaf[None], memory))
        seen = super().next_memory(params, memory.obs, action, obs)
        return Recollection(seen, jnp.int32(action), pick(carry, 0))

    @property
    def _core(self) -> Recurrent:
        return Recurrent(
            built_cell(CELLS.get(self.cell, self.cell), self.cell_size),
            self.cell_size,
            self.spec.num_actions,
            self.wanted.outputs,
        )

    def _encode(self, params: Params, obs: Memory, key: Key | None) -> tuple[Array, Tree]:
        variables = params.variables
        own = {name: kind["encoder"] for name, kind in variables.items() if "encoder" in kind}
        inputs, wanted = self.inputs(params, obs), Wanted(self.cell_size)
        encoded, own = self.network.apply(own, inputs, wanted, key, key is not None)
        return encoded, {name: {**variables[name], "encoder": own[name]} for name in own}

    def _apply(self, params: Params, method: str, *inputs: Tree) -> Any:
        return self._core.apply(
            {"params": params.variables["params"]["core"]}, *inputs, method=method
        )

    def _step(self, params: Params, memory: Recollection) -> tuple[Tree, Array]:
        encoded, _ = self._encode(params, memory.obs, None)
        inputs = self._apply(params, "take", encoded, memory.last_action)
        return self._apply(params, "step", memory.carry, inputs)

    def _unroll(
        self, params: Params, memory: Recollection, key: Key | None
    ) -> tuple[Tree, Array, Tree]:
        """The cell's state and features after each of `[T, B]` steps, and the variables."""
        encoded, variables = self._encode(params, _flat(memory.obs), key)
        inputs = self._apply(params, "take", encoded, memory.last_action.reshape(-1))
        fresh = self._core.first_carry(self.batch_size)

        def step(carry: Tree, now: tuple[Array, Array]) -> tuple[Tree, tuple[Tree, Array]]:
            inputs, begins = now
            carry = jax.vmap(select)(begins, fresh, carry)
            carry, features = self._apply(params, "step", carry, inputs)
            return carry, (carry, features)

        steps = inputs.reshape(*memory.last_action.shape, -1), memory.last_action < 0
        return *lax.scan(step, pick(memory.carry, 0), steps)[1], variables

    def _read_out(self, params: Params, features: Array) -> Array:
        return self.head.by_action(self._apply(params, "read_out", features))

    def init_variables(self, key: Key, inputs: Tree) -> Tree:
        encoder = self.network.init(key, inputs, Wanted(self.cell_size))
        variables = {name: {"encoder": kind} for name, kind in encoder.items()}
        variables["params"]["core"] = self._core.init(random.fold(key, 1))["params"]
        return variables

    @staticmethod
    def _as_stored(transition: Transition) -> Transition:
        return transition._replace(next_obs=transition.next_obs.obs)

    @property
    def _replay(self) -> Uniform:
        return Uniform(replay_size=self.replay_size // self.num_envs * self.num_envs)

    def init(self, key: Key) -> DRQNState:
        learner = self.init_learner(key)
        ring = self._replay.init(self._as_stored(self.blank_transition(learner.params)))
        return DRQNState(learner, self.target.init(learner.params), ring)

    def start_from(self, state: DRQNState, params: Params) -> DRQNState:
        learner = state.learner._replace(params=params)
        return state._replace(learner=learner, target=self.target.init(params))

    def check(self) -> None:
        if not isinstance(self.head, Scalar):
            raise InputError("λ-returns are single numbers, so drqn needs head=scalar")
        if self.exploration.weight_noise() is not None:
            raise InputError("drqn has no noisy layers; set exploration=epsilon or softmax")
        if (self.sequence_length + 1) * self.num_envs > self.replay_size:
            raise InputError("replay_size must hold more than sequence_length × num_envs steps")


def _flat(tree: Tree) -> Tree:
    """`[T, B, …]` as `[T·B, …]`."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)

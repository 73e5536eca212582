"""One DQN (Mnih et al., 2015). Its ablations, ConvNetJS and Rainbow are settings of it."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from qjax.agents.deep import DeepAgent, Learner, Params
from qjax.core import Spec, Transition
from qjax.errors import InputError
from qjax.parts import categorical, random, targets, windows
from qjax.parts.control import crossings, repeat, when
from qjax.parts.frames import Frames
from qjax.parts.losses import sample_losses
from qjax.parts.replay import Experience, LatestReplay, Memory, PrioritizedReplay, Replay
from qjax.schedules import Clock, Schedule
from qjax.settings import count, number, rate, static

_PRIORITIZED, _C51 = ("replay", "prioritized"), ("distributional", True)


class DQNState(NamedTuple):
    """What a DQN carries from step to step."""

    learner: Learner
    target: Params | None
    memory: Memory
    window: Transition | None  # [E, n]: the latest steps, for n-step returns
    frames: Frames | None  # the images behind stacked observations


class DQN(DeepAgent):
    """Deep Q-learning. The defaults are the article's settings for CartPole."""

    replay: str = static(
        "uniform", "where batches come from", choices=("uniform", "prioritized", "latest")
    )
    replay_size: int = static(20_000, "transitions kept", low=1, high=100_000_000)
    priority_exponent: float = rate(
        0.6, "α of prioritised replay", low=0, high=1, needs=_PRIORITIZED
    )
    importance_exponent: float = rate(
        Schedule(0.4, 1.0, 100.0, "%"), "β of its weights", low=0, high=1, needs=_PRIORITIZED
    )
    target: str = static(
        "periodic", "which network the bootstrap uses", choices=("periodic", "polyak", "online")
    )
    target_period: int = count(
        500, "environment steps between copies", low=1, needs=("target", "periodic")
    )
    polyak_rate: float = rate(
        0.01,
        "share that the target moves at each update",
        low=0,
        high=1,
        needs=("target", "polyak"),
    )
    double: bool = static(False, "the online network picks the next action")
    n_step: int = static(1, "rewards summed before bootstrapping", low=1, high=1000)
    distributional: bool = static(False, "learn a distribution of returns (C51)")
    loss: Any = static(
        "huber",
        "or a function (prediction, target) → losses",
        "object",
        choices=("huber", "squared"),
        needs=("distributional", False),
    )
    atoms: int = static(51, "points of that distribution", low=2, high=1001, needs=_C51)
    value_min: float = number(-100.0, "its lowest point", needs=_C51)
    value_max: float = number(100.0, "its highest point", needs=_C51)
    learning_starts: int = count(0, "environment steps before the first update; at least a batch")
    train_period: int = count(1, "environment steps between rounds of updates", low=1)
    updates_per_round: int = count(1, "updates in each round", low=1, high=10_000)

    def check(self) -> None:
        super().check()
        for name in ("batch_size", "num_envs"):
            if getattr(self, name) > self.replay_size:
                raise InputError(
                    f"{name} {getattr(self, name)} is larger than replay_size {self.replay_size}"
                )
        if self.value_min >= self.value_max:
            raise InputError(f"value_min {self.value_min} must be below value_max {self.value_max}")

    def bind(self, spec: Spec) -> Self:
        if spec.frame_stack and self.num_envs > 1:
            raise InputError("stacked frames are stored for one environment: set num_envs=1")
        return super().bind(spec)

    def init(self, key: jax.Array) -> DQNState:
        learner = self.init_learner(key)
        target = None if self.target == "online" else jax.tree.map(jnp.copy, learner.params)
        window = frames = None
        if self.n_step > 1:
            obs, flag = self._stored_obs(), np.bool_(False)
            blank = Transition(obs, np.int32(0), np.float32(0), obs, flag, flag)
            lead = (self.num_envs, self.n_step)
            window = jax.tree.map(lambda like: jnp.zeros(lead + like.shape, like.dtype), blank)
        if self.spec.frame_stack:
            frames = Frames.empty(self.spec, self._replay().capacity + self.n_step)
        return DQNState(learner, target, self._replay().init(), window, frames)

    def observe(
        self, state: DQNState, key: jax.Array, transition: Transition, clock: Clock
    ) -> DQNState:
        """Store the transition, learn from a batch, and now and then copy the network."""
        state = self._remember(state, transition, clock)
        steps = clock.step + self.num_envs
        stored = steps - (self.n_step - 1) * self.num_envs
        ready = (stored >= self.batch_size) & (steps >= self.learning_starts)
        rounds = crossings(clock.step, self.num_envs, self.train_period)
        state = repeat(
            jnp.where(ready, rounds * self.updates_per_round, 0),
            lambda index, state: self._learn(state, random.fold(key, index)),
            state,
        )
        if self.target == "periodic":
            due = crossings(clock.step, self.num_envs, self.target_period) > 0
            state = state._replace(target=when(due, lambda _: state.learner.params, state.target))
        return state

    def update(
        self,
        learner: Learner,
        target: Params | None,
        batch: Experience,
        key: jax.Array,
        weights: Any = 1.0,
    ) -> tuple[Learner, jax.Array]:
        """One gradient step on a batch. Returns the new learner and each sample's error."""
        wanted = self.targets(learner.params, target, batch, random.fold(key, 0))

        def objective(outputs: jax.Array) -> tuple[jax.Array, jax.Array]:
            if self.distributional:
                losses = categorical.cross_entropy(outputs, wanted)
                return weights * losses, losses
            return weights * sample_losses(self.loss, outputs[:, 0], wanted), wanted - outputs[:, 0]

        return self._descend(learner, random.fold(key, 1), batch.obs, batch.action, objective)

    def targets(
        self, online: Params, target: Params | None, batch: Experience, key: jax.Array
    ) -> jax.Array:
        """r + γ Q(s', a'; θ⁻) for the best a': values `[B]`, or distributions `[atoms, B]`."""
        judge = self._forward(online if target is None else target, batch.next_obs, key)[0]
        chooser = (
            self._forward(online, batch.next_obs, random.fold(key, -1))[0] if self.double else judge
        )
        if not self.distributional:
            next_q = self._values(judge)
            if self.double:
                next_value = jax.vmap(targets.double_value)(self._values(chooser), next_q)
            else:
                next_value = jnp.max(next_q, -1)
            return targets.td_target(batch.reward, batch.discount, next_value)
        best = jax.vmap(targets.best_action)(self._values(chooser))
        return categorical.target(self._support(), judge, best, batch.reward, batch.discount)

    def _remember(self, state: DQNState, transition: Transition, clock: Clock) -> DQNState:
        learner, batch = self._take_in(state.learner, transition)
        state = state._replace(learner=learner)
        if state.frames is not None:
            frames, numbered = state.frames.add(jax.tree.map(lambda field: field[0], batch))
            state, batch = state._replace(frames=frames), jax.tree.map(lambda f: f[None], numbered)
        if state.window is None:
            discount = targets.discount_of(batch.terminated, self.gamma)
            items = Experience(batch.obs, batch.action, batch.reward, discount, batch.next_obs)
            return state._replace(memory=self._replay().add(state.memory, items))
        window = jax.vmap(windows.slide)(state.window, batch)
        items = jax.vmap(windows.fold, (0, None))(window, self.gamma)
        memory = self._replay().add(state.memory, items)
        # Until the window has filled, each item is written over by the next.
        filled = clock.step >= (self.n_step - 1) * self.num_envs
        memory = memory._replace(added=jnp.where(filled, memory.added, 0))
        return state._replace(window=window, memory=memory)

    def _learn(self, state: DQNState, key: jax.Array) -> DQNState:
        replay = self._replay()
        batch, slots, weights = replay.sample(state.memory, key, self.batch_size)
        if state.frames is not None:
            weights *= state.frames.holds(batch.obs)
            batch = batch._replace(
                obs=state.frames.stack(self.spec, batch.obs),
                next_obs=state.frames.stack(self.spec, batch.next_obs),
            )
        learner, errors = self.update(state.learner, state.target, batch, key, weights)
        state = state._replace(
            learner=learner, memory=replay.prioritize(state.memory, slots, errors)
        )
        if self.target == "polyak":
            assert state.target is not None
            moved = optax.incremental_update(
                learner.params.variables, state.target.variables, self.polyak_rate
            )
            state = state._replace(target=learner.params._replace(variables=moved))
        return state

    def _stored_obs(self) -> np.ndarray:
        stack = self.spec.frame_stack
        return np.zeros(stack, np.int32) if stack else self.spec.blank_obs()

    def _replay(self) -> Replay:
        obs, real = self._stored_obs(), np.float32(0)
        example = Experience(obs, np.int32(0), real, real, obs)
        if self.replay == "latest":
            return LatestReplay(max(self.batch_size, self.num_envs), example)
        if self.replay == "prioritized":
            exponents = self.priority_exponent, self.importance_exponent
            return PrioritizedReplay(self.replay_size, example, *exponents)
        return Replay(self.replay_size, example)

    @property
    def num_atoms(self) -> int:
        return self.atoms if self.distributional else 1

    def _support(self) -> jax.Array:
        return jnp.linspace(self.value_min, self.value_max, self.atoms, dtype=jnp.float32)

    def _values(self, outputs: jax.Array) -> jax.Array:
        if not self.distributional:
            return super()._values(outputs)
        return categorical.means(self._support(), outputs)

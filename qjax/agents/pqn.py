"""PQN (Gallici et al., 2025): parallel environments and Q(λ), with no replay and no target."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from qjax.agents.deep import DeepAgent, Learner
from qjax.core import Transition
from qjax.errors import InputError
from qjax.parts import random, targets
from qjax.parts.control import read, repeat, rows, when, write
from qjax.parts.losses import sample_losses
from qjax.schedules import Clock, Schedule
from qjax.settings import count, rate, static


class PQNState(NamedTuple):
    """What PQN carries from step to step."""

    learner: Learner
    rollout: Transition  # [T, E]


class PQN(DeepAgent):
    """Fill a short rollout from every environment, then take a few passes over it."""

    gamma: float = 0.995
    anneal: float = 1.0
    num_envs: int = 16
    epsilon: Any = Schedule(1.0, 0.2, 20.0, "%")
    layer_norm: bool = True
    normalize: bool = True
    loss: Any = "squared"
    rollout_steps: int = static(32, "steps of each environment between updates", low=1, high=2**16)
    epochs: int = count(2, "passes over each rollout", low=1, high=10_000)
    trace_decay: float = rate(0.65, "λ", low=0, high=1)

    def check(self) -> None:
        super().check()
        if self.rollout_steps * self.num_envs % self.batch_size:
            raise InputError(
                f"batch_size {self.batch_size} must divide the rollout of"
                f" rollout_steps × num_envs = {self.rollout_steps * self.num_envs}"
            )

    def init(self, key: jax.Array) -> PQNState:
        obs, flag = self.spec.blank_obs(), np.bool_(False)
        blank = Transition(obs, np.int32(0), np.float32(0), obs, flag, flag)
        lead = (self.rollout_steps, self.num_envs)
        rollout = jax.tree.map(lambda like: jnp.zeros(lead + like.shape, like.dtype), blank)
        return PQNState(self.init_learner(key), rollout)

    def observe(
        self, state: PQNState, key: jax.Array, transition: Transition, clock: Clock
    ) -> PQNState:
        learner, batch = self._take_in(state.learner, transition)
        place = clock.step // self.num_envs % self.rollout_steps
        rollout = jax.tree.map(lambda old, new: write(old, new, place), state.rollout, batch)
        full = place == self.rollout_steps - 1
        return PQNState(when(full, lambda old: self.update(old, rollout, key), learner), rollout)

    def targets(self, learner: Learner, rollout: Transition) -> jax.Array:
        """Q(λ) returns `[T, E]`, bootstrapped from each step's true successor."""

        def best_values(obs: jax.Array) -> jax.Array:
            return jnp.max(self.batch_q_values(learner.params, obs), -1)

        batches = rollout.next_obs.reshape(-1, self.batch_size, *self.spec.obs_shape)
        next_value = lax.map(best_values, batches).reshape(rollout.reward.shape)
        discount = targets.discount_of(rollout.terminated, self.gamma)
        return targets.lambda_returns(
            rollout.reward, discount, next_value, rollout.done, self.trace_decay
        )

    def update(self, learner: Learner, rollout: Transition, key: jax.Array) -> Learner:
        """Regress on the rollout's λ-returns, in shuffled batches."""
        data = rollout.obs, rollout.action, self.targets(learner, rollout)
        data = jax.tree.map(lambda field: field.reshape(-1, *field.shape[2:]), data)

        def epoch(number: jax.Array, learner: Learner) -> Learner:
            epoch_key = random.fold(key, number)
            order = jnp.argsort(random.bits(epoch_key, data[1].shape)).reshape(-1, self.batch_size)

            def fit(index: jax.Array, learner: Learner) -> Learner:
                obs, action, wanted = (rows(field, read(order, index)) for field in data)

                def objective(outputs: jax.Array) -> tuple[jax.Array, jax.Array]:
                    return sample_losses(self.loss, outputs[:, 0], wanted), wanted - outputs[:, 0]

                return self._descend(
                    learner, random.fold(epoch_key, index), obs, action, objective
                )[0]

            return repeat(len(order), fit, learner)

        return repeat(self.epochs, epoch, learner)

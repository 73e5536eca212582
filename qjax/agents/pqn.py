"""PQN (Gallici et al., 2025): parallel environments and Q(λ), with no replay and no target."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qjax.agents.deep import DeepAgent, Learner, Params
from qjax.core import Environment, HostEnv, Transition
from qjax.errors import InputError
from qjax.parts import policies, random
from qjax.parts.control import pick, repeat, stacked_zeros, when
from qjax.parts.explorations import EpsilonGreedy, Exploration
from qjax.parts.heads import Head, Scalar
from qjax.parts.inputs import is_image
from qjax.parts.networks import BuiltIn, Network
from qjax.parts.targets import discount_of, lambda_returns
from qjax.parts.units import divided
from qjax.schedules import Clock, Schedule
from qjax.settings import count, rate, static
from qjax.types import Array, Key, Legal, Memory

_FOR_PICTURES = {
    "num_envs": 128,
    "batch_size": 128,
    "hidden": 128,
    "gamma": 0.99,
    "epsilon": "linear(1, 0.05, 10%)",
}


class Step(NamedTuple):
    """One step of each environment, with the values that its target will need."""

    obs: Memory
    action: Array
    legal: Legal
    reward: Array
    discount: Array
    done: Array
    value: Array  # of `obs`
    next_value: Array  # of the true successor, where the next step's `value` is not that


class PQNState(NamedTuple):
    """What PQN carries from step to step."""

    learner: Learner
    rollout: Step  # [T, E]


class PQN(DeepAgent):
    """Fill a short rollout from every environment, then take a few passes over it."""

    gamma: Any = None
    anneal: float = 1.0
    num_envs: int = 16
    normalize: Any = None
    scale_rewards: bool = True
    network: Network = BuiltIn(layer_norm=True)
    head: Head = Scalar(loss="squared")
    exploration: Exploration = EpsilonGreedy(epsilon=Schedule(1.0, 0.2, 20.0, "%"))  # type: ignore[arg-type]
    rollout_steps: int = static(32, "steps of each environment between updates", low=1, high=2**16)
    epochs: int = count(2, "passes over each rollout", low=1, high=10_000)
    trace_decay: float = rate(0.65, "λ", low=0, high=1)

    def observe(self, state: PQNState, key: Key, transition: Transition, clock: Clock) -> PQNState:
        params, place = state.learner.params, clock.step // self.num_envs % self.rollout_steps
        is_last = place == self.rollout_steps - 1
        # The network stands still during a rollout, so its targets can use the values it acted on.
        value = self.best_values(params, transition.obs, transition.legal)
        next_value = when(
            is_last | jnp.any(transition.truncated & ~transition.terminated),
            lambda _: self.best_values(params, transition.next_obs, transition.next_legal),
            jnp.zeros_like(value),
        )
        learner, new = self.take_in(state.learner, transition)
        discount = discount_of(new.terminated, self.gamma)
        step = Step(
            new.obs, new.action, new.legal, new.reward, discount, new.done, value, next_value
        )
        rollout = jax.tree.map(lambda old, row: old.at[place].set(row), state.rollout, step)
        return PQNState(when(is_last, lambda old: self.learn(old, rollout, key), learner), rollout)

    def best_values(self, params: Params, obs: Memory, legal: Legal) -> Array:
        """max Q `[E]` in each environment."""

        def best(obs: Memory, legal: Legal) -> Array:
            return jnp.max(policies.masked(self.q_values(params, obs), legal))

        return self.each_env(best, obs, legal)

    def targets(self, params: Params, rollout: Step) -> Array:
        """Q(λ) returns `[T, E]` in the network's units, from each step's true successor."""
        following = jnp.concatenate([rollout.value[1:], rollout.next_value[-1:]])
        next_value = jnp.where(rollout.done, rollout.next_value, following)
        returns = lambda_returns(
            rollout.reward, rollout.discount, next_value, rollout.done, self.trace_decay
        )
        shift, scale = self.units(params)
        return divided(returns - shift, scale)

    def learn(self, learner: Learner, rollout: Step, key: Key) -> Learner:
        """Regress on the rollout's λ-returns, in shuffled batches."""
        data = rollout, self.targets(learner.params, rollout)[..., None]
        data = jax.tree.map(lambda field: field.reshape(-1, *field.shape[2:]), data)
        batches = self.rollout_steps * self.num_envs // self.batch_size

        def epoch(number: Array, learner: Learner) -> Learner:
            epoch_key = random.fold(key, number)
            order = random.shuffled_rows(epoch_key, batches, self.batch_size)

            def fit(index: Array, learner: Learner) -> Learner:
                batch, targets = pick(data, order[index])
                return self.fit(learner, random.fold(epoch_key, -1 - index), batch, targets)[0]

            return repeat(batches, fit, learner)

        return repeat(self.epochs, epoch, learner)

    def init(self, key: Key) -> PQNState:
        learner = self.init_learner(key)
        obs, action, real, _, flag, _, legal, _ = self.blank_transition(learner.params)
        blank = Step(obs, action, legal, real, real, flag, real, real)
        return PQNState(learner, stacked_zeros(blank, self.rollout_steps, self.num_envs))

    def settings_for(self, env: Environment) -> dict[str, Any]:
        return _FOR_PICTURES if is_image(env.spec()) and not isinstance(env, HostEnv) else {}

    def budget_for(self, env: Environment) -> tuple[int, str]:
        return max(env.recommended.deep_steps, 500_000), "steps"

    def check(self) -> None:
        if not isinstance(self.head, Scalar):
            raise InputError("λ-returns are single numbers, so pqn needs head=scalar")
        if self.rollout_steps * self.num_envs % self.batch_size:
            raise InputError(
                f"batch_size {self.batch_size} must divide the rollout of"
                f" rollout_steps × num_envs = {self.rollout_steps * self.num_envs}"
            )

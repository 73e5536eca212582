"""DQN (Mnih et al., 2015). Its ablations, ConvNetJS and Rainbow fill its slots differently."""

import math
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from qjax.agents.deep import DeepAgent, Learner, Params
from qjax.core import Environment, Transition
from qjax.errors import InputError
from qjax.parts import random
from qjax.parts.bootstraps import Bootstrap, Greedy
from qjax.parts.control import crossings, repeat
from qjax.parts.frames import StoredFrames
from qjax.parts.replays import Experience, Replay, Uniform
from qjax.parts.target_rules import Periodic, TargetRule
from qjax.parts.units import divided
from qjax.parts.windows import Windows
from qjax.rules import is_traced
from qjax.schedules import Clock
from qjax.settings import count, static
from qjax.slots import Switch, slot
from qjax.spec import Spec
from qjax.types import Array, Key, State, Whole

_LARGE_FRAME = 256  # numbers; stacks of smaller ones are stored whole


class DQNState(NamedTuple):
    """What a DQN carries from step to step."""

    learner: Learner
    target: State
    replay: State


class DQN(DeepAgent):
    """Deep Q-learning. The defaults are the article's settings for CartPole."""

    bootstrap: Bootstrap = slot(Greedy(), "which policy values the next state")
    replay: Replay = slot(Uniform(), "where batches come from")
    target: TargetRule = slot(Periodic(), "which network the bootstrap uses")
    n_step: int = static(
        1,
        "rewards summed before bootstrapping; auto follows the time limit",
        low=1,
        high=1000,
        auto=True,
    )
    learning_starts: int = count(0, "environment steps before the first update; at least a batch")
    train_period: int = count(1, "environment steps between rounds of updates", low=1)
    updates_per_round: int = count(1, "updates in each round", low=1, high=10_000)

    switches: ClassVar = {
        "distributional": Switch("head", "scalar", "categorical", "learn a distribution (C51)")
    }

    # The article's loop, line by line. `DeepAgent.act` is its first: pick a by ε-greedy on Q(s).

    def observe(self, state: DQNState, key: Key, transition: Transition, clock: Clock) -> DQNState:
        """Store the transition, learn from a batch, and now and then renew the target network."""
        strayed = self.strayed(state.learner)
        learner, step = self.take_in(state.learner, transition)
        # Store (s, a, r, s', done) in D.
        state = DQNState(
            learner, state.target, self.buffer.add(state.replay, step, strayed, clock.step)
        )
        state = repeat(
            self.updates_due(clock), lambda i, s: self.learn(s, random.fold(key, i)), state
        )
        # Every C steps, θ⁻ ← θ.
        target = self.target.after_steps(
            state.target, state.learner.params, clock.step, self.num_envs
        )
        return state._replace(target=target)

    def learn(self, state: DQNState, key: Key) -> DQNState:
        """One update."""
        online = state.learner.params
        # Sample a batch from D.
        batch, slots, weights = self.buffer.sample(state.replay, key, self.batch_size)
        # y = r + γ max Q(s', a'; θ⁻), or r if done.
        targets = self.targets(online, self.target.params(state.target, online), batch, key)
        # Take a gradient step on the loss between y and Q(s, a; θ).
        learner, errors = self.fit(state.learner, random.fold(key, 0), batch, targets, weights)
        target = self.target.after_update(state.target, learner.params)
        return DQNState(learner, target, self.buffer.prioritize(state.replay, slots, errors))

    def targets(self, online: Params, target: Params, batch: Experience, key: Key) -> Array:
        """The bootstrap rule picks the next actions, and the head makes a target of them."""
        rule, key = self.bootstrap, random.fold(key, 1)
        next_outputs = self.outputs(target, batch.next_obs, key)
        next_q = self.scaled_values(target, next_outputs, batch.next_legal)
        if rule.double:
            chooser = self.outputs(online, batch.next_obs, random.fold(key, -1))
            next_q = self.scaled_values(online, chooser, batch.next_legal)
        q = self.scaled_values(target, self.outputs(target, batch.obs, key), batch.legal)
        bonus = jax.vmap(rule.reward_bonus)(q, batch.action)
        bonus += batch.discount * jax.vmap(rule.value_bonus)(next_q)
        reward = batch.reward + self.reward_scale(target) * bonus
        # The two networks may measure in different units.
        new, old = self.units(online), self.units(target)
        reward = divided(reward + batch.discount * old.shift - new.shift, new.scale)
        discount = divided(batch.discount * old.scale, new.scale)
        return self.head.targets(next_outputs, jax.vmap(rule.chances)(next_q), reward, discount)

    def updates_due(self, clock: Clock) -> Array:
        """How many updates follow the step that began at `clock`."""
        steps = clock.step + self.num_envs
        ready = (self.buffer.stored_after(steps) >= self.batch_size) & (
            steps >= self.learning_starts
        )
        rounds = crossings(clock.step, self.num_envs, self.train_period)
        return jnp.where(ready, rounds * self.updates_per_round, 0)

    @property
    def buffer(self) -> Windows | StoredFrames:
        """The replay, wrapped to take single steps."""
        windows, spec = Windows(self.replay, self.n_step, self.num_envs, self.gamma), self.spec
        is_stack = (
            spec.frame_stack or self.history > 1 and math.prod(spec.obs_shape) >= _LARGE_FRAME
        )
        return StoredFrames(windows) if is_stack and self.num_envs == 1 else windows

    @property
    def widens_gaps(self) -> bool:
        return self.bootstrap.widens_gaps

    def settle(self, spec: Spec, time_limit: Whole, steps: int) -> Self:
        settled = super().settle(spec, time_limit, steps)
        if self.n_step is not None:
            return settled
        # In a longer episode, a reward has further to travel back.
        limit = 0 if is_traced(time_limit) else int(time_limit)
        return settled.replace(n_step=min(max(limit // 128, 3), 8))

    def init(self, key: Key) -> DQNState:
        learner = self.init_learner(key)
        replay = self.buffer.init(self.blank_transition(learner.params), self.batch_size)
        return DQNState(learner, self.target.init(learner.params), replay)

    def start_from(self, state: DQNState, params: Params) -> DQNState:
        learner = state.learner._replace(params=params)
        return state._replace(learner=learner, target=self.target.init(params))

    def budget_for(self, env: Environment) -> tuple[int, str]:
        """An agent that skips updates needs as many more steps, up to 200,000."""
        usual = env.recommended.deep_steps
        return max(usual, min(usual * self.train_period, 200_000)), "steps"

    def check(self) -> None:
        for name in ("batch_size", "num_envs"):
            if getattr(self, name) > self.replay.replay_size:
                raise InputError(
                    f"{name} {getattr(self, name)} is larger than"
                    f" replay_size {self.replay.replay_size}"
                )

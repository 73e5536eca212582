"""What the deep agents share: a Q-network, exploration with it, and a gradient step on it."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from qjax.core import Agent, Environment, Transition
from qjax.errors import InputError
from qjax.parts import policies, random
from qjax.parts.control import pick, when
from qjax.parts.diagnostics import Diagnostics
from qjax.parts.explorations import EpsilonGreedy, Exploration
from qjax.parts.heads import Head, Scalar
from qjax.parts.inputs import Normalizer, encode, is_image, side_by_side
from qjax.parts.networks import BuiltIn, Network, Wanted
from qjax.parts.optimizers import Adam, Optimizer, kernel_decay
from qjax.parts.units import RewardStatistics, Units, divided
from qjax.parts.windows import slide
from qjax.schedules import Clock
from qjax.settings import number, rate, static
from qjax.slots import slot
from qjax.spec import Spec
from qjax.types import Array, Key, Legal, Memory, Observation, Real, State, Tree, Whole

MAX_ONE_HOT = 100_000
_LONGEST_HORIZON = 200
_TARGET_COPIES = 1000  # in a run


class Params(NamedTuple):
    """All that it takes to value an observation."""

    variables: Tree
    normalizer: Tree  # one for each array of the observation, or None
    rewards: RewardStatistics | None = None


class Learner(NamedTuple):
    """A network in training."""

    params: Params
    optimizer: State
    updates: Array
    diagnostics: Diagnostics
    habits: State  # the exploration's, in each environment


def _is_normalizer(node: Tree) -> bool:
    return isinstance(node, Normalizer)


class DeepAgent(Agent):
    """An agent whose values come from a Flax network trained with optax."""

    learning_rate: float = 1e-3
    gamma: float = rate(0.99, "discount; auto follows the time limit", low=0, high=1, auto=True)
    anneal: float = number(
        0.0, "share of the learning rate that fades out linearly over the run", low=0, high=1
    )
    batch_size: int = static(32, "transitions in each update", low=1, high=2**20)
    num_envs: int = static(1, "environments stepped at once in each run", low=1, high=2**16)
    history: int = static(1, "how many of the latest observations it sees", low=1, high=1000)
    normalize: bool = static(
        False, "standardise inputs by running statistics; auto, unless one-hot or pixels", auto=True
    )
    scale_rewards: bool = static(False, "learn in units of the rewards' running size")
    clip_rewards: bool = static(False, "learn from rewards cut to [−1, 1]")
    clip_gradients: bool = static(False, "limit the gradient's global norm")
    max_gradient_norm: float = rate(
        10.0, "that limit", positive=True, needs=("clip_gradients", True)
    )
    weight_decay: bool = static(False, "penalise the squares of the kernels")
    l2: float = rate(
        1e-3, "that penalty, for the batch's summed loss", low=0, needs=("weight_decay", True)
    )
    network: Network = slot(BuiltIn(), "or your own Flax network")
    head: Head = slot(Scalar(), "what the network's outputs mean")
    exploration: Exploration = slot(EpsilonGreedy(), "how actions are drawn")
    optimizer: Optimizer = slot(Adam(), "or a function learning_rate → optax optimizer")

    def budget_for(self, env: Environment) -> tuple[int, str]:
        return env.recommended.deep_steps, "steps"

    def settle(self, spec: Spec, time_limit: Whole, steps: int) -> Self:
        changes: dict[str, Real] = {}
        if self.gamma is None:
            horizon = jnp.where(time_limit > 0, jnp.clip(time_limit, 10, _LONGEST_HORIZON), 100)
            gamma = 1 - 1 / horizon
            changes["gamma"] = (
                gamma if isinstance(gamma, jax.core.Tracer) else round(float(gamma), 6)
            )
        if self.normalize is None:
            are_pixels = is_image(spec) and spec.obs_dtype in ("uint8", "bool")
            changes["normalize"] = not (spec.num_states or are_pixels)
        if getattr(self, "target_period", 1) is None:
            changes["target_period"] = min(max((steps or 100_000) // _TARGET_COPIES, 10), 1000)
        return self.replace(**changes)

    def bind(self, spec: Spec, time_limit: Whole = 0, steps: int = 0) -> Self:
        if sum(spec.factors or (spec.num_states,)) > MAX_ONE_HOT:
            raise InputError(f"one-hot inputs are limited to {MAX_ONE_HOT:,} states")
        return super().bind(spec, time_limit, steps)

    def at(self, clock: Clock) -> Self:
        now = super().at(clock)
        return now.replace(learning_rate=now.learning_rate * (1 - now.anneal * clock.progress))

    @property
    def has_memory(self) -> bool:
        return self.history > 1 or type(self).next_memory is not DeepAgent.next_memory

    def first_memory(self, params: Params, obs: Observation) -> Memory:
        return (
            obs if self.history == 1 else jax.tree.map(lambda x: jnp.stack([x] * self.history), obs)
        )

    def next_memory(
        self, params: Params, memory: Memory, action: Array, obs: Observation
    ) -> Memory:
        return obs if self.history == 1 else slide(memory, obs)

    def blank_transition(self, params: Params) -> Transition:
        """Zeros, shaped like one transition."""
        memory = self.first_memory(params, jax.tree.map(jnp.asarray, self.spec.blank_obs()))
        legal = jnp.zeros(self.spec.num_actions, bool) if self.spec.masked else None
        flag = jnp.bool_(False)
        return Transition(memory, jnp.int32(0), jnp.float32(0), memory, flag, flag, legal, legal)

    def raw_inputs(self, obs: Memory) -> Tree:
        """A batch as the network's floats, before any normalising."""

        def floats(spec: Spec, x: Array) -> Array:
            if self.history == 1:
                return self.network.arrange(encode(spec, x))
            frames = self.network.arrange(encode(spec, x.reshape(-1, *x.shape[2:])))
            return side_by_side(frames.reshape(*x.shape[:2], *frames.shape[1:]))

        leaves, structure = jax.tree.flatten(obs)
        return jax.tree.unflatten(structure, map(floats, self.spec.parts or [self.spec], leaves))

    def inputs(self, params: Params, obs: Memory) -> Tree:
        """What the network is given for a batch."""
        inputs = self.raw_inputs(obs)
        if params.normalizer is None:
            return inputs
        return jax.tree.map(Normalizer.__call__, params.normalizer, inputs, is_leaf=_is_normalizer)

    @property
    def wanted(self) -> Wanted:
        """What the other parts ask of the network."""
        return Wanted(self.head.width(self.spec.num_actions), self.exploration.weight_noise())

    def init_variables(self, key: Key, inputs: Tree) -> Tree:
        """The network's first variables."""
        return self.network.init(key, inputs, self.wanted)

    def init_learner(self, key: Key) -> Learner:
        """A fresh network and optimizer."""
        blank = DeepAgent.first_memory(self, None, self.spec.blank_obs())  # type: ignore[arg-type]
        inputs = self.raw_inputs(jax.tree.map(lambda x: jnp.asarray(x)[None], blank))
        variables = self.init_variables(key, inputs)
        normalizer = jax.tree.map(lambda x: Normalizer.empty(x.shape[1:]), inputs)
        watches = self.scale_rewards or self.head.watches_rewards
        rewards = RewardStatistics.empty(self.num_envs) if watches else None
        params = Params(variables, normalizer if self.normalize else None, rewards)
        optimizer = self.at(Clock()).optax_optimizer().init(variables["params"])
        keys = random.split(random.fold(key, -1), self.num_envs)
        habits = jax.vmap(self.exploration.first_habit)(keys)
        return Learner(params, optimizer, jnp.int32(0), Diagnostics.empty(), habits)

    def outputs(self, params: Params, obs: Memory, key: Key | None = None) -> Array:
        """The head's outputs `[B, A, K]` for a batch. A key turns any noise on."""
        key = None if self.wanted.noise_scale is None else key
        raw, _ = self.network.apply(
            params.variables, self.inputs(params, obs), self.wanted, key, False
        )
        return self.head.by_action(raw)

    def reward_scale(self, params: Params) -> Real:
        """The unit that exploration and the bootstrap rule see values in."""
        return params.rewards.scale if self.scale_rewards and params.rewards else 1.0

    def units(self, params: Params) -> Units:
        """What the head's values are measured in."""
        return self.head.units(params.rewards, Units(scale=self.reward_scale(params)))

    def scaled_values(self, params: Params, outputs: Array, legal: Legal = None) -> Array:
        """Action values `[B, A]` in units of `reward_scale`, with illegal actions at −inf."""
        (shift, scale), unit = self.units(params), self.reward_scale(params)
        stretch = jnp.where(scale > 0, divided(scale, unit), 1)
        return policies.masked(divided(shift, unit) + stretch * self.head.values(outputs), legal)

    def params(self, state: State) -> Params:
        return state.learner.params

    def batch_q_values(self, params: Params, obs: Memory) -> Array:
        shift, scale = self.units(params)
        return shift + scale * self.head.values(self.outputs(params, obs))

    def q_values(self, params: Params, obs: Memory) -> Array:
        return self.batch_q_values(params, jax.tree.map(lambda x: jnp.asarray(x)[None], obs))[0]

    def acting_values(self, params: Params, obs: Memory, legal: Legal, key: Key | None) -> Array:
        """The values `[A]` that exploration draws from."""
        outputs = self.outputs(params, jax.tree.map(lambda x: jnp.asarray(x)[None], obs), key)
        return policies.masked(self.scaled_values(params, outputs)[0], legal)

    def act(self, state: State, key: Key, obs: Memory, legal: Legal = None) -> Array:
        q = self.acting_values(self.params(state), obs, legal, random.fold(key, 0))
        return self.exploration.follow(pick(state.learner.habits, 0), key, q)

    def state_in(self, state: State, env: Whole) -> State:
        if self.num_envs == 1 or type(self.exploration).follow is Exploration.follow:
            return state
        habits = pick(state.learner.habits, jnp.asarray(env)[None])
        return state._replace(learner=state.learner._replace(habits=habits))

    def strayed(self, learner: Learner) -> Array:
        """Where `[E]` the step about to be taken in is known to have explored."""
        strays = jax.vmap(self.exploration.strays, axis_size=self.num_envs)
        return jnp.asarray(strays(learner.habits))

    def metrics(self, state: State) -> dict[str, Real]:
        return state.learner.diagnostics.averages()

    def each_env(self, function: Callable[..., Tree], *inputs: Tree) -> Tree:
        """`function` of a transition's fields, as `act` is called, with an `[E]` axis in front."""
        if self.num_envs > 1:
            return jax.vmap(function)(*inputs)
        return jax.tree.map(lambda field: jnp.asarray(field)[None], function(*inputs))

    def take_in(self, learner: Learner, transition: Transition) -> tuple[Learner, Transition]:
        """Count a step into the running statistics, and give it an `[E]` axis."""
        step, params = self.each_env(lambda same: same, transition), learner.params
        if self.clip_rewards:
            step = step._replace(reward=jnp.clip(step.reward, -1, 1))
        if params.normalizer is not None:
            update = functools.partial(jax.tree.map, Normalizer.update, is_leaf=_is_normalizer)
            params = params._replace(
                normalizer=update(params.normalizer, self.raw_inputs(step.obs))
            )
        if params.rewards is not None:
            rewards = params.rewards.update(step.reward, step.terminated, self.gamma)
            params = params._replace(rewards=rewards)
        habits = jax.vmap(self.exploration.next_habit)(learner.habits, step)
        return learner._replace(params=params, habits=habits), step

    def optax_optimizer(self) -> optax.GradientTransformation:
        """The optimizer, behind any clipping and weight decay."""
        clip = [optax.clip_by_global_norm(self.max_gradient_norm)] * self.clip_gradients
        decay = [kernel_decay(self.l2 / self.batch_size)] * self.weight_decay
        return optax.chain(*clip, *decay, self.optimizer.build(self.learning_rate))

    def training_outputs(self, params: Params, obs: Memory, key: Key) -> tuple[Array, Tree]:
        """As `outputs` while learning, and the network's variables with its statistics moved on."""
        inputs = self.inputs(params, obs)
        raw, variables = self.network.apply(params.variables, inputs, self.wanted, key, True)
        return self.head.by_action(raw), variables

    def fit(
        self, learner: Learner, key: Key, batch: Tree, targets: Array, weights: Real = 1.0
    ) -> tuple[Learner, Array]:
        """One optimizer step that moves the outputs for `batch.action` at `batch.obs` towards
        `targets`. Returns each sample's error too."""
        params, targets = learner.params, jax.lax.stop_gradient(targets)
        is_taken = batch.action.reshape(-1, 1) == jnp.arange(self.spec.num_actions)[None]

        def mean_loss(trained: Tree) -> tuple[Array, Tree]:
            now = params._replace(variables={**params.variables, "params": trained})
            outputs, variables = self.training_outputs(now, batch.obs, key)
            taken = jnp.sum(jnp.where(is_taken[..., None], outputs, 0), 1)
            return jnp.mean(weights * self.head.losses(taken, targets)), (outputs, taken, variables)

        trained = params.variables["params"]
        (loss, (outputs, taken, variables)), grads = jax.value_and_grad(mean_loss, has_aux=True)(
            trained
        )
        steps, optimizer = self.optax_optimizer().update(grads, learner.optimizer, trained)
        variables = {**variables, "params": optax.apply_updates(trained, steps)}

        def measure(diagnostics: Diagnostics) -> Diagnostics:
            q = self.units(params).scale * self.head.values(outputs)
            legal = None if batch.legal is None else batch.legal.reshape(q.shape)
            return diagnostics.measure(grads, policies.masked(q, legal))

        diagnostics = learner.diagnostics.with_loss(loss, learner.updates)
        diagnostics = when(Diagnostics.is_due(learner.updates), measure, diagnostics)
        params = params._replace(variables=variables)
        updates = optax.safe_increment(learner.updates)
        return Learner(params, optimizer, updates, diagnostics, learner.habits), self.head.errors(
            taken, targets
        )

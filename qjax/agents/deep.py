"""What DQN and PQN share: a Q-network, exploration with it, and a gradient step on it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from qjax.core import Agent, Spec, Transition
from qjax.errors import InputError
from qjax.parts import optimizers, policies, random
from qjax.parts.custom_networks import CustomNetwork
from qjax.parts.inputs import Normalizer, encode
from qjax.parts.losses import LOSSES
from qjax.parts.networks import CONVOLUTIONS, INITIALIZERS, QNetwork
from qjax.schedules import Clock, Schedule
from qjax.settings import number, rate, static

MAX_ONE_HOT = 100_000
_BUILT_IN = ("network", None)


class Params(NamedTuple):
    """All that it takes to value an observation."""

    variables: Any
    normalizer: Normalizer | None


class Learner(NamedTuple):
    """A network in training."""

    params: Params
    optimizer: Any
    loss: jax.Array  # a moving average over about 100 updates
    updates: jax.Array


class DeepAgent(Agent):
    """An agent whose values come from a Flax network trained with optax."""

    learning_rate: float = 1e-3
    anneal: float = number(
        0.0, "share of the learning rate that fades out linearly over the run", low=0, high=1
    )
    batch_size: int = static(32, "transitions in each update", low=1, high=2**20)
    num_envs: int = static(1, "environments stepped at once in each run", low=1, high=2**16)
    exploration: str = static(
        "epsilon", "how actions are drawn", choices=("epsilon", "softmax", "noisy")
    )
    epsilon: Any = rate(
        Schedule(1.0, 0.05, 10_000.0),
        "chance of a random action",
        low=0,
        high=1,
        needs=("exploration", "epsilon"),
    )
    temperature: float = rate(
        1.0, "softmax temperature", positive=True, needs=("exploration", "softmax")
    )
    noise_scale: float = number(
        0.5, "initial noise of noisy layers", low=0, needs=("exploration", "noisy")
    )
    network: Any = static(None, "your own Flax network, in place of the built-in one")
    hidden: tuple[int, ...] = static((64, 64), "widths of the ReLU layers", low=1, needs=_BUILT_IN)
    convolutions: str = static(
        "auto",
        "layers in front; auto picks by the image's size",
        choices=("auto", *CONVOLUTIONS),
        needs=_BUILT_IN,
    )
    layer_norm: bool = static(False, "LayerNorm before each ReLU", needs=_BUILT_IN)
    initializer: str = static(
        "lecun", "how weights start", choices=tuple(INITIALIZERS), needs=_BUILT_IN
    )
    dueling: bool = static(False, "separate value and advantage outputs")
    normalize: bool = static(False, "standardise observations by running statistics")
    clip_rewards: bool = static(False, "learn from rewards cut to [−1, 1]")
    loss: Any = static(
        "huber", "or a function (prediction, target) → losses", "object", choices=tuple(LOSSES)
    )
    optimizer: Any = static(
        "adam",
        "or a function learning_rate → optax optimizer",
        "object",
        choices=("adam", "sgd", "rmsprop"),
    )
    adam_epsilon: float = number(1e-8, "Adam's ε", positive=True, needs=("optimizer", "adam"))
    momentum: float = rate(0.9, "SGD's momentum", low=0, high=1, needs=("optimizer", "sgd"))
    clip_gradients: bool = static(False, "limit the gradient's global norm")
    max_gradient_norm: float = rate(
        10.0, "that limit", positive=True, needs=("clip_gradients", True)
    )
    weight_decay: bool = static(False, "penalise the squares of the kernels")
    l2: float = rate(
        1e-3, "that penalty, for the batch's summed loss", low=0, needs=("weight_decay", True)
    )

    def check(self) -> None:
        if isinstance(self.optimizer, optax.GradientTransformation):
            raise InputError(
                "optimizer must be a function of the learning rate, such as optax.lion;"
                " a built one would ignore learning_rate"
            )
        for name in ("loss", "optimizer"):
            if not (isinstance(getattr(self, name), str) or callable(getattr(self, name))):
                raise InputError(f"{name} must be a name or a function")
        if self.network is not None and self.exploration == "noisy":
            raise InputError(
                "noisy exploration needs the built-in network; set exploration=epsilon"
            )

    def bind(self, spec: Spec) -> Self:
        if sum(spec.factors or (spec.num_states,)) > MAX_ONE_HOT:
            raise InputError(f"one-hot inputs are limited to {MAX_ONE_HOT:,} states")
        bound = super().bind(spec)
        shape = bound._input_shape()
        side = min(shape[:2]) if len(shape) == 3 else 0
        for _, window, stride in bound._convolutions():
            if side < window:
                raise InputError(f"convolutions={self.convolutions} do not fit inputs of {shape}")
            side = (side - window) // stride + 1
        return bound

    def at(self, clock: Clock) -> Self:
        now = super().at(clock)
        return now.replace(learning_rate=now.learning_rate * (1 - now.anneal * clock.progress))

    @property
    def num_atoms(self) -> int:
        """Outputs for each action."""
        return 1

    def _input_shape(self) -> tuple[int, ...]:
        return jax.eval_shape(lambda obs: encode(self.spec, obs), self.spec.blank_obs(1)).shape[1:]

    def _convolutions(self) -> tuple[tuple[int, int, int], ...]:
        if self.convolutions != "auto":
            return CONVOLUTIONS[self.convolutions]
        shape = self._input_shape()
        side = min(shape[:2]) if len(shape) == 3 and self.network is None else 0
        return CONVOLUTIONS["nature" if side >= 36 else "minatar" if side >= 3 else "none"]

    def _network(self) -> QNetwork | CustomNetwork:
        if self.network is not None:
            return CustomNetwork(self.network, self.spec.num_actions, self.num_atoms, self.dueling)
        return QNetwork(
            self.spec.num_actions,
            self.hidden,
            self._convolutions(),
            self.num_atoms,
            self.dueling,
            self.layer_norm,
            self.noise_scale if self.exploration == "noisy" else None,
            self.initializer,
        )

    def _optimizer(self) -> optax.GradientTransformation:
        named: dict[str, Callable[[Any], optax.GradientTransformation]] = {
            "adam": lambda size: optimizers.adam(size, eps=self.adam_epsilon),
            "sgd": lambda size: optax.sgd(size, self.momentum),
            "rmsprop": lambda size: optax.rmsprop(size, decay=0.95, eps=0.01, centered=True),
        }
        chain = [named.get(self.optimizer, self.optimizer)(self.learning_rate)]
        if self.weight_decay:
            chain.insert(0, optimizers.kernel_decay(self.l2 / self.batch_size))
        if self.clip_gradients:
            chain.insert(0, optimizers.clip_by_norm(self.max_gradient_norm))
        return optax.chain(*chain)

    def init_learner(self, key: jax.Array) -> Learner:
        """A fresh network and optimizer."""
        shape = self._input_shape()
        variables = self._network().init(key, jnp.zeros((1, *shape), jnp.float32))
        params = Params(variables, Normalizer.empty(shape) if self.normalize else None)
        optimizer = self.at(Clock())._optimizer().init(variables["params"])
        return Learner(params, optimizer, jnp.float32(0), jnp.int32(0))

    def _forward(
        self, params: Params, obs: jax.Array, key: jax.Array | None = None, train: bool = False
    ) -> tuple[jax.Array, Any]:
        """Outputs `[B, A, atoms]` and the network's variables. A key turns any noise on."""
        inputs = encode(self.spec, obs)
        if params.normalizer is not None:
            inputs = params.normalizer(inputs)
        network = self._network()
        if isinstance(network, CustomNetwork):
            return network.apply(params.variables, inputs, key, train)
        outputs: Any = network.apply(params.variables, inputs, key)
        return outputs, params.variables

    def _values(self, outputs: jax.Array) -> jax.Array:
        """Action values `[B, A]` from the network's outputs."""
        return outputs[..., 0]

    def params(self, state: Any) -> Params:
        return state.learner.params

    def batch_q_values(self, params: Params, obs: Any) -> jax.Array:
        return self._values(self._forward(params, obs)[0])

    def q_values(self, params: Params, obs: Any) -> jax.Array:
        return self.batch_q_values(params, jnp.asarray(obs)[None])[0]

    def metrics(self, state: Any) -> dict[str, jax.Array]:
        learner = state.learner
        return {"loss": jnp.where(learner.updates > 0, learner.loss, jnp.nan)}

    def act(self, state: Any, key: jax.Array, obs: Any) -> jax.Array:
        noise_key = random.fold(key, 0) if self.exploration == "noisy" else None
        q = self._values(self._forward(self.params(state), jnp.asarray(obs)[None], noise_key)[0])[0]
        if self.exploration == "softmax":
            return policies.softmax(key, q, self.temperature)
        return policies.epsilon_greedy(key, q, self.epsilon if noise_key is None else 0)

    def _take_in(self, learner: Learner, transition: Transition) -> tuple[Learner, Transition]:
        """Count the observations into the normaliser, and give the transition an `[E]` axis."""
        batch = jax.tree.map(jnp.asarray, transition)
        if self.num_envs == 1:
            batch = jax.tree.map(lambda field: field[None], batch)
        if self.clip_rewards:
            batch = batch._replace(reward=jnp.clip(batch.reward, -1, 1))
        if learner.params.normalizer is not None:
            normalizer = learner.params.normalizer.update(encode(self.spec, batch.obs))
            learner = learner._replace(params=learner.params._replace(normalizer=normalizer))
        return learner, batch

    def _descend(
        self,
        learner: Learner,
        key: jax.Array,
        obs: jax.Array,
        action: jax.Array,
        objective: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    ) -> tuple[Learner, jax.Array]:
        """One optimizer step on `objective`, which maps the taken actions' outputs `[B, atoms]`
        to losses and errors `[B]`. Returns the errors too."""
        taken = action[:, None] == jnp.arange(self.spec.num_actions)[None]

        def mean_loss(weights: Any) -> tuple[jax.Array, Any]:
            variables = {**learner.params.variables, "params": weights}
            outputs, variables = self._forward(
                learner.params._replace(variables=variables), obs, key, True
            )
            losses, errors = objective(jnp.sum(jnp.where(taken[..., None], outputs, 0), 1))
            return jnp.mean(losses), (errors, variables)

        weights = learner.params.variables["params"]
        (loss, (errors, variables)), grads = jax.value_and_grad(mean_loss, has_aux=True)(weights)
        steps, optimizer = self._optimizer().update(grads, learner.optimizer, weights)
        variables = {**variables, "params": optax.apply_updates(weights, steps)}
        updates = optax.safe_increment(learner.updates)
        average = learner.loss + (loss - learner.loss) / jnp.minimum(updates, 100)
        params = learner.params._replace(variables=variables)
        return Learner(params, optimizer, average, jnp.asarray(updates)), errors

"""The `exploration` slot: how a learning agent draws its actions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from qjax.core import Transition
from qjax.parts import policies, random
from qjax.schedules import Schedule
from qjax.settings import count, number, rate
from qjax.slots import Part
from qjax.types import Array, Flag, Key, Real, State


class Exploration(Part):
    """Maps action values `[A]`, with −inf for illegal actions, to a policy."""

    def probabilities(self, q: Array) -> Array:
        """The chance `[A]` of each action."""
        raise NotImplementedError(f"{type(self).__name__} does not define probabilities(q)")

    def draw(self, key: Key, q: Array) -> Array:
        """An action with those chances."""
        return random.choice(key, self.probabilities(q))

    def weight_noise(self) -> Real | None:
        """The noise that the network's weights start with, if it explores through them."""
        return None

    def first_habit(self, key: Key) -> State:
        """What it keeps from step to step in one environment, if anything."""
        return None

    def next_habit(self, habit: State, step: Transition) -> State:
        """The same after `step`."""
        return habit

    def follow(self, habit: State, key: Key, q: Array) -> Array:
        """As `draw`, given that."""
        return self.draw(key, q)

    def strays(self, habit: State) -> Flag:
        """Whether this step is known to explore, so that no earlier return may count it."""
        return False


class EpsilonGreedy(Exploration, name="epsilon"):
    """Now and then an action at random, and otherwise the best."""

    epsilon: float = rate(Schedule(1.0, 0.05, 10_000.0), "chance of a random action", low=0, high=1)

    def probabilities(self, q: Array) -> Array:
        return policies.epsilon_greedy_probabilities(q, self.epsilon)

    def draw(self, key: Key, q: Array) -> Array:
        return policies.epsilon_greedy(key, q, self.epsilon)


class Habit(NamedTuple):
    """An exploring action under way, and how much the world has had to say."""

    words: Array  # of the key that draws the action
    left: Array  # steps to go with it
    draws: Array
    last_reward: Array
    events: Array


class Persistent(EpsilonGreedy, name="persistent"):
    """ε-greedy that keeps to a random action for a while (Dabney et al., 2021), but only as long as
    the rewards are too flat to steer by. Either way, it explores in a share ε of its steps."""

    longest_repeat: int = count(100, "most steps that an exploring action lasts", low=1)
    enough_events: int = count(50, "endings and changes of reward, after which none is repeated")

    def first_habit(self, key: Key) -> Habit:
        zero = jnp.int32(0)
        return Habit(jax.random.key_data(key)[-2:], zero, zero, jnp.float32(0), zero)

    def next_habit(self, habit: Habit, step: Transition) -> Habit:
        is_event = step.terminated | (step.reward != habit.last_reward)
        events = jnp.minimum(habit.events + is_event, self.enough_events)
        longest = jnp.where(events < self.enough_events, self.longest_repeat, 1)
        key = random.fold(random.from_words(habit.words), habit.draws)
        # A length of n or more has the chance 1/n, so the mean is a harmonic number.
        length = jnp.minimum(1 / (1 - random.uniform(key, (2,))[1]), longest).astype(jnp.int32)
        mean = jnp.where(longest > 1, jnp.log(longest + 0.5) + jnp.euler_gamma, 1)
        begins = random.uniform(key) * (self.epsilon + mean * (1 - self.epsilon)) < self.epsilon
        goes_on = (habit.left > 1) & ~step.done
        left = jnp.where(goes_on, habit.left - 1, begins * length)
        return Habit(habit.words, left, habit.draws + ~goes_on, step.reward, events)

    def follow(self, habit: Habit, key: Key, q: Array) -> Array:
        kept = random.fold(random.fold(random.from_words(habit.words), habit.draws), 0)
        words = jnp.where(self.strays(habit), *map(jax.random.key_data, (kept, key)))
        return policies.epsilon_greedy(random.from_words(words), q, jnp.float32(self.strays(habit)))

    def strays(self, habit: Habit) -> Array:
        return habit.left > 0


class Softmax(Exploration, name="softmax"):
    """Better actions more often."""

    temperature: float = rate(1.0, "softmax temperature", positive=True)

    def probabilities(self, q: Array) -> Array:
        return policies.softmax_probabilities(q, self.temperature)


class Noisy(Exploration, name="noisy"):
    """Greedy on a network with noisy weights (Fortunato et al., 2018)."""

    noise_scale: float = number(0.5, "initial noise of noisy layers", low=0)

    def probabilities(self, q: Array) -> Array:
        return policies.greedy_probabilities(q)

    def draw(self, key: Key, q: Array) -> Array:
        return policies.epsilon_greedy(key, q, 0.0)

    def weight_noise(self) -> Real:
        return self.noise_scale


class NoisyPersistent(Persistent, Noisy, name="noisy-persistent"):
    """Both, since noisy weights alone may never find a reward that is far away."""

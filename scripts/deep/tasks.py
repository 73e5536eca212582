"""Tasks as users bring them: each in its own units, and none like CartPole.

Most are finite underneath, so backward induction gives their random and best scores exactly. The
agent sees only what `observe` returns.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

import qjax


class Modelled(qjax.Env):
    """A state is a vector of digits below `sizes`, and a step draws one of `outcomes` evenly."""

    sizes: ClassVar[tuple[int, ...]]
    first: ClassVar[tuple[int, ...]]
    outcomes: ClassVar[int] = 1

    def move(self, state: jax.Array, action: jax.Array, luck: jax.Array) -> tuple[Any, Any, Any]:
        """The next state's digits, the reward, and whether that is the end."""
        raise NotImplementedError

    def observe(self, state: jax.Array) -> jax.Array:
        return state.astype(jnp.float32)

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jnp.array(self.first)
        return state, self.observe(state)

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> Any:
        digits, reward, ends = self.move(
            state, action, jax.random.randint(key, (), 0, self.outcomes)
        )
        state = jnp.array(digits, jnp.int32)
        return state, qjax.TimeStep(self.observe(state), jnp.float32(reward), ends)

    def tables(self) -> dict[str, Any]:
        """By the number of a state: `obs`, `legal [S, A]`, and the outcomes `[S, A, luck]`."""

        def number(digits: Any) -> jax.Array:
            return jnp.ravel_multi_index(tuple(map(jnp.int32, digits)), self.sizes, "clip")

        def entry(state: jax.Array, action: jax.Array, luck: jax.Array) -> dict[str, Any]:
            digits, reward, ends = self.move(state, action, luck)
            return {"successor": number(digits), "reward": reward, "ends": ends}

        for axes in ((None, None, 0), (None, 0, None), (0, None, None)):
            entry = jax.vmap(entry, axes)
        states = jnp.array(list(np.ndindex(self.sizes)))
        tables = entry(states, jnp.arange(self.num_actions), jnp.arange(self.outcomes))
        legal = jax.vmap(self.legal_actions)(states)
        tables["legal"] = np.ones((len(states), self.num_actions), bool) if legal is None else legal
        tables |= {"obs": jax.vmap(self.observe)(states), "first": number(self.first)}
        return jax.tree.map(np.asarray, tables | {"time_limit": self.time_limit})

    def action_values(self, choose: Any, steps: int, gamma: float = 1.0) -> Any:
        """With `steps` to go, if `choose(q, axis=1)` is what each later state is worth."""
        tables = self.tables()
        value = np.zeros(len(tables["obs"]))
        for _ in range(steps):
            later = gamma * ~tables["ends"] * value[tables["successor"]]
            q = np.ma.array((tables["reward"] + later).mean(2), mask=~tables["legal"])
            value = choose(q, axis=1).filled(0)
        return q

    def expected_return(self, choose: Any) -> float:
        values = choose(self.action_values(choose, self.time_limit), axis=1)
        return float(values[np.ravel_multi_index(self.first, self.sizes)])

    def bounds(self) -> tuple[float, float]:
        """The expected returns of random play, and of the best play that also knows the time."""
        return self.expected_return(np.ma.mean), self.expected_return(np.ma.max)

    def best_without_a_clock(self, gamma: float) -> float:
        """The expected return of the policy that is optimal for an endless run at `gamma`."""
        best = self.action_values(np.ma.max, round(20 / (1 - gamma)), gamma).argmax(1)
        return self.expected_return(lambda q, axis: q[np.arange(len(q)), best])


class Shop(Modelled):
    """Money in the thousands: order crates of two against a demand of 0 to 10."""

    sizes, first, outcomes = (31,), (0,), 11
    num_actions, time_limit = 8, 60

    def move(self, state: jax.Array, action: jax.Array, luck: jax.Array) -> Any:
        stock = jnp.minimum(state[0] + 2 * action, 30)
        left = jnp.maximum(stock - luck, 0)
        return [left], 400 * (stock - left) - 300 * action - 500 * (action > 0) - 25 * left, False


class Harbour(Modelled):
    """One small reward, far away: steer a drifting boat on a sea of 1,000 metres."""

    sizes, first, outcomes = (41, 41), (6, 10), 9
    num_actions, time_limit = 4, 100

    def observe(self, state: jax.Array) -> jax.Array:
        return 25.0 * state

    def move(self, state: jax.Array, action: jax.Array, luck: jax.Array) -> Any:
        push = jnp.array([[0, 2], [2, 0], [0, -2], [-2, 0]])[action]
        place = jnp.clip(state + push + jnp.array([luck // 3, luck % 3]) - 1, 0, 40)
        is_home = jnp.all(jnp.abs(place - 30) < 3)
        return list(place), 0.01 * is_home, is_home


class Machines(Modelled):
    """Only costs, and no ending: a crew services one of three machines, which wear and fail."""

    sizes, first, outcomes = (10, 10, 10), (0, 0, 0), 8
    num_actions, time_limit = 4, 200

    def move(self, state: jax.Array, action: jax.Array, luck: jax.Array) -> Any:
        is_serviced = jnp.arange(3) == action
        wear = jnp.minimum(jnp.where(is_serviced, 0, state + (luck >> jnp.arange(3) & 1)), 9)
        running = jnp.array([0.2, 0.5, 1.0]) * wear**2 + 150 * (wear == 9)
        return list(wear), -running.sum() - 60 * is_serviced.any(), False


class Pricing(Modelled):
    """Many actions and noisy rewards: one of 50 prices for each customer, whose means vary."""

    sizes, first, outcomes = (10,), (5,), 200
    num_actions, time_limit = 50, 50

    def observe(self, state: jax.Array) -> jax.Array:
        return 20_000.0 + 8_000 * state

    def move(self, state: jax.Array, action: jax.Array, luck: jax.Array) -> Any:
        would_pay = (8 + 3 * state[0]) * (0.6 + 0.04 * (luck // 10))
        return [luck % 10], (action - 5) * (action <= would_pay), False


class Greenhouse(Modelled):
    """Delay: 24 days of watering are paid for at once, at the harvest."""

    sizes, first, outcomes = (25, 11, 25), (0, 3, 0), 3
    num_actions, time_limit = 5, 24

    def move(self, state: jax.Array, action: jax.Array, luck: jax.Array) -> Any:
        day, moisture, growth = state
        moisture = jnp.clip(moisture + action - luck - 2 * (day >= 12), 0, 10)
        growth = growth + (jnp.abs(moisture - 4 - 3 * (day >= 12)) <= 1)
        return [day + 1, moisture, growth], 0.35 * growth * (day == 23), day == 23


class Knapsack(Modelled):
    """Masks: pack 12 items, of which only those that still fit are legal."""

    sizes, first = (2,) * 12, (0,) * 12
    num_actions, time_limit = 12, 12
    weights: ClassVar = np.array([12, 7, 11, 8, 9, 6, 14, 5, 10, 3, 13, 4])
    worth: ClassVar = np.array([240, 60, 230, 150, 70, 130, 140, 20, 220, 10, 110, 90])

    def legal_actions(self, state: jax.Array) -> jax.Array:
        return (state == 0) & (self.weights <= 40 - jnp.sum(state * self.weights))

    def move(self, state: jax.Array, action: jax.Array, luck: jax.Array) -> Any:
        packed = state | (jnp.arange(12) == action)
        return list(packed), jnp.asarray(self.worth)[action], ~self.legal_actions(packed).any()


class Battery(Modelled):
    """Noise, costs and masks: buy and sell at a price that wanders round its mean."""

    sizes, first, outcomes = (9, 21), (0, 10), 9
    num_actions, time_limit = 5, 96

    def observe(self, state: jax.Array) -> jax.Array:
        return jnp.array([1_250.0 * state[0], 0.1 + 0.01 * state[1]])

    def legal_actions(self, state: jax.Array) -> jax.Array:
        return jnp.abs(state[0] + jnp.arange(-2, 3) - 4) <= 4

    def move(self, state: jax.Array, action: jax.Array, luck: jax.Array) -> Any:
        (charge, price), bought = state, action - 2
        later = jnp.clip(price + luck - 4 + (12 - price) // 4, 0, 20)
        cost = 1.25 * (0.1 + 0.01 * price) * bought + 0.005 * jnp.abs(bought)
        return [charge + bought, later], -cost, False


class Queues(Modelled):
    """No ending: one server, two queues of unequal patience, and a step lost at each switch."""

    sizes, first, outcomes = (16, 16, 2), (0, 0, 0), 20
    num_actions, time_limit = 2, 300

    def observe(self, state: jax.Array) -> jax.Array:
        return state

    def move(self, state: jax.Array, action: jax.Array, luck: jax.Array) -> Any:
        served = (jnp.arange(2) == action) & (state[2] == action)
        arrived = jnp.array([luck % 4 == 0, luck // 4 < 2])
        waiting = jnp.minimum(jnp.maximum(state[:2] - served, 0) + arrived, 15)
        return [*waiting, action], -(3 * waiting[0] + waiting[1]), False


class KeyAndDoor(Modelled):
    """A sparse reward after a detour: fetch the key from one corner to open another."""

    sizes, first, outcomes = (7, 7, 2), (3, 3, 0), 10
    num_actions, time_limit = 4, 60

    def move(self, state: jax.Array, action: jax.Array, luck: jax.Array) -> Any:
        way = jnp.where(luck == 0, (action + 1) % 4, action)
        place = jnp.clip(state[:2] + jnp.array([[0, 1], [1, 0], [0, -1], [-1, 0]])[way], 0, 6)
        has_key = state[2] | jnp.all(place == jnp.array([0, 6]))
        is_out = (has_key == 1) & jnp.all(place == jnp.array([6, 0]))
        return [*place, has_key], 5_000 * is_out, is_out


class Thermostat(Modelled):
    """Delay and costs: heat reaches the room two steps late, and the reading is in kelvin."""

    sizes, first, outcomes = (41, 4, 4), (8, 0, 0), 3
    num_actions, time_limit = 4, 120

    def observe(self, state: jax.Array) -> jax.Array:
        return jnp.array([283.0 + 0.5 * state[0], 800.0 * state[1], 800.0 * state[2]])

    def move(self, state: jax.Array, action: jax.Array, luck: jax.Array) -> Any:
        warmth = jnp.clip(state[0] + 2 * state[1] - luck - state[0] // 7, 0, 40)
        return [warmth, state[2], action], -1e-3 * jnp.abs(warmth - 22) - 4e-4 * action, False


class Ferry(Modelled):
    """Integer states: a ferry serves four piers, and is paid for each passenger whom it lands."""

    sizes, first, outcomes = (4, 5, 2, 2, 2, 2), (0, 4, 0, 0, 0, 0), 24
    num_actions, num_states, time_limit = 3, 320, 100

    def observe(self, state: jax.Array) -> jax.Array:
        return jnp.ravel_multi_index(tuple(state), self.sizes, "clip")

    def move(self, state: jax.Array, action: jax.Array, luck: jax.Array) -> Any:
        pier, bound_for, waiting = (state[0] + action - 1) % 4, state[1], state[2:]
        lands, is_here = bound_for == pier, jnp.arange(4) == pier
        boards = (lands | (bound_for == 4)) & (waiting[pier] == 1)
        bound_for = jnp.where(boards, (pier + 1 + luck % 3) % 4, jnp.where(lands, 4, bound_for))
        waiting = (waiting & ~(boards & is_here)) | (jnp.arange(4) == luck // 3)
        return [pier, bound_for, *waiting], 12 * lands - 2 * (action != 1), False


class Blind(qjax.Env):
    """CartPole without its velocities, which needs memory."""

    num_actions, time_limit = 2, 500
    pole: ClassVar = qjax.make_env("CartPole-v1")

    def reset(self, key: jax.Array) -> Any:
        state, obs = self.pole.reset(key)
        return state, obs[::2]

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> Any:
        state, seen = self.pole.step(key, state, action)
        return state, seen._replace(obs=seen.obs[::2])


class Cue(Modelled):
    """A sign shows for one step. Twenty steps later, the right turn pays 1 and the wrong one −1."""

    sizes, first, outcomes = (23, 2), (0, 0), 2
    num_actions, time_limit = 2, 22

    def observe(self, state: jax.Array) -> jax.Array:
        return jnp.float32([(state[0] == 1) * (2 * state[1] - 1), state[0] == 21])

    def move(self, state: jax.Array, action: jax.Array, luck: jax.Array) -> Any:
        step, side = state
        reward = (step == 21) * (2 * (action == side) - 1)
        return [step + 1, jnp.where(step == 0, luck, side)], reward, step == 21

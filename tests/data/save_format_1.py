"""How `format-1-policies` and `format-1-unfinished` were saved. It runs only under qjax 0.1.0.

Each folder of `format-1-policies` also has `values.npz`: observations, and the action values that
every series' last and best policy gave for them.
"""

import contextlib
from pathlib import Path

import flax.linen as nn
import gymnasium
import numpy as np
from gymnasium import spaces

import qjax

HERE = Path(__file__).parent
TABULAR = "q-learning sarsa expected-sarsa double-q n-step-sarsa sarsa-lambda q-lambda td n-step-td"
LINEAR = ["linear-q", "linear-sarsa", "linear-td"]
DEEP = "dqn dqn-no-replay dqn-no-target double-dqn convnetjs stable-dqn pqn"
SMALL = [{"name": name, "use": name, "hidden": "5x4"} for name in DEEP.split()] + [
    {"name": "rainbow", "use": "rainbow", "hidden": "5x4", "atoms": 7},
    {"name": "nature-dqn", "use": "nature-dqn", "hidden": 3, "convolutions": "none"}
    | {"replay_size": 200, "learning_starts": 40},
]
TINY = {"name": "dqn", "use": "dqn", "hidden": 3, "replay_size": 200}
SPACES = {
    "offsets": spaces.Discrete(3, start=1),
    "bits": spaces.Box(0, 1, (8,), np.uint8),
    "integers": spaces.Box(0, 2, (2,), int),
    "scalar": spaces.Box(-1, 1, ()),
    "flags": spaces.Box(0, 1, (4, 4, 2), bool),
    "colour": spaces.Box(0, 255, (6, 6, 3), np.uint8),
    "grey": spaces.Box(0, 255, (6, 6), np.uint8),
    "grey-floats": spaces.Box(0, 1, (6, 6)),
    "channels-first": spaces.Box(0, 255, (4, 9, 9), np.uint8),
    "colour-stack": spaces.Box(0, 255, (2, 5, 5, 3), np.uint8),
    "dict": spaces.Dict(side=spaces.Box(-1, 1, (2,)), mode=spaces.Discrete(2)),
    "digits": spaces.MultiDiscrete([2, 3]),
}


class Mine(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train)(nn.Dense(4)(x))
        return nn.Dense(self.outputs)(nn.tanh(x))


def showing(space):
    class Show(gymnasium.Env):
        observation_space, action_space = space, spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            space.seed(seed)
            return space.sample(), {}

        def step(self, action):
            return space.sample(), float(action), action == 2, False, {}

    return Show


def save(name, agents, env, steps=600, **options):
    out = HERE / "format-1-policies" / name
    options = {"seeds": 1, "eval_every": steps // 2, "eval_episodes": 1} | options
    result = qjax.sweep(agents, env, steps=steps, final_episodes=1, out=out, **options)
    generator, values = np.random.default_rng(0), {}
    for index, series in enumerate(result.series):
        spec = result.subset([series]).policy().agent.spec
        shape, count = spec.obs_shape, 1 if spec.frame_stack else 3
        if spec.num_states:
            obs = generator.integers(spec.num_states, size=count)
        elif spec.obs_dtype == "float32":
            obs = generator.normal(size=(count, *shape)) * 0.1
        else:
            obs = generator.integers(2 if name == "bits" else 256, size=(count, *shape))
            obs = obs % 2 if spec.obs_dtype == "bool" else obs
        values[f"{index}/obs"] = obs = obs.astype(spec.obs_dtype)
        for which in ("last", "best"):
            policy = result.subset([series]).policy(which=which)
            values[f"{index}/{which}"] = np.stack([policy.q_values(each) for each in obs])
    np.savez_compressed(out / "values.npz", **values)
    (out / ".lock").unlink(missing_ok=True)


def unfinished():
    from qjax.engine import runner

    keep = runner.Checkpoints.save

    def stop(self, ids, state):
        keep(self, ids, state)
        raise KeyboardInterrupt

    runner.Checkpoints.save, out = stop, HERE / "format-1-unfinished"
    with contextlib.suppress(KeyboardInterrupt):
        qjax.sweep("sarsa", "FrozenLake-v1", seeds=1, steps=5000, out=out, checkpoint_every=0)
    (out / ".lock").unlink(missing_ok=True)


if __name__ == "__main__":
    save("states", [*TABULAR.split(), *LINEAR, *SMALL], "CliffWalking-v1")
    save("vectors", [*LINEAR, *SMALL], "MountainCar-v0")
    save("action-counts", ["q-learning", "double-q", "td", TINY], "MaximizationBias-v0")
    save("blackjack", ["q-learning", "linear-q", TINY], "gymnasium:Blackjack-v1")
    save("own-network", {"use": "dqn", "network": Mine, "dueling": True}, "CartPole-v1")
    for kind, space in SPACES.items():
        normalized = TINY | {"name": "stable-dqn", "use": "stable-dqn"}
        save(kind, [TINY, normalized], {kind: showing(space)}, 100)
    pong = {"use": "nature-dqn", "hidden": 2, "replay_size": 100, "learning_starts": 40}
    save("atari", pong, "gymnasium:ALE/Pong-v5", 48, settings={"env.time_limit": 20})
    unfinished()

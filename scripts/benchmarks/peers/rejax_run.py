"""Time rejax's DQN on CartPole, or its PQN on MinAtar Breakout. Prints one JSON line.

Runs in an environment of its own, with `rejax` installed. It evaluates nothing.
"""

import argparse
import json
import time

import flax.linen as nn
import jax


def build(agent: str, steps: int) -> object:
    # Importing rejax starts the backend, so it waits until the devices are set.
    import rejax
    from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy

    class Convolutional(DiscreteQNetwork):
        """MinAtar's network with LayerNorm, as qjax's `pqn` builds it."""

        @nn.compact
        def __call__(self, obs: jax.Array) -> jax.Array:
            maps = nn.relu(nn.LayerNorm()(nn.Conv(16, (3, 3), padding="VALID")(obs)))
            hidden = nn.relu(nn.LayerNorm()(nn.Dense(128)(maps.reshape(len(obs), -1))))
            return nn.Dense(self.action_dim)(hidden)

    shared = {"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
    if agent == "dqn":
        learner = rejax.DQN.create(
            env="CartPole-v1",
            agent_kwargs={"activation": "relu"},
            buffer_size=20_000,
            fill_buffer=32,
            batch_size=32,
            target_update_freq=500,
            ddqn=False,
            **shared,
        )
    else:
        learner = rejax.PQN.create(
            env="Breakout-MinAtar",
            num_envs=32,
            num_steps=32,
            num_minibatches=8,
            num_epochs=2,
            **shared,
        )
        network = EpsilonGreedyPolicy(Convolutional)(
            hidden_layer_sizes=(), action_dim=3, activation=nn.relu
        )
        learner = learner.replace(agent=network)
    return learner.replace(eval_callback=lambda *_: ())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", choices=["dqn", "pqn"])
    parser.add_argument("--seeds", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--devices", type=int, default=1, help="split the seeds with pmap")
    args = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", args.devices)
    learner = build(args.agent, args.steps)

    def train(key: jax.Array) -> object:
        return learner.train(key)[0].q_ts.params

    keys = jax.random.split(jax.random.PRNGKey(0), args.seeds)
    run = train if args.seeds == args.devices else jax.vmap(train)
    keys = keys.reshape(*[args.devices] * (args.devices > 1), *[-1] * (run is not train), 2)
    began = time.perf_counter()
    compiled = (jax.pmap if args.devices > 1 else jax.jit)(run).lower(keys).compile()
    ready = time.perf_counter()
    jax.block_until_ready(compiled(keys))
    print(
        json.dumps({"compile_seconds": ready - began, "run_seconds": time.perf_counter() - ready})
    )


if __name__ == "__main__":
    main()

"""What agents are made of, in plain jax.numpy, Flax and optax. Speed is the back ends' job."""

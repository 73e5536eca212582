"""The pieces that agents are made of. Each is a pure function or a pytree, usable alone."""

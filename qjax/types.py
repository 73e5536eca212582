"""Names for the arrays and pytrees that pass between qjax's parts."""

from typing import Any

import jax
import numpy as np

type Array = jax.Array
type Key = jax.Array
type AnyArray = Any  # in JAX or in NumPy, or only its shape

# Numbers that may be traced.
type Real = float | jax.Array
type Whole = int | jax.Array
type Flag = bool | jax.Array

# Pytrees, whose structure is up to whoever makes them.
type Tree = Any
type Observation = Tree  # what an environment shows
type World = Tree  # an environment's state
type Memory = Tree  # all that a policy knows of its episode; by default the observation
type State = Tree  # what an agent, or one of its parts, carries from step to step
type Params = Tree  # the part of that which a policy needs

type Legal = jax.Array | None  # bool[A]; None where every action always is
type Arrays = dict[str, np.ndarray]  # by name, each with one row for each run
type Json = dict[str, Any]

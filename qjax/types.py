"""Names for the arrays and pytrees that pass between qjax's parts."""

from typing import Any, TypeAlias

import jax
import numpy as np

Array: TypeAlias = jax.Array
Key: TypeAlias = jax.Array
AnyArray: TypeAlias = Any  # in JAX or in NumPy, or only its shape

# Numbers that may be traced.
Real: TypeAlias = float | jax.Array
Whole: TypeAlias = int | jax.Array
Flag: TypeAlias = bool | jax.Array

# Pytrees, whose structure is up to whoever makes them.
Tree: TypeAlias = Any
Observation: TypeAlias = Tree  # what an environment shows
World: TypeAlias = Tree  # an environment's state
Memory: TypeAlias = Tree  # all that a policy knows of its episode; by default the observation
State: TypeAlias = Tree  # what an agent, or one of its parts, carries from step to step
Params: TypeAlias = Tree  # the part of that which a policy needs

Legal: TypeAlias = jax.Array | None  # bool[A]; None where every action always is
Arrays: TypeAlias = dict[str, np.ndarray]  # by name, each with one row for each run
Json: TypeAlias = dict[str, Any]

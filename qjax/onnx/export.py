"""A saved policy as a model from a batch of its environment's observations to action values."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qjax.analysis.policy import Policy
from qjax.backends.work import named_leaves
from qjax.errors import InputError
from qjax.onnx.builder import Batch, Builder
from qjax.onnx.operations import Converter
from qjax.parts import policies
from qjax.parts.control import select
from qjax.store.files import make_folder, write_bytes
from qjax.tracing.traced import Traced
from qjax.types import Array, Tree

_MOST_BYTES = 2**31 - 2**24  # of a protocol buffer
Inputs = dict[str, np.ndarray]


def _blank(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Bytes and flags stay what they are."""
    kind = np.dtype(dtype)
    return np.zeros(shape, kind if kind.itemsize == 1 else "f4" if kind.kind == "f" else "i4")


def _observation(policy: Policy) -> tuple[Inputs, Callable[[list[Array]], Tree]]:
    """An input for each array of the environment's observation, and how they make one."""
    if policy.codec is None:
        blank = policy.agent.spec.blank_obs()
        named = named_leaves(blank) if policy.agent.spec.parts else {"obs": blank}
        return named, functools.partial(jax.tree.unflatten, jax.tree.structure(blank))
    leaves = policy.codec.leaves
    if len(leaves) > 1 and all(
        x.path == (i,) and x.kind == "choices" and not x.shape for i, x in enumerate(leaves)
    ):
        return {"obs": np.zeros(len(leaves), np.int32)}, lambda arrays: tuple(arrays[0])

    def nested(arrays: list[Array]) -> Tree:
        root: dict[Any, Any] = {}
        for leaf, array in zip(leaves, arrays, strict=True):
            node, (*way, last) = root, ("", *leaf.path)
            for key in way:
                node = node.setdefault(key, {})
            node[last] = array
        return root[""]

    return {"/".join(map(str, x.path)) or "obs": _blank(x.shape, x.dtype) for x in leaves}, nested


def write_model(policy: Policy, path: Path) -> Path:
    """A policy with memory also takes `last_action` and `memory_N`, and gives `next_memory_N`."""
    agent, params, (inputs, assembled) = policy.agent, policy.params, _observation(policy)
    count, remembered = len(inputs), None
    if agent.has_memory:
        remembered = jax.eval_shape(agent.first_memory, params, agent.spec.blank_obs())
        blanks = [np.zeros(x.shape, x.dtype) for x in jax.tree.leaves(remembered)]
        inputs |= {"last_action": np.zeros((), np.int32)}
        inputs |= {f"memory_{number}": x for number, x in enumerate(blanks)}

    def values(arrays: list[Array]) -> list[Array]:
        obs = policy.encode(assembled(arrays[:count]))
        memory = agent.first_memory(params, obs)
        if agent.has_memory:
            action = arrays[count]
            past = jax.tree.unflatten(jax.tree.structure(remembered), arrays[count + 1 :])
            memory = select(action < 0, memory, agent.next_memory(params, past, action, obs))
        legal = None if policy.offered is None else jnp.asarray(policy.offered)[obs]
        q = policies.masked(jnp.float32(agent.q_values(params, memory)), legal)
        return [q, *(jax.tree.leaves(memory) if agent.has_memory else ())]

    builder, traced, given = Builder(), Traced(values, list(inputs.values())), []
    for name, blank in inputs.items():
        is_widened = blank.dtype == np.int32 and not name.startswith("memory_")  # as NumPy's are
        batch = builder.input(name, blank.shape, np.int64 if is_widened else blank.dtype)
        given.append(Batch(builder.cast(batch, np.int32), blank.shape) if is_widened else batch)
    results = Converter(builder).run(traced.graph, given)
    if sum(x.ByteSize() for x in builder.constants) > _MOST_BYTES:
        raise InputError("an ONNX file holds at most 2 GB, and this policy has more")
    names = ["q_values", *(f"next_memory_{number}" for number in range(len(results) - 1))]
    outputs = {
        name: (x if isinstance(x, Batch) else np.asarray(x), like.dtype)
        for name, x, like in zip(names, results, traced.result, strict=True)
    }
    first = policy.codec.first_action if policy.codec else 0
    model = builder.model(outputs, f"Action values. Column 0 is action {first}.")
    make_folder(path.parent)
    write_bytes(path, model.SerializeToString())
    return path

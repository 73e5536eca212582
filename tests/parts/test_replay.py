import jax
import jax.numpy as jnp
import numpy as np
import pytest

from qjax import Transition
from qjax.parts import random
from qjax.parts.frames import StoredFrames
from qjax.parts.replays import Latest, Prioritized, Uniform
from qjax.parts.sum_tree import SumTree
from qjax.parts.windows import Windows

KEY = jax.random.key(0)


def filled(replay, items):
    memory = replay.init(np.int32(0), 3)
    for item in items:
        memory = replay.add(memory, jnp.array([item]))
    return memory


def test_only_the_newest_items_are_drawn_and_evenly():
    replay = Uniform(replay_size=5)
    assert set(replay.sample(filled(replay, [7, 8]), KEY, 100).items.tolist()) == {7, 8}
    counts = np.bincount(replay.sample(filled(replay, range(7)), KEY, 50_000).items)
    assert counts / 50_000 == pytest.approx([0, 0] + [0.2] * 5, abs=0.01)


def test_latest_is_the_last_batch():
    replay = Latest()
    assert replay.sample(filled(replay, range(7)), KEY, 3).items.tolist() == [4, 5, 6]


def test_fields_keep_their_dtype_and_bits():
    items = {
        "image": np.arange(24, dtype=np.uint8).reshape(2, 3, 4),
        "state": np.array([2**24 + 1, -5], np.int32),
        "vector": np.array([[1e-45, np.inf], [-0.0, 3]], np.float32),
    }
    replay, example = Uniform(replay_size=3), jax.tree.map(lambda field: field[0], items)
    memory = replay.add(replay.add(replay.init(example), items), items)
    assert memory.items.large[0].dtype == np.uint8
    for name, field in memory.items[jnp.array([2, 0])].items():
        assert np.asarray(field).tobytes() == items[name].tobytes()


def test_priorities():
    replay = Prioritized(replay_size=3, priority_exponent=1.0, importance_exponent=1.0)
    slots = jnp.array([0, 1, 2, 2, 1])
    memory = replay.prioritize(filled(replay, range(3)), slots, jnp.array([1.0, 2, -5, 5, 2]))
    assert memory.priorities.tree.total == pytest.approx(8, abs=1e-4)
    items, _, weights = replay.sample(memory, KEY, 8000)
    assert np.bincount(items) / 8000 == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=1e-3)
    assert weights == pytest.approx(np.array([1, 1 / 2, 1 / 5])[items], rel=1e-4)
    newer = replay.add(memory, jnp.array([9]))
    assert newer.priorities.tree.total == pytest.approx(5 + 2 + 5, abs=1e-4)


def test_the_sum_does_not_drift_and_an_empty_slot_is_never_drawn():
    tree = SumTree.empty(40).set(jnp.array([0, 1]), jnp.array([1e8, 1]))
    tree = tree.set(jnp.array([0]), jnp.array([0.0]))
    assert tree.total == 1
    assert tree.find(jnp.array([0, 0.5, 1]))[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("capacity", [1, 16, 17, 300, 5000])
def test_the_tree_agrees_with_a_running_sum_under_random_operations(capacity):
    generator = np.random.default_rng(capacity)
    naive = np.zeros(capacity)
    tree = SumTree.empty(capacity)
    change, find = jax.jit(SumTree.set), jax.jit(SumTree.find)
    for _ in range(100):
        slots = generator.integers(capacity, size=8)
        naive[slots] = generator.integers(0, 50, size=8)
        naive[slots[0]] += 1
        tree = change(tree, slots, naive[slots].astype(np.float32))
        points = generator.integers(naive.sum(), size=32) + 0.5
        assert tree.total == naive.sum()
        found, values = find(tree, (points / naive.sum()).astype(np.float32))
        assert found.tolist() == np.searchsorted(naive.cumsum(), points).tolist()
        assert values.tolist() == naive[found].tolist()


@pytest.mark.parametrize("n", [1, 3])
def test_frames_are_stored_once_and_stack_again(n):
    windows = Windows(Uniform(replay_size=12), n, 1, 0.5)
    stack, flag = np.zeros((3, 2), np.uint8), np.False_
    example = Transition(stack, np.int32(0), np.float32(0), stack, flag, flag)
    buffers = [windows, StoredFrames(windows)]
    states, adds = [x.init(example, 4) for x in buffers], [jax.jit(x.add) for x in buffers]
    latest = steps = 0
    for length in [1, 4, 2, 6, 1, 3, 9, 1, 1, 5]:
        stack = np.full((3, 2), latest := latest + 1, np.uint8)
        for step in range(length):
            after = np.vstack([stack[1:], np.full((1, 2), latest := latest + 1, np.uint8)])
            one = Transition(stack, 0, float(latest), after, step == length - 1, False)
            one = jax.tree.map(lambda x: np.asarray(x)[None], one)
            states = [add(x, one, flag[None], steps) for add, x in zip(adds, states, strict=True)]
            stack, steps = after, steps + 1
    assert states[1].added == latest
    whole, rebuilt = (x.sample(state, KEY, 50) for x, state in zip(buffers, states, strict=True))
    np.testing.assert_equal(*jax.device_get((rebuilt, whole)))


def test_stratified_draws_differ_between_keys():
    replay = Prioritized(replay_size=100, importance_exponent=1.0)
    memory = replay.add(replay.init(np.int32(0)), jnp.arange(100))
    first, second = (replay.sample(memory, key, 8).slots for key in random.split(KEY, 2))
    assert first.tolist() != second.tolist()

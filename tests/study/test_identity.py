"""An edit never gives an old or a mixed result, and unchanged code goes on."""

import functools
import importlib
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import BRIEF, CLIFF, KEY, POLE, Still, chiefly, contents

import qjax
from qjax import InputError
from qjax.agents import tabular

PURE = """
import functools, jax, jax.numpy as jnp, numpy as np, qjax
{top}
class World(qjax.Env):
    num_actions, num_states = 2, 2
    def reset(self, key): return jnp.int32(0), jnp.int32(0)
    def step(self, key, state, action): return state, qjax.TimeStep(state, {reward}, True)
"""
HOSTED = """
import gymnasium as gym
{top}
class World(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    def __init__(self): self.first = {first}
    def reset(self, seed=None, options=None):
        self.time = 0
        return 0, {{}}
    def step(self, action):
        self.time += 1
        return 0, self.first + ({late} if self.time == 60 else 0), self.time == 60, False, {{}}
"""
CONFIG, DATA = {"config.py": "R = PAY"}, {"pay.txt": "PAY"}
READ = "float(np.loadtxt('pay.txt'))"


def pure(top, reward, others=None):
    return {"w.py": PURE.format(top=top, reward=reward)} | (others or {})


def hosted(top="", first="0", late="0", others=None):
    """Its last reward comes later than any short playback would look."""
    return {"w.py": HOSTED.format(top=top, first=first, late=late)} | (others or {})


EDITS = {
    "a jitted helper": pure("@jax.jit\ndef pay(): return PAY", "pay()"),
    "a cached helper": pure("@functools.cache\ndef pay(): return PAY", "pay()"),
    "another module": pure("import config", "config.R", CONFIG),
    "one number of a large array": pure(
        "A = np.zeros(9999); A[5000] = PAY", "jnp.asarray(A)[state + 5000]"
    ),
    "a data file": pure("", READ, DATA),
    "a callback": pure(
        "def pay(): return np.float32(PAY)",
        "jax.pure_callback(pay, jax.ShapeDtypeStruct((), 'f4'))",
    ),
    "hosted: a data file": hosted("import numpy as np", f"{READ} / 60", others=DATA),
    "hosted: a late branch": hosted(late="PAY"),
    "hosted: a late value of another module": hosted(
        "import config", late="config.R", others=CONFIG
    ),
    "hosted: a late import": hosted(late="__import__('config').R", others=CONFIG),
    "hosted: a data file read late": hosted("import numpy as np", late=READ, others=DATA),
}


@pytest.mark.parametrize("edit", chiefly(EDITS, 0, 1, 2, 4, 6, 7, 8, 9, 10))
def test_an_edit_never_gives_the_old_result(edit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(pay, out):
        for name, text in EDITS[edit].items():
            (tmp_path / name).write_text(text.replace("PAY", pay))
        for module in ("w", "config"):
            monkeypatch.delitem(sys.modules, module, raising=False)
        importlib.invalidate_caches()
        return qjax.sweep("q-learning", "w:World", seeds=1, steps=50, out=out, **BRIEF)

    assert run("1.0", "a").seconds and not run("1.0", "a").seconds
    with pytest.raises(InputError, match="the code of your own .* has changed"):
        run("7.0", "a")
    assert run("7.0", "b").scores()[0] == pytest.approx(7)


def test_a_repeated_sweep_follows_the_worlds_data_and_prints():
    ones = np.ones(5016, np.float32)
    aligned = ones[-ones.ctypes.data % 64 // 4 :][:5000]  # XLA then makes no copy of its own
    heard, now = [], {"pays": aligned, "prints": False}

    class World(Still):
        def pay(self, key, action):
            if now["prints"]:
                jax.debug.callback(heard.append, action)
            return jnp.asarray(now["pays"])[action]

    def score():
        heard.clear()
        return qjax.sweep("q-learning", World, seeds=1, steps=5, **BRIEF).scores()[0]

    assert score() == 1
    old, now["pays"] = now["pays"], now["pays"].copy()
    old[:] = 7
    assert score() == 1
    now["prints"] = True
    assert score() == 1 and heard
    now["prints"] = False
    assert score() == 1 and not heard


@pytest.mark.exhaustive
def test_a_notebook_runs_its_latest_code():
    prices = {"pay": 1.0}
    helper = jax.jit(lambda: prices["pay"])

    class World(Still):
        def pay(self, key, action):
            return helper()

    for prices["pay"] in (1.0, 7.0):
        assert qjax.sweep("q-learning", World, seeds=1, steps=50).scores()[0] == prices["pay"]
        assert (
            qjax.train("q-learning", World, KEY, steps=50).summary["final_return"] == prices["pay"]
        )
        mapped = jax.vmap(lambda key: qjax.train("q-learning", World, key, steps=50).summary)
        assert mapped(KEY[None])["final_return"] == prices["pay"]


def test_an_edited_loss_or_network_is_another_setting(tmp_path):
    def run(power, activation=nn.tanh):
        settings = {"loss": lambda a, b: (a - b) ** power}
        settings["network"] = lambda outputs: nn.Sequential([activation, nn.Dense(outputs)])
        return qjax.sweep("dqn", POLE, seeds=1, steps=40, settings=settings, out=tmp_path)

    assert run(2).seconds and not run(2).seconds
    for edit in [(4,), (2, nn.relu)]:
        with pytest.raises(InputError, match="code of your own"):
            run(*edit)


def test_an_edit_to_qjax_itself_is_never_mixed_in(tmp_path, interrupt, monkeypatch):
    options = {"agent": "sarsa", "env": CLIFF, "seeds": 1, "steps": 5000, "out": tmp_path}
    interrupt(100, **options)
    monkeypatch.setattr(tabular, "td_target", lambda reward, discount, value: reward)
    with pytest.raises(InputError, match="qjax's own code has changed"):
        qjax.sweep(**options)


@pytest.mark.parametrize(
    "files", chiefly([EDITS["a jitted helper"], EDITS["hosted: a late value of another module"]], 0)
)
def test_unchanged_code_goes_on_in_a_new_process(files, tmp_path, spawn):
    for name, text in files.items():
        (tmp_path / name).write_text(text.replace("PAY", "1.0"))
    line = "sweep --env w:World --steps 200 --final-episodes 1 --eval-every 200 --seeds"
    for words, salt in [("1 --out a", "1"), ("2 --out a", "2"), ("2 --out b", "3")]:
        process = spawn(f"{line} {words}", PYTHONHASHSEED=salt)
        assert process.wait() == 0, process.communicate()
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.exhaustive
def test_every_point_of_a_grid_runs():
    class Net(nn.Module):
        activation: object

        @nn.compact
        def __call__(self, x):
            return nn.Dense(2)(self.activation(x))

    grid = {"network": [Net(nn.tanh), Net(lambda x: x), Net(lambda x: -x)]}
    runs = qjax.sweep("dqn", POLE, seeds=1, steps=1, grid=grid).runs
    assert runs.network.nunique() == runs.start_value.nunique() == 3


def test_a_users_mdp_is_not_taken_for_a_textbook_one():
    def gamma(size):
        ring = [[[(0.5, (s + 1) % size, 1.0, False), (0.5, s, 0.0, False)]] for s in range(size)]
        return qjax.make_agent("td", qjax.FiniteMDP.from_table(ring)).gamma

    assert gamma(7) == gamma(8) == 0.99


@pytest.mark.parametrize("backend", chiefly(["cpu", "accelerator"], "cpu"))
def test_ordinary_constants_and_a_key_in_the_state(tmp_path, interrupt, backend):
    letters, salt = np.array([list("S.G")]), jax.random.key(3)

    class World(Still):
        def reset(self, key):
            return jax.random.fold_in(salt, 1), jnp.int32(0)

        def step(self, key, state, action):
            return state, qjax.TimeStep(jnp.int32(0), float(letters.size), True)

    run = functools.partial(
        qjax.sweep, "q-learning", World, seeds=1, steps=50, out=tmp_path, backend=backend
    )
    interrupt(3, run)
    assert run().scores()[0] == 3

import json
import subprocess
import sys

import pandas as pd
import pytest
from PIL import Image

from qjax.agents.presets import PRESETS
from qjax.backends import work
from qjax.envs.registry import ENVS

POLE = "sweep --out a --env CartPole-v1"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{POLE} --agent dqm", "unknown agent 'dqm'; did you mean 'dqn'"),
        ("sweep --out a --env cartpole-v1", "did you mean 'CartPole-v1'"),
        ("sweep --out a --env absent.txt", "cannot read the map absent.txt"),
        ("sweep --out a --env absent:World", "cannot import"),
        ("sweep --out a", "no environment"),
        ("sweep absent.toml --out a", "cannot read the study file"),
        ("sweep --env CartPole-v1", "--out"),
        (f"{POLE} --set learnig_rate=1", "did you mean 'learning_rate'"),
        (f"{POLE} --set env.gravty=1", "did you mean 'env.gravity'"),
        (f"{POLE} --set gamma=1.5", "gamma must be between 0 and 1"),
        (f"{POLE} --grid gamma=0.9,-0.1", "gamma must be between 0 and 1"),
        (f"{POLE} --set learning_rate=-1", "learning_rate must be at least 0"),
        (f"{POLE} --set learning_rate=nan", "learning_rate must be a finite number"),
        (f"{POLE} --set gamma", "KEY=VALUE"),
        (f"{POLE} --set gamma=1 --set gamma=0", "given twice"),
        (f"{POLE} --set atoms=11", "atoms has no effect unless distributional = true"),
        (f"{POLE} --seeds 0", "seeds must be between 1"),
        (f"{POLE} --seeds 2 --first-seed {2**32 - 1}", "seeds must stay below"),
        (f"{POLE} --steps {2**31}", "steps must be at most"),
        (f"{POLE} --steps 5 --episodes 5", "either steps or episodes"),
        (f"{POLE} --steps 1000000 --eval-every 1", "the limit is 100,000"),
        (f"{POLE} --seeds 1000000 --grid gamma=0,1", "the limit is 1,000,000"),
        (f"{POLE} --agent dqn --set batch_size=30000", "larger than replay_size"),
        (f"{POLE} --agent pqn --set batch_size=33", "must divide"),
        (f"{POLE} --agent dqn --set convolutions=nature", "do not fit"),
        (f"{POLE} --agent sarsa", "a tabular agent needs a finite set of observations"),
        (f"{POLE} --processes 2", "go together"),
        (f"sweep --env CartPole-v1 --out {__file__}/a", "cannot write to"),
        ("solve CartPole-v1", "no exact solution"),
        ("solve Taxi-v4 --gamma 2", "gamma must be between"),
        ("report a", "holds no qjax result"),
        ("play a", "holds no qjax result"),
        ("list dq", "did you mean 'dqn'"),
        ("swep", "invalid choice"),
        (f"{POLE} --grid gamma=0.5,0.50", "lists gamma=0.5 twice"),
        (f"{POLE} --device tpu", "JAX sees no tpu"),
        (f"{POLE} --eval-epsilon 2", "eval_epsilon must be between 0 and 1"),
        (f"{POLE} --start-from absent", "holds no qjax result"),
        (f"sweep --env CartPole-v1 --out {'a' * 300}", "cannot write to"),
        (f"sweep --out a --env {'a' * 300}.txt", "cannot read the map"),
        (f"report {'a' * 300}", "holds no qjax result"),
        ("tune --out a --env CartPole-v1 --agent dqn,pqn", "one agent at a time"),
        ("tune --out a --env CartPole-v1 --metric retrun", "unknown metric"),
        ("tune --out a --env CartPole-v1 --search gamma=uniform(1,2)", "gamma must be between"),
        ("export a --to b.onnx", "holds no qjax result"),
    ],
)
def test_bad_input_gives_one_line_and_status_2_before_any_compile(
    run_cli, tmp_path, monkeypatch, line, cause
):
    monkeypatch.delattr(work.Compiled, "__init__")
    status, printed, complaint = run_cli(line)
    assert (status, printed, complaint.count("\n")) == (2, "", 1)
    assert cause in complaint
    assert not (tmp_path / "a").exists()


def test_sweep_then_play(run_cli, tmp_path):
    line = "sweep --env CliffWalking-v1 --agent q-learning,sarsa --seeds 3 --out a"
    status, printed, _ = run_cli(line, "--grid", "epsilon=0.1,linear(1, 0, 50%)")
    assert status == 0 and "-13 [-13, -13]" in printed
    runs = pd.read_csv(tmp_path / "a/runs.csv")
    assert runs.epsilon.unique().tolist() == ["0.1", "linear(1.0, 0.0, 50.0 %)"]
    assert "other settings" in run_cli(line, "--set", "gamma=0.5")[2]
    assert (
        "q-learning, CliffWalking-v1, epsilon=0.1, seed 1, last policy, return -13"
        in run_cli("play a --agent q-learning --where epsilon=0.1 --seed 1 --last")[1]
    )
    assert (tmp_path / "a/play.gif").exists()


def test_solve(run_cli, tmp_path):
    facts = json.loads(run_cli("solve FrozenLake-v1 --gamma 0.99 --json")[1])
    assert [facts["start_value"], facts["best_return_within_limit"]] == pytest.approx(
        [0.542026, 0.74419], abs=1e-6
    )
    (tmp_path / "maze.txt").write_text("S#G\n...\n")
    printed = run_cli("solve maze.txt --set env.step_reward=-2")[1]
    assert "start_value: -8.0" in printed and printed.endswith("v # G\n> > ^\n")
    assert "best_epsilon_soft_value: -20.70" in run_cli("solve CliffWalking-v1 --epsilon 0.1")[1]


def test_list(run_cli):
    printed = run_cli("list")[1]
    assert all(
        name in printed for name in [*PRESETS, *ENVS, "target_period=500", "env.gravity=9.8"]
    )
    assert "environment steps between copies" in run_cli("list dqn")[1]


def test_help_loads_no_jax():
    program = "import sys, qjax.cli\ntry: qjax.cli.main(['sweep', '--help'])"
    program += "\nfinally: assert 'jax' not in sys.modules"
    assert "--grid" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_output_in_a_windows_code_page(spawn):
    process = spawn("list dqn", PYTHONIOENCODING="cp1252")
    assert b"target_period" in process.stdout.buffer.read()
    assert process.wait() == 0


BROKEN = """
import gymnasium
class World(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, seed=None, options=None): return 0, {}
    def step(self, action): return STEP
"""


@pytest.mark.parametrize(
    ("step", "status", "lines", "cause"),
    [
        ("0, 1.0, True, {}", 2, 1, "must return five values"),
        ("0, None, True, False, {}", 2, 1, "reward must be one number"),
        ("5, 1.0, False, False, {}", 2, 1, "outside the observation space"),
        ("1 / 0", 1, 5, "line 6, in step"),
    ],
)
def test_a_broken_environment_gets_its_own_lines_and_none_of_qjaxs(
    run_cli, tmp_path, monkeypatch, step, status, lines, cause
):
    (tmp_path / "broken.py").write_text(BROKEN.replace("STEP", step))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "broken", raising=False)
    ended, _, complaint = run_cli("sweep --env broken:World --out a")
    assert ended == status and cause in complaint
    assert complaint.count("\n") <= lines


def test_your_own_world_plays_if_it_can_render(run_cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "painted.py").write_text(
        "import helpers, numpy\n"
        "class Red(helpers.Still):\n"
        "    def render(self, state): return numpy.full((8, 8, 3), [255, 0, 0], 'uint8')\n"
    )
    assert run_cli("sweep --env painted:Red --seeds 1 --steps 10 --out a")[0] == 0
    assert run_cli("play a")[0] == 0
    assert Image.open(tmp_path / "a/play.gif").convert("RGB").getpixel((4, 4)) == (255, 0, 0)

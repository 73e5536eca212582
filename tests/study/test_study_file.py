import pytest

import qjax
from qjax import InputError
from qjax.study.file import read_study
from qjax.study.plan import plan

STUDY = """\
name = "Steps"
env = "CliffWalking-v1"
agent = ["sarsa", { name = "long", use = "n-step-sarsa", n_step = 8 }]
seeds = 2
first_seed = 3
episodes = 10

[set]
gamma = 1
env.slip = 0.1

[grid]
learning_rate = [0.1, 0.5]

[search]
epsilon = "log(0.01, 0.3)"
"""


def saved(tmp_path, text):
    (tmp_path / "mine.toml").write_bytes(text.encode())
    return tmp_path / "mine.toml"


def records(study):
    return [(x.labels, x.agent, x.env, x.budget) for x in plan(study)], study.seed_range


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + STUDY.replace("\n", "\r\n"),
        "# A title\n\n" + STUDY.replace("\n", "  \n\n"),
        STUDY.replace("seeds", "Seeds")
        .replace("[set]", "[SET]")
        .replace("first_seed", "first-seed"),
        STUDY.replace("env.slip", '"env.slip"').replace("agent =", "agents ="),
        STUDY.replace("= 10", "= 1e1").replace("gamma = 1", 'gamma = "1.0"'),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert records(read_study(saved(tmp_path, text))) == records(read_study(saved(tmp_path, STUDY)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seed", "unknown key 'seed'; did you mean 'seeds'"),
        ("seeds = 2", "seeds = 2.5", "seeds must be a whole number"),
        ("seeds = 2", "gamma = 0.5", r"gamma is a setting; put it under \[set\]"),
        ("gamma = 1", "steps = 5", "steps must stand above"),
        ("gamma = 1", "gamma = 0,9", "line 9.*'gamma = 0,9'"),
        ("gamma = 1", "gama = 1", "did you mean 'gamma'"),
        ("gamma = 1", "learning_rate = 1", "learning_rate is given in more than one"),
        ("[0.1, 0.5]", "0.1", "learning_rate must list its values"),
        ("[0.1, 0.5]", "[]", "learning_rate lists no values"),
        ("log(0.01", "log(0", "search epsilon must be above 0"),
        ('"Steps"', "“Steps”", "line 1"),
        ('"CliffWalking-v1"', "3", "env"),
        ("n_step = 8", "temperature = 8", "temperature has no effect unless exploration = softmax"),
    ],
)
def test_a_wrong_file_gets_the_key_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        plan(read_study(saved(tmp_path, STUDY.replace(old, new, 1))))


def test_flags_override_the_file(tmp_path):
    flags = {
        "agent": "long",
        "steps": 9,
        "settings": {"learning_rate": 0.2, "epsilon": 0},
        "grid": {"gamma": [0.5]},
    }
    (point,) = plan(read_study(saved(tmp_path, STUDY)).overridden(flags))
    assert (point.agent.n_step, point.agent.learning_rate, point.agent.gamma) == (8, 0.2, 0.5)
    assert (point.budget.unit, point.env.slip) == ("steps", 0.1)


@pytest.mark.exhaustive
def test_the_saved_study_runs_again_without_the_map_file(tmp_path):
    (tmp_path / "maze.txt").write_text("S.\n.G\n")
    study = saved(tmp_path, STUDY.replace("CliffWalking-v1", "maze.txt"))
    first = qjax.sweep(study=study, samples=2, out=tmp_path / "a")
    (tmp_path / "maze.txt").unlink()
    assert len(first.runs) == 2 * 2 * 2 * 2
    assert qjax.sweep(study=tmp_path / "a/study.toml").runs.equals(first.runs)


def test_objects_are_saved_as_settings(tmp_path):
    agent = qjax.make_agent("sarsa", epsilon="linear(1, 0, 50%)")
    env = qjax.make_env("RandomWalk5-v0")
    first = qjax.sweep(agent, env, seeds=2, steps=100, out=tmp_path)
    assert qjax.sweep(study=tmp_path / "study.toml").runs.equals(first.runs)


def test_users_own_keys_keep_their_case(tmp_path):
    text = 'env = "my:World"\n[agent.Wide]\nUse = "dqn"\n[set]\nenv.N = 3\nLearning-Rate = 1'
    study = read_study(saved(tmp_path, text))
    assert study.agent[0][:2] == ("Wide", "dqn")
    assert study.settings == {"env.N": 3, "learning_rate": 1}

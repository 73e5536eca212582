import csv
import io
import re

import jax
import numpy as np
import pytest
from helpers import chiefly
from PIL import Image

import qjax
from qjax import InputError
from qjax.envs.registry import ENVS

NASTY = "<b>=x$_1$/.."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    directory = tmp_path_factory.mktemp("result")
    agents = {NASTY: "q-learning", "=1+1": "sarsa"}
    grid = {"learning_rate": [0.01, 0.5], "epsilon": [0.1, 0.3]}
    qjax.sweep(
        agents, {"_" + NASTY: "CliffWalking-v1"}, seeds=8, grid=grid, name=NASTY, out=directory
    )
    return directory


@pytest.fixture
def result(folder):
    return qjax.load(folder)


def test_runs_csv_has_the_promised_columns(folder):
    rows = list(csv.DictReader(io.StringIO((folder / "runs.csv").read_text())))
    promised = "agent learning_rate epsilon seed steps episodes train_return final_return"
    promised += " best_return start_value diverged"
    assert list(rows[0])[:11] == promised.split()
    assert len(rows) == 64
    assert {row["diverged"] for row in rows} == {"false"}
    assert {row["agent"] for row in rows} == {NASTY, "'=1+1"}
    assert len((folder / "curves.csv").read_text().splitlines()) == 1 + 64 * 10


def test_summary_and_comparison(result):
    chosen = result.select(learning_rate=0.5, epsilon=0.1)
    means = chosen.runs.groupby("agent", sort=False).train_return.mean()
    assert chosen.summary("train_return")["mean"].tolist() == pytest.approx(means.tolist())
    difference, chance = chosen.compare("=1+1", NASTY, "train_return")
    assert difference.value == pytest.approx(means["=1+1"] - means[NASTY])
    scores = [chosen.select(agent=name).scores("train_return") for name in ("=1+1", NASTY)]
    assert chance.value == np.mean(scores[0][:, None] > scores[1][None])
    with pytest.raises(InputError, match="select by learning_rate, epsilon"):
        result.compare("=1+1", NASTY)


def test_scores_are_scaled_across_environments():
    envs = [
        {"name": "cheap", "use": "GridWorld"},
        {"name": "dear", "use": "GridWorld", "step_reward": -8},
    ]
    result = qjax.sweep("q-learning", envs, seeds=2, steps=100)
    ranges = {"cheap": (-2, 0), "dear": (-8, 0)}
    assert result.aggregate(statistic="mean", ranges=ranges)["mean"].tolist() == [0.25]


def test_names_stay_text_in_tables(result):
    assert r"\textless{}b\textgreater{}=x\$\_1\$/.." in result.to_latex()
    assert r"\<b\>=x\$\_1\$/.." in result.to_markdown()
    assert "&lt;b&gt;=x$_1$/.." in result._repr_html_()


def test_names_stay_text_in_figures(result):
    ax = result.select(learning_rate=0.5, epsilon=0.1).plot()
    labels = [*ax.get_legend().get_texts(), ax._left_title]
    drawn = [label._preprocess_math(label.get_text()) for label in labels]
    assert drawn == [(NASTY, False), ("=1+1", False), ("_" + NASTY, False)]


def test_figures_show_the_data_and_say_what_they_show(result):
    one = result.select(agent=NASTY, learning_rate=0.5, epsilon=0.1)
    ax = one.plot("train_return")
    assert ax.lines[0].get_ydata() == pytest.approx(
        one.curves.groupby("episodes").train_return.mean()
    )
    assert "95%" in ax.texts[0].get_text()
    sarsa = result.select(agent="=1+1")
    cells = sarsa.runs.pivot_table("final_return", "epsilon", "learning_rate")
    np.testing.assert_allclose(sarsa.plot_heatmap().images[0].get_array(), cells)
    assert sarsa.plot_sensitivity().lines[0].get_ydata() == pytest.approx(cells.loc[0.1])
    assert len(one.plot_runs().lines) == 8 + 1
    assert "13 steps" in one.plot_policy().texts[-1].get_text()


def test_the_report_is_one_safe_page(result, tmp_path):
    page = result.report(tmp_path / "report").read_text()
    assert "<b>" not in page and "&lt;b&gt;=x$_1$/.." in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)"', page))
    for part in (
        "Learning curves",
        "Sensitivity",
        "over the grid",
        "Comparisons",
        "Policies",
        "loop for ever",
        "qjax sweep study.toml",
    ):
        assert part in page
    files = {re.sub(r"\d+", "N", str(p.relative_to(tmp_path))) for p in tmp_path.rglob("*.*")}
    assert files == {"report/report.html", "report/figures/report-N.png"}


def test_a_saved_policy_is_a_plain_function(result):
    policy, env = result.select(agent=NASTY).policy(), qjax.make_env("CliffWalking-v1").model()
    state = 36
    for _ in range(13):
        state = env.successor[state, policy(state), 0]
    assert state == 47
    assert jax.vmap(policy)(np.array([36, 35])).tolist() == [0, 2]
    with pytest.raises(InputError, match="not one of the 48 states"):
        policy(48)


@pytest.mark.parametrize(
    "name",
    chiefly(ENVS, "FrozenLake-v1"),
)
def test_every_built_in_world_plays(tmp_path, name):
    agent = "q-learning" if qjax.make_env(name).num_states else {"use": "dqn", "hidden": 2}
    qjax.sweep(agent, name, seeds=1, steps=20, settings={"env.time_limit": 8}, out=tmp_path)
    qjax.load(tmp_path).play(tmp_path / "play.gif")
    with Image.open(tmp_path / "play.gif") as gif:
        assert gif.n_frames >= 2
        assert len(gif.convert("RGB").crop((0, 0, 560, 320)).getcolors()) >= 3

import matplotlib.colors
import numpy as np
import pytest
from helpers import CLIFF
from PIL import Image

import qjax

TASKS = [CLIFF, "WindyGrid-v0"]


@pytest.fixture(scope="module")
def result():
    grid = {"learning_rate": [0.001, 0.01, 0.1, 0.5]}
    return qjax.sweep(["q-learning", "sarsa"], TASKS, seeds=6, episodes=120, grid=grid)


def legend_of(figure):
    figure.canvas.draw()
    (legend,) = [x for x in [*figure.legends, *(ax.get_legend() for ax in figure.axes)] if x]
    return legend


def colours(ax):
    legend = legend_of(ax.figure)
    pairs = zip(legend.get_texts(), legend.legend_handles, strict=True)
    return {text.get_text(): matplotlib.colors.to_hex(line.get_color()) for text, line in pairs}


def test_each_task_has_a_panel_with_every_series(result):
    figure = result.plot().figure
    assert [ax.get_title(loc="left") for ax in figure.axes] == TASKS
    assert [len(ax.lines) for ax in figure.axes] == [8, 8]
    box = legend_of(figure).get_window_extent()
    assert not any(box.overlaps(ax.get_window_extent()) for ax in figure.axes)
    assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)


def test_an_agent_keeps_its_colour(result):
    both = result.select(learning_rate=0.5)
    alone = both.select(agent="sarsa", env=CLIFF).plot().lines[0]
    assert matplotlib.colors.to_hex(alone.get_color()) == colours(both.plot())["sarsa"]
    assert len(set(colours(both.plot()).values())) == 2


def test_a_setting_that_spans_decades_has_a_log_axis(result):
    assert result.plot_sensitivity("learning_rate").get_xscale() == "log"


def test_the_two_training_returns_have_two_labels(result):
    one = result.select(env=CLIFF)
    assert one.plot("train_return").get_ylabel() != (
        one.plot_sensitivity("learning_rate", "train_return").get_ylabel()
    )


def test_the_area_under_the_curve_is_the_mean_of_even_evaluations(result):
    keys = ["env", "agent", "learning_rate", "seed"]
    means = result.curves.groupby(keys).eval_return.mean()
    np.testing.assert_allclose(result.runs.set_index(keys).auc.sort_index(), means, rtol=1e-5)


def test_the_table_of_tasks_marks_the_winner_and_its_ties():
    agents = {
        "a": "q-learning",
        "twin": "q-learning",
        "50% & idle": {"use": "sarsa", "learning_rate": 0},
    }
    table = qjax.sweep(agents, CLIFF, seeds=6, episodes=300).by_task()
    assert [cell.count("**") for cell in table.to_markdown().splitlines()[2].split("|")[2:5]] == [
        2,
        2,
        0,
    ]
    assert table.to_latex().count(r"\textbf") == 2 and r"50\% \& idle" in table.to_latex()


def test_values_are_drawn_where_their_cells_are():
    world = qjax.make_env("GridWorld", layout="S..\n..G")
    image = qjax.draw(world, np.arange(6.0)).images[0].get_array()
    assert image[0].tolist() == [0, 1, 2] and image[1, :2].tolist() == [3, 4]
    with pytest.raises(qjax.InputError, match="6"):
        qjax.draw(world, np.arange(5.0))


def test_a_plane_shows_a_function_of_two_numbers():
    ax = qjax.draw("MountainCar-v0", lambda state: state[0])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Position", "Velocity")
    (mesh,) = [*ax.images, *ax.collections][:1]
    assert (mesh.get_array().min(), mesh.get_array().max()) == pytest.approx((-1.2, 0.6), abs=0.05)


@pytest.mark.exhaustive
def test_snapshots_are_the_tables_of_shorter_runs(tmp_path):
    result = qjax.sweep("sarsa", CLIFF, seeds=1, episodes=9, eval_every=3, snapshots=True)
    shorter = qjax.sweep("sarsa", CLIFF, seeds=1, episodes=6, eval_every=2)
    np.testing.assert_array_equal(result.policy(0, 1).params, shorter.policy(0, "last").params)
    assert Image.open(result.animate(tmp_path / "a.gif")).n_frames == 3

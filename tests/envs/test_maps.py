import time

import numpy as np
import pytest
from scipy import sparse

import qjax
from qjax import FiniteMDP, InputError

CLEAN = "S.#.\n.H#.\n.C..\n...G\n"


def load(tmp_path, content, **settings):
    path = tmp_path / "maze.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return qjax.make_env(path, **settings)


def test_the_default_rules(tmp_path):
    model = load(tmp_path, CLEAN).model()

    def move(row, column, direction):
        entry = row * 4 + column, "URDL".index(direction), 0
        return divmod(model.successor[entry], 4), model.reward[entry], model.terminated[entry]

    assert move(0, 0, "U") == ((0, 0), -1, False)
    assert move(0, 1, "R") == ((0, 1), -1, False)
    assert move(0, 1, "D") == ((1, 1), -100, True)
    assert move(2, 0, "R") == ((0, 0), -100, False)
    assert move(3, 2, "R") == ((3, 3), -1, True)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN.lower(),
        CLEAN.replace(".", "F").rstrip(),
        "\n\n" + CLEAN.replace("\n", "  \n\n"),
        "My first maze\n" + CLEAN,
        "# Maze 2\n\n" + CLEAN,
        "Maze\n\n" + CLEAN,
        "Лабіринт\n" + CLEAN,
        *("\n".join(gap.join(row) for row in CLEAN.split()) for gap in (" ", "\t", ",", "; ")),
    ],
)
def test_maps_as_people_save_them(tmp_path, text):
    np.testing.assert_array_equal(load(tmp_path, text).cells, [list(row) for row in CLEAN.split()])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("..\n.G", "no start S from line 1, column 1 to line 2, column 2"),
        ("S.\n..", "no goal G"),
        ("S.\n\n.SG", "line 3, column 3: this row has 3 cells, but line 1 has 2"),
        ("S..\n.G", "line 2, column 3: this row has 2"),
        ("S.\nSG", "line 2, column 1: a second start"),
        ("Title\n\nS . .\n. y G", "line 4, column 3: unknown letter 'y'"),
        (".y.\nS.G", "line 1, column 2: unknown letter 'y'"),
        ("OOOO\nS..G", "line 1, column 1: unknown letter 'O'"),
        ("Mine\nS..G", "line 1, column 1: this is as wide as the map"),
        ("S#G", "line 1, column 3: the goal cannot be reached from the start at line 1, column 1"),
        ("SHG", "cannot be reached"),
        ("SCG", "cannot be reached"),
        ("\n \n", "empty"),
        (CLEAN.encode("utf-16"), "line 1 is not UTF-8"),
    ],
)
def test_a_wrong_map_gets_its_cause_and_place(tmp_path, text, message):
    with pytest.raises(InputError, match=f"maze.txt: .*{message}"):
        load(tmp_path, text)


@pytest.mark.parametrize(("side", "message"), [(501, "the limit is 250,000"), (2000, "at most")])
def test_a_huge_map_is_refused(tmp_path, side, message):
    began = time.process_time()
    with pytest.raises(InputError, match=message):
        load(tmp_path, "\n".join(["." * side] * side))
    assert time.process_time() - began < 5


def test_an_mdp_from_arrays():
    transitions = [[[0.5, 0.5], [0, 1]], [[0, 0], [0, 0]]]
    env = FiniteMDP.from_arrays(transitions, [[1, 1.5], [0, 0]], terminal=[1])
    assert qjax.solve(env, 1).q[0] == pytest.approx([2, 1.5])


def test_following_a_policy():
    env = FiniteMDP.from_table([[[(1, 0, 4, True)], [(1, 0, 8, True)]]])
    assert qjax.solve(FiniteMDP.following(env, [[0.75, 0.25]])).start_value == 5


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([[[(0.5, 0, 0, True)]]], "state 0, action 0 must be at least 0 and sum to 1"),
        ([[[(1, 3, 0, True)]]], "leads to 3"),
        ([[[(1, -1, 0, True)]]], "leads to -1"),
        ([[[(1, 0, np.nan, True)]]], "reward must be finite"),
        ({1: [[(1, 0, 0, True)]]}, "numbered from 0"),
        ([[[(1, 0)]]], "must list"),
    ],
)
def test_a_wrong_table_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        FiniteMDP.from_table(table)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("S,,,\n,,,\n,,,G\n", -5),  # a spreadsheet whose free cells were left empty
        ("S\t\t\n\t\t\n\t\tG\n", -4),
        ('"S","."\n".","G"\n', -2),
        ("S*G\n...\n", -4),
        ("SxG\n...\n", -4),
        ("#####\n#S  #\n### #\n#G  #\n#####\n", -6),
        (",,,\n,S,.,\n,.,G,\n", -2),
    ],
)
def test_other_ways_to_write_a_map(tmp_path, text, value):
    assert qjax.solve(load(tmp_path, text), gamma=1).start_value == value


def test_a_terminal_cell_is_worth_nothing():
    assert qjax.solve(qjax.make_env("GridWorld", layout="S.G\n.H."), 1).values[[2, 4]].tolist() == [
        0,
        0,
    ]


def test_a_hole_is_never_the_way_out_of_a_long_map():
    world = qjax.make_env("GridWorld", layout="HS" + "." * 149 + "G")
    assert qjax.solve(world, gamma=1).start_value == -150


@pytest.mark.parametrize("form", [np.array, lambda x: list(map(sparse.csr_matrix, x))])
def test_pymdptoolboxs_forest(form):
    chances = [[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3]
    rewards = [[0, 0], [0, 1], [4, 2]]
    forest = FiniteMDP.from_arrays(form(chances), rewards, action_first=True)
    assert qjax.solve(forest, 0.9).values == pytest.approx([26.244, 29.484, 33.484])
    with pytest.raises(InputError, match="action_first=True"):
        FiniteMDP.from_arrays(form(chances), rewards)

import jax
import numpy as np
import pytest
from helpers import BRIEF, KEY, chiefly

import qjax
from qjax import InputError

pgx = pytest.importorskip("pgx")


@pytest.fixture(autouse=True)
def broadcasting():
    with jax.numpy_rank_promotion("allow"):
        yield


@pytest.mark.parametrize(
    ("game", "actions"),
    chiefly(
        [("asterix", 5), ("breakout", 3), ("freeway", 3), ("seaquest", 6), ("space_invaders", 4)], 1
    ),
)
def test_minatars_games_and_their_actions(game, actions):
    name = f"pgx:minatar-{game}"
    assert qjax.make_env(name).num_actions == actions
    assert qjax.make_env(name, minimal_actions=False).num_actions == 6


@pytest.mark.exhaustive
@pytest.mark.parametrize("game", ["asterix", "freeway", "seaquest", "space_invaders"])
def test_every_game_trains(game):
    result = qjax.sweep(env=f"pgx:minatar-{game}", seeds=1, steps=8192, **BRIEF)
    assert (result.runs.gradient_norm > 0).all()


@pytest.mark.exhaustive
def test_pictures_get_pqn_and_play(tmp_path):
    result = qjax.sweep(
        env="pgx:minatar-breakout", seeds=1, steps=30_000, eval_epsilon=0.1, out=tmp_path
    )
    assert result.values("agent") == ["pqn"] and "evaluated at ε=0.1" in str(result)
    assert result.scores()[0] > 1  # random play scores about 0.4
    assert qjax.load(tmp_path).play(tmp_path / "play.gif") >= 0


@pytest.mark.exhaustive
def test_2048_has_legal_actions():
    env = qjax.make_env("pgx:2048")
    state, _ = env.reset(KEY)
    np.testing.assert_array_equal(
        env.legal_actions(state), pgx.make("2048").init(KEY).legal_action_mask
    )
    # An illegal move would end the game at once.
    assert qjax.sweep("linear-q", env, seeds=1, steps=1000, **BRIEF).runs.train_length[0] > 50


def test_a_game_for_two_is_refused():
    with pytest.raises(InputError, match="has 2 players"):
        qjax.make_env("pgx:tic_tac_toe")

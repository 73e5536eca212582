"""Sutton and Barto's experiments, in the book's order."""

from common import publish_claims
from textbook import (
    baird,
    blackjack,
    cliff_step_sizes,
    dyna_maze,
    maximization_bias,
    mountain_car,
    n_step_walk,
    random_walk,
    small_grid,
    windy,
)


def main() -> None:
    experiments = [small_grid, blackjack, random_walk, windy, cliff_step_sizes, maximization_bias]
    experiments += [n_step_walk, dyna_maze, mountain_car, baird]
    publish_claims("textbook", "Sutton and Barto (2018), claim by claim", experiments)

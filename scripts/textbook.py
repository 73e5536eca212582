"""Reproduce Sutton and Barto's experiments into results/textbook.md."""

import baird
import cliff_step_sizes
import maximization_bias
import n_step_walk
import random_walk
import windy
from common import publish_claims

if __name__ == "__main__":
    experiments = [random_walk, windy, cliff_step_sizes, maximization_bias, n_step_walk, baird]
    publish_claims("textbook", "Sutton and Barto (2018), claim by claim", experiments)

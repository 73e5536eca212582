"""Agents by name. Each preset is a few settings of one of the classes."""

from typing import Any, NamedTuple

from qjax.agents.dqn import DQN
from qjax.agents.linear import LinearQ, LinearTD
from qjax.agents.multistep import NStep, NStepPrediction, Traces
from qjax.agents.pqn import PQN
from qjax.agents.tabular import DoubleQ, Prediction, Tabular
from qjax.core import Agent
from qjax.errors import InputError, import_object, unknown
from qjax.schedules import Schedule


class Preset(NamedTuple):
    """An agent and a line about it."""

    agent: Agent
    about: str


_CONVNETJS = DQN(
    gamma=0.9,
    learning_rate=0.01,
    optimizer="sgd",
    weight_decay=True,
    loss="squared",
    initializer="convnetjs",
    target="online",
    replay_size=5_000,
    epsilon=Schedule(1.0, 0.01, 10_000.0),
)
_STABLE = DQN(
    learning_rate=4e-3,
    anneal=1.0,
    gamma=0.998,
    loss="squared",
    n_step=3,
    normalize=True,
    layer_norm=True,
    target_period=350,
    replay_size=100_000,
)
_RAINBOW = DQN(
    double=True,
    replay="prioritized",
    dueling=True,
    n_step=3,
    distributional=True,
    exploration="noisy",
    learning_rate=2e-3,
    anneal=1.0,
    normalize=True,
    layer_norm=True,
    train_period=4,
    target_period=400,
    replay_size=100_000,
)
_NATURE = DQN(
    convolutions="nature",
    hidden=(512,),
    optimizer="rmsprop",
    learning_rate=2.5e-4,
    clip_rewards=True,
    replay_size=1_000_000,
    learning_starts=50_000,
    train_period=4,
    target_period=40_000,  # the paper's 10,000 updates
    epsilon=Schedule(1.0, 0.1, 1_000_000.0),
)

PRESETS = {
    "q-learning": Preset(Tabular(), "bootstraps from the best next action"),
    "sarsa": Preset(Tabular(bootstrap="taken"), "bootstraps from the action it takes next"),
    "expected-sarsa": Preset(Tabular(bootstrap="expected"), "bootstraps from its policy's mean"),
    "double-q": Preset(DoubleQ(), "two tables, against maximisation bias"),
    "n-step-sarsa": Preset(NStep(), "SARSA over n rewards"),
    "sarsa-lambda": Preset(Traces(), "SARSA with eligibility traces"),
    "q-lambda": Preset(Traces(bootstrap="max"), "Watkins's Q(λ)"),
    "td": Preset(Prediction(), "TD(0) prediction of the random policy's values"),
    "n-step-td": Preset(NStepPrediction(), "the same over n rewards"),
    "linear-q": Preset(LinearQ(), "semi-gradient Q-learning on features"),
    "linear-sarsa": Preset(LinearQ(bootstrap="taken"), "semi-gradient SARSA on features"),
    "linear-td": Preset(LinearTD(), "semi-gradient TD(0), on or off policy"),
    "dqn": Preset(DQN(), "the article's DQN"),
    "dqn-no-replay": Preset(DQN(replay="latest"), "learns from the latest batch of steps"),
    "dqn-no-target": Preset(DQN(target="online"), "bootstraps from the online network"),
    "double-dqn": Preset(DQN(double=True), "the online network picks, the target values"),
    "convnetjs": Preset(_CONVNETJS, "the ConvNetJS article's learner"),
    "stable-dqn": Preset(_STABLE, "a DQN that keeps what it learns"),
    "rainbow": Preset(_RAINBOW, "double, prioritised, dueling, n-step, C51 and noisy"),
    "pqn": Preset(PQN(), "parallel environments, Q(λ) and LayerNorm"),
    "nature-dqn": Preset(_NATURE, "the 2015 paper's network and settings, for Atari"),
}


def find_agent(source: Any) -> Agent:
    """The agent that `source` stands for, before any settings."""
    found = source
    if isinstance(source, str) and ":" in source:
        found = import_object(source)
    elif isinstance(source, str):
        if source.strip().lower() not in PRESETS:
            raise unknown("agent", source, PRESETS)
        found = PRESETS[source.strip().lower()].agent
    try:
        built = found() if callable(found) and not isinstance(found, Agent) else found
    except TypeError as error:
        raise InputError(f"cannot build {source} without arguments: {error}") from error
    if not isinstance(built, Agent):
        raise InputError(f"{source!r} is not a qjax.Agent")
    return built

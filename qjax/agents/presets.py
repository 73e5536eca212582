"""Agents by name. Each preset is a class and a few of its settings."""

import functools
from typing import Any, NamedTuple

from qjax.core import Agent
from qjax.errors import InputError, import_object, unknown


class Preset(NamedTuple):
    """Its class loads at first use, so that a table never waits for Flax."""

    source: str
    about: str
    settings: dict[str, Any] = {}


_CONVNETJS = {
    "gamma": 0.9,
    "learning_rate": 0.01,
    "optimizer": "sgd",
    "weight_decay": True,
    "loss": "squared",
    "initializer": "convnetjs",
    "target": "online",
    "replay_size": 5_000,
    "epsilon": "linear(1, 0.01, 10000)",
}
# DQN Zoo's numbers, in agent steps where it counts frames.
_NATURE = {
    "convolutions": "nature",
    "hidden": 512,
    "initializer": "uniform",
    "optimizer": "rmsprop",
    "learning_rate": 2.5e-4,
    "clip_rewards": True,
    "replay_size": 1_000_000,
    "learning_starts": 50_000,
    "train_period": 4,
    "target_period": 10_000,
    "epsilon": "linear(1, 0.1, 1000000 after 50000)",
}
_TAKEN, _MAX = {"bootstrap": "taken"}, {"bootstrap": "max"}

PRESETS = {
    "q-learning": Preset("tabular:Tabular", "bootstraps from the best next action"),
    "sarsa": Preset("tabular:Tabular", "bootstraps from the action it takes next", _TAKEN),
    "expected-sarsa": Preset(
        "tabular:Tabular", "bootstraps from its policy's mean", {"bootstrap": "expected"}
    ),
    "double-q": Preset("tabular:DoubleQ", "two tables, against maximisation bias"),
    "n-step-sarsa": Preset("multistep:NStep", "SARSA over n rewards"),
    "sarsa-lambda": Preset("multistep:Traces", "SARSA with eligibility traces"),
    "q-lambda": Preset("multistep:Traces", "Watkins's Q(λ)", _MAX),
    "monte-carlo": Preset("monte_carlo:MonteCarlo", "learns from whole returns"),
    "dyna-q": Preset("dyna:DynaQ", "Q-learning that also plans with what it has seen"),
    "td": Preset("tabular:Prediction", "TD(0) prediction of the random policy's values"),
    "n-step-td": Preset("multistep:NStepPrediction", "the same over n rewards"),
    "mc-prediction": Preset("monte_carlo:MonteCarloPrediction", "the same from whole returns"),
    "linear-q": Preset("linear:LinearQ", "semi-gradient Q-learning on features"),
    "linear-sarsa": Preset("linear:LinearQ", "semi-gradient SARSA on features", _TAKEN),
    "linear-td": Preset("linear:LinearTD", "semi-gradient TD(0), on or off policy"),
    "dqn": Preset("dqn:DQN", "the article's DQN"),
    "dqn-no-replay": Preset("dqn:DQN", "learns from the latest steps", {"replay": "latest"}),
    "dqn-no-target": Preset("dqn:DQN", "bootstraps from the online network", {"target": "online"}),
    "double-dqn": Preset(
        "dqn:DQN", "the online network picks, the target values", {"double": True}
    ),
    "qr-dqn": Preset("qr_dqn:QRDQN", "learns quantiles of the return"),
    "munchausen-dqn": Preset("munchausen_dqn:MunchausenDQN", "adds its log-policy to the reward"),
    "convnetjs": Preset("dqn:DQN", "the ConvNetJS article's learner", _CONVNETJS),
    "stable-dqn": Preset("stable_dqn:StableDQN", "the default: needs no settings, in any units"),
    "rainbow": Preset("stable_dqn:Rainbow", "double, prioritised, dueling, n-step, C51 and noisy"),
    "pqn": Preset("pqn:PQN", "parallel environments, Q(λ) and LayerNorm"),
    "drqn": Preset("drqn:DRQN", "remembers with a recurrent cell"),
    "nature-dqn": Preset("dqn:DQN", "the 2015 paper's network and settings, for Atari", _NATURE),
}


@functools.cache
def preset(name: str) -> Agent:
    """The agent called `name`, before any settings for an environment."""
    source, _, settings = PRESETS[name]
    return import_object(f"qjax.agents.{source}")().configure(settings)


def all_presets() -> dict[str, Agent]:
    """Every one. Loading them also makes their parts known by name."""
    return {name: preset(name) for name in PRESETS}


def find_agent(source: Any) -> tuple[Agent, bool]:
    """The agent that `source` stands for, and whether it was given as a name or a class."""
    agent, is_named = _find(source)
    if agent.accepts("head"):
        all_presets()
    return agent, is_named


def _find(source: Any) -> tuple[Agent, bool]:
    found = import_object(source) if isinstance(source, str) and ":" in source else source
    if isinstance(found, str):
        if found.strip().lower() not in PRESETS:
            raise unknown("agent", source, PRESETS)
        return preset(found.strip().lower()), True
    try:
        built = found() if callable(found) and not isinstance(found, Agent) else found
    except TypeError as error:
        raise InputError(f"cannot build {source} without arguments: {error}") from error
    if not isinstance(built, Agent):
        raise InputError(f"{source!r} is not a qjax.Agent")
    return built, isinstance(found, type)

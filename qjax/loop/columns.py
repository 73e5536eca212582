"""The columns of a result, and the names that agents' and environments' own numbers get there."""

from collections.abc import Collection
from typing import Any

from qjax.core import Agent
from qjax.loop.state import Log

TRAINING = ("steps", "episodes", "train_return", "train_length", "train_reward_per_step")
GREEDY = ("eval_return", "discounted_return", "start_value", "reward_per_step")
CURVES = (*TRAINING, *GREEDY)
EXACT = ("value_error", "optimal_value", "greedy_value", "regret", "loops", "true_value")
_ENDS = ("final_return", "best_return", "final_length", "diverged", "collapsed", "unfinished")
OWN = frozenset({*CURVES, *EXACT, *_ENDS, "agent", "env", "seed"})


def of_agent(name: str) -> str:
    """The column of an agent's metric, which never takes one of qjax's own."""
    return f"agent_{name}" if name in OWN else name


def of_env(name: str, metrics: Collection[str]) -> str:
    """The column of an environment's info, which also keeps clear of the agent's `metrics`."""
    return f"env_{name}" if name in OWN or name in metrics else name


def of_info(name: str, existing: Collection[str]) -> str:
    """Which of the `existing` columns that was."""
    return f"env_{name}" if f"env_{name}" in existing else name


def summary_of(log: Log, agent: Agent) -> dict[str, Any]:
    """A finished run's scalars. The log may have leading axes, and be in NumPy or JAX."""
    last, final = {name: curve[..., -1] for name, curve in log.curves.items()}, log.final
    reported = {name: value for name, value in last.items() if name not in CURVES}
    # One action is no collapse if it pays better than the first tries did, or if nothing ever ends.
    is_no_better = final.total <= log.curves["train_return"][..., 0]
    has_choice = agent.spec.num_actions > 1 and not agent.predicts
    has_ended = last["episodes"] > 0
    per_step = has_ended * (log.recent[..., 0] / log.recent[..., 1])
    return {
        "steps": last["steps"],
        "episodes": last["episodes"],
        "train_return": log.recent[..., 0],
        "final_return": final.total,
        "best_return": log.best_return,
        "start_value": final.start_value,
        "diverged": log.diverged,
        "collapsed": final.one_action & ~log.diverged & is_no_better & has_ended & has_choice,
        "unfinished": final.unfinished,
        "train_length": log.recent[..., 1],
        "final_length": final.length,
        "discounted_return": final.discounted,
        "train_reward_per_step": per_step + ~has_ended * last["train_reward_per_step"],
        "reward_per_step": final.total / final.length,
        **reported,
        **{of_info(name, reported): value for name, value in final.info.items()},
    }
